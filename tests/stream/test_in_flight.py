"""The bookkeeping alone, against a model of the broker."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from reelcap.errors import ServiceCrashed, ServiceDown
from reelcap.messages import ClipFailure
from reelcap.stream.in_flight import InFlight, Limits
from reelcap.stream.partitions import Checkpoint
from reelcap.stream.records import Message, Record

LIMITS = Limits(running=3, window=4, held_bytes=10**6)


class Broker:
    def __init__(self, offsets):
        self.offsets = offsets  # of the records in each partition
        self.checkpoints = {partition: Checkpoint(None) for partition in offsets}
        self.published = []

    def apply(self, commit):
        self.published += [message.key for message in commit.messages]
        self.checkpoints |= commit.checkpoints

    def results(self, partition):
        return [offset for source, offset, _ in self.published if source == partition]

    def blamed(self):
        return [(partition, offset) for partition, offset, failed in self.published if failed]


class Replica:
    """What the worker's loop does with `InFlight`, a step at a time."""

    def __init__(self, broker, name, limits=LIMITS):
        self.broker, self.name, self.now = broker, name, 0.0
        self.in_flight = InFlight(self, limits, clock=lambda: self.now)
        self.jobs, self.positions = {}, {}

    def start(self, record):
        place = (record.partition, record.offset)
        assert place not in self.jobs
        job = SimpleNamespace(outcome=Future(), cancel=lambda: self.jobs.pop(place, None))
        self.jobs[place] = job
        return job

    def replies(self, record, result):
        return [
            Message("", (record.partition, record.offset, isinstance(result, ClipFailure)), b"")
        ]

    def own(self, partitions):
        self.in_flight.invalidate_offsets()
        self.in_flight.revoke_all_but(partitions)
        checkpoints = self.broker.checkpoints
        self.positions = {p: self.in_flight.resume(p, checkpoints[p]) or 0 for p in partitions}

    def fetch(self):
        for partition in self.in_flight.partitions_with_room():
            offsets = [o for o in self.broker.offsets[partition] if o >= self.positions[partition]]
            for offset in offsets[: self.in_flight.poll_records]:
                self.in_flight.add([Record("", None, b"", partition=partition, offset=offset)])
                self.positions[partition] = offset + 1

    def end(self, place, error=None):
        outcome = self.jobs.pop(place).outcome
        outcome.set_exception(error) if error else outcome.set_result("caption")

    def prepare(self, is_last=False, has_died=lambda member: True):
        self.in_flight.collect()
        if not is_last:
            self.in_flight.start_jobs(self.name)
        return self.in_flight.next_commit(self.name, has_died, is_last)

    def step(self, **options):
        self.fetch()
        self.broker.apply(commit := self.prepare(**options))
        self.in_flight.confirm(commit)
        self.now += 30

    def work_off(self):
        for _ in range(400):
            self.step()
            for place in list(self.jobs):
                self.end(place)


class AnyOrder(RuleBasedStateMachine):
    """Two replicas trade partitions, while jobs end in any order and commits go astray."""

    @initialize(offsets=st.lists(st.sets(st.integers(0, 14)), min_size=3, max_size=3))
    def begin(self, offsets):
        self.broker = Broker({p: sorted(gappy) for p, gappy in enumerate(offsets)})
        self.replicas = [Replica(self.broker, name) for name in "ab"]
        self.rebalance({0, 1})

    @rule(first=st.sets(st.integers(0, 2)))
    def rebalance(self, first):
        self.replicas[0].own(first)
        self.replicas[1].own({0, 1, 2} - first)

    @rule(which=st.integers(0, 1), times=st.integers(1, 3))
    def step(self, which, times):
        for _ in range(times):
            self.replicas[which].step(has_died=lambda member: False)

    @precondition(lambda self: any(replica.jobs for replica in self.replicas))
    @rule(data=st.data(), error=st.sampled_from([None, None, ServiceDown("down")]))
    def end_a_job(self, data, error):
        running = [(n, place) for n, replica in enumerate(self.replicas) for place in replica.jobs]
        which, place = data.draw(st.sampled_from(running))
        self.replicas[which].end(place, error)

    @rule(which=st.integers(0, 1), took_effect=st.booleans())
    def lose_a_commit_reply(self, which, took_effect):
        replica = self.replicas[which]
        commit = replica.prepare(has_died=lambda member: False)
        if took_effect:
            self.broker.apply(commit)
        replica.own(set(replica.positions))

    @rule(which=st.integers(0, 1))
    def sleep_while_another_works(self, which):
        sleeper = self.replicas[which]
        stand_in = Replica(self.broker, "stand-in")
        stand_in.own(set(sleeper.positions))
        for _ in range(3):
            stand_in.step(has_died=lambda member: False)
            for place in list(stand_in.jobs)[:1]:
                stand_in.end(place)
        stand_in.step(is_last=True)
        sleeper.own(set(sleeper.positions))

    @invariant()
    def exactly_the_committed_records_have_a_result_in_order(self):
        for partition, offsets in self.broker.offsets.items():
            committed = self.broker.checkpoints[partition].offset or 0
            assert self.broker.results(partition) == [o for o in offsets if o < committed]

    @invariant()
    def work_is_bounded_and_only_on_owned_partitions(self):
        for replica in self.replicas:
            assert {partition for partition, _ in replica.jobs} <= replica.positions.keys()
            assert len(replica.jobs) <= LIMITS.running + len(replica.positions)
            for partition, position in replica.positions.items():
                done = self.broker.checkpoints[partition].offset or 0
                held = [o for o in self.broker.offsets[partition] if done <= o < position]
                assert len(held) <= LIMITS.window

    def teardown(self):
        for replica in getattr(self, "replicas", []):
            replica.work_off()
            assert all(self.broker.results(p) == self.broker.offsets[p] for p in replica.positions)
            assert not self.broker.blamed()


TestAnyOrder = AnyOrder.TestCase
TestAnyOrder.settings = settings(max_examples=150, stateful_step_count=40)


def started(broker, name="a", limits=LIMITS):
    replica = Replica(broker, name, limits)
    replica.own(set(broker.offsets))
    for _ in range(3):
        replica.step()
    return replica


def test_a_partitions_oldest_record_runs_even_when_slow_ones_take_all_the_room():
    broker = Broker({0: [0, 1, 2, 3], 1: []})
    replica = started(broker)
    broker.offsets[1].append(0)
    replica.step(), replica.step()
    assert sorted(replica.jobs) == [(0, 0), (0, 1), (0, 2), (1, 0)]


def test_past_the_byte_limit_only_empty_partitions_fetch():
    broker = Broker({0: list(range(9)), 1: []})
    replica = started(broker, limits=Limits(running=9, window=8, held_bytes=100))
    assert (replica.positions[0], replica.in_flight.partitions_with_room()) == (4, {1})


@pytest.mark.parametrize("poison", [(0, 0), (0, 2), (1, 3)])
def test_only_the_clip_that_kills_workers_is_blamed(poison):
    broker = Broker({0: list(range(6)), 1: list(range(6))})
    deaths, replica = 0, started(broker)
    for _ in range(200):
        replica.step()
        if poison in replica.jobs:
            deaths, replica = deaths + 1, started(broker, f"after {deaths}")
        elif replica.jobs:
            replica.end(min(replica.jobs))
    assert (len(broker.published), broker.blamed()) == (12, [poison])
    assert deaths <= 5 + poison[1]


@pytest.mark.parametrize("leaving", ["in good order", "by a rebalance"])
def test_handing_a_slow_clip_on_never_makes_it_a_suspect(leaving):
    broker = Broker({0: [0, 1]})
    for number in range(10):
        replica = Replica(broker, str(number))
        replica.own({0})
        for _ in range(3):
            replica.step(has_died=lambda member: leaving == "in good order")
        assert len(replica.jobs) == 2
        if leaving == "in good order":
            replica.step(is_last=True)


@pytest.mark.parametrize("is_same_input", [True, False])
def test_a_clip_is_blamed_for_triton_only_if_it_fails_alone_on_the_same_input(is_same_input):
    broker = Broker({0: [0, 1, 2], 1: [0, 1, 2]})
    replica, company = started(broker), []
    for turn in range(100):
        replica.step()
        is_crash = (0, 1) in replica.jobs and len(company) < 9
        company += [len(replica.jobs) - 1] * is_crash
        for place in list(replica.jobs):
            crash = ServiceCrashed("gone", hash(place) if is_same_input else turn)
            replica.end(place, crash if is_crash else None)
    assert len(broker.published) == 6
    assert broker.blamed() == [(0, 1)] * is_same_input
    assert any(company[-3:]) != is_same_input
