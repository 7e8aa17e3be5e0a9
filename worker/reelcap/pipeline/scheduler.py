"""Runs a job for each of many clips, several at once, and gives the outcomes in order."""

import concurrent.futures
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from reelcap.util.jobs import Job

T = TypeVar("T")

_MAX_WAITING_RESULTS = 256  # This bounds the memory that piles up behind one slow clip.
_PROGRESS_SECONDS = 0.5
RETRY, TEACHER = "retry", "teacher"  # A job that waits for one of these holds no slot.

_Pull = Future[Job[T]]  # It gets the next job, or what the iterator raised in its place.


def run_in_order(
    jobs: Iterable[Job[T]], max_running: int, on_progress: Callable[[float], object] | None = None
) -> Generator[T, None, None]:
    """`jobs` must start each job lazily. Unfinished jobs are cancelled when the caller stops.

    `jobs` is read on a thread of its own, so that no outcome waits for a later clip to arrive.
    """
    pulls, requests = deque[_Pull[T]](), SimpleQueue[_Pull[T] | None]()
    Job(partial(_answer_pulls, iter(jobs), requests))
    try:
        while True:
            running = sum(map(_holds_slot, pulls))
            for _ in range(min(max_running - running, _MAX_WAITING_RESULTS - len(pulls))):
                pulls.append(Future())
                requests.put(pulls[-1])
            awaited = [_awaited(pull) for pull in pulls]
            if not awaited[0].done():
                unfinished = [awaited[0], *(each for each in awaited if not each.done())]
                concurrent.futures.wait(unfinished, _PROGRESS_SECONDS, "FIRST_COMPLETED")
                if on_progress and (oldest := _job_of(pulls[0])):
                    on_progress(oldest.position_seconds)
            elif isinstance(pulls[0].exception(), StopIteration):
                return
            elif pulls[0].result().outcome.done():
                yield pulls.popleft().result().outcome.result()
    finally:
        for pull in pulls:
            pull.cancel()
            pull.add_done_callback(_cancel_job)
        requests.put(None)


def _answer_pulls(jobs: Iterator[Job[T]], requests: SimpleQueue[_Pull[T] | None], _: Any) -> None:
    while (pull := requests.get()) and pull.set_running_or_notify_cancel():
        try:
            pull.set_result(next(jobs))
        except BaseException as error:  # The caller meets it after the earlier outcomes.
            pull.set_exception(error)
            return


def _job_of(pull: _Pull[T]) -> Job[T] | None:
    return pull.result() if pull.done() and not (pull.cancelled() or pull.exception()) else None


def _awaited(pull: _Pull[T]) -> Future[Any]:
    return job.outcome if (job := _job_of(pull)) else pull


def _holds_slot(pull: _Pull[T]) -> bool:
    wait = job.wait if (job := _job_of(pull)) else None
    return not (_awaited(pull).done() or (wait and wait.cause in (RETRY, TEACHER)))


def _cancel_job(pull: _Pull[T]) -> None:
    if job := _job_of(pull):
        job.cancel()
