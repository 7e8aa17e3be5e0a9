"""The record of the clips that reelcap has stored, and of which ones Kafka has been told."""

import heapq
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from reelcap.sources.live.clips import LiveClip
from reelcap.util.atomic_files import write_atomically

_SUFFIX = ".marker"  # Without it, a marker would pass for a video.


class Ledger:
    """Each clip has a marker file, which moves from unsent/ to sent/ and so survives any kill.

    Only clips with a marker are ever deleted. Runs that share a spool take turns through `lock`.
    """

    def __init__(self, folder: Path) -> None:
        self._unsent, self._sent = folder / "unsent", folder / "sent"
        for each in (self._unsent, self._sent):
            each.mkdir(parents=True, exist_ok=True)
        self.lock = FileLock(folder / "sending.lock")

    def add(self, clip: LiveClip, gap_seconds: float | None) -> None:
        markers = [_marker(folder, clip) for folder in (self._unsent, self._sent)]
        if not any(marker.exists() for marker in markers):  # A killed run may have got this far.
            write_atomically({markers[0]: b"" if gap_seconds is None else b"%f" % gap_seconds})

    def oldest_unsent(self, count: int) -> list[LiveClip]:
        return heapq.nsmallest(count, (clip for clip, _ in _entries(self._unsent)))

    def count_unsent(self) -> int:
        return sum(1 for _ in _entries(self._unsent))

    def gap_seconds(self, clip: LiveClip) -> float | None:
        with suppress(ValueError):
            return float(_marker(self._unsent, clip).read_bytes())
        return None

    def mark_sent(self, clip: LiveClip) -> None:
        marker = _marker(self._unsent, clip)
        marker.write_bytes(b"")  # It now takes no block, and its time is that of the sending.
        marker.replace(_marker(self._sent, clip))

    def sent_before(self, time: float) -> Iterator[LiveClip]:
        for clip, entry in _entries(self._sent):
            with suppress(FileNotFoundError):  # Another run has removed it.
                if entry.stat().st_mtime < time:
                    yield clip

    def forget(self, clip: LiveClip) -> None:
        _marker(self._sent, clip).unlink(missing_ok=True)


def _marker(folder: Path, clip: LiveClip) -> Path:
    return folder / f"{clip.file_name}{_SUFFIX}"


def _entries(folder: Path) -> Iterator[tuple[LiveClip, os.DirEntry[str]]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name.removesuffix(_SUFFIX)
            if name != entry.name and (clip := LiveClip.of_file(name)):
                yield clip, entry
