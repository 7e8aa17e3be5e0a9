"""A clip event in, a result out. The command, the library and the worker all run this."""

import concurrent.futures
import errno
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import partial
from weakref import WeakSet

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.cache.stores import Store
from reelcap.errors import BadClip, DeploymentFault, ErrorCode, Postponed, ServiceDown, TryAgain
from reelcap.inference import Inference
from reelcap.inference.teachers import Teacher
from reelcap.messages import CaptionEvent, ClipEvent, ClipFailure, Result
from reelcap.pipeline.retries import Retries
from reelcap.pipeline.scheduler import RETRY
from reelcap.pipeline.stages import Stages
from reelcap.settings import PipelineSettings
from reelcap.sources.opener import Readable, Source, SourceOpener
from reelcap.sources.trust import Trust
from reelcap.sources.uris import without_secrets
from reelcap.util.jobs import Job, stop_if, waiting
from reelcap.util.outages import Outage
from reelcap.video.decoder_pool import DECODER_ATTEMPTS, DecoderLost, DecoderPool

_CLOSE_SECONDS = 2
_POSTPONED_SECONDS = 0.2
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.EDQUOT)
_OF_OPENED_FILES = (
    ErrorCode.NOT_A_VIDEO,
    ErrorCode.NO_FRAMES,
    ErrorCode.DECODER_CRASHED,
    ErrorCode.DECODER_TIMEOUT,
)

_Work = Callable[[Job[Result]], CaptionEvent]


class Pipeline:
    def __init__(
        self,
        settings: PipelineSettings,
        bundle: Bundle,
        inference: Inference,
        store: Store,
        trust: Trust | None = None,
        teacher: Teacher | None = None,
    ) -> None:
        self._settings, self._store = settings, store
        self._sources = SourceOpener.of(settings, trust, store)
        self._source_outage = Outage("sources answer again")
        self._decoders = DecoderPool(settings, may_postpone=trust is not None)
        self._stages = Stages(
            settings, bundle, inference, store, self._sources, self._decoders, teacher
        )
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
        job = self._start(event, partial(self._until_done, event, source))
        job.outcome.add_done_callback(lambda _: held.close())
        return job

    def attempt(self, event: ClipEvent, retries: Retries) -> Job[Result]:
        """Like `submit`, but the outcome raises `TryAgain` or `Postponed` in place of waiting."""
        return self._start(event, partial(self._once, event, event.uri, retries))

    def forget(self, clip_id: str) -> Job[None]:
        return Job(lambda _: self._store.forget(clip_id))

    def close(self) -> None:
        jobs = list(self._jobs)
        for job in jobs:
            job.cancel()
        concurrent.futures.wait([job.outcome for job in jobs], _CLOSE_SECONDS)
        self._decoders.close()
        self._sources.close()

    def _start(self, event: ClipEvent, work: _Work) -> Job[Result]:
        job = Job[Result](partial(self._result, event, work), self._settings.max_work_seconds)
        self._jobs.add(job)
        return job

    def _result(self, event: ClipEvent, work: _Work, job: Job[Result]) -> Result:
        try:
            return work(job)
        except BadClip as error:
            return _failure(event, error)
        except CancelledError:
            if not job.cancelled.is_overdue():
                raise
            problem = f"it took longer than max_work_seconds ({self._settings.max_work_seconds:g})"
            return _failure(event, BadClip(ErrorCode.LIMIT_EXCEEDED, problem))

    def _until_done(self, event: ClipEvent, source: Source, job: Job[Result]) -> CaptionEvent:
        retries = Retries()
        while True:
            try:
                caption = self._once(event, source, retries, job)
            except TryAgain as error:
                if retries.attempts == 1:
                    self._source_outage.report(f"will try again: {error}")
                with waiting(RETRY, str(error)):
                    job.cancelled.wait(error.after_seconds)
            except Postponed:
                job.cancelled.wait(_POSTPONED_SECONDS)
            else:
                if retries.give_up_at:
                    self._source_outage.end()
                return caption
            stop_if(job.cancelled)

    def _once(
        self, event: ClipEvent, source: Source, retries: Retries, job: Job[Result]
    ) -> CaptionEvent:
        """A `TryAgain` from here holds the time to wait."""
        decoders_lost = 0
        while True:
            try:
                with _naming_system_errors():
                    return self._stages.caption(event, source, job)
            except BadClip as error:
                retries.attempts, decoders_lost = retries.attempts + 1, decoders_lost + 1
                if not isinstance(error, DecoderLost) or decoders_lost == DECODER_ATTEMPTS:
                    raise BadClip(error.code, error.message, retries.attempts) from None
            except TryAgain as error:
                delay_seconds = retries.delay_seconds(error, self._settings.source_retry_seconds)
                raise TryAgain(str(error), delay_seconds) from None
            except (Postponed, ServiceDown) as error:
                if not isinstance(error, Postponed) or error.resource != "source":
                    retries.give_up_at = None  # This wait is not the source's doing.
                raise


@contextmanager
def _naming_system_errors() -> Iterator[None]:
    """Sorts an `OSError` that no stage expected, by whether every clip would meet it."""
    try:
        yield
    except OSError as error:
        problem = f"the system failed: {error.strerror or type(error).__name__}"
        raise (DeploymentFault if error.errno in _EXHAUSTED else TryAgain)(problem) from error


def _failure(event: ClipEvent, cause: BadClip) -> ClipFailure:
    uri = without_secrets(event.uri, was_opened=cause.code in _OF_OPENED_FILES)
    return ClipFailure.of(cause, clip_id=event.clip_id, uri=uri, metadata=event.metadata)
