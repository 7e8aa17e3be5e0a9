"""Connecting to an HTTP server, directly or through a proxy, within the trust rules."""

import ipaddress
import re
import socket
import ssl
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from urllib.parse import unquote_to_bytes
from urllib.request import getproxies_environment

from urllib3 import BaseHTTPResponse
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import ConnectTimeoutError, LocationValueError
from urllib3.util import Url, parse_url

from reelcap.errors import BadClip, ErrorCode, TryAgain
from reelcap.sources.remote import AccessFault
from reelcap.sources.trust import Trust

PORTS = {"http": 80, "https": 443}
CONNECT_SECONDS, READ_SECONDS = 5, 20


@contextmanager
def request(
    method: str, url: Url, headers: dict[str, str], trust: Trust | None
) -> Iterator[BaseHTTPResponse]:
    """Connects to the addresses that were checked, so a second look-up cannot swap them.

    A proxy would make such a look-up, so it gets a host's name only if that name is trusted.
    """
    host, port = _address(url)
    proxy = _proxy_for(url)
    is_by_name = proxy is not None and (trust is None or trust.lists(host, port))
    addresses = [host] if is_by_name else _resolve(host, port)
    if trust:
        trust.check_host(host, port, addresses)
    target = url.request_uri
    headers = {"Host": str(url.netloc), "User-Agent": "reelcap", **headers}
    headers |= _login("Authorization", url)
    is_forwarded = is_by_name and url.scheme == "http"
    if proxy and is_forwarded:
        target = f"http://{url.netloc}{target}"
        headers |= _login("Proxy-Authorization", proxy)
    with closing(_connect(url, addresses, proxy, is_forwarded)) as connection:
        connection.timeout = READ_SECONDS
        connection.request(method, target, headers=headers, preload_content=False)
        with connection.getresponse() as response:
            if is_forwarded and response.status == 407:
                raise _refusal_by_proxy(407, url)
            yield response


def _connect(
    url: Url, addresses: list[str], proxy: Url | None, is_forwarded: bool
) -> HTTPConnection:
    host, port = _address(url)
    failure: Exception = TryAgain(f"cannot connect to {'the proxy for ' * bool(proxy)}{url.netloc}")
    for address in addresses:
        peer = _address(proxy) if proxy else (address, port)
        connection = (
            HTTPSConnection(*peer, server_hostname=host, ssl_context=_tls())
            if url.scheme == "https"
            else HTTPConnection(*peer)
        )
        connection.timeout = CONNECT_SECONDS
        if proxy and not is_forwarded:
            connection.set_tunnel(address, port, _login("Proxy-Authorization", proxy))
        try:
            connection.connect()
        except ConnectTimeoutError:  # It is also raised for a refusal.
            connection.close()
        except OSError as error:
            connection.close()
            if not (refused := re.match(r"Tunnel connection failed: (\d+)", str(error))):
                raise
            failure = _refusal_by_proxy(int(refused[1]), url)
        else:
            return connection
    raise failure


def _refusal_by_proxy(status: int, url: Url) -> Exception:
    answer = f"the proxy answered HTTP {status} for {url.host}"
    if status in (401, 407):  # Tinyproxy gives the first for a wrong password.
        return AccessFault(f"the proxy refuses the login in {url.scheme}_proxy")
    if status in (408, 429) or status >= 500:
        return TryAgain(answer)
    advice = "a worker gives it only addresses, except for hosts in REELCAP_ALLOWED_HOSTS"
    return BadClip(ErrorCode.SOURCE_DENIED, f"{answer}; {advice}")


def _proxy_for(url: Url) -> Url | None:
    proxies = getproxies_environment()
    value = proxies.get(str(url.scheme))
    exempt = proxies.get("no", "").replace(",", " ").split()
    if not value or any(_is_exempt(url, entry) for entry in exempt):
        return None
    with suppress(LocationValueError):
        proxy = parse_url(value if "://" in value else f"http://{value}")
        if proxy.scheme == "http" and proxy.host:
            return proxy
    raise AccessFault(f"{url.scheme}_proxy must be of the form http://host:port")


def _is_exempt(url: Url, no_proxy_entry: str) -> bool:
    """An entry is *, a network, or a domain with or without a port."""
    (host, port), entry = _address(url), no_proxy_entry.lower()
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    suffix = f".{entry.lstrip('*.')}"
    return entry == "*" or any(f".{url.host}{end}".endswith(suffix) for end in ("", f":{port}"))


def _address(url: Url) -> tuple[str, int]:
    return str(url.host).strip("[]"), url.port or PORTS[str(url.scheme)]


def _login(header: str, url: Url) -> dict[str, str]:
    return {header: f"Basic {b64encode(unquote_to_bytes(url.auth)).decode()}"} if url.auth else {}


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
