"""Where cache entries and outside tags live: Redis for workers, memory for the library."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol, TypeVar

from reelcap.cache.entries import CachedSpeech, Entry
from reelcap.errors import ServiceDown
from reelcap.metrics import CACHE_LOOKUPS

_NO_STORE_WARNING = "Redis was unavailable, so the cache or outside tags were not used"

E = TypeVar("E", bound=Entry)


class Store(Protocol):
    """Safe to call from many threads. A remote one may raise `ServiceDown` from any method."""

    def read(self, key: str) -> bytes | None: ...

    def write(self, key: str, value: bytes) -> None: ...

    def index(self, clip_id: str, key: str) -> bool:
        """Notes that `forget` must remove this entry too. Returns whether the note was taken."""

    def outside_tags(self, clip_id: str) -> dict[str, float]: ...

    def forget(self, clip_id: str) -> None: ...


class MemoryStore:
    """Keeps the entries used last. Only workers get outside tags and deletions, so it has none."""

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

    def index(self, clip_id: str, key: str) -> bool:
        return True

    def outside_tags(self, clip_id: str) -> dict[str, float]:
        return {}

    def forget(self, clip_id: str) -> None:
        pass


class ClipCache:
    def __init__(self, store: Store, clip_id: str) -> None:
        self._store, self._clip_id = store, clip_id
        self.warnings: set[str] = set()

    def read(self, kind: type[E], key: str) -> E | None:
        entry, result = None, "error"
        with self._despite_outage():
            entry = kind.decode(self._store.read(key))
            result = "hit" if entry else "miss"
            if isinstance(
                entry, CachedSpeech
            ):  # Another clip with the same bytes may have made it.
                self._store.index(self._clip_id, key)
        for each in ("hit", "miss", "error"):  # Each starts at 0, so that their ratio exists.
            CACHE_LOOKUPS.labels(kind.holds, each).inc(each == result)
        return entry

    def write(self, key: str, entry: Entry) -> None:
        with self._despite_outage():
            # A transcript is stored only once a deletion of its clip would find it.
            if not isinstance(entry, CachedSpeech) or self._store.index(self._clip_id, key):
                self._store.write(key, entry.encode())

    def outside_tags(self) -> dict[str, float]:
        with self._despite_outage():
            return self._store.outside_tags(self._clip_id)
        return {}

    @contextmanager
    def _despite_outage(self) -> Iterator[None]:
        try:
            yield
        except ServiceDown:
            self.warnings.add(_NO_STORE_WARNING)
