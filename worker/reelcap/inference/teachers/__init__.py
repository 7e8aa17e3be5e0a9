"""A vision-language model behind one interface: on a server, in process or in Triton."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from reelcap.settings import TeacherSettings
from reelcap.util.extras import require_extra

MAX_ANSWER_TOKENS = 48  # A sentence fits, and no more is used.


@dataclass(frozen=True)
class Question:
    prompt: str
    pictures_jpeg: tuple[bytes, ...]


class Teacher(Protocol):
    """Safe to call from many threads. Both methods raise `TeacherFailed` while it is away."""

    name: str  # as results give it
    concurrency: int  # It gains nothing from more questions at once.

    def check(self) -> None:
        """Raises `UsageError` if the key or the model's name is wrong."""

    def answer(self, question: Question) -> str:
        """The text is not to be trusted."""


def public_name(model: str) -> str:
    """A folder's place on this machine is nothing to a result's reader."""
    return Path(model).resolve().name if Path(model).is_dir() else model
