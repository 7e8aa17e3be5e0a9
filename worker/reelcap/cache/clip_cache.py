"""One clip's use of the store. If that is down, the clip goes on without it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from reelcap.cache.entries import Entry
from reelcap.cache.stores import Store
from reelcap.errors import ServiceDown
from reelcap.metrics import CACHE_LOOKUPS

_NO_STORE_WARNING = "Redis was unavailable, so the cache or outside tags were not used"

E = TypeVar("E", bound=Entry)


class ClipCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.warnings: set[str] = set()

    def read(self, kind: type[E], key: str) -> E | None:
        entry, result = None, "error"
        with self._despite_outage():
            entry = kind.decode(self._store.read(key))
            result = "hit" if entry else "miss"
        for each in ("hit", "miss", "error"):  # all from 0, so that their ratio has a value
            CACHE_LOOKUPS.labels(kind.holds, each).inc(each == result)
        return entry

    def write(self, key: str, entry: Entry) -> None:
        with self._despite_outage():
            self._store.write(key, entry.encode())

    def outside_tags(self, clip_id: str) -> dict[str, float]:
        with self._despite_outage():
            return self._store.outside_tags(clip_id)
        return {}

    @contextmanager
    def _despite_outage(self) -> Iterator[None]:
        try:
            yield
        except ServiceDown:
            self.warnings.add(_NO_STORE_WARNING)
