import threading

import pytest

from harness.deployment import until
from reelcap.pipeline.scheduler import RETRY, run_in_order
from reelcap.util.jobs import Job, waiting


def test_outcomes_come_before_an_error_in_the_iterator():
    def jobs():
        yield Job(lambda _: 1)
        raise KeyError

    outcomes = run_in_order(jobs(), max_running=4)
    assert next(outcomes) == 1
    with pytest.raises(KeyError):
        next(outcomes)


def test_a_job_that_arrives_after_the_caller_stopped_is_cancelled_and_is_the_last():
    is_asked, may_arrive, late = threading.Event(), threading.Event(), []

    def jobs():
        yield Job(lambda _: is_asked.wait())
        is_asked.set()
        while may_arrive.wait():
            late.append(Job(lambda job: job.cancelled.wait()))
            yield late[-1]

    outcomes = run_in_order(jobs(), max_running=4)
    assert next(outcomes)
    outcomes.close()
    may_arrive.set()
    until(lambda: late and late[0].outcome.done())
    assert len(late) == 1


def test_as_many_run_at_once_as_may_and_no_more():
    together, running, counts = threading.Barrier(3), set(), []

    def work(job):
        running.add(job)
        together.wait()
        counts.append(len(running))
        running.remove(job)

    assert len(list(run_in_order((Job(work) for _ in range(30)), max_running=3))) == 30
    assert max(counts) == 3


def test_a_job_that_sleeps_before_a_retry_holds_no_slot():
    has_run = threading.Event()

    def sleep(_):
        with waiting(RETRY, "503"):
            return has_run.wait(60)

    jobs = (Job(work) for work in [sleep, sleep, lambda _: has_run.set()])
    assert list(run_in_order(jobs, max_running=1)) == [True, True, None]
