"""Work on a thread of its own, which the caller can watch and cancel."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")


class Cancellation(threading.Event):
    """This event also counts as set once its time is up."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._deadline = time.monotonic() + seconds

    def is_overdue(self) -> bool:
        return time.monotonic() > self._deadline

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        seconds_left, self._deadline = self._deadline - time.monotonic(), math.inf
        try:
            yield
        finally:
            self._deadline = time.monotonic() + seconds_left

    def is_set(self) -> bool:
        return super().is_set() or self.is_overdue()


def stop_if(cancelled: threading.Event) -> None:
    if cancelled.is_set():
        raise CancelledError


@dataclass(frozen=True)
class Wait:
    cause: str
    reason: str
    since: float = field(default_factory=time.monotonic)


class Job(Generic[T]):
    def __init__(self, work: Callable[[Self], T], max_seconds: float = math.inf) -> None:
        self.outcome: Future[T] = Future()
        self.cancelled = Cancellation(max_seconds)  # the work calls `stop_if` now and then
        self.position_seconds = 0.0  # how far into its clip the work is
        self.steps = 0  # It grows while the work makes progress.
        self.is_long = False
        self.wait: Wait | None = None
        self.may_run = threading.Event()  # Clearing it holds the work at its next `yield_turn`.
        self.may_run.set()
        # A daemon, so that a call stuck on the network cannot keep the process from ending.
        run = partial(copy_context().run, self._run, work)  # so that its logs name its clip
        threading.Thread(target=run, name="reelcap-job", daemon=True).start()

    def cancel(self) -> None:
        self.cancelled.set()
        self.may_run.set()

    def yield_turn(self) -> None:
        """The work calls this between its steps, while it holds no lock that others need."""
        self.steps += 1
        self.may_run.wait()
        stop_if(self.cancelled)

    def _run(self, work: Callable[[Self], T]) -> None:
        _current_job.set(self)
        try:
            self.outcome.set_result(work(self))
        except BaseException as error:  # raised again by `outcome.result()`
            self.outcome.set_exception(error)


_current_job = ContextVar[Job[Any] | None]("current_job", default=None)


def count_step() -> None:
    if job := _current_job.get():
        job.steps += 1


def yield_turn() -> None:
    if job := _current_job.get():
        job.yield_turn()


def mark_as_long() -> None:
    """Tells the scheduler of this thread's job to let other jobs go first."""
    if job := _current_job.get():
        job.is_long = True


@contextmanager
def waiting(cause: str, reason: str) -> Iterator[None]:
    """Marks this thread's job as using no CPU, so that its scheduler can start another."""
    if (job := _current_job.get()) is None:
        yield
        return
    outer, job.wait = job.wait, Wait(cause, reason)
    try:
        yield
    finally:
        job.wait = outer
