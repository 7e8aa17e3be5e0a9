"""Fetching a clip over HTTP(S), whole or not at all."""

import socket
import ssl
import threading
import time
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import cache
from typing import BinaryIO
from urllib.parse import parse_qsl, unquote_to_bytes, urljoin

import urllib3
from urllib3.exceptions import ConnectTimeoutError, HTTPError, LocationValueError, SSLError
from urllib3.util import Url, parse_url

from reelcap.errors import BadClip, DeploymentFault, ErrorCode, TryAgain
from reelcap.sources.trust import Trust
from reelcap.util.jobs import stop_if

_MAX_REDIRECTS = 10
_TIMEOUT = urllib3.Timeout(connect=5, read=20)
BLOCK_BYTES = 2**20
_SLOWEST_BYTES_PER_SECOND = 10_000  # after the first minute
_ORDINARY_BYTES = 32 * 2**20
_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class DownloadTarget:
    """Where a download goes."""

    file: BinaryIO
    max_bytes: int
    cancelled: threading.Event

    def fill(self, blocks: Iterable[bytes], stated_bytes: int | None) -> None:
        """`blocks` must raise if they end short of the stated length."""
        check_size(stated_bytes or 0, self.max_bytes)
        started = time.monotonic()
        for block in blocks:
            if self.file.tell() < _SLOWEST_BYTES_PER_SECOND * (time.monotonic() - started - 60):
                raise TryAgain(f"the source sends under {_SLOWEST_BYTES_PER_SECOND} bytes a second")
            stop_if(self.cancelled)
            check_size(self.file.tell() + len(block), self.max_bytes)
            try:
                self.file.write(block)
                self.file.flush()
            except OSError as error:
                # With room for this much, the disk is sound and it is the clip that does not fit.
                kind = TryAgain if self.file.tell() > _ORDINARY_BYTES else DeploymentFault
                raise kind(f"cannot write a download to TMPDIR: {error.strerror}") from None


def download(uri: str, into: DownloadTarget, trust: Trust | None) -> None:
    with _final_response(uri, trust) as response:
        blocks = iter(lambda: response.read1(BLOCK_BYTES, decode_content=True), b"")
        into.fill(blocks, response.length_remaining)


def modified_at(uri: str, trust: Trust | None) -> float | None:
    """Reads only the headers of a GET, since a link that is signed for GET refuses HEAD."""
    with _final_response(uri, trust) as response, suppress(ValueError):
        return parsedate_to_datetime(response.headers.get("Last-Modified", "")).timestamp()
    return None


@contextmanager
def _final_response(uri: str, trust: Trust | None) -> Iterator[urllib3.BaseHTTPResponse]:
    for _ in range(_MAX_REDIRECTS + 1):
        url = _parse(uri)
        try:
            with _get(url, trust) as response:
                if not (location := response.get_redirect_location()):
                    _check_status(url, response)
                    yield response
                    return
        except SSLError as error:
            raise TryAgain(f"TLS with {url.host} failed: {error}") from None
        except HTTPError as error:  # its text may hold the signed query string
            raise TryAgain(f"the connection to {url.host} failed: {type(error).__name__}") from None
        uri = _follow(uri, location)
    raise BadClip(ErrorCode.SOURCE_NOT_FOUND, f"more than {_MAX_REDIRECTS} redirects")


def check_size(size_bytes: int, max_bytes: int) -> None:
    if size_bytes > max_bytes:
        raise BadClip(ErrorCode.LIMIT_EXCEEDED, f"the file is larger than max_bytes ({max_bytes})")


def _parse(uri: str) -> Url:
    try:
        url = parse_url(uri)
    except LocationValueError:
        url = Url()
    if url.scheme not in _PORTS or not url.host:
        problem = "not a valid http(s) URL, or redirected to none"
        raise BadClip(ErrorCode.UNSUPPORTED_SOURCE, problem)
    return url


def _follow(uri: str, location: str) -> str:
    try:
        return urljoin(uri, location)
    except ValueError:
        return ""  # which `_parse` refuses


@contextmanager
def _get(url: Url, trust: Trust | None) -> Iterator[urllib3.BaseHTTPResponse]:
    """Connects to the addresses that were checked, so a second look-up cannot swap them."""
    host, port = str(url.host).strip("[]"), url.port or _PORTS[str(url.scheme)]
    addresses = _resolve(host, port)
    if trust:
        trust.check_host(host, port, addresses)
    headers = {"Host": str(url.netloc), "User-Agent": "reelcap"}
    if url.auth:
        headers["Authorization"] = f"Basic {b64encode(unquote_to_bytes(url.auth)).decode()}"
    for address in addresses:
        pool = (
            urllib3.HTTPSConnectionPool(address, port, server_hostname=host, ssl_context=_tls())
            if url.scheme == "https"
            else urllib3.HTTPConnectionPool(address, port)
        )
        with pool:
            try:
                response = pool.urlopen(
                    "GET",
                    url.request_uri,
                    headers=headers,
                    timeout=_TIMEOUT,
                    retries=False,
                    redirect=False,
                    preload_content=False,
                )
            except ConnectTimeoutError:  # also raised for a refusal
                continue
            with response:
                yield response
            return
    raise TryAgain(f"cannot connect to {url.netloc}")


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _resolve(host: str, port: int) -> list[str]:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except UnicodeError:
        raise BadClip(ErrorCode.UNSUPPORTED_SOURCE, "the URL's host name is not valid") from None
    except OSError as error:
        raise TryAgain(f"cannot look up {host}: {error.strerror}") from None
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


def _check_status(url: Url, response: urllib3.BaseHTTPResponse) -> None:
    status, answer = response.status, f"{url.host} answered HTTP {response.status}"
    if status == 200:
        return
    if status in (408, 425, 429) or status >= 500:
        raise TryAgain(answer)
    if status != 404 and url.query and _has_expired(url.query, response.read(4096)):
        raise BadClip(ErrorCode.LINK_EXPIRED, f"{answer}: the signed link has expired")
    code = ErrorCode.SOURCE_NOT_FOUND if status in (404, 410) else ErrorCode.SOURCE_DENIED
    raise BadClip(code, answer)


def _has_expired(query: str, refusal: bytes) -> bool:
    """Looks for the wording of S3, Google or Azure, or else at the link's own expiry date."""
    fields = {name.lower(): value for name, value in parse_qsl(query)}
    deadlines = []
    with suppress(KeyError, ValueError):
        deadlines.append(float(fields["expires"]))
    with suppress(KeyError, ValueError):
        signed_at = datetime.fromisoformat(fields["x-amz-date"]).timestamp()
        deadlines.append(signed_at + float(fields["x-amz-expires"]))
    is_said = b"expired" in refusal.lower() or b"specified time frame" in refusal
    return is_said or any(deadline < time.time() for deadline in deadlines)
