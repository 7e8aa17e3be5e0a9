"""The finished clips that wait on disk, in a queue for each source."""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from reelcap.sources.live.clips import Gap, LiveClip

_MAX_TAKEN = 2  # This is for each source. A taken clip can no longer be dropped.


@dataclass(frozen=True)
class TakenClip:
    clip: LiveClip
    path: Path
    gap_seconds: float | None  # This is the time since the source's last taken clip ended.


class Backlog:
    """Beyond `max_bytes`, the source with the most bytes waiting loses its oldest clip."""

    def __init__(self, folder: Path, max_bytes: float, on_gap: Callable[[Gap], None]) -> None:
        self._folder, self._max_bytes, self._on_gap = folder, max_bytes, on_gap
        self._queues = defaultdict[str, deque[tuple[LiveClip, int]]](deque)
        self._bytes, self._taken = Counter[str](), Counter[str]()
        self._is_closed = False
        self._changed = threading.Condition()

    def add(self, clip: LiveClip) -> None:
        size, dropped = (self._folder / clip.file_name).stat().st_size, []
        with self._changed:
            self._queues[clip.source].append((clip, size))
            self._bytes[clip.source] += size
            # Each source keeps its newest clip, so that even a tiny limit lets clips through.
            while self._bytes.total() > self._max_bytes and (
                crowded := [source for source, queue in self._queues.items() if len(queue) > 1]
            ):
                dropped.append(self._pop(max(crowded, key=self._bytes.__getitem__)))
            self._changed.notify_all()
        self._drop(
            dropped, f"dropped, as the waiting clips passed backlog_bytes ({self._max_bytes})"
        )

    def take(self, source: str) -> Iterator[TakenClip]:
        """Yields the source's clips as they come, until the backlog is closed and has no more."""
        last_end: datetime | None = None
        while clip := self._next(source):
            gap_seconds = (clip.start_time - last_end).total_seconds() if last_end else None
            last_end = clip.end_time
            yield TakenClip(clip, self._folder / clip.file_name, gap_seconds)

    def remove(self, taken: TakenClip) -> None:
        taken.path.unlink(missing_ok=True)
        with self._changed:
            self._taken[taken.clip.source] -= 1
            self._changed.notify_all()

    def close(self) -> None:
        """Says that no further clip will be added."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def drop_waiting(self, reason: str) -> None:
        self._drop(self.withdraw_waiting(), reason)

    def withdraw_waiting(self) -> list[LiveClip]:
        """Empties the queues, and leaves the files."""
        with self._changed:
            clips = [clip for queue in self._queues.values() for clip, _ in queue]
            self._queues.clear()
            self._bytes.clear()
            self._changed.notify_all()
        return clips

    def _next(self, source: str) -> LiveClip | None:
        with self._changed:
            while not (self._queues[source] and self._taken[source] < _MAX_TAKEN):
                if self._is_closed and not self._queues[source]:
                    return None
                self._changed.wait()
            self._taken[source] += 1
            return self._pop(source)

    def _pop(self, source: str) -> LiveClip:
        clip, size = self._queues[source].popleft()
        self._bytes[source] -= size
        return clip

    def _drop(self, clips: list[LiveClip], reason: str) -> None:
        for clip in clips:
            (self._folder / clip.file_name).unlink(missing_ok=True)
            self._on_gap(Gap(clip.start_time, clip.end_time, clip.source, reason))
