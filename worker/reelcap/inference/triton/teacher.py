"""The teacher in Triton, as a worker asks it.

It learns from the pool which servers are up, but has connections of its own and reports nothing
back. So whatever befalls the teacher, no server is marked down and no clip is blamed.
"""

from weakref import WeakKeyDictionary

import numpy as np

from reelcap.errors import QuestionRefused, TeacherFailed, TeacherTooSlow, UsageError
from reelcap.inference.teachers import Question, Teacher, public_name
from reelcap.inference.teachers.server import ServerTeacher
from reelcap.inference.triton import CANNOT_LOAD, TEACHER
from reelcap.inference.triton.channel import CallFailed, Channel, Failure
from reelcap.inference.triton.pool import ServerPool
from reelcap.inference.triton.remote import RemoteServer
from reelcap.settings.services import WorkerSettings

_CHECK_SECONDS = 5
_RETRY_SECONDS = 2
_HAS_IT_LOADED = Question("", ())


def worker_teacher(pool: ServerPool, settings: WorkerSettings) -> Teacher | None:
    """Returns the server at `teacher_url`, or else the model in Triton, if one is named."""
    if settings.teacher_model is None:
        return None
    return ServerTeacher(settings) if settings.teacher_url else TritonTeacher(pool, settings)


class TritonTeacher:
    def __init__(self, pool: ServerPool, settings: WorkerSettings) -> None:
        assert settings.teacher_model
        self.name, self.concurrency = public_name(settings.teacher_model), 1
        self._pool, self._settings = pool, settings
        self._channels = WeakKeyDictionary[RemoteServer, Channel]()

    def check(self) -> None:
        """Passes if any server has the teacher. A wrong name counts for more than an absence."""
        problems: list[TeacherFailed | UsageError] = []
        tried: set[RemoteServer] = set()
        while server := self._pool.pick(tried):
            tried.add(server)
            try:
                return self._check(server)
            except (TeacherFailed, UsageError) as error:
                problems.append(error)
        problems.sort(key=lambda problem: not isinstance(problem, UsageError))
        raise problems[0] if problems else TeacherFailed("Triton is down", _RETRY_SECONDS)

    def answer(self, question: Question) -> str:
        """Its errors reach the results' readers, so they hold no address or words of a server."""
        seconds, tried = self._settings.teacher_timeout_seconds, set[RemoteServer]()
        while server := self._pool.pick(tried):
            tried.add(server)
            self.concurrency = max(1, len(self._pool.servers))
            try:
                return self._ask(server, question, seconds)
            except CallFailed as error:
                if error.failure is Failure.LATE:
                    raise TeacherTooSlow(seconds) from None
                if error.failure is Failure.REFUSED and self._has_loaded(server):
                    raise QuestionRefused("the teacher failed on the question") from None
        raise TeacherFailed(f"no Triton server has the teacher {self.name} ready", _RETRY_SECONDS)

    def _check(self, server: RemoteServer) -> None:
        where, remedy = f"Triton at {server.endpoint}", "give `reelcap serve` that --teacher-model"
        try:
            served = self._channel(server).parameters_of(TEACHER).get("teacher_model")
            if served is None:
                raise TeacherFailed(f"{where} has no teacher; for {self.name}, {remedy}")
            if served != self.name:
                raise UsageError(f"{where} has the teacher_model {served}, and not {self.name}")
            self._ask(server, _HAS_IT_LOADED, _CHECK_SECONDS)
        except CallFailed as error:
            kind = UsageError if CANNOT_LOAD in str(error) else TeacherFailed
            raise kind(f"{where} has no teacher ready: {error}") from None

    def _has_loaded(self, server: RemoteServer) -> bool:
        """Tells a question that failed from a teacher that died, which Triton reports alike."""
        try:
            self._ask(server, _HAS_IT_LOADED, _CHECK_SECONDS)
        except CallFailed:
            return False
        return True

    def _ask(self, server: RemoteServer, question: Question, seconds: float) -> str:
        arrays = {"prompt": np.array([question.prompt.encode()], object)}
        if question.pictures_jpeg:
            arrays["pictures_jpeg"] = np.array(question.pictures_jpeg, object)
        try:
            channel = self._channel(server)
            reply = channel.infer(TEACHER, arrays, {"teacher_model": self.name}, seconds)
        except CallFailed:
            self._channels.pop(server, None)  # A channel that has gone silent stays so.
            raise
        return str(reply.as_numpy("answer")[0].decode(errors="replace"))

    def _channel(self, server: RemoteServer) -> Channel:
        if not (channel := self._channels.get(server)):
            channel = self._channels[server] = Channel(server.endpoint, self._settings)
        return channel
