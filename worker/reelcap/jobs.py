"""Work on a thread of its own, which the caller can watch and cancel."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, Self, TypeVar

T = TypeVar("T")


class Job(Generic[T]):
    def __init__(self, work: Callable[[Self], T]) -> None:
        self.outcome: Future[T] = Future()
        self.cancelled = threading.Event()  # the work looks at it, and raises CancelledError
        self.position_seconds = 0.0  # how far into its clip the work is
        # A daemon, so that a call stuck on the network cannot keep the process from ending.
        threading.Thread(target=self._run, args=[work], name="reelcap-job", daemon=True).start()

    def cancel(self) -> None:
        self.cancelled.set()

    def _run(self, work: Callable[[Self], T]) -> None:
        try:
            self.outcome.set_result(work(self))
        except BaseException as error:  # raised again by `outcome.result()`
            self.outcome.set_exception(error)
