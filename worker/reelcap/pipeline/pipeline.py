"""A clip event in, a result out. The command, the library and the worker all run this."""

import concurrent.futures
import time
from concurrent.futures import CancelledError
from contextlib import ExitStack
from functools import partial
from weakref import WeakSet

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.cache.stores import Store
from reelcap.errors import BadClip, ErrorCode, Postponed, TryAgain
from reelcap.inference import Inference
from reelcap.messages import CaptionEvent, ClipEvent, ClipFailure, Result
from reelcap.pipeline.stages import Stages
from reelcap.settings import PipelineSettings
from reelcap.sources.opener import Readable, Source, SourceOpener
from reelcap.sources.trust import Trust
from reelcap.sources.uris import without_secrets
from reelcap.util.jobs import Job, stop_if
from reelcap.util.outages import Outage, backoff_seconds
from reelcap.video.decoder_pool import DECODER_ATTEMPTS, DecoderLost, DecoderPool

_CLOSE_SECONDS = 2
_OF_OPENED_FILES = (
    ErrorCode.NOT_A_VIDEO,
    ErrorCode.NO_FRAMES,
    ErrorCode.DECODER_CRASHED,
    ErrorCode.DECODER_TIMEOUT,
)


class Pipeline:
    def __init__(
        self,
        settings: PipelineSettings,
        bundle: Bundle,
        inference: Inference,
        store: Store,
        trust: Trust | None = None,
    ) -> None:
        self._settings, self._store = settings, store
        self._sources = SourceOpener.of(settings, trust)
        self._source_outage = Outage("sources answer again")
        self._decoders = DecoderPool(settings)
        self._stages = Stages(settings, bundle, inference, store, self._sources, self._decoders)
        self._jobs: WeakSet[Job[Result]] = WeakSet()
        self.max_running = 4 * self._decoders.size  # enough at once to keep every core busy

    def submit(self, event: ClipEvent, stream: Readable | None = None) -> Job[Result]:
        """Starts at once. The outcome raises `ServiceDown` if the clip is not to blame.

        A `stream` takes the place of the event's URI, and has been read when this returns.
        """
        held = ExitStack()
        try:
            source = event.uri if stream is None else held.enter_context(self._sources.copy(stream))
        except BadClip as error:
            failure = _failure(event, error)
            return Job(lambda _: failure)
        job = Job[Result](partial(self._result, event, source), self._settings.max_work_seconds)
        job.outcome.add_done_callback(lambda _: held.close())
        self._jobs.add(job)
        return job

    def forget(self, clip_id: str) -> Job[None]:
        return Job(lambda _: self._store.forget(clip_id))

    def close(self) -> None:
        jobs = list(self._jobs)
        for job in jobs:
            job.cancel()
        concurrent.futures.wait([job.outcome for job in jobs], _CLOSE_SECONDS)
        self._decoders.close()

    def _result(self, event: ClipEvent, source: Source, job: Job[Result]) -> Result:
        try:
            return self._caption_with_retries(event, source, job)
        except BadClip as error:
            return _failure(event, error)
        except CancelledError:
            if not job.cancelled.is_overdue():
                raise
            problem = f"it took longer than max_work_seconds ({self._settings.max_work_seconds:g})"
            return _failure(event, BadClip(ErrorCode.LIMIT_EXCEEDED, problem))

    def _caption_with_retries(
        self, event: ClipEvent, source: Source, job: Job[Result]
    ) -> CaptionEvent:
        attempts, decoders_lost, give_up_at = 0, 0, None
        while True:
            attempts += 1
            try:
                caption = self._stages.caption(event, source, job)
            except BadClip as error:
                decoders_lost += 1
                if not isinstance(error, DecoderLost) or decoders_lost == DECODER_ATTEMPTS:
                    raise BadClip(error.code, error.message, attempts) from None
            except Postponed:
                job.cancelled.wait(0.2)
                stop_if(job.cancelled)
            except TryAgain as error:
                give_up_at = give_up_at or time.monotonic() + self._settings.source_retry_seconds
                if time.monotonic() >= give_up_at:
                    raise BadClip(ErrorCode.SOURCE_UNAVAILABLE, str(error), attempts) from None
                self._source_outage.report(f"will try again: {error}")
                job.cancelled.wait(backoff_seconds(attempts, longest_seconds=15))
                stop_if(job.cancelled)
            else:
                if give_up_at:
                    self._source_outage.end()
                return caption


def _failure(event: ClipEvent, cause: BadClip) -> ClipFailure:
    uri = without_secrets(event.uri, was_opened=cause.code in _OF_OPENED_FILES)
    return ClipFailure.of(cause, clip_id=event.clip_id, uri=uri, metadata=event.metadata)
