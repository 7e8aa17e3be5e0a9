"""Something slow to load, such as a network, that many runs never need."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from reelcap.util.jobs import Job

T = TypeVar("T")


class Lazy(Generic[T]):
    """Loads once, however many threads ask. A load that failed is tried again on the next call."""

    def __init__(self, load: Callable[[], T]) -> None:
        self._load, self._lock = load, threading.Lock()
        self._background: Job[T] | None = None
        self.loaded: T | None = None

    def get(self) -> T:
        with self._lock:
            if self.loaded is None:
                self.loaded = self._load()
            return self.loaded

    def get_nowait(self) -> T | None:
        """Returns None while it loads in the background, and raises once if that load failed."""
        if self.loaded is None:
            self._background = job = self._background or Job(lambda _: self.get())
            if job.outcome.done():
                self._background = None
                return job.outcome.result()
        return self.loaded
