"""Local files: opening them within the trust rules, and hashing each version once."""

import errno
import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

from reelcap.errors import BadClip, ErrorCode, TryAgain
from reelcap.sources.folders import video_files
from reelcap.sources.media import Media, digest_of, reading
from reelcap.sources.remote import check_size
from reelcap.sources.sharing import KeyedLock, LruCache
from reelcap.sources.trust import Trust
from reelcap.sources.uris import scheme_of


class LocalFiles:
    def __init__(self, trust: Trust | None, max_bytes: int) -> None:
        self._trust, self._max_bytes = trust, max_bytes
        self._digests = LruCache[tuple[int, ...], str]()
        self._hashing = KeyedLock()

    @contextmanager
    def open(self, uri: str, cancelled: threading.Event) -> Iterator[Media]:
        with self._open_file(local_path(uri)) as file:
            before = _status(file)

            def check_unchanged() -> None:
                now = _status(file)
                if (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
                    raise TryAgain("the file changed while it was read")

            yield Media(self._digest(file, before, cancelled), lambda: file, check_unchanged)

    def _digest(self, file: BinaryIO, status: os.stat_result, cancelled: threading.Event) -> str:
        """The key holds the inode's time of change, which no program can set back."""
        key = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        with self._hashing.hold(key, cancelled, "another clip is hashing the same file"):
            if digest := self._digests.get(key):
                return digest
            # Within one tick of the file system's clock, a file can change and keep its times.
            tick_seconds = 0.02 if status.st_ctime_ns % 10**9 else 2
            is_settled = abs(time.time() - status.st_ctime) > tick_seconds
            digest = digest_of(file, cancelled)
            if is_settled:
                self._digests.put(key, digest)
            return digest

    def _open_file(self, path: Path) -> BinaryIO:
        if "\0" in str(path):
            raise BadClip(ErrorCode.UNSUPPORTED_SOURCE, "the path holds a NUL character")
        flags = os.O_RDONLY | os.O_NONBLOCK  # opening a pipe would wait for ever
        if self._trust:
            path, flags = self._trust.locate(path), flags | os.O_NOFOLLOW
        try:
            status = path.stat()
            if stat.S_ISDIR(status.st_mode):
                raise BadClip(ErrorCode.NOT_A_VIDEO, self._folder_problem(path))
            if not stat.S_ISREG(status.st_mode):
                raise BadClip(ErrorCode.NOT_A_VIDEO, "the path is not a regular file")
            if not status.st_size:
                raise BadClip(ErrorCode.NOT_A_VIDEO, "the file is empty")
            check_size(status.st_size, self._max_bytes)
            return open(os.open(path, flags), "rb", buffering=0)
        except OSError as error:
            if self._trust:
                self._trust.locate(path)  # the root may have gone just now
            raise _open_error(error) from None

    def _folder_problem(self, folder: Path) -> str:
        if self._trust:  # A worker does not look through folders.
            return "it is a folder; send an event for each video in it, as `reelcap submit` does"
        if any(os.path.isfile(path) for path in video_files(folder)):
            return "it is a folder; give the videos in it to caption_many, or run `reelcap caption`"
        return "it is a folder in which no video could be listed"


def local_path(uri: str) -> Path:
    if not scheme_of(uri):
        return Path(uri)
    path = uri[len("file:") :]
    if path.startswith("//"):
        host, _, rest = path[2:].partition("/")
        if host.lower() not in ("", "localhost"):
            message = "a file: URL cannot name a host; write file:///path"
            raise BadClip(ErrorCode.UNSUPPORTED_SOURCE, message)
        path = f"/{rest}"
    return Path(unquote(path, errors="surrogateescape"))


def _status(file: BinaryIO) -> os.stat_result:
    with reading():
        return os.fstat(file.fileno())


def _open_error(error: OSError) -> Exception:
    message = f"cannot open the file: {error.strerror}"
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP):
        return BadClip(ErrorCode.SOURCE_NOT_FOUND, message)
    if isinstance(error, PermissionError):
        return BadClip(ErrorCode.SOURCE_DENIED, message)
    return TryAgain(message)
