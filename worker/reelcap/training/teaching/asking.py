"""Puts the questions to the teacher, several at once, and writes down each answer as it comes."""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from reelcap.captioning.teacher_answers import first_sentence
from reelcap.errors import QuestionRefused, TeacherFailed, TeacherTooSlow
from reelcap.inference.teachers import Question, Teacher
from reelcap.training.teaching.answers import Answer, Journal
from reelcap.training.teaching.footage import Footage
from reelcap.training.teaching.labels import Span
from reelcap.util.jobs import stop_if
from reelcap.util.progress import progress_bar

log = logging.getLogger(__name__)

# Nobody waits for a single answer, so this is more patient than a second opinion.
_TRIES, _MAX_WAIT_SECONDS = 5, 120
_USELESS_IN_A_ROW = 10  # After so many, further questions would only waste money.


def ask_all(teacher: Teacher, spans: Sequence[Span], footage: Footage, journal: Journal) -> None:
    """Raises `TeacherFailed`. However it ends, it first waits for the answers on their way."""
    stopped = threading.Event()

    def ask(span: Span) -> str | None:
        """Returns why there is no sentence, if there is none."""
        if not (question := footage.question(span, stopped)):
            return "a scene's frames could not be read"
        try:
            sentence = first_sentence(_with_retries(teacher, question, stopped))
        except QuestionRefused as error:
            return str(error)
        journal.add(Answer(span=span, teacher=teacher.name, sentence=sentence))
        return None if sentence else "the teacher's answer was no sentence"

    threads, useless = ThreadPoolExecutor(teacher.concurrency), 0
    try:
        asked = as_completed([threads.submit(ask, span) for span in spans])
        for each in progress_bar("Asking the teacher", len(spans), asked):
            useless = useless + 1 if (problem := each.result()) else 0
            if useless == _USELESS_IN_A_ROW:
                raise TeacherFailed(f"{useless} questions in a row were of no use: {problem}")
    finally:
        stopped.set()
        threads.shutdown(cancel_futures=True)


def _with_retries(teacher: Teacher, question: Question, stopped: threading.Event) -> str:
    for attempt in range(_TRIES - 1):
        stop_if(stopped)
        try:
            return teacher.answer(question)
        except TeacherFailed as error:
            pause = 1 if isinstance(error, TeacherTooSlow) else error.after_seconds
            if pause is None or pause > _MAX_WAIT_SECONDS:
                raise
            seconds = min(pause * 2**attempt, _MAX_WAIT_SECONDS)
            log.info("%s; trying again in %g s", error, seconds)
            stopped.wait(seconds)
    stop_if(stopped)
    return teacher.answer(question)
