"""What a clip's URI says without being opened, and how much of it may be shown."""

import os
import re
from pathlib import PurePosixPath
from urllib.parse import unquote

from reelcap.sources.folders import is_named_as_video

HIDDEN = "..."

_SCHEME = r"[a-zA-Z][a-zA-Z0-9+.-]*"
_URL = re.compile(rf"({_SCHEME})://")
# This is what stands before the host in a URL, however mistyped.
_LEAD = re.compile(
    r"""[\s"'<]*(?:file:(?://)?(?=/[^/])|\w[\w+.-]{1,7}[:;]+\s*[/\\]+"""
    r"|h?t+ps?(?::|[/\\]+)|[/\\]{2,})",
    re.IGNORECASE,
)
_HOST = re.compile(r"(?:[\w.-]*|\[[\w:.%]*\])(?::\d{0,5})?")
_AT, _COLON = re.compile("@|%40"), re.compile(":|%3a", re.IGNORECASE)
_PARAMETER = re.compile(
    r"(?:[?#;&|]|%3f|%23|%3b|%26)[\w.~\[\]-]*(?:=|%3d)"
    r"|(?:sig|token|key|pass|pwd|secret|auth|hmac|session|credential)[\w-]{0,20}(?:=|%3d)",
    re.IGNORECASE,
)


def scheme_of(uri: str) -> str:
    """Returns "" for a plain path, which may itself hold a colon."""
    if uri[:6].lower() == "file:/":
        return "file"
    return match[1].lower() if (match := _URL.match(uri)) else ""


def is_local(uri: str) -> bool:
    return scheme_of(uri) in ("", "file")


def without_secrets(uri: str, was_opened: bool = False) -> str:
    """Returns what may be shown of a URI: no login, query, fragment or session parameter.

    What was opened is known to be well formed, so a file keeps its whole name. Anything else may
    be a mistyped URL, and loses whatever could be a secret under any reading.
    """
    scheme = scheme_of(uri)
    if was_opened and is_local(uri):
        return uri
    lead = match[0] if (match := _LEAD.match(uri)) else ""
    rest, is_web = uri[len(lead) :], bool(lead) and scheme not in ("s3", "file")
    if was_opened:
        authority = re.split("[/?#]", rest)[0]
        lead, rest = lead + authority.rpartition("@")[2], rest[len(authority) :]
        rest = re.split("[?#]", rest)[0] if is_web else rest
    if (login_end := _login_end(rest, _query_start(rest, is_web), is_web)) is None:
        return lead + HIDDEN
    if "/" in rest[:login_end]:  # It may have been a host and folders, so the gap is marked.
        lead += f"{'/' * was_opened}{HIDDEN}@"
    rest = rest[login_end:]
    path = rest[: _query_start(rest, is_web)]
    host, slash, _ = path.partition("/")
    if (lead or (slash and _COLON.search(host, 2))) and not _HOST.fullmatch(host):
        path = ""  # It may be a login that lacks its @.
    return lead + path + _file_name(rest, path)


def shown_here(uri: str) -> str:
    """Applies `without_secrets` in the command and the library, which may look for the file."""
    scheme = scheme_of(uri)
    path = unquote(re.sub("^file:", "", uri), errors="surrogateescape") if scheme else uri
    return without_secrets(uri, is_local(uri) and os.path.lexists(path))


def without_hidden_host(message: str, uri: str) -> str:
    """In a mistyped URL, what a client took for the host and port may be part of a password."""
    address = re.split("[/?#]", uri.partition("://")[2])[0].rpartition("@")[2]
    if without_secrets(uri).partition("://")[2].startswith(address):
        return message
    names = "|".join(map(re.escape, filter(None, [address, *address.split(":")])))
    return re.sub(rf"(?<!\w)(?:{names})(?!\w)", HIDDEN, message, flags=re.IGNORECASE)


def path_of(uri: str) -> PurePosixPath:
    """Returns the path that a clip is named by. A URL's scheme and host count as folders."""
    shown = shown_here(uri)
    name = unquote(shown) if scheme_of(uri) else os.path.abspath(shown)
    return PurePosixPath("/", name.lstrip("/"))


def _query_start(rest: str, is_web: bool) -> int:
    """A file's name or an S3 key may hold ?, # and ;, and a web path may hold ;."""
    path = _PARAMETER.split(rest, 1)[0]
    path = re.split("[?#]", path)[0] if is_web else path
    return len(path if is_named_as_video(path) else re.split("[?#;]", path)[0])


def _login_end(rest: str, query_start: int, is_web: bool) -> int | None:
    """Returns where a login may end, or None if it cannot be told from the query.

    People leave /, ?, # and @ unescaped in passwords, so any later @ may be the one.
    """
    path = searched = rest[:query_start]
    folders, slash, name = path.rpartition("/")
    if not is_named_as_video(path):
        searched = rest
    elif (slash or not is_web) and not _COLON.search(name):  # as in logo@2x.mp4
        searched = folders
    if not (ats := list(_AT.finditer(searched))):
        return 0
    host = path.partition("/")[0]
    is_odd_host = bool(host) and "." not in host and (is_web or "@" in rest.partition("/")[0])
    if not (is_odd_host or _AT.search(host) or _COLON.search(path, 0, ats[-1].start())):
        return 0
    return ats[-1].end() if ats[-1].end() <= query_start else None


def _file_name(rest: str, shown: str) -> str:
    """Returns the video's name if it lies behind a hidden part, as in /token=1/talk.mp4."""
    path = re.split("[?#]", rest)[0]
    folders, _, name = path.rpartition("/")
    if len(folders) > len(shown) and is_named_as_video(name) and not re.search("[=;&:@]", name):
        return f"{HIDDEN}/{name}"
    return HIDDEN if path and not shown else ""
