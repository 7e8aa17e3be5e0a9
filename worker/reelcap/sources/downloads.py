"""From a remote object to its `Media`, with one download however many clips name it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from reelcap.metrics import timed
from reelcap.sources.disk import Copy, DiskCache
from reelcap.sources.hosts import Hosts
from reelcap.sources.media import Media, digest_of
from reelcap.sources.remote import Remote, Reply
from reelcap.sources.remote_file import RemoteFile
from reelcap.sources.transfers import Changed, Gone, Transfers
from reelcap.sources.versions import Versions

Explaining = Callable[[], AbstractContextManager[None]]  # It rewords the errors of a transfer.


class Downloads:
    def __init__(
        self, hosts: Hosts, versions: Versions, disk: DiskCache, transfers: Transfers
    ) -> None:
        self._hosts, self._versions = hosts, versions
        self._disk, self._transfers = disk, transfers

    @contextmanager
    def open(
        self, remote: Remote, cancelled: threading.Event, is_window: bool, explaining: Explaining
    ) -> Iterator[Media]:
        """A window's digest is that of the version, which every replica can learn unaided.

        A whole clip's is that of its bytes, so that it finds them in the cache under any name.
        """
        self._transfers.check_room(remote)
        with ExitStack() as held:
            with self._hosts.visit(remote) as answered, explaining(), ExitStack() as asking:
                first = asking.enter_context(self._versions.ask(remote, cancelled, is_window))
                answered()
                self._transfers.check_reply(first)
                version = first.version
                key = version.key if version.is_reliable else None
                copy = held.enter_context(self._disk.use(key, version.size_bytes, is_window))
                digest = key if is_window else self._versions.digest(remote, version)
                if not digest:
                    is_unread = first.has_body and not first.span
                    self._fill(copy, remote, first, cancelled, is_unread=is_unread)

            def fill_later(wanted: range | None) -> None:
                with timed("fetch"), self._hosts.visit(remote, is_admitted=True), explaining():
                    self._fill(copy, remote, first, cancelled, wanted)

            file = RemoteFile(copy, fill_later, in_parts=is_window and first.takes_ranges)
            if not digest:
                digest = digest_of(file.open(), cancelled)
                self._versions.keep_digest(remote, version, digest)
            yield Media(digest, file.open, file.check)

    def _fill(
        self,
        copy: Copy,
        remote: Remote,
        first: Reply,
        cancelled: threading.Event,
        wanted: range | None = None,
        is_unread: bool = False,
    ) -> None:
        try:
            self._transfers.fill(copy, remote, first, cancelled, wanted, is_unread)
        except Changed as error:
            self._versions.doubt(remote, is_gone=isinstance(error, Gone))
            raise
