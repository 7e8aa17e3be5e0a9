"""Downloads on disk: one copy of each version, within a budget and the space that is free."""

import errno
import math
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import BinaryIO

from reelcap.errors import BadClip, DeploymentFault, ErrorCode, Postponed

IDLE_SECONDS = 120
_MAX_IDLE_COPIES = 64  # Each holds a file descriptor.
_SHORTAGE_SECONDS = 2
_SPARE_BYTES = 2**20  # A disk is left this much, since its own records need room too.


@dataclass(eq=False)
class Copy:
    """A file that may have holes. One clip at a time fills it, and any number read it."""

    size_bytes: int | None
    file: BinaryIO | None = None
    spans: list[range] = field(default_factory=list)  # These are written, in order and apart.
    reserved_bytes: int = 0
    users: int = 0
    idle_since: float = 0.0

    @property
    def written_bytes(self) -> int:
        return sum(map(len, self.spans))

    def first_gap(self, wanted: range) -> range:
        start, stop = wanted.start, wanted.stop
        for span in self.spans:
            if span.start > start:
                return range(start, min(stop, span.start))
            start = max(start, span.stop)
        return range(start, stop)

    def write(self, offset: int, block: bytes) -> None:
        assert self.file
        try:
            write_at(self.file, offset, block)
        except OSError as error:
            raise _disk_fault(error) from None
        start, stop = offset, offset + len(block)
        before = [span for span in self.spans if span.stop < start]
        after = [span for span in self.spans if span.start > stop]
        if touching := self.spans[len(before) : len(self.spans) - len(after)]:
            start, stop = min(start, touching[0].start), max(stop, touching[-1].stop)
        self.spans = [*before, range(start, stop), *after]


class DiskCache:
    def __init__(self, budget_bytes: int, waits_for_space: bool) -> None:
        """Only a worker `waits_for_space` that other programs hold. A command would hang."""
        self._budget_bytes, self._waits_for_space = budget_bytes, waits_for_space
        self._copies: dict[object, Copy] = {}
        self._sweeper: threading.Timer | None = None
        self._lock = threading.RLock()
        self._postponed_at = -math.inf

    def is_short(self) -> bool:
        """Tells whether a download has just had to wait for room."""
        return time.monotonic() < self._postponed_at + _SHORTAGE_SECONDS

    @contextmanager
    def use(self, key: str | None, size_bytes: int | None, keeps: bool) -> Iterator[Copy]:
        """A copy with no key is this clip's alone. One with a key is also kept for a retry."""
        with self._lock:
            copy = self._copies.setdefault(name := key or object(), Copy(size_bytes))
            copy.users += 1
        try:
            yield copy
        except Exception as error:
            keeps = keeps or not isinstance(error, BadClip)
            raise
        finally:
            with self._lock:
                copy.users, copy.idle_since = copy.users - 1, time.monotonic()
                if not copy.users and not (keeps and key and copy.spans):
                    self.empty(self._copies.pop(name))
                self._expire()

    def reserve(self, copy: Copy, size_bytes: int) -> None:
        if size_bytes <= copy.reserved_bytes:
            return
        with self._lock:
            self.make_room(size_bytes, copy)
            copy.file = copy.file or nameless_file()
            try:
                copy.file.truncate(size_bytes)  # A decoder may ask for the size before the end.
            except OSError as error:
                raise _disk_fault(error) from None
            copy.reserved_bytes = size_bytes

    def make_room(self, size_bytes: int, copy: Copy | None = None) -> None:
        """Evicts idle copies until that size fits, or raises."""
        with self._lock:
            while refusal := self._refusal(size_bytes, copy):
                if isinstance(refusal, BadClip) or not (idle := self._idle()):
                    if isinstance(refusal, Postponed):
                        self._postponed_at = time.monotonic()
                    raise refusal
                self.empty(self._copies.pop(idle[0]))

    def empty(self, copy: Copy) -> None:
        with self._lock:
            if copy.file:
                copy.file.close()
            copy.file, copy.spans, copy.reserved_bytes = None, [], 0

    def evict_idle(self) -> None:
        with self._lock:
            for name in self._idle():
                self.empty(self._copies.pop(name))
            if self._sweeper:
                self._sweeper.cancel()
            self._sweeper = None

    def _refusal(self, size_bytes: int, copy: Copy | None) -> Postponed | BadClip | None:
        others = [each for each in self._copies.values() if each is not copy]
        total_bytes, free_bytes = _space()
        free_bytes += (copy.written_bytes if copy else 0) - _SPARE_BYTES
        on_disk = sum(each.written_bytes for each in others)
        can_wait = self._waits_for_space or size_bytes <= free_bytes + on_disk
        if size_bytes > total_bytes - _SPARE_BYTES or not can_wait:
            room = f"{max(0, free_bytes + on_disk)} free of {total_bytes}"
            problem = f"the file ({size_bytes} bytes) does not fit in TMPDIR ({room})"
            return BadClip(ErrorCode.LIMIT_EXCEEDED, problem)
        # Files queue by size, so that a small one never waits behind a large one.
        files = f"files of up to {2 ** max(0, (size_bytes - 1).bit_length() - 20)} MiB"
        sizes = [each.reserved_bytes for each in others]
        if size_bytes > free_bytes + on_disk - sum(sizes):
            return Postponed(f"TMPDIR has no room for {files}", "disk")
        # Small files are sure of a little room, since large ones may hold the budget for hours.
        sure_bytes = self._budget_bytes // 8
        small = [size for size in [*sizes, size_bytes] if size <= sure_bytes // 4]
        if size_bytes in small and sum(small) <= sure_bytes:
            return None
        # One file that is larger than the budget may lie beside it, or a stream would starve it.
        if size_bytes > self._budget_bytes:
            is_full = max(sizes, default=0) > self._budget_bytes
        else:
            counted = [size for size in sizes if size <= self._budget_bytes]
            is_full = sum(counted) + size_bytes > self._budget_bytes
        message = f"download_budget_bytes has no room for {files}"
        return Postponed(message, "disk") if is_full else None

    def _idle(self) -> list[object]:
        """The one that was used longest ago comes first."""
        names = [name for name, copy in self._copies.items() if not copy.users]
        return sorted(names, key=lambda name: self._copies[name].idle_since)

    def _expire(self) -> None:
        idle = self._idle()
        while idle:
            seconds_left = self._copies[idle[0]].idle_since + IDLE_SECONDS - time.monotonic()
            if seconds_left <= 0 or len(idle) > _MAX_IDLE_COPIES:
                self.empty(self._copies.pop(idle.pop(0)))
                continue
            if not self._sweeper:
                self._sweeper = threading.Timer(seconds_left, self._sweep)
                self._sweeper.daemon = True
                self._sweeper.start()
            return

    def _sweep(self) -> None:
        with self._lock:
            self._sweeper = None
            self._expire()


def nameless_file() -> BinaryIO:
    """Makes a file with no name, which vanishes with the process however that ends."""
    try:
        return tempfile.TemporaryFile(buffering=0)
    except OSError as error:
        raise DeploymentFault(f"cannot make a file in TMPDIR: {error.strerror}") from None


def write_at(file: BinaryIO, offset: int, block: bytes) -> None:
    written = 0
    while written < len(block):
        written += os.pwrite(file.fileno(), memoryview(block)[written:], offset + written)


def _space() -> tuple[int, int]:
    """Returns the size of TMPDIR's disk and what is free of it."""
    try:
        total_bytes, _, free_bytes = shutil.disk_usage(tempfile.gettempdir())
    except OSError as error:
        raise _disk_fault(error) from None
    return (total_bytes, free_bytes) if total_bytes else (2**63, 2**63)  # Some disks do not say.


def _disk_fault(error: OSError) -> Exception:
    if error.errno == errno.EFBIG:
        return BadClip(ErrorCode.LIMIT_EXCEEDED, "the file is larger than TMPDIR allows")
    return DeploymentFault(f"cannot write a download to TMPDIR: {error.strerror}")
