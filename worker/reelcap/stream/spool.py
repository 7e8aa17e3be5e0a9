"""`reelcap watch --spool`: stores live clips, tells the workers of them, and removes old ones.

A clip is recorded into the run's folder, copied to the store, entered in the ledger, and only then
taken out of the run's folder. Each step can be repeated, so the next run resumes after any kill.
"""

import concurrent.futures
import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing
from functools import partial
from itertools import count
from typing import Any

from pydantic import ValidationError

from reelcap.errors import ServiceDown, UsageError
from reelcap.messages import ClipEvent
from reelcap.settings import WatchSettings
from reelcap.settings.services import KafkaSettings
from reelcap.sources.live.addresses import LiveSource
from reelcap.sources.live.backlog import Backlog, TakenClip
from reelcap.sources.live.clips import Gap, LiveClip
from reelcap.sources.live.folders import RunFolder
from reelcap.sources.live.recorders import Recorders
from reelcap.stream.spool_ledger import Ledger
from reelcap.stream.spool_stores import open_store
from reelcap.stream.submit import submit
from reelcap.util.display import explain
from reelcap.util.jobs import Job
from reelcap.util.outages import Outage, backoff_seconds

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_DRAIN_SECONDS = 10
_SWEEP_SECONDS = 60
_BATCH_EVENTS = 500


class SpoolSettings(WatchSettings, KafkaSettings):
    """`reelcap watch --spool`."""


class Spool:
    def __init__(
        self,
        place: str,
        settings: SpoolSettings,
        event_fields: Mapping[str, Any],
        on_sent: Callable[[ClipEvent], object],
    ) -> None:
        """`event_fields`, such as `labels`, go into every event."""
        try:
            ClipEvent(clip_id="clip", uri="clip", **event_fields)
        except ValidationError as error:
            raise UsageError(f"wrong setting: {explain(error)}") from None
        self._settings, self._event_fields, self._on_sent = settings, event_fields, on_sent
        self._store = open_store(place, settings.backlog_bytes)
        self._ledger = Ledger(self._store.state)
        self._has_news = threading.Event()
        self._store_outage = Outage("clips are stored again")

    def run(self, sources: Sequence[LiveSource], stop: threading.Event) -> None:
        """Returns when the sources have ended and all is sent, or soon after `stop` is set."""
        with ExitStack() as held:
            folder = held.enter_context(closing(RunFolder(self._store.state, is_durable=True)))
            backlog = Backlog(folder.path, self._store.backlog_bytes, Gap.log)
            for clip in (left := folder.clips()):
                backlog.add(clip)
            held.callback(backlog.withdraw_waiting)
            recorders = Recorders(sources, self._settings, folder.path, backlog, Gap.log)
            held.callback(recorders.close)
            names = {source.name for source in sources} | {clip.source for clip in left}
            storers = [Job(partial(self._store_clips, backlog, name)) for name in names]
            sender = Job(partial(self._send_events, storers))
            jobs = [*storers, sender, Job(self._remove_old_clips)]
            for job in jobs:
                held.callback(job.cancel)

            while not (sender.outcome.done() or stop.wait(_POLL_SECONDS)):
                _raise_errors(jobs)
            if stop.is_set():
                recorders.close()
                concurrent.futures.wait([sender.outcome], _DRAIN_SECONDS)
            _raise_errors(jobs)
            if waiting := len(folder.clips()) + self._ledger.count_unsent():
                log.warning("%d clips are not sent yet; the next run will send them", waiting)
            recorders.check()

    def _store_clips(self, backlog: Backlog, source: str, job: Job[None]) -> None:
        for taken in backlog.take(source):
            _retry(partial(self._store_clip, taken), self._store_outage, job)
            backlog.remove(taken)
            self._has_news.set()

    def _store_clip(self, taken: TakenClip) -> None:
        self._store.put(taken.clip, taken.path)
        try:
            self._ledger.add(taken.clip, taken.gap_seconds)
        except OSError as error:
            raise ServiceDown(f"cannot write to {self._store.state}: {error.strerror}") from None

    def _send_events(self, storers: Sequence[Job[None]], job: Job[None]) -> None:
        outage, is_last_round = Outage("Kafka takes events again"), False
        self._has_news.set()  # An earlier run may have left some.
        while not (is_last_round or job.cancelled.is_set()):
            is_last_round = all(storer.outcome.done() for storer in storers)
            if self._has_news.wait(_POLL_SECONDS):
                self._has_news.clear()
                _retry(self._send_unsent, outage, job)

    def _send_unsent(self) -> None:
        with self._ledger.lock:
            while clips := self._ledger.oldest_unsent(_BATCH_EVENTS):
                events = [self._event(clip) for clip in clips]
                records = submit(self._settings, events)
                for clip, event, _ in zip(clips, events, records, strict=True):
                    self._ledger.mark_sent(clip)
                    self._on_sent(event)

    def _event(self, clip: LiveClip) -> ClipEvent:
        fields = clip.event_fields(self._ledger.gap_seconds(clip))
        return ClipEvent(uri=self._store.uri(clip), **fields, **self._event_fields)

    def _remove_old_clips(self, job: Job[None]) -> None:
        """A clip's time counts from its event, so that an outage of Kafka costs no clip."""
        keep_seconds, outage = (
            self._settings.spool_keep_seconds,
            Outage("old clips are removed again"),
        )

        def sweep() -> None:
            for clip in self._ledger.sent_before(time.time() - keep_seconds):
                self._store.delete(clip)
                self._ledger.forget(clip)

        while not job.cancelled.is_set():
            _retry(sweep, outage, job)
            job.cancelled.wait(min(_SWEEP_SECONDS, max(keep_seconds / 4, _POLL_SECONDS)))


def _retry(step: Callable[[], None], outage: Outage, job: Job[None]) -> None:
    for failures in count(1):
        try:
            step()
        except ServiceDown as error:
            outage.report(f"{error}; trying again")
            if job.cancelled.wait(backoff_seconds(failures)):
                raise CancelledError from None
        else:
            outage.end()
            return


def _raise_errors(jobs: Sequence[Job[None]]) -> None:
    for job in jobs:
        if job.outcome.done():
            job.outcome.result()
