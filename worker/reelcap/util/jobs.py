"""Work on a thread of its own, which the caller can watch and cancel."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextvars import copy_context
from functools import partial
from typing import Generic, Self, TypeVar

T = TypeVar("T")


class Cancellation(threading.Event):
    """This event also counts as set once its time is up."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._deadline = time.monotonic() + seconds

    def is_overdue(self) -> bool:
        return time.monotonic() > self._deadline

    def is_set(self) -> bool:
        return super().is_set() or self.is_overdue()


def stop_if(cancelled: threading.Event) -> None:
    if cancelled.is_set():
        raise CancelledError


class Job(Generic[T]):
    def __init__(self, work: Callable[[Self], T], max_seconds: float = math.inf) -> None:
        self.outcome: Future[T] = Future()
        self.cancelled = Cancellation(max_seconds)  # the work calls `stop_if` now and then
        self.position_seconds = 0.0  # how far into its clip the work is
        # A daemon, so that a call stuck on the network cannot keep the process from ending.
        run = partial(copy_context().run, self._run, work)  # so that its logs name its clip
        threading.Thread(target=run, name="reelcap-job", daemon=True).start()

    def cancel(self) -> None:
        self.cancelled.set()

    def _run(self, work: Callable[[Self], T]) -> None:
        try:
            self.outcome.set_result(work(self))
        except BaseException as error:  # raised again by `outcome.result()`
            self.outcome.set_exception(error)
