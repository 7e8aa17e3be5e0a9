"""A vision-language model behind one interface: on a server, in process or in Triton."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from reelcap.errors import TeacherFailed

log = logging.getLogger(__name__)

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
    """A folder's place, here or on a server, is nothing to a result's reader."""
    is_folder = model.startswith(("/", "./")) or Path(model).is_dir()
    return Path(model).resolve().name if is_folder else model


def check_at_start(teacher: Teacher) -> None:
    """Raises `UsageError` for a wrong key or name. A teacher that is away may come later."""
    try:
        teacher.check()
    except TeacherFailed as error:
        log.warning("starting without the teacher: %s", error)
