"""An object behind an http(s) URL: redirects, statuses and signed links."""

import re
import ssl
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from email.utils import formatdate
from http.client import BadStatusLine, HTTPException
from urllib.parse import parse_qsl, urljoin

from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError, LocationValueError
from urllib3.util import Url, parse_url

from reelcap.errors import BadClip, ErrorCode, TryAgain
from reelcap.sources import connections
from reelcap.sources.endless import live_stream
from reelcap.sources.folders import is_named_as_video
from reelcap.sources.remote import (
    BLOCK_BYTES,
    Headers,
    Reply,
    Version,
    hashed,
    passing_fault,
    range_header,
)
from reelcap.sources.trust import Trust
from reelcap.sources.uris import without_hidden_host

_MAX_REDIRECTS = 10
# These parameters sign a link for S3, Google, CloudFront or Azure. Others may choose the object.
_SIGNING = re.compile(
    r"x-(amz|goog)-.*|signature|sig|expires|awsaccesskeyid|googleaccessid|key-pair-id|policy",
    re.IGNORECASE,
)
_AZURE_SIGNING = re.compile(r"s([eprtv]|ip|pr|rt|s|i|k(oid|tid|[tesv]))")
# These may choose the object too, unless the path already names a video.
_TOKENS = re.compile(r"(access_|auth_|__)?token(__)?|auth|hmac|hdnts|exp|md5", re.IGNORECASE)


class HttpObject:
    def __init__(self, uri: str, trust: Trust | None) -> None:
        self._uri, self._url, self._trust = uri, _parse(uri), trust
        self.host = without_hidden_host(str(self._url.netloc), uri)
        self.name = _name(self._url)

    def get(
        self, span: range | None = None, of: Version | None = None
    ) -> AbstractContextManager[Reply]:
        headers = {"Range": range_header(span)} if span else {}
        if span and of:
            headers["If-Range"] = of.strong_etag or formatdate(of.modified_at, usegmt=True)
        return self._ask("GET", headers)

    @contextmanager
    def revalidate(self, known: Version) -> Iterator[Reply]:
        """`If-Modified-Since` will not do: it hides a change to a file with an older time."""
        reply = None
        with suppress(BadClip, _NoHead), self._ask("HEAD", {}) as head:
            reply = replace(head, has_body=False) if head.version == known else None
        with ExitStack() as stack:
            if not reply:
                headers = {"If-None-Match": known.strong_etag} if known.strong_etag else {}
                reply = stack.enter_context(self._ask("GET", headers, known))
            yield reply

    @contextmanager
    def _ask(
        self, method: str, headers: dict[str, str], known: Version | None = None
    ) -> Iterator[Reply]:
        remote = self
        for _ in range(_MAX_REDIRECTS + 1):
            url = remote._url
            # An ETag means something only for the object that gave it.
            sent = {} if known and known.name != remote.name else headers
            with _explaining(url), connections.request(method, url, sent, self._trust) as response:
                if location := response.get_redirect_location():
                    remote = HttpObject(_follow(remote._uri, location), self._trust)
                    continue
                said = {name.lower(): value for name, value in response.headers.items()}
                if response.status == 304 and known and sent:
                    yield Reply(remote, known, said, iter(()), None, has_body=False)
                    return
                if response.status != 416 or "Range" not in sent:
                    _check_status(method, url, response, said, "Range" in sent)
                    yield Reply.of(remote, response.status, said, _blocks(url, response))
                    return
                headers = {}  # The file is empty, or has become shorter.
        raise BadClip(ErrorCode.SOURCE_NOT_FOUND, f"more than {_MAX_REDIRECTS} redirects")


class _NoHead(Exception):
    """The server does not answer HEAD as it would GET."""


def _name(url: Url) -> str:
    fields = [(field.partition("=")[0], field) for field in (url.query or "").split("&") if field]
    signing = [_SIGNING]
    signing += [_AZURE_SIGNING] * ({"sv", "sig"} <= dict(fields).keys())
    signing += [_TOKENS] * is_named_as_video(url.path or "")
    kept = [field for name, field in fields if not any(each.fullmatch(name) for each in signing)]
    return hashed(url.scheme, (url.auth or "").partition(":")[0], url.netloc, url.path, kept)


def _blocks(url: Url, response: BaseHTTPResponse) -> Iterator[bytes]:
    with _explaining(url):
        yield from iter(lambda: response.read1(BLOCK_BYTES, decode_content=True), b"")


@contextmanager
def _explaining(url: Url) -> Iterator[None]:
    try:
        yield
    except ssl.SSLError as error:
        raise TryAgain(f"TLS with {url.host} failed: {error}") from None
    except (HTTPError, HTTPException, OSError) as error:  # Its text may hold the signed query.
        if isinstance(error, BadStatusLine) and error.args[0].startswith("ICY "):
            raise live_stream("it is a SHOUTcast stream") from None
        raise TryAgain(f"the connection to {url.host} failed: {type(error).__name__}") from None


def _parse(uri: str) -> Url:
    try:
        url = parse_url(uri)
    except LocationValueError:
        url = Url()
    if url.scheme not in connections.PORTS or not url.host:
        problem = "not a valid http(s) URL, or redirected to none"
        raise BadClip(ErrorCode.UNSUPPORTED_SOURCE, problem)
    return url


def _follow(uri: str, location: str) -> str:
    try:
        return urljoin(uri, location)
    except ValueError:
        return ""  # which `_parse` refuses


def _check_status(
    method: str, url: Url, response: BaseHTTPResponse, headers: Headers, is_ranged: bool
) -> None:
    status, answer = response.status, f"{url.host} answered HTTP {response.status}"
    if status == 200 or (status == 206 and is_ranged):
        return
    if method == "HEAD" and status not in (429, 503):
        raise _NoHead
    if status in (408, 425, 429) or status >= 500:
        raise passing_fault(answer, status, headers)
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
