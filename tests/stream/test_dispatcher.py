"""Which records run when, against a model of the broker."""

import pytest

from reelcap.errors import Postponed, ServiceCrashed, ServiceDown, TryAgain
from reelcap.util.jobs import Wait
from tests.stream.model import Broker, started


def test_sleeping_retries_hold_no_slot_and_delay_only_their_keys():
    broker = Broker([*range(160), 0])
    replica = started(broker)
    replica.work(60, errors={(0, n): TryAgain("503", 30) for n in range(60)})
    assert sorted(broker.results(0)) == list(range(60, 160))
    assert replica.status.waits.counts == {"source": 60, "key": 1}
    assert replica.status.progress_at == pytest.approx(replica.now, abs=0.1)


@pytest.mark.parametrize(
    ("name", "value"), [("wait", Wait("source", "", 0)), ("is_long", True), ("position_seconds", 9)]
)
def test_a_job_that_waits_or_takes_long_gives_up_its_slot(name, value):
    replica = started(Broker(range(9)))
    for job in replica.jobs.values():
        setattr(job, name, value)
    replica.step(seconds=11), replica.step()
    assert len(replica.jobs) == 6


def test_a_long_video_yields_to_short_clips_but_is_not_starved():
    replica = started(Broker(range(2)))
    (long := replica.jobs[0, 0]).is_long = True
    may_run = [replica.step(seconds=0.1) or long.may_run.is_set() for _ in range(120)]
    assert 0.2 < sum(may_run) / len(may_run) < 0.35
    replica.end((0, 1)), replica.step()
    assert long.may_run.is_set()


def test_a_new_clip_does_not_wait_for_a_backfill():
    replica = started(broker := Broker(range(1000), range(1000)))
    replica.work(10, seconds=1)
    broker.keys[1][1000] = "live"
    replica.work(3)
    assert 1000 in broker.results(1)
    assert len(broker.published) < 50


@pytest.mark.parametrize("error", [Postponed("full", "disk"), ServiceDown("no mount")])
def test_of_records_that_met_one_obstacle_one_at_a_time_tries_again(error):
    replica = started(broker := Broker(range(101)))
    replica.work(40, errors=dict.fromkeys(((0, n) for n in range(100)), error), seconds=0)
    assert (broker.results(0), replica.status.waits.counts.total()) == ([100], 100)
    assert replica.status.pauses == [error] * isinstance(error, ServiceDown)
    replica.now += 10
    for _ in range(5):
        replica.step(seconds=0.1)
    assert len(replica.jobs) == 1
    assert replica.status.progress_at < 1
    replica.work(60)
    assert (len(broker.results(0)), replica.status.pauses) == (101, [])


@pytest.mark.parametrize("fate", ["hangs", "is refused again"])
def test_the_first_record_of_a_queue_does_not_hold_up_the_rest(fate):
    replica, error = started(broker := Broker(range(20))), ServiceDown("no mount")
    replica.work(10, errors=dict.fromkeys(((0, n) for n in range(20)), error), seconds=0)
    stuck = {"hanging": [(0, 0)]} if fate == "hangs" else {"errors": {(0, 0): error}}
    replica.work(100, seconds=0.2, **stuck)
    assert sorted(broker.results(0)) == list(range(1, 20))


def test_slow_downloads_block_no_partition_after_a_death():
    broker = Broker(range(100))
    started(broker)
    replica, slow = started(broker, "heir"), [(0, n) for n in range(40)]
    for _ in range(100):
        replica.work(1, hanging=slow)
        for job in replica.jobs.values():
            job.wait = Wait("source", "", -1)
    assert broker.checkpoint(0).attempts.is_watched
    assert sorted(broker.results(0)) == list(range(40, 100))


def test_a_sleeping_retry_keeps_no_frame_of_its_job():
    replica, error = started(Broker("a")), TryAgain("cut off", 30)
    replica.work(2, errors={(0, 0): error})
    assert (replica.status.waits.counts["source"], error.__traceback__) == (1, None)


@pytest.mark.parametrize("poison", [(0, 0), (0, 2), (1, 3)])
@pytest.mark.parametrize("kills_after_seconds", [0, 100])
def test_only_the_clip_that_kills_workers_is_blamed(poison, kills_after_seconds):
    broker = Broker(range(6), range(6))
    deaths, replica, ran_seconds = 0, started(broker), 0
    for _ in range(1500):
        replica.step(seconds=1)
        ran_seconds += poison in replica.jobs
        if ran_seconds > kills_after_seconds:
            deaths, replica, ran_seconds = deaths + 1, started(broker, f"after {deaths}"), 0
        elif others := replica.jobs.keys() - {poison}:
            replica.end(min(others))
    assert (len(broker.published), broker.blamed()) == (12, [poison])
    assert deaths == (9 if kills_after_seconds else 6)


def test_a_suspect_that_takes_hours_keeps_others_waiting_for_seconds():
    broker = Broker(["film"], [])
    for number in range(4):
        replica = started(broker, str(number))
    replica.step()
    assert broker.checkpoint(0).attempts.alone == 0
    broker.keys[1] = dict(enumerate(range(20)))
    replica.work(4, hanging=[(0, 0)], seconds=1)
    assert (broker.results(1), replica.status.waits.counts["suspect"]) == ([], 20)
    replica.work(25, hanging=[(0, 0)], seconds=0.2)
    assert (len(broker.results(1)), list(replica.jobs)) == (20, [(0, 0)])


def test_deaths_while_a_retry_sleeps_make_no_suspect():
    broker = Broker(["503"])
    for number in range(8):
        started(broker, str(number)).work(3, errors={(0, 0): TryAgain("503", 30)})
    assert broker.checkpoint(0).attempts.deaths == {}


@pytest.mark.parametrize("leaving", ["in good order", "by a rebalance"])
def test_handing_a_slow_clip_on_never_makes_it_a_suspect(leaving):
    broker = Broker("ab")
    for number in range(10):
        replica = started(broker, str(number), has_died=lambda member: leaving == "in good order")
        assert len(replica.jobs) == 2
        assert not broker.checkpoint(0).attempts.is_watched
        if leaving == "in good order":
            replica.step(is_last=True)


@pytest.mark.parametrize("is_same_input", [True, False])
def test_a_clip_is_blamed_for_triton_only_if_it_fails_alone_on_the_same_input(is_same_input):
    broker = Broker(range(3), range(3))
    replica, company = started(broker), []
    for turn in range(100):
        replica.step(seconds=30)
        is_crash = (0, 1) in replica.jobs and len(company) < 9
        company += [len(replica.jobs) - 1] * is_crash
        for place in list(replica.jobs):
            crash = ServiceCrashed("gone", hash(place) if is_same_input else turn)
            replica.end(place, crash if is_crash else None)
    assert len(broker.published) == 6
    assert broker.blamed() == [(0, 1)] * is_same_input
    assert any(company[-3:]) != is_same_input
