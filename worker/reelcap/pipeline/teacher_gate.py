"""Lets questions through to the teacher: in turn, within the cap, and not while it is down."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from reelcap.errors import QuestionRefused, TeacherFailed
from reelcap.inference.teachers import Question, Teacher
from reelcap.metrics import TEACHER_QUESTIONS, timed
from reelcap.pipeline.scheduler import TEACHER
from reelcap.util.jobs import Job, stop_if, waiting
from reelcap.util.outages import CircuitBreaker, Outage

_HOUR_SECONDS = 3600
_TICK_SECONDS = 0.2
_MAX_QUEUED = 64  # Each holds a thread and its file.
_TRIES = 3
_MAX_RETRY_SECONDS = 10  # A clip goes without its answer sooner than sleep for longer.
_FAILURES_WHEN_DOWN = 2  # One alone may be the question's fault.


class TeacherGate:
    """While the teacher is down, one question at a time tries it, and the others fail at once."""

    def __init__(
        self,
        teacher: Teacher,
        max_per_hour: float = math.inf,
        queue_seconds: float | None = None,
        is_short_of_disk: Callable[[], bool] = bool,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._teacher, self._clock = teacher, clock
        self._max_per_hour, self._queue_seconds = max_per_hour, queue_seconds or math.inf
        self._is_short_of_disk = is_short_of_disk
        self._changed = threading.Condition()
        self._queue, self._asking = deque[object](), 0
        self._asked_at = deque[float]()
        self._breaker, self._last_failure = CircuitBreaker(), ""
        self._outage = Outage("the teacher gives second opinions again")

    def ask(self, make_question: Callable[[], Question], job: Job[Any]) -> str:
        """Raises `TeacherFailed`. The question is made in its turn, so few are held in memory."""
        try:
            # This time is not the clip's work, so it cannot take it past `max_work_seconds`.
            with job.cancelled.clock_stopped(), self._turn(job):
                answer = self._answer(make_question(), job)
        except QuestionRefused:
            raise
        except TeacherFailed as error:
            self._outage.report(f"no second opinions for now: {error}")
            raise
        if not self._queue:
            self._outage.end()
        return answer

    @property
    def _is_down(self) -> bool:
        return self._breaker.failures >= _FAILURES_WHEN_DOWN

    @contextmanager
    def _turn(self, job: Job[Any]) -> Iterator[None]:
        with waiting(TEACHER, "the teacher is busy"), self._changed:
            give_up_at, ticket = self._clock() + self._queue_seconds, object()
            if len(self._queue) >= _MAX_QUEUED and give_up_at < math.inf:
                raise _turned_away("busy", "too many clips are waiting for the teacher")
            self._queue.append(ticket)
            try:
                while not self._is_turn_of(ticket, give_up_at):
                    stop_if(job.cancelled)
                    self._changed.wait(_TICK_SECONDS)
            finally:
                self._queue.remove(ticket)
                self._changed.notify_all()
            self._asking += 1
            self._asked_at.append(self._clock())
        try:
            yield
        finally:
            with self._changed:
                self._asking -= 1
                self._changed.notify_all()

    def _is_turn_of(self, ticket: object, give_up_at: float) -> bool:
        """Raises as soon as there is no use in waiting."""
        now = self._clock()
        while self._asked_at and self._asked_at[0] <= now - _HOUR_SECONDS:
            self._asked_at.popleft()
        if len(self._asked_at) >= self._max_per_hour:
            problem = f"teacher_max_per_hour ({self._max_per_hour}) is reached"
            raise _turned_away("capped", problem)
        if self._is_down and (self._asking or self._breaker.open_seconds):
            raise _turned_away("down", self._last_failure)
        if now > give_up_at:
            raise _turned_away("busy", f"the teacher was busy for {self._queue_seconds:g} s")
        is_turn = self._queue[0] is ticket and self._asking < self._teacher.concurrency
        if not is_turn and self._queue_seconds < math.inf and self._is_short_of_disk():
            raise _turned_away("busy", "other clips needed the disk that its download held")
        return is_turn

    def _answer(self, question: Question, job: Job[Any]) -> str:
        try:
            with waiting(TEACHER, "the teacher is answering"), timed("teacher"):
                answer = self._with_retries(question, job)
        except TeacherFailed as error:
            TEACHER_QUESTIONS.labels("failed").inc()
            if not isinstance(error, QuestionRefused):
                self._last_failure = str(error)
                self._breaker.record_failure(min(error.after_seconds or 0, _HOUR_SECONDS))
            raise
        TEACHER_QUESTIONS.labels("answered").inc()
        self._breaker.record_success()
        return answer

    def _with_retries(self, question: Question, job: Job[Any]) -> str:
        """It keeps its turn as it sleeps, which slows the questions to a teacher's rate limit."""
        for _ in range(_TRIES - 1):
            try:
                return self._teacher.answer(question)
            except TeacherFailed as error:
                seconds = error.after_seconds
                if seconds is None or seconds > _MAX_RETRY_SECONDS or self._is_down:
                    raise
                with self._changed:  # A server may charge for each try.
                    if len(self._asked_at) >= self._max_per_hour:
                        raise
                    self._asked_at.append(self._clock())
                TEACHER_QUESTIONS.labels("failed").inc()
                job.cancelled.wait(seconds)
                stop_if(job.cancelled)
        return self._teacher.answer(question)


def _turned_away(outcome: str, problem: str) -> TeacherFailed:
    TEACHER_QUESTIONS.labels(outcome).inc()
    return TeacherFailed(problem)
