"""What lets clips share work across threads, in bounded memory."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from reelcap.util.jobs import stop_if, waiting

K = TypeVar("K")
V = TypeVar("V")

_TICK_SECONDS = 0.1


class LruCache(Generic[K, V]):
    def __init__(self, max_entries: int = 10_000) -> None:
        self._entries: OrderedDict[K, V] = OrderedDict()
        self._max_entries, self._lock = max_entries, threading.Lock()

    def get(self, key: K) -> V | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: K, value: V) -> V:
        with self._lock:
            self._entries[key] = value
            self._entries.move_to_end(key)
            if len(self._entries) > self._max_entries:
                self._entries.popitem(last=False)
        return value

    def pop(self, key: K) -> None:
        with self._lock:
            self._entries.pop(key, None)


class KeyedLock:
    """A lock for each key, whose waiters can be cancelled and hold no running slot."""

    def __init__(self) -> None:
        self._held: set[Hashable] = set()
        self._released = threading.Condition()

    @contextmanager
    def hold(self, key: Hashable, cancelled: threading.Event, reason: str) -> Iterator[None]:
        with self._released:
            if key in self._held:
                with waiting("source", reason):
                    while key in self._held:
                        stop_if(cancelled)
                        self._released.wait(_TICK_SECONDS)
            self._held.add(key)
        try:
            yield
        finally:
            with self._released:
                self._held.remove(key)
                self._released.notify_all()
