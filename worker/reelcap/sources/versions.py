"""Learning an object's version at the least cost, and remembering the digest of its bytes."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Protocol

from reelcap.errors import ServiceDown
from reelcap.sources.remote import Remote, Reply, Version
from reelcap.sources.sharing import KeyedLock, LruCache
from reelcap.util.checksums import if_intact, with_checksum


class DigestStore(Protocol):
    def read(self, key: str) -> bytes | None: ...

    def write(self, key: str, value: bytes) -> None: ...


@dataclass(frozen=True)
class _Seen:
    version: Version
    takes_ranges: bool
    is_doubted: bool = False  # Some servers make up new validators for each reply.


class Versions:
    def __init__(self, store: DigestStore | None) -> None:
        self._store = store
        self._seen, self._digests = LruCache[str, _Seen](), LruCache[str, str]()
        self._first_requests = KeyedLock()

    @contextmanager
    def ask(self, remote: Remote, cancelled: threading.Event, is_window: bool) -> Iterator[Reply]:
        """Each clip asks with its own link. An unreliable version comes with the whole body."""
        with ExitStack() as stack:
            with ExitStack() as first:
                # The first reply shows how the other clips can ask without a download.
                if not self._seen.get(remote.name):
                    reason = f"reading from {remote.host}"
                    first.enter_context(self._first_requests.hold(remote.name, cancelled, reason))
                    if self._seen.get(remote.name):
                        first.close()
                reply = self._note(remote, stack.enter_context(self._request(remote, is_window)))
            if not reply.version.is_reliable and (reply.span or not reply.has_body):
                stack.close()
                reply = self._note(remote, stack.enter_context(remote.get()))
            yield reply

    def doubt(self, remote: Remote, is_gone: bool) -> None:
        """Its version counts for nothing until two replies in a row agree on it.

        One that `is_gone` agrees with none, so the next clip reads the body of its first reply.
        """
        if seen := self._seen.get(remote.name):
            version = replace(seen.version, is_reliable=not is_gone)
            self._seen.put(remote.name, replace(seen, version=version, is_doubted=True))

    def digest(self, remote: Remote, version: Version) -> str | None:
        key, _, digest = self._record(remote).partition(" ")
        return digest if version.is_reliable and key == version.key else None

    def keep_digest(self, remote: Remote, version: Version, digest: str) -> None:
        if version.is_reliable:
            record = self._digests.put(remote.name, f"{version.key} {digest}")
            if self._store:
                with suppress(ServiceDown):
                    self._store.write(_store_key(remote), with_checksum(record.encode()))

    def _record(self, remote: Remote) -> str:
        if (record := self._digests.get(remote.name)) is None and self._store:
            with suppress(ServiceDown):
                stored = if_intact(self._store.read(_store_key(remote)) or b"") or b""
                record = self._digests.put(remote.name, stored.decode())
        return record or ""

    def _request(self, remote: Remote, is_window: bool) -> AbstractContextManager[Reply]:
        """A link that is signed for GET refuses HEAD, so the usual question is for one byte."""
        if not (seen := self._seen.get(remote.name)):
            return remote.get(range(1) if is_window or self._record(remote) else None)
        if seen.is_doubted or not seen.version.is_reliable:
            return remote.get()
        return remote.get(range(1)) if seen.takes_ranges else remote.revalidate(seen.version)

    def _note(self, remote: Remote, reply: Reply) -> Reply:
        seen = self._seen.get(remote.name)
        is_doubted = bool(seen and seen.is_doubted and seen.version != reply.version)
        self._seen.put(remote.name, _Seen(reply.version, reply.takes_ranges, is_doubted))
        if is_doubted:
            return replace(reply, version=replace(reply.version, is_reliable=False))
        return reply


def _store_key(remote: Remote) -> str:
    return f"reelcap:source:1:{remote.name}"
