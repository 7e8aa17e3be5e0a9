"""Errors, times and users' text, as people are shown them."""

import unicodedata

from pydantic import ValidationError

_JOINERS = (
    "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"  # Emoji and Persian are spelt with them.
)


def explain(error: ValidationError) -> str:
    """One line that names the wrong fields but not their values, which may be secret."""
    problems = [
        (".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, "))
        for problem in error.errors()[:5]
    ]
    return "; ".join(": ".join(filter(None, parts)) for parts in problems)


def printable(text: str) -> str:
    """Escapes users' text, so that it cannot steer a terminal or forge a line in a log."""
    return "".join(char if _is_harmless(char) else ascii(char)[1:-1] for char in text)


def _is_harmless(char: str) -> bool:
    return char.isprintable() or char in _JOINERS or unicodedata.category(char) == "Zs"


def clock(seconds: float) -> str:
    """Formats a time as 00:01:02.500."""
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def clock_in_seconds(seconds: float) -> str:
    """Formats a time as 00:01:02."""
    return clock(seconds).partition(".")[0]
