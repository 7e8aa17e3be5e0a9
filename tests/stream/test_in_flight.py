"""Exactly one result per record, in order per key, against a model of the broker."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from reelcap.errors import Postponed, ServiceDown, TryAgain
from reelcap.stream.checkpoints import Checkpoint
from reelcap.stream.in_flight import Limits
from reelcap.util import ranges
from tests.stream.model import LIMITS, Broker, Replica, started

ERRORS = [None, None, None, ServiceDown("down"), TryAgain("503", 40), Postponed("full", "disk")]
ALIVE = {"has_died": lambda member: False}


class AnyOrder(RuleBasedStateMachine):
    """Two replicas trade partitions, while jobs end in any order and commits go astray."""

    @initialize(
        keys=st.lists(
            st.dictionaries(st.integers(0, 14), st.sampled_from("aAbcdefg")), min_size=3, max_size=3
        ),
        characters=st.sampled_from([0, 16, 2600]),
    )
    def begin(self, keys, characters):
        self.broker = Broker(*(dict(sorted(gappy.items())) for gappy in keys))
        self.replicas = [Replica(self.broker, name) for name in "ab"]
        for replica in self.replicas:
            replica.in_flight.max_done_characters = characters
        self.rebalance({0, 1}, is_ordered=False)

    @rule(first=st.sets(st.integers(0, 2)), is_ordered=st.booleans())
    def rebalance(self, first, is_ordered):
        self.replicas[0].own(first, is_ordered)
        self.replicas[1].own({0, 1, 2} - first, is_ordered)

    @rule(which=st.integers(0, 1), times=st.integers(1, 3), fetch=st.integers(1, 9))
    def step(self, which, times, fetch):
        for _ in range(times):
            self.replicas[which].step(seconds=30, fetch=fetch, **ALIVE)

    @precondition(lambda self: any(replica.jobs for replica in self.replicas))
    @rule(data=st.data(), error=st.sampled_from(ERRORS))
    def end_a_job(self, data, error):
        running = [(n, place) for n, replica in enumerate(self.replicas) for place in replica.jobs]
        which, place = data.draw(st.sampled_from(running))
        self.replicas[which].end(place, error)
        self.replicas[which].step(**ALIVE)

    @rule(which=st.integers(0, 1), took_effect=st.booleans())
    def lose_a_commit_reply(self, which, took_effect):
        replica = self.replicas[which]
        commit = replica.prepare(**ALIVE)
        if took_effect:
            self.broker.apply(commit)
        replica.own(set(replica.positions))

    @rule(which=st.integers(0, 1))
    def sleep_while_another_works(self, which):
        sleeper = self.replicas[which]
        stand_in = Replica(self.broker, "stand-in")
        stand_in.own(set(sleeper.positions))
        for _ in range(3):
            stand_in.step(**ALIVE)
            for place in list(stand_in.jobs)[-1:]:
                stand_in.end(place)
        stand_in.step(is_last=True)
        sleeper.own(set(sleeper.positions))

    @invariant()
    def exactly_the_committed_records_have_one_result_in_their_keys_order(self):
        for partition, keys in enumerate(self.broker.keys):
            done, results = self.broker.checkpoint(partition).done, self.broker.results(partition)
            assert sorted(results) == [o for o in keys if ranges.contains(done, o)]
            for key in "abcdefg":
                published = [o for o in results if keys[o].lower() == key]
                assert published == [o for o in keys if keys[o].lower() == key][: len(published)]

    @invariant()
    def work_is_bounded_and_only_on_owned_partitions(self):
        for replica in self.replicas:
            assert {partition for partition, _ in replica.jobs} <= replica.positions.keys()
            assert len(replica.jobs) <= LIMITS.running

    def teardown(self):
        for replica in getattr(self, "replicas", []):
            replica.work(70, seconds=30, **ALIVE)
            for partition in replica.positions:
                assert sorted(self.broker.results(partition)) == list(self.broker.keys[partition])
            assert not self.broker.blamed()


TestAnyOrder = AnyOrder.TestCase
TestAnyOrder.settings = settings(max_examples=150, stateful_step_count=40)


@given(st.lists(st.tuples(st.integers(0, 10**12), st.integers(1, 10**12))), st.integers(0, 99))
def test_a_checkpoint_survives_its_metadata(runs, offset):
    checkpoint = Checkpoint(ranges.merged([(0, offset), *((a, a + n) for a, n in runs)]))
    assert Checkpoint.read(checkpoint.offset, checkpoint.metadata()) == checkpoint


@pytest.mark.parametrize(
    "metadata", [None, "", "moved by hand", Checkpoint(((0, 3), (8, 9))).metadata()]
)
def test_an_offset_that_another_tool_set_skips_nothing_after_it(metadata):
    assert Checkpoint.read(5, metadata) == Checkpoint(((0, 5),))


def test_ordering_by_partition_commits_nothing_ahead():
    broker = Broker("abcdef")
    started(broker, is_ordered=True).work(20, hanging=[(0, 1)])
    assert (broker.results(0), broker.checkpoint(0).done) == ([0], ((0, 1),))


def test_a_deletion_runs_after_its_keys_earlier_records_and_before_its_later_ones():
    replica = started(broker := Broker("aAab"))
    for running in [{0, 3}, {1}, {2}]:
        assert {offset for _, offset in replica.jobs} == running
        replica.work(1), replica.step()
    assert broker.results(0) == [0, 3, 1, 2]


def test_when_the_metadata_is_full_results_wait_and_none_is_lost():
    draw, count = random.Random(1), 16_000
    failing = {(0, n): TryAgain("503", 600) for n in range(count) if draw.random() < 0.5}
    replica = started(broker := Broker(range(count)), limits=Limits(400, 32, 10**8))
    replica.work(50, errors=failing)
    assert replica.status.waits.counts["commit"] > 0
    assert len(broker.results(0)) > 4000
    replica.work(50, seconds=600)
    assert sorted(broker.results(0)) == list(range(count))


def test_a_takeover_seeks_past_a_long_finished_stretch():
    broker = Broker(range(3000))
    started(broker, limits=Limits(400, 32, 10**8)).work(20, hanging=[(0, 0)])
    heir = started(broker, "heir", fetch=1)
    assert (list(heir.jobs), heir.positions) == ([(0, 0)], {0: 3000})


def test_past_the_byte_limit_only_partitions_under_their_share_fetch():
    replica = started(Broker(range(99), []), limits=Limits(9, 8, held_bytes=5000), fetch=3)
    assert (replica.positions[0], replica.in_flight.partitions_with_room()) == (6, {1})


def test_results_that_wait_for_their_key_stay_within_the_byte_limit_and_stop_no_other():
    broker = Broker([*"ab" * 50, *range(50)])
    replica = started(broker, limits=Limits(3, 32, held_bytes=10**6))
    replica.reply_bytes = 10**5
    replica.work(100, hanging=[(0, 0), (0, 1)])
    assert broker.results(0) == list(range(100, 150))
    assert replica.starts < 50 + 10
    replica.work(200)
    assert sorted(broker.results(0)) == list(range(150))
