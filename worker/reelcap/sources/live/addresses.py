"""The sources that a user names, checked, and what may be shown of them."""

import os
import re
import shutil
import stat
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from reelcap.errors import UsageError
from reelcap.sources.live.clips import NAME
from reelcap.sources.uris import scheme_of, without_secrets
from reelcap.util.display import printable

STDIN = "-"

_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "srt", "http", "https")
_KINDS = "give an rtsp, rtmp, srt or http(s) URL, a named pipe, or - for standard input"
_NAMED = re.compile(r"([^=:/@]*)=(-|[\w+.-]+://.*|[^=]*/.*)", re.DOTALL)
_MAX_NAME_BYTES = 120  # A clip's file name holds the name, and has at most 255 bytes.


@dataclass(frozen=True)
class LiveSource:
    name: str
    address: str = field(repr=False)  # It may hold a password.
    shown: str

    @property
    def is_pipe(self) -> bool:
        return not scheme_of(self.address)


def parse_sources(texts: Iterable[str]) -> list[LiveSource]:
    """Each text is `ADDRESS` or `NAME=ADDRESS`. A source with no name is named by its address."""
    sources = [_parse(text) for text in texts]
    if not sources:
        raise UsageError(f"there is nothing to watch; {_KINDS}")
    names = Counter(source.name for source in sources if source.name)
    if twice := [name for name, uses in names.items() if uses > 1]:
        raise UsageError(f"two sources have the name {twice[0]}")
    pipes = Counter(source.shown for source in sources if source.is_pipe)
    if twice := [pipe for pipe, uses in pipes.items() if uses > 1]:
        raise UsageError(f"{printable(twice[0])} is given twice, and a pipe can be read only once")
    taken = set(names)
    return [each if each.name else replace(each, name=_new_name(each, taken)) for each in sources]


def _parse(text: str) -> LiveSource:
    name, address = match.groups() if (match := _NAMED.fullmatch(text)) else ("", text)
    if match and not (re.fullmatch(NAME, name) and len(name.encode()) <= _MAX_NAME_BYTES):
        raise UsageError(
            f"a source's name is up to {_MAX_NAME_BYTES} letters, digits, _, . and -, "
            "and begins with neither . nor -"
        )
    if address == STDIN:
        if os.isatty(0):
            raise UsageError("standard input is a terminal; pipe a video into it")
        return LiveSource(name, address, "stdin")
    shown = without_secrets(address)
    scheme = scheme_of(address)
    if problem := _url_problem(address) if scheme else _pipe_problem(address):
        raise UsageError(f"cannot watch {printable(shown)}: {problem}")
    return LiveSource(name, scheme + address[len(scheme) :], shown)


def _url_problem(url: str) -> str | None:
    if (scheme := scheme_of(url)) not in _SCHEMES:
        return _KINDS
    if not url.isprintable() or " " in url:
        return "it holds a space or a control character; write a space as %20"
    try:
        parts = urlsplit(url)
        # With such a password, a part of the login would be looked up as the host.
        is_ambiguous = ":" in parts.netloc and "@" in parts.path + parts.query + parts.fragment
        is_sound = parts.hostname and parts.port != 0 and not is_ambiguous
    except ValueError:
        is_sound = False
    if not is_sound:
        return "its host or port is unclear; in a password, write / ? # @ as %2F %3F %23 %40"
    if scheme == "srt" and not shutil.which("ffmpeg"):
        return "SRT needs the ffmpeg program, since PyAV is built without it; install ffmpeg"
    return None


def _pipe_problem(path: str) -> str | None:
    try:
        is_pipe = stat.S_ISFIFO(os.stat(path).st_mode)
    except (OSError, ValueError):
        return _KINDS
    return None if is_pipe else "it is not live; give files and folders to `reelcap caption`"


def _new_name(source: LiveSource, taken: set[str]) -> str:
    words = re.findall(r"[a-zA-Z0-9_][\w.]*", source.shown.rpartition("://")[2], re.ASCII)
    name = stem = "-".join(word.rstrip(".") for word in words)[:_MAX_NAME_BYTES] or "source"
    number = 1
    while name in taken:  # Addresses may differ in their hidden parts alone.
        number += 1
        name = f"{stem}-{number}"
    taken.add(name)
    return name
