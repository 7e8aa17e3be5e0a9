"""What a clip's URI says, without opening it."""

import re

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://")
# The second form is a password, known from a port by its letters, with / ? or # left unescaped.
_CREDENTIALS = re.compile(r"^([^:]*://)(?:[^/?#]*@|[^/?#:\[]*:(?!\d*(?:[/?#]|$))[^@]*@)")


def scheme_of(uri: str) -> str:
    """Empty for a plain path, which may itself hold a colon."""
    if uri[:6].lower() == "file:/":
        return "file"
    return match[1].lower() if (match := _URL.match(uri)) else ""


def without_secrets(uri: str) -> str:
    """Drops a URL's credentials, query string and fragment."""
    if not (scheme := scheme_of(uri.lstrip())):
        return uri
    anonymous = _CREDENTIALS.sub(r"\1", uri)
    return anonymous if scheme == "s3" else re.split(r"[?#]", anonymous)[0]  # keys may hold both
