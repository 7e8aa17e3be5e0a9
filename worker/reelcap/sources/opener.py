"""From a URI to an open file and the digest of its bytes."""

import errno
import hashlib
import os
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol, runtime_checkable
from urllib.parse import unquote

from reelcap.errors import BadClip, DeploymentFault, ErrorCode, TryAgain, UsageError
from reelcap.settings import PipelineSettings
from reelcap.sources.folders import video_files
from reelcap.sources.http import BLOCK_BYTES, DownloadTarget, check_size, download, modified_at
from reelcap.sources.trust import Trust
from reelcap.sources.uris import is_local, scheme_of, without_hidden_host
from reelcap.util.jobs import stop_if

if TYPE_CHECKING:
    from reelcap.sources.s3 import S3

Source = str | BinaryIO  # A URI, or a file that `SourceOpener.copy` made.


@runtime_checkable
class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


@dataclass(frozen=True)
class Media:
    file: BinaryIO
    digest: str
    fingerprint: tuple[int, int]  # Its size and time of change when it was opened.

    def check_unchanged(self) -> None:
        if _fingerprint(self.file) != self.fingerprint:
            raise TryAgain("the file changed while it was read")


@dataclass(frozen=True)
class SourceOpener:
    trust: Trust | None = None  # None trusts everything, as a user's own command does.
    max_bytes: int = 2**63

    @classmethod
    def of(cls, settings: PipelineSettings, trust: Trust | None) -> "SourceOpener":
        return cls(trust, settings.max_bytes)

    @contextmanager
    def open(
        self, source: Source, cancelled: threading.Event, is_window: bool = False
    ) -> Iterator[Media]:
        """Raises `TryAgain` on leaving if the file changed meanwhile, whatever else happened."""
        opened = self._fetch(source, cancelled) if isinstance(source, str) else nullcontext(source)
        with opened as file:
            before = _fingerprint(file)
            media = Media(file, _digest(file, cancelled), before)
            try:
                yield media
            except BadClip:
                media.check_unchanged()  # it may have been half written
                raise
            media.check_unchanged()

    def modified_at(self, url: str) -> float | None:
        """Returns when an http(s) or s3 URL last changed, if its server says."""
        if scheme_of(url) == "s3":
            return self._s3.modified_at(*_bucket_and_key(url))
        return modified_at(url, self.trust)

    @contextmanager
    def copy(self, stream: Readable) -> Iterator[BinaryIO]:
        """Gives a caller's stream as a file of our own, which a decoder can open and seek in."""
        with _nameless_file() as file:
            try:
                body = DownloadTarget(file, self.max_bytes, threading.Event())
                body.fill(_blocks(stream), None)
            except (OSError, EOFError, TryAgain) as error:  # It cannot be read a second time.
                problem = f"cannot read the file: {error}"
                raise BadClip(ErrorCode.SOURCE_UNAVAILABLE, problem) from None
            if not file.tell():
                raise BadClip(ErrorCode.NOT_A_VIDEO, "the file is empty")
            yield file

    @contextmanager
    def _fetch(self, uri: str, cancelled: threading.Event) -> Iterator[BinaryIO]:
        scheme = scheme_of(uri)
        if is_local(uri):
            with self._open_file(local_path(uri)) as file:
                yield file
        elif scheme in ("http", "https", "s3"):
            with _nameless_file() as file:
                body = DownloadTarget(file, self.max_bytes, cancelled)
                with _hiding_host(uri):
                    self._read_s3(uri, body) if scheme == "s3" else download(uri, body, self.trust)
                yield file
        else:
            message = f"cannot read {scheme}: URIs; give a path, or a file, http(s) or s3 URL"
            raise BadClip(ErrorCode.UNSUPPORTED_SOURCE, message)

    def _read_s3(self, uri: str, into: DownloadTarget) -> None:
        bucket, key = _bucket_and_key(uri)
        if self.trust:
            self.trust.check_bucket(bucket)
        try:
            self._s3.read(bucket, key, into)
        except DeploymentFault as fault:
            if self.trust:
                raise
            # A command cannot wait to be mended, and its other inputs should still be done.
            raise BadClip(ErrorCode.SOURCE_DENIED, str(fault)) from None

    @cached_property
    def _s3(self) -> "S3":
        from reelcap.sources.s3 import S3  # boto3 is slow to import

        return S3()

    def _open_file(self, path: Path) -> BinaryIO:
        if "\0" in str(path):
            raise BadClip(ErrorCode.UNSUPPORTED_SOURCE, "the path holds a NUL character")
        flags = os.O_RDONLY | os.O_NONBLOCK  # opening a pipe would wait for ever
        if self.trust:
            path, flags = self.trust.locate(path), flags | os.O_NOFOLLOW
        try:
            status = path.stat()
            if stat.S_ISDIR(status.st_mode):
                raise BadClip(ErrorCode.NOT_A_VIDEO, self._folder_problem(path))
            if not stat.S_ISREG(status.st_mode):
                raise BadClip(ErrorCode.NOT_A_VIDEO, "the path is not a regular file")
            if not status.st_size:
                raise BadClip(ErrorCode.NOT_A_VIDEO, "the file is empty")
            check_size(status.st_size, self.max_bytes)
            return open(os.open(path, flags), "rb", buffering=0)
        except OSError as error:
            if self.trust:
                self.trust.locate(path)  # the root may have gone just now
            raise _open_error(error) from None

    def _folder_problem(self, folder: Path) -> str:
        if self.trust:  # A worker does not look through folders.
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


def _bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url[len("s3://") :].partition("/")
    return bucket, key


def _blocks(stream: Any) -> Iterator[bytes]:
    """Reads from the start if the stream can seek, and then leaves it where it was."""
    try:
        is_binary = isinstance(stream.read(0), bytes)
    except ValueError:  # It is closed, or open for writing.
        is_binary = False
    if not is_binary:
        raise UsageError('a file must be open for reading bytes, as by open(path, "rb")')
    position = stream.tell() if hasattr(stream, "seekable") and stream.seekable() else None
    if position:
        stream.seek(0)
    yield from iter(lambda: stream.read(BLOCK_BYTES), b"")
    if position is not None:
        stream.seek(position)


def _open_error(error: OSError) -> Exception:
    message = f"cannot open the file: {error.strerror}"
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP):
        return BadClip(ErrorCode.SOURCE_NOT_FOUND, message)
    if isinstance(error, PermissionError):
        return BadClip(ErrorCode.SOURCE_DENIED, message)
    return TryAgain(message)


@contextmanager
def _hiding_host(uri: str) -> Iterator[None]:
    try:
        yield
    except TryAgain as error:
        raise TryAgain(without_hidden_host(str(error), uri)) from None
    except BadClip as error:
        raise BadClip(error.code, without_hidden_host(error.message, uri)) from None


@contextmanager
def _nameless_file() -> Iterator[BinaryIO]:
    """Makes a file with no name, which vanishes with the process however that ends."""
    try:
        file = tempfile.TemporaryFile()  # noqa: SIM115
    except OSError as error:
        raise DeploymentFault(f"cannot make a file in TMPDIR: {error.strerror}") from None
    try:
        yield file
    finally:
        with suppress(OSError):  # on a full disk, closing tries the failed write again
            file.close()


def _digest(file: BinaryIO, cancelled: threading.Event) -> str:
    digest = hashlib.sha256()
    try:
        file.seek(0)
        while block := file.read(BLOCK_BYTES):
            stop_if(cancelled)
            digest.update(block)
    except OSError as error:
        raise TryAgain(f"cannot read the file: {error.strerror}") from None
    return digest.hexdigest()


def _fingerprint(file: BinaryIO) -> tuple[int, int]:
    try:
        status = os.fstat(file.fileno())
    except OSError as error:
        raise TryAgain(f"cannot read the file: {error.strerror}") from None
    return status.st_size, status.st_mtime_ns
