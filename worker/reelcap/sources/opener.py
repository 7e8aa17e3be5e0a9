"""From a URI to an open file and a digest that stands for its bytes."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol, Self, runtime_checkable

from reelcap.errors import BadClip, ErrorCode, TryAgain, UsageError
from reelcap.settings import PipelineSettings
from reelcap.sources.disk import DiskCache, nameless_file, write_at
from reelcap.sources.downloads import Downloads
from reelcap.sources.endless import LIVE_SCHEMES, live_stream
from reelcap.sources.files import LocalFiles, local_path
from reelcap.sources.hosts import Hosts
from reelcap.sources.http import HttpObject
from reelcap.sources.media import Media, digest_of
from reelcap.sources.remote import BLOCK_BYTES, AccessFault, Remote, check_size
from reelcap.sources.transfers import Transfers
from reelcap.sources.trust import Trust
from reelcap.sources.uris import is_local, scheme_of, without_hidden_host
from reelcap.sources.versions import DigestStore, Versions

if TYPE_CHECKING:
    from reelcap.sources.s3 import S3

__all__ = ["Media", "Readable", "Source", "SourceOpener", "local_path"]

Source = str | BinaryIO  # A URI, or a file that `SourceOpener.copy` made.


@runtime_checkable
class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class SourceOpener:
    def __init__(
        self,
        trust: Trust | None = None,  # None trusts everything, as a user's own command does.
        max_bytes: int = 2**63,
        budget_bytes: int = 2**63,
        retry_seconds: float = 0,
        store: DigestStore | None = None,
    ) -> None:
        self._trust, self._max_bytes = trust, max_bytes
        self._files = LocalFiles(trust, max_bytes)
        self._disk = DiskCache(budget_bytes, waits_for_space=trust is not None)
        transfers = Transfers(self._disk, max_bytes)
        self._downloads = Downloads(Hosts(retry_seconds), Versions(store), self._disk, transfers)

    @classmethod
    def of(
        cls, settings: PipelineSettings, trust: Trust | None, store: DigestStore | None = None
    ) -> Self:
        """With a `store`, a whole clip that another replica has cached needs no download."""
        limits = settings.max_bytes, settings.download_budget_bytes, settings.source_retry_seconds
        return cls(trust, *limits, store)

    @contextmanager
    def open(
        self, source: Source, cancelled: threading.Event, is_window: bool = False
    ) -> Iterator[Media]:
        """Raises `TryAgain` on leaving if the file changed meanwhile, whatever else happened."""
        with self._media(source, cancelled, is_window) as media:
            try:
                yield media
            except BadClip:
                media.check_unchanged()  # it may have been half written
                raise
            media.check_unchanged()

    def modified_at(self, url: str) -> float | None:
        """Returns when an http(s) or s3 URL last changed, if its server says."""
        with self._explaining(url), self._remote(url).get(range(1)) as reply:
            return reply.version.modified_at

    @contextmanager
    def copy(self, stream: Readable) -> Iterator[BinaryIO]:
        """Gives a caller's stream as a file of our own, which a decoder can open and seek in."""
        with nameless_file() as file:
            size_bytes = 0
            try:
                for block in _blocks(stream):
                    check_size(size_bytes + len(block), self._max_bytes)
                    write_at(file, size_bytes, block)
                    size_bytes += len(block)
            except (OSError, EOFError) as error:  # It cannot be read a second time.
                problem = f"cannot read the file into TMPDIR: {error}"
                raise BadClip(ErrorCode.SOURCE_UNAVAILABLE, problem) from None
            if not size_bytes:
                raise BadClip(ErrorCode.NOT_A_VIDEO, "the file is empty")
            yield file

    def is_short_of_disk(self) -> bool:
        return self._disk.is_short()

    def close(self) -> None:
        """Frees the downloads that no clip is using."""
        self._disk.evict_idle()

    def _media(
        self, source: Source, cancelled: threading.Event, is_window: bool
    ) -> AbstractContextManager[Media]:
        if not isinstance(source, str):
            return nullcontext(Media(digest_of(source, cancelled), lambda: source))
        if is_local(source):
            return self._files.open(source, cancelled)
        explaining = partial(self._explaining, source)
        with explaining():
            return self._downloads.open(self._remote(source), cancelled, is_window, explaining)

    def _remote(self, uri: str) -> Remote:
        scheme = scheme_of(uri)
        if scheme in ("http", "https"):
            return HttpObject(uri, self._trust)
        if scheme == "s3":
            if self._trust:
                self._trust.check_bucket(uri.split("/")[2])
            return self._s3.object(uri)
        if scheme in LIVE_SCHEMES:
            raise live_stream(f"{scheme}: URIs name live streams")
        message = f"cannot read {scheme}: URIs; give a path, or a file, http(s) or s3 URL"
        raise BadClip(ErrorCode.UNSUPPORTED_SOURCE, message)

    @cached_property
    def _s3(self) -> "S3":
        from reelcap.sources.s3 import S3  # boto3 is slow to import

        return S3()

    @contextmanager
    def _explaining(self, uri: str) -> Iterator[None]:
        """Keeps a mistyped URL's password out of the errors of a transfer."""
        try:
            yield
        except TryAgain as error:
            error.args = (without_hidden_host(str(error), uri),)
            raise
        except BadClip as error:
            raise BadClip(error.code, without_hidden_host(error.message, uri)) from None
        except AccessFault as fault:
            if self._trust:
                raise
            # A command cannot wait to be mended, and its other inputs should still be done.
            raise BadClip(ErrorCode.SOURCE_DENIED, str(fault)) from None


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
