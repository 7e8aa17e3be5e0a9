"""One clip's hold on a version of a remote object, whose bytes are fetched when they are read."""

import io
import os
from collections.abc import Callable
from typing import BinaryIO, cast

from reelcap.errors import BadClip
from reelcap.sources.disk import Copy
from reelcap.sources.endless import is_finished_file
from reelcap.sources.media import reading
from reelcap.sources.remote import BLOCK_BYTES

LARGE_BYTES = 64 * 2**20  # A smaller file is fetched whole, since it takes little longer.


class RemoteFile:
    def __init__(self, copy: Copy, fill: Callable[[range | None], None], in_parts: bool) -> None:
        """`fill` makes some bytes present in the copy, or with None all of them."""
        self._copy, self._fill, self._in_parts = copy, fill, in_parts
        self._failure: BadClip | None = None

    def open(self) -> BinaryIO:
        copy, size_bytes = self._copy, self._copy.size_bytes or 0
        if copy.written_bytes != copy.size_bytes:
            if self._in_parts and size_bytes > LARGE_BYTES and self._has_index():
                return cast(BinaryIO, SparseFile(copy, self._fetch))
            self._fetch(None)
        assert copy.file
        return copy.file

    def check(self) -> None:
        """Raises a failure again, since a stage may have taken it for a fault in the sound."""
        if self._failure:
            raise self._failure

    def _has_index(self) -> bool:
        """A format with none is read from its start, and is better fetched with no decoder held."""
        self._fetch(range(min(BLOCK_BYTES, self._copy.size_bytes or 0)))
        assert self._copy.file
        with reading():
            return is_finished_file(os.pread(self._copy.file.fileno(), BLOCK_BYTES, 0))

    def _fetch(self, wanted: range | None) -> None:
        try:
            if wanted is None or self._copy.first_gap(wanted):
                self._fill(wanted)
        except BadClip as error:
            self._failure = error
            raise


class SparseFile(io.RawIOBase):
    """Only a decoder can read this, by asking for each part first. Its holes would read as 0."""

    def __init__(self, copy: Copy, fetch: Callable[[range], None]) -> None:
        self._copy, self._fetch = copy, fetch
        self._ahead_bytes, self._fetched_until = BLOCK_BYTES, 0

    def fileno(self) -> int:
        assert self._copy.file
        return self._copy.file.fileno()

    def fetch(self, wanted: range) -> range:
        """Reads further ahead while the reading is sequential, so requests stay few."""
        if gap := self._copy.first_gap(wanted):
            is_sequential = gap.start == self._fetched_until
            self._ahead_bytes = 2 * self._ahead_bytes if is_sequential else BLOCK_BYTES
            stop = max(wanted.stop, gap.start + self._ahead_bytes)
            self._fetched_until = min(stop, self._copy.size_bytes or 0)
            self._fetch(range(gap.start, self._fetched_until))
        return next(span for span in self._copy.spans if wanted.start in span)
