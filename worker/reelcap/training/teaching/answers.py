"""A journal of the teacher's answers, so that none is paid for twice."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from reelcap.training.teaching.labels import Span, append_labels


class Answer(BaseModel):
    span: Span
    teacher: str
    sentence: str | None  # It is None if the answer held none.
    is_listed: bool = False  # It has been in the labels, so a row that is gone was deleted.


class Journal:
    """It lies beside the labels. Each line is an `Answer`, and a span's last line counts."""

    def __init__(self, labels: Path) -> None:
        self._labels, self._path = labels, labels.with_suffix(".answers.jsonl")
        self._lock = threading.Lock()
        self.answers: dict[Span, Answer] = {}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with suppress(ValidationError):  # A kill may have cut it short.
                answer = Answer.model_validate_json(line)
                self.answers[answer.span] = answer

    def asked_of(self, teacher: str) -> set[Span]:
        """A new teacher may be asked what an earlier one had no sentence for."""
        return {a.span for a in self.answers.values() if a.sentence or a.teacher == teacher}

    def add(self, answer: Answer) -> None:
        with self._lock, self._path.open("ab") as file:
            # The line break comes first, which ends any line that was cut short.
            file.write(f"\n{answer.model_dump_json()}".encode())
            self.answers[answer.span] = answer

    def update_labels(self, as_caption: Callable[[str], str | None]) -> None:
        """Adds a row for each new answer. If the labels are gone, all answers are new."""
        exists = self._labels.exists()
        new = [answer for answer in self.answers.values() if not (exists and answer.is_listed)]
        captions = {a.span: text for a in new if a.sentence and (text := as_caption(a.sentence))}
        if captions:
            append_labels(self._labels, captions)
        for span in captions:
            self.add(self.answers[span].model_copy(update={"is_listed": True}))
