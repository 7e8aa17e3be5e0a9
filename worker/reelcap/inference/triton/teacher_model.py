"""The teacher inside Triton. It has a process and a queue of its own, so it delays no other."""

import json
import os
import sys
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from reelcap.errors import TeacherFailed, UsageError
from reelcap.inference.teachers import Question, Teacher, public_name
from reelcap.inference.triton import CANNOT_LOAD, PREPARING
from reelcap.inference.triton.backend import instance_device, read_input, refusal
from reelcap.settings.services import ServeSettings
from reelcap.util.jobs import Job

_RELOAD_SECONDS = 60  # A failed load is tried again after this long, since a download may mend it.
_FAILURES_WHEN_BROKEN = 3


class TeacherModel:
    """It loads in the background, since Triton serves nothing until every model has started."""

    def initialize(self, arguments: dict[str, str]) -> None:
        self._device, self._source = instance_device(arguments), ServeSettings.load().teacher_model
        self._name = self._source and public_name(self._source)
        self._failures, self._loading = 0, self._start_loading()

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        return [self._reply(request) for request in requests]

    def _reply(self, request: Any) -> Any:
        if json.loads(request.parameters() or "{}").get("teacher_model") != self._name:
            return refusal(f"it has the teacher {self._name}", triton.TritonError.NOT_FOUND)
        prompt = read_input(request, "prompt")[0].decode(errors="replace")
        if not (prompt or self._loading.done()):
            return refusal(f"{PREPARING} {self._name}", triton.TritonError.NOT_FOUND)
        if error := self._loading.exception():  # A question waits here for the load.
            if time.monotonic() > self._started_at + _RELOAD_SECONDS:
                self._loading = self._start_loading()
            # Only a wrong model stops the workers. A hub or a GPU's memory may come back.
            problem = f"{CANNOT_LOAD} it" if isinstance(error, UsageError) else "its load failed"
            return refusal(f"{problem}: {error}", triton.TritonError.NOT_FOUND)
        if request.is_cancelled():
            return refusal("nobody waits for this answer", triton.TritonError.CANCELLED)
        try:
            answer = self._answer(prompt, request) if prompt else ""
        except Exception as error:
            return refusal(error, triton.TritonError.INTERNAL)
        answers = np.array([answer.encode(errors="replace")], object)
        return triton.InferenceResponse([triton.Tensor("answer", answers)])

    def _answer(self, prompt: str, request: Any) -> str:
        question = Question(prompt, tuple(read_input(request, "pictures_jpeg")))
        try:
            answer = self._loading.result().answer(question)
        except TeacherFailed as error:
            self._failures += 1
            if self._failures == _FAILURES_WHEN_BROKEN:
                # Nothing works after a CUDA fault. `reelcap serve` starts this one model again.
                print(f"{error}; it will be started again", file=sys.stderr, flush=True)
                os._exit(1)
            raise
        self._failures = 0
        return answer

    def _start_loading(self) -> Future[Teacher]:
        self._started_at = time.monotonic()
        return Job(lambda _: self._load()).outcome

    def _load(self) -> Teacher:
        try:
            from reelcap.inference.teachers.local import LocalTeacher

            assert self._source, "REELCAP_TEACHER_MODEL is not set"
            return LocalTeacher(self._source, self._device)
        except Exception as error:
            print(f"serving without the teacher: {error}", file=sys.stderr, flush=True)
            raise
