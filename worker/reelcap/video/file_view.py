"""How a decoder reads a file that other decoders share, and that may be downloaded only in part."""

import errno
import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class Sparse(Protocol):
    """A file of its full size, with holes. Decoders have no network, so their parent fills it."""

    def fetch(self, wanted: range) -> range:
        """Returns a span around those bytes that can now be read."""


@dataclass(frozen=True)
class BytesWanted:
    """A decoder sends this before it reads in a sparse file, and gets what `fetch` returns."""

    span: range


class FileView(io.RawIOBase):
    """Keeps an offset of its own, since a descriptor's offset is shared by all who were sent it."""

    def __init__(self, descriptor: int, fetch: Callable[[range], range] | None = None) -> None:
        self._descriptor, self._fetch = descriptor, fetch
        self._offset, self._present = 0, range(0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence != io.SEEK_SET:
            offset += self._offset if whence == io.SEEK_CUR else self._size_bytes()
        if not 0 <= offset < 2**62:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._offset = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        if self._fetch:
            wanted = range(self._offset, min(self._offset + len(buffer), self._size_bytes()))
            if wanted and not (wanted[0] in self._present and wanted[-1] in self._present):
                self._present = self._fetch(wanted)
        count = os.preadv(self._descriptor, [buffer], self._offset)
        self._offset += count
        return count

    def close(self) -> None:
        if not self.closed:
            os.close(self._descriptor)
        super().close()

    def _size_bytes(self) -> int:
        return os.fstat(self._descriptor).st_size
