"""Errors, named for what the caller should do. Any other exception is a bug."""

from enum import StrEnum
from typing import Literal

Culprit = Literal["kafka", "triton", "redis", "deployment"]
Resource = Literal["source", "disk", "decoder", "text_tower"]  # Only some clips wait for these.


class ErrorCode(StrEnum):
    """Why a clip has no caption. docs/messages.md explains each."""

    INVALID_EVENT = "invalid_event"
    UNSUPPORTED_SOURCE = "unsupported_source"
    SOURCE_FORBIDDEN = "source_forbidden"
    SOURCE_NOT_FOUND = "source_not_found"
    SOURCE_DENIED = "source_denied"
    LINK_EXPIRED = "link_expired"
    SOURCE_UNAVAILABLE = "source_unavailable"
    NOT_A_VIDEO = "not_a_video"
    NO_FRAMES = "no_frames"
    LIMIT_EXCEEDED = "limit_exceeded"
    DECODER_CRASHED = "decoder_crashed"
    DECODER_TIMEOUT = "decoder_timeout"
    INFERENCE_FAILED = "inference_failed"
    CRASH_LOOP = "crash_loop"
    RESULT_TOO_LARGE = "result_too_large"


class ReelcapError(Exception):
    """Its message is one line for the user, free of secrets."""


class UsageError(ReelcapError):
    """A flag, setting or table is wrong: the user must change it."""


class BadClip(ReelcapError):
    """Retrying cannot help: dead-letter it."""

    def __init__(self, code: ErrorCode, message: str, attempts: int = 1) -> None:
        super().__init__(code, message, attempts)
        self.code, self.message, self.attempts = code, message, attempts

    def __str__(self) -> str:
        return self.message


class TryAgain(ReelcapError):
    """This clip's source may answer later: back off for at least `after_seconds`, and retry it."""

    def __init__(self, message: str, after_seconds: float = 0.0) -> None:
        super().__init__(message)
        self.after_seconds = after_seconds


class Postponed(ReelcapError):
    """There is no room for this clip now: queue it, for as long as that takes.

    Clips with the same message form one queue, so the message names what is full and not the clip.
    """

    def __init__(self, message: str, resource: Resource) -> None:
        super().__init__(message)
        self.resource = resource


class TeacherFailed(ReelcapError):
    """The teacher gave no answer: go on without it. With `after_seconds`, a retry may get one."""

    def __init__(self, message: str, after_seconds: float | None = None) -> None:
        super().__init__(message)
        self.after_seconds = after_seconds


class TeacherTooSlow(TeacherFailed):
    """Try again only if nobody waits for the answer."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"the teacher gave no answer in {seconds:g} s")


class QuestionRefused(TeacherFailed):
    """The teacher works, but gave no answer to this question."""


class ServiceDown(ReelcapError):
    """Pause, keep polling, leave the offset."""

    def __init__(self, message: str, culprit: Culprit = "deployment") -> None:
        super().__init__(message)
        self.culprit = culprit


class DeploymentFault(ServiceDown):
    """Every clip would fail until an operator mends something: pause and say why."""


class ServiceCrashed(ServiceDown):
    """It went down during a call. If it keeps doing so on the same input, that is the cause."""

    def __init__(self, message: str, input_checksum: int) -> None:
        super().__init__(message, "triton")
        self.input_checksum = input_checksum
