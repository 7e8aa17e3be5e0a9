"""Runs a job for each of many clips, several at once, and gives the outcomes in order."""

import concurrent.futures
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from reelcap.util.jobs import Job

T = TypeVar("T")

_MAX_WAITING_RESULTS = 256  # This bounds the memory that piles up behind one slow clip.
_PROGRESS_SECONDS = 0.5


def run_in_order(
    jobs: Iterable[Job[T]], max_running: int, on_progress: Callable[[float], object] | None = None
) -> Iterator[T]:
    """`jobs` must start each job lazily. Unfinished jobs are cancelled when the caller stops."""
    unstarted, started = iter(jobs), deque[Job[T]]()
    try:
        while True:
            running = sum(not job.outcome.done() for job in started)
            room = min(max_running - running, _MAX_WAITING_RESULTS - len(started))
            started.extend(islice(unstarted, max(0, room)))
            if not started:
                return
            unfinished = [job.outcome for job in started if not job.outcome.done()]
            if started[0].outcome.done():
                yield started.popleft().outcome.result()
                continue
            concurrent.futures.wait(unfinished, _PROGRESS_SECONDS, "FIRST_COMPLETED")
            if on_progress:
                on_progress(started[0].position_seconds)
    finally:
        for job in started:
            job.cancel()
