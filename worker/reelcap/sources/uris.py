"""What a clip's URI says, without opening it."""

import os
import re
from pathlib import PurePosixPath
from urllib.parse import unquote

_SCHEME = r"[a-zA-Z][a-zA-Z0-9+.-]*"
_URL = re.compile(rf"({_SCHEME})://")
_MEANT_AS_URL = re.compile(rf"""[\s"'<]*({_SCHEME}:/|//)""")  # however mistyped
# The second form is a password, known from a port by its letters, with / ? or # left unescaped.
_CREDENTIALS = re.compile(r"^([^/]*//)(?:[^/?#]*@|[^/?#:\[]*:(?!\d*(?:[/?#]|$))[^@]*@)")


def scheme_of(uri: str) -> str:
    """Returns "" for a plain path, which may itself hold a colon."""
    if uri[:6].lower() == "file:/":
        return "file"
    return match[1].lower() if (match := _URL.match(uri)) else ""


def without_secrets(uri: str) -> str:
    """Drops a URL's credentials, query string and fragment."""
    if not _MEANT_AS_URL.match(uri):
        return uri
    anonymous = _CREDENTIALS.sub(r"\1", uri)
    if scheme_of(uri.lstrip()) == "s3":  # a key may hold ? and #
        return anonymous
    return re.split(r"[?#]", anonymous)[0]


def path_of(uri: str) -> PurePosixPath:
    """Returns the path that a clip is named by. A URL's scheme and host count as folders."""
    name = unquote(without_secrets(uri)) if scheme_of(uri) else os.path.abspath(uri)
    return PurePosixPath("/", name.lstrip("/"))
