"""Turns a record into work for the pipeline, and the work's result into replies."""

import logging
import threading

from reelcap.errors import BadClip
from reelcap.jobs import Job
from reelcap.messages import ClipEvent, ClipFailure, Result, printable
from reelcap.pipeline import Pipeline
from reelcap.settings import WorkerSettings
from reelcap.stream.records import Message, Record, Replies, failure_of

log = logging.getLogger(__name__)


class RecordHandler:
    def __init__(self, pipeline: Pipeline, settings: WorkerSettings) -> None:
        self._pipeline, self._settings = pipeline, settings
        self.max_message_bytes = settings.max_message_bytes
        self.job_ended = threading.Event()

    def start(self, record: Record) -> Job[Result] | Job[None]:
        job = self._job(record)
        job.outcome.add_done_callback(lambda _: self.job_ended.set())
        return job

    def replies(self, record: Record, result: Result | None) -> list[Message]:
        if isinstance(result, ClipFailure):
            where = f"partition {record.partition}, offset {record.offset}"
            log.info("%s: %s: %s", where, result.error.code, printable(result.error.message))
        return Replies(self._settings, self.max_message_bytes).to(record, result)

    def _job(self, record: Record) -> Job[Result] | Job[None]:
        if record.is_deletion:
            return self._pipeline.forget((record.key or b"").decode(errors="replace"))
        try:
            return self._pipeline.submit(ClipEvent.parse(record.value or b""))
        except BadClip as error:
            failure = failure_of(record, error)
            return Job[Result](lambda _: failure)
