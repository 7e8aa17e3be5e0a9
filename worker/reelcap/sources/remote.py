"""What HTTP and S3 have in common: an object, a reply about it, and the version that this names."""

import hashlib
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from re import fullmatch
from typing import Protocol, Self

from reelcap.errors import BadClip, DeploymentFault, ErrorCode, TryAgain

BLOCK_BYTES = 2**20
MAX_RETRY_AFTER_SECONDS = 300

Headers = Mapping[str, str]  # The names are in lower case.


class RateLimited(TryAgain):
    """The server said that this client asks too much, which holds for all its URLs."""


class AccessFault(DeploymentFault):
    """The deployment's own credentials or proxy are wrong."""


@dataclass(frozen=True)
class Version:
    """What a server says of an object. Two equal ones that are reliable have the same bytes."""

    name: str
    etag: str
    modified_at: float | None
    size_bytes: int | None
    is_reliable: bool

    @property
    def key(self) -> str:
        return hashed(self.name, self.etag, self.modified_at, self.size_bytes)

    @property
    def strong_etag(self) -> str:
        return "" if self.etag.startswith("W/") else self.etag

    def matches(self, later: Self) -> bool:
        """A chunked reply may leave out the size."""
        validators = [(each.name, each.etag, each.modified_at) for each in (self, later)]
        return validators[0] == validators[1] and later.size_bytes in (None, self.size_bytes)


@dataclass(frozen=True)
class Reply:
    remote: "Remote"  # This is the one that answered, after any redirects.
    version: Version
    headers: Headers
    blocks: Iterator[bytes]  # It raises if the body ends short of its stated length.
    span: range | None  # These are the bytes of a partial reply.
    has_body: bool = True

    @classmethod
    def of(cls, remote: "Remote", status: int, headers: Headers, blocks: Iterator[bytes]) -> Self:
        span, size = None, stated_length(headers)
        if status == 206:
            pattern = r"bytes (\d{1,18})-(\d{1,18})/(?:(\d{1,18})|\*)"
            if not (match := fullmatch(pattern, headers.get("content-range", ""))):
                raise TryAgain(f"{remote.host} sent part of the file and did not say which")
            span, size = range(int(match[1]), int(match[2]) + 1), int(match[3] or 0)
        etag, modified_at = headers.get("etag", ""), _timestamp(headers.get("last-modified"))
        # A file that changed in this very second may change again and keep its time.
        is_settled = modified_at is not None and modified_at + 1 <= _server_time(headers)
        is_reliable = bool((etag and not etag.startswith("W/")) or (is_settled and size))
        if headers.get("content-encoding", "identity") != "identity":
            size, is_reliable = None, False  # Sizes and ranges count the compressed bytes.
        version = Version(remote.name, etag, modified_at, size or None, is_reliable)
        return cls(remote, version, headers, blocks, span)

    @property
    def takes_ranges(self) -> bool:
        return self.span is not None or self.headers.get("accept-ranges") == "bytes"


class Remote(Protocol):
    @property
    def host(self) -> str:
        """The server or bucket, as it may be shown."""

    @property
    def name(self) -> str:
        """A digest that is the same for every link to this object, however it is signed."""

    def get(
        self, span: range | None = None, of: Version | None = None
    ) -> AbstractContextManager[Reply]:
        """The server may send the whole object in place of the span, or another version."""

    def revalidate(self, known: Version) -> AbstractContextManager[Reply]:
        """Asks a server that takes no ranges for the version, with no body if that is possible."""


def hashed(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def range_header(span: range) -> str:
    return f"bytes={span.start}-{span.stop - 1}"


def stated_length(headers: Headers) -> int | None:
    length = headers.get("content-length", "").strip()
    is_stated = fullmatch(r"[0-9]{1,30}", length) and "transfer-encoding" not in headers
    return int(length) if is_stated else None


def check_size(size_bytes: int, max_bytes: int) -> None:
    if size_bytes > max_bytes:
        raise BadClip(ErrorCode.LIMIT_EXCEEDED, f"the file is larger than max_bytes ({max_bytes})")


def passing_fault(message: str, status: int, headers: Headers) -> TryAgain:
    """Reads `Retry-After`, which is a number of seconds or a date on the server's clock."""
    value = headers.get("retry-after", "").strip()
    if fullmatch("[0-9]+", value):
        seconds = float(value)
    else:
        seconds = (_timestamp(value) or 0) - _server_time(headers)
    kind = RateLimited if status == 429 else TryAgain
    return kind(message, min(max(seconds, 0), MAX_RETRY_AFTER_SECONDS))


def _server_time(headers: Headers) -> float:
    return _timestamp(headers.get("date")) or time.time()


def _timestamp(http_date: str | None) -> float | None:
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(http_date or "")
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
