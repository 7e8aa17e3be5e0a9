"""Turns a record into work for the pipeline, and the work's result into replies."""

import logging
import threading
from contextlib import AbstractContextManager

from reelcap.errors import BadClip
from reelcap.messages import MAX_CLIP_ID_CHARACTERS, ClipEvent, ClipFailure, Result
from reelcap.pipeline.pipeline import Pipeline
from reelcap.pipeline.retries import Retries
from reelcap.settings.services import WorkerSettings
from reelcap.stream.records import Message, Record, Replies, failure_of
from reelcap.util.display import printable
from reelcap.util.jobs import Job
from reelcap.util.logs import about

log = logging.getLogger(__name__)


class RecordHandler:
    def __init__(self, pipeline: Pipeline, settings: WorkerSettings) -> None:
        self._pipeline, self._settings = pipeline, settings
        self.max_message_bytes = settings.max_message_bytes
        self.job_ended = threading.Event()

    def start(self, record: Record, retries: Retries) -> Job[Result] | Job[None]:
        job = self._job(record, retries)
        job.outcome.add_done_callback(lambda _: self.job_ended.set())
        return job

    def replies(self, record: Record, result: Result | None) -> list[Message]:
        messages = Replies(self._settings, self.max_message_bytes).to(record, result)
        clip_id = ((result.clip_id or "") if result else _key_of(record))[:MAX_CLIP_ID_CHARACTERS]
        outcome = messages[0].outcome
        where = f"partition {record.partition}, offset {record.offset}"
        cause = result.error.message if isinstance(result, ClipFailure) else None
        with _about(record, clip_id), about(outcome=outcome):
            log.info("%s", printable(": ".join(filter(None, [where, clip_id, outcome, cause]))))
        return messages

    def _job(self, record: Record, retries: Retries) -> Job[Result] | Job[None]:
        if record.is_deletion:
            return self._pipeline.forget(_key_of(record))
        try:
            event = ClipEvent.parse(record.value or b"")
        except BadClip as error:
            failure = failure_of(record, error)
            return Job[Result](lambda _: failure)
        with _about(record, event.clip_id):
            return self._pipeline.attempt(event, retries)


def _about(record: Record, clip_id: str) -> AbstractContextManager[None]:
    return about(clip_id=clip_id, partition=record.partition, offset=record.offset)


def _key_of(record: Record) -> str:
    return (record.key or b"").decode(errors="replace")
