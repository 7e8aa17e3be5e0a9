import threading
from contextlib import suppress

import pytest

from harness.deployment import until
from reelcap.errors import QuestionRefused, TeacherFailed
from reelcap.inference.teachers import Question
from reelcap.metrics import REGISTRY
from reelcap.pipeline import teacher_gate
from reelcap.pipeline.teacher_gate import TeacherGate
from reelcap.util.jobs import Job


class Teacher:
    """Gives or raises each scripted outcome in turn, and then answers."""

    concurrency = 1

    def __init__(self, *outcomes):
        self.outcomes, self.calls = list(outcomes), 0

    def answer(self, question):
        self.calls += 1
        match outcome := self.outcomes.pop(0) if self.outcomes else None:
            case Exception():
                raise outcome
            case threading.Event():
                outcome.wait()
        return "an answer"


def start(gate, max_seconds=1e9):
    return Job(lambda job: gate.ask(lambda: Question("", ()), job), max_seconds)


def ask(gate):
    return start(gate).outcome.result(30)


def counted(outcome):
    return REGISTRY.get_sample_value("reelcap_teacher_questions_total", {"outcome": outcome})


def test_the_cap_holds_for_any_hour_and_is_counted():
    now = [0.0]
    gate = TeacherGate(teacher := Teacher(), max_per_hour=2, clock=lambda: now[0])
    answered, capped = counted("answered"), counted("capped")
    for now[0] in (0, 3000, 3601):
        ask(gate)
    with pytest.raises(TeacherFailed, match=r"teacher_max_per_hour \(2\)"):
        ask(gate)
    assert (teacher.calls, counted("answered") - answered, counted("capped") - capped) == (3, 3, 1)


def test_a_brief_rate_limit_is_waited_out():
    teacher = Teacher(TeacherFailed("limited", 0.01), TeacherFailed("limited", 0.01))
    assert ask(TeacherGate(teacher)) == "an answer"


def test_a_teacher_that_asks_for_a_long_pause_gets_it():
    gate = TeacherGate(teacher := Teacher(*[TeacherFailed("limited", 600)] * 9))
    for _ in range(9):
        with pytest.raises(TeacherFailed, match="limited"):
            ask(gate)
    assert teacher.calls == 2


def test_refused_questions_are_no_outage():
    gate = TeacherGate(Teacher(*[QuestionRefused("no")] * 5))
    for _ in range(5):
        with pytest.raises(QuestionRefused):
            ask(gate)
    assert ask(gate) == "an answer"


def test_one_question_tries_a_teacher_that_is_down_and_the_others_do_not_wait():
    teacher = Teacher(TeacherFailed("gone"), TeacherFailed("gone"), back := threading.Event())
    gate, probes = TeacherGate(teacher), []
    for _ in range(2):
        with suppress(TeacherFailed):
            ask(gate)
    until(lambda: probes.append(start(gate)) or teacher.calls == 3)
    with pytest.raises(TeacherFailed, match="gone"):
        ask(gate)
    back.set()
    until(lambda: all(probe.outcome.done() for probe in probes))
    assert ask(gate) == "an answer"


def test_the_queue_is_bounded_in_length_and_in_time(monkeypatch):
    monkeypatch.setattr(teacher_gate, "_MAX_QUEUED", 1)
    now, teacher = [0.0], Teacher(done := threading.Event())
    gate = TeacherGate(teacher, queue_seconds=10, clock=lambda: now[0])
    first = start(gate)
    until(lambda: teacher.calls)
    second = start(gate)
    until(lambda: gate._queue)
    with pytest.raises(TeacherFailed, match="too many"):
        ask(gate)
    now[0] = 11
    with pytest.raises(TeacherFailed, match="busy for 10 s"):
        second.outcome.result(30)
    done.set()
    assert first.outcome.result(30) == "an answer"


def test_waiting_for_the_teacher_is_not_the_clips_work():
    teacher = Teacher(done := threading.Event())
    job = start(TeacherGate(teacher), max_seconds=1)
    until(lambda: teacher.calls)
    threading.Timer(1.2, done.set).start()
    assert job.outcome.result(30) == "an answer"
    assert not job.cancelled.is_overdue()


def test_retries_count_towards_the_cap():
    gate = TeacherGate(teacher := Teacher(*[TeacherFailed("broke", 0.01)] * 9), max_per_hour=2)
    for cause in ("broke", "teacher_max_per_hour"):
        with pytest.raises(TeacherFailed, match=cause):
            ask(gate)
    assert teacher.calls == 2


def test_a_waiting_clip_gives_up_its_download_when_another_needs_the_disk():
    may_answer, is_short = threading.Event(), threading.Event()
    gate = TeacherGate(teacher := Teacher(may_answer), 99, 300, is_short.is_set)
    first = start(gate)
    until(lambda: teacher.calls)
    second = start(gate)
    is_short.set()
    assert "needed the disk" in str(second.outcome.exception(30))
    may_answer.set()
    assert first.outcome.result(30) == "an answer"
