"""From a remote object to its `Media`, with one download however many clips name it."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import BinaryIO

from reelcap.errors import BadClip
from reelcap.sources.disk import Copy, DiskCache
from reelcap.sources.hosts import Hosts
from reelcap.sources.media import Media, digest_of
from reelcap.sources.remote import Remote, Reply
from reelcap.sources.transfers import Changed, Transfers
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
            failures: list[BadClip] = []

            @cache
            def open_file() -> BinaryIO:
                try:
                    if copy.written_bytes != copy.size_bytes:
                        with self._hosts.visit(remote, is_admitted=True), explaining():
                            self._fill(copy, remote, first, cancelled)
                except BadClip as error:
                    failures.append(error)
                    raise
                assert copy.file
                path = f"/proc/self/fd/{copy.file.fileno()}"  # Decoders must not share an offset.
                return (
                    held.enter_context(open(path, "rb", 0)) if os.path.exists(path) else copy.file
                )

            def check_unchanged() -> None:
                if failures:  # A stage may have taken it for a fault in the sound alone.
                    raise failures[0]

            if not digest:
                digest = digest_of(open_file(), cancelled)
                self._versions.keep_digest(remote, version, digest)
            yield Media(digest, open_file, check_unchanged)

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
        except Changed:
            self._versions.doubt(remote)
            raise
