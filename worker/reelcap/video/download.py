"""Fetching a clip over HTTP(S), whole or not at all."""

import socket
import ssl
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cache
from typing import BinaryIO
from urllib.parse import unquote, urljoin

import urllib3
from urllib3.exceptions import ConnectTimeoutError, HTTPError, LocationValueError, SSLError
from urllib3.util import Url, parse_url

from reelcap.errors import BadClip, DeploymentFault, ErrorCode, TryAgain
from reelcap.video.trust import Trust

_MAX_REDIRECTS = 10
_TIMEOUT = urllib3.Timeout(connect=5, read=20)
_BLOCK_BYTES = 2**20
_PORTS = {"http": 80, "https": 443}


def download(
    uri: str, into: BinaryIO, trust: Trust | None, max_bytes: int, cancelled: threading.Event
) -> None:
    for _ in range(_MAX_REDIRECTS + 1):
        url = _parse(uri)
        try:
            with _get(url, trust) as response:
                if not (location := response.get_redirect_location()):
                    _check_status(url, response.status)
                    return _copy(response, into, max_bytes, cancelled)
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
        raise BadClip(
            ErrorCode.UNSUPPORTED_SOURCE, "not a valid http(s) URL, or redirected to none"
        )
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
    headers = urllib3.make_headers(user_agent="reelcap", basic_auth=url.auth and unquote(url.auth))
    headers["host"] = str(url.netloc)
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


def _check_status(url: Url, status: int) -> None:
    answer = f"{url.host} answered HTTP {status}"
    if status in (408, 425, 429) or status >= 500:
        raise TryAgain(answer)
    if status in (404, 410):
        raise BadClip(ErrorCode.SOURCE_NOT_FOUND, answer)
    if status != 200:
        raise BadClip(ErrorCode.SOURCE_DENIED, f"{answer}; if the link is signed, has it expired?")


def _copy(
    response: urllib3.BaseHTTPResponse, into: BinaryIO, max_bytes: int, cancelled: threading.Event
) -> None:
    """urllib3 raises if the body ends short of its stated length."""
    check_size(response.length_remaining or 0, max_bytes)
    while block := response.read1(_BLOCK_BYTES, decode_content=True):
        if cancelled.is_set():
            raise CancelledError
        check_size(into.tell() + len(block), max_bytes)
        try:
            into.write(block)
            into.flush()
        except OSError as error:
            raise DeploymentFault(f"cannot write a download to TMPDIR: {error.strerror}") from None
