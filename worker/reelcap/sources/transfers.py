"""Moving an object's bytes into its copy: whole, in part, or from where a download broke off."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from reelcap.errors import BadClip, ErrorCode, Postponed, TryAgain
from reelcap.sources import endless
from reelcap.sources.disk import Copy, DiskCache
from reelcap.sources.remote import Remote, Reply, check_size
from reelcap.sources.sharing import KeyedLock, LruCache
from reelcap.util.jobs import stop_if

_SLOWEST_BYTES_PER_SECOND = 10_000  # after the first minute
_RECHECK_SECONDS = 10  # For this long, a file that found no room is taken to keep its size.


class Changed(TryAgain):
    """The server no longer gives the version that this clip began with."""


class Gone(Changed):
    """The link that a redirect led to has stopped working, as one that is for a single use does."""


class _Pace:
    def __init__(self) -> None:
        self._started, self._received_bytes = time.monotonic(), 0

    def check(self, more_bytes: int = 0) -> None:
        self._received_bytes += more_bytes
        due_bytes = _SLOWEST_BYTES_PER_SECOND * (time.monotonic() - self._started - 60)
        if self._received_bytes < due_bytes:
            raise TryAgain(f"the source sends under {_SLOWEST_BYTES_PER_SECOND} bytes a second")


class Transfers:
    def __init__(self, disk: DiskCache, max_bytes: int) -> None:
        self._disk, self._max_bytes = disk, max_bytes
        self._filling = KeyedLock()
        self._refused = LruCache[str, tuple[int, float]]()  # Each is a size and when it was seen.

    def check_room(self, remote: Remote) -> None:
        """Postpones a clip again with no request, if there is still no room for its file."""
        size_bytes, seen_at = self._refused.get(remote.name) or (0, 0)
        if size_bytes and time.monotonic() < seen_at + _RECHECK_SECONDS:
            self._disk.make_room(size_bytes)

    def check_reply(self, reply: Reply) -> None:
        endless.check_headers(reply.headers)
        check_size(reply.version.size_bytes or 0, self._max_bytes)

    def fill(
        self,
        copy: Copy,
        remote: Remote,
        first: Reply,
        cancelled: threading.Event,
        wanted: range | None = None,
        is_unread: bool = False,
    ) -> None:
        """Fetches what is missing of the version in the `first` reply, whose body `is_unread`."""
        with self._filling.hold(copy, cancelled, f"reading from {remote.host}"):
            pace, whole = _Pace(), range(copy.size_bytes or 0)
            self._reserve(copy, remote, len(whole))
            while (gap := copy.first_gap(wanted or whole)) or copy.size_bytes is None:
                written_bytes = copy.written_bytes
                span = gap if gap != whole and first.takes_ranges else None
                try:
                    with self._reply(remote, first, span, is_unread) as reply:
                        self._receive(reply, copy, remote, pace, cancelled)
                    if copy.size_bytes and copy.written_bytes == written_bytes:
                        raise TryAgain(f"{remote.host} sent less than it was asked for")
                except TryAgain:
                    can_resume = first.version.is_reliable and first.takes_ranges and whole
                    if not can_resume or copy.written_bytes == written_bytes:
                        raise
                    pace.check()
                is_unread = False

    @contextmanager
    def _reply(
        self, remote: Remote, first: Reply, span: range | None, is_unread: bool
    ) -> Iterator[Reply]:
        if is_unread:
            yield first
            return
        with ExitStack() as stack:
            try:
                reply = stack.enter_context(first.remote.get(span or None, first.version))
            except BadClip as error:
                if first.remote is remote:
                    raise
                raise Gone(f"the file went away while it was read: {error}") from None
            if not first.version.matches(reply.version):
                raise Changed("the file changed while it was read")
            yield reply

    def _receive(
        self, reply: Reply, copy: Copy, remote: Remote, pace: _Pace, cancelled: threading.Event
    ) -> None:
        offset, has_room = reply.span.start if reply.span else 0, True
        for block in endless.finite_blocks(reply, partial(_states_size, reply.remote)):
            stop_if(cancelled)
            pace.check(len(block))
            start, offset = offset, offset + len(block)
            check_size(offset, self._max_bytes)
            if copy.size_bytes is None:
                has_room = has_room and self._grow(copy, offset)
            elif offset > copy.size_bytes:
                raise TryAgain(f"{remote.host} sent more than the size that it stated")
            if has_room:
                copy.write(start, block)
        if copy.size_bytes is None:
            if not offset:
                raise BadClip(ErrorCode.NOT_A_VIDEO, "the file is empty")
            if not has_room:
                self._reserve(copy, remote, offset)
                raise Postponed("a download of no stated length ran out of room", "disk")
            copy.size_bytes = offset

    def _grow(self, copy: Copy, size_bytes: int) -> bool:
        """Once there is no room the rest is only counted, to learn if and where it ends."""
        try:
            self._disk.reserve(copy, size_bytes)
        except (Postponed, BadClip):
            self._disk.empty(copy)
            return False
        return True

    def _reserve(self, copy: Copy, remote: Remote, size_bytes: int) -> None:
        try:
            self._disk.reserve(copy, size_bytes)
        except Postponed:
            self._refused.put(remote.name, (size_bytes, time.monotonic()))
            raise
        self._refused.pop(remote.name)


def _states_size(remote: Remote) -> bool:
    """A server that streams a file may still give its size in reply to a range."""
    with suppress(BadClip, TryAgain), remote.get(range(1)) as reply:
        return reply.version.size_bytes is not None
    return False
