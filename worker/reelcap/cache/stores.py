"""Where cache entries and outside tags live: Redis for workers, memory for the library."""

import threading
from collections import OrderedDict
from typing import Protocol


class Store(Protocol):
    """Safe to call from many threads. A remote one may raise `ServiceDown` from any method."""

    def read(self, key: str) -> bytes | None: ...

    def write(self, key: str, value: bytes) -> None: ...

    def outside_tags(self, clip_id: str) -> dict[str, float]: ...

    def forget_tags(self, clip_id: str) -> None: ...


class MemoryStore:
    """Keeps the entries used last. Nobody else can reach it, so it has no outside tags."""

    def __init__(self, max_bytes: int = 64 * 2**20) -> None:
        self._entries: OrderedDict[str, bytes] = OrderedDict()
        self._free_bytes = max_bytes
        self._lock = threading.Lock()

    def read(self, key: str) -> bytes | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def write(self, key: str, value: bytes) -> None:
        with self._lock:
            self._free_bytes += len(self._entries.pop(key, b"")) - len(value)
            self._entries[key] = value
            while self._free_bytes < 0:
                self._free_bytes += len(self._entries.popitem(last=False)[1])

    def outside_tags(self, clip_id: str) -> dict[str, float]:
        return {}

    def forget_tags(self, clip_id: str) -> None:
        pass
