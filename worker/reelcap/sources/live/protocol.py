"""What passes between a recorder and its process.

The process is sent a `Request` for each connection, and None to stop. It sends back each finished
`LiveClip`, and the messages below. Their texts are free of secrets.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path


@dataclass(frozen=True)
class Request:
    name: str
    address: str | int = field(repr=False)  # This is a URL, or the descriptor of a pipe.
    folder: Path
    clip_seconds: float
    turn_at: float | None  # Cuts are due at this Unix time and every `clip_seconds` from it.
    recorded_until: float | None  # This is the Unix time at which the source's last clip ended.
    verify_tls: bool


class Cause(Enum):
    LOST = auto()  # Another try may work.
    HUNG = auto()  # Another try may work, in a new process.
    REFUSED = auto()  # The login is wrong.
    FINISHED = auto()  # The source has no more video, and will have none.


@dataclass(frozen=True)
class Ended:
    """The last message for a request."""

    cause: Cause
    reason: str


@dataclass(frozen=True)
class Interrupted:
    """The connection stands, but the next clip may not follow on from the last."""

    reason: str


@dataclass(frozen=True)
class SoundLeftOut:
    reason: str


@dataclass(frozen=True)
class Heartbeat:
    """Sent every second, so that a quiet source is told from a frozen process."""
