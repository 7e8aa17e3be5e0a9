"""A clip event in, a result out. The command, the library and the worker all run this."""

import concurrent.futures
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from weakref import WeakSet

import numpy as np

from reelcap.arrays import Features, weighted_feature_sum
from reelcap.bundle import Bundle
from reelcap.encoders import CONVNET, Encoder
from reelcap.errors import BadClip, ErrorCode, TryAgain
from reelcap.genres.listener import Listener
from reelcap.inference import Inference
from reelcap.jobs import Job, stop_if
from reelcap.messages import CaptionEvent, ClipEvent, ClipFailure, Result
from reelcap.outages import Outage, backoff_seconds
from reelcap.results import ResultMaker
from reelcap.scenes import Scene, find_scenes
from reelcap.settings import PipelineSettings
from reelcap.stages import timed
from reelcap.tagging.cache import (
    Draft,
    Drafted,
    Entry,
    Heard,
    Watched,
    drafted_key,
    heard_key,
    watched_key,
)
from reelcap.tagging.labels import Labels
from reelcap.tagging.lookups import Lookups
from reelcap.tagging.stores import Store
from reelcap.tagging.vote import outside_tags
from reelcap.uris import without_secrets
from reelcap.video.blank import is_blank
from reelcap.video.chunks import FrameChunk, Listening, Sampling
from reelcap.video.decoders import DecoderLost, DecoderPool
from reelcap.video.sources import Media, Sources
from reelcap.video.trust import Trust
from reelcap.writer import MAX_BATCH_SEGMENTS, Writer

_DECODER_ATTEMPTS = 2  # something else may have killed the first
_CLOSE_SECONDS = 2


class Pipeline:
    def __init__(
        self,
        settings: PipelineSettings,
        bundle: Bundle,
        inference: Inference,
        store: Store,
        trust: Trust | None = None,
    ) -> None:
        self._settings, self._inference, self._store = settings, inference, store
        self._writer = Writer(bundle, inference.write_sentences, settings)
        self._encoders = bundle.encoders(settings.rerankers)
        self._feature_mean = bundle.arrays["means.first"]
        labels = Labels(settings.labels, inference.encode_texts, bundle.part("means"))
        self._results = ResultMaker(bundle.version, bundle.lexicon, labels, settings.gender_neutral)
        self._sources = Sources(trust, settings.max_bytes)
        self._source_outage = Outage("sources answer again")
        self._decoders = DecoderPool(settings)
        self._listener = Listener(settings, inference, self._decoders)
        self._jobs: WeakSet[Job[Result]] = WeakSet()
        self.useful_jobs = 4 * self._decoders.size  # enough at once to keep every core busy

    def submit(self, event: ClipEvent) -> Job[Result]:
        """Starts at once. The outcome raises `ServiceDown` if the clip is not to blame."""
        job: Job[Result] = Job(
            lambda job: self._result(event, job), self._settings.max_work_seconds
        )
        self._jobs.add(job)
        return job

    def forget(self, clip_id: str) -> Job[None]:
        return Job(lambda _: self._store.forget_tags(clip_id))

    def close(self) -> None:
        jobs = list(self._jobs)
        for job in jobs:
            job.cancel()
        concurrent.futures.wait([job.outcome for job in jobs], _CLOSE_SECONDS)
        self._decoders.close()

    def _result(self, event: ClipEvent, job: Job[Result]) -> Result:
        try:
            return self._caption_patiently(event, job)
        except BadClip as error:
            return _failure(event, error)
        except CancelledError:
            if not job.cancelled.is_overdue():
                raise
            problem = f"it took longer than max_work_seconds ({self._settings.max_work_seconds:g})"
            return _failure(event, BadClip(ErrorCode.LIMIT_EXCEEDED, problem))

    def _caption_patiently(self, event: ClipEvent, job: Job[Result]) -> CaptionEvent:
        attempts, decoders_lost, give_up_at = 0, 0, None
        while True:
            attempts += 1
            try:
                caption = self._caption(event, job)
            except BadClip as error:
                decoders_lost += 1
                if not isinstance(error, DecoderLost) or decoders_lost == _DECODER_ATTEMPTS:
                    raise BadClip(error.code, error.message, attempts) from None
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

    def _caption(self, event: ClipEvent, job: Job[Result]) -> CaptionEvent:
        lookups = Lookups(self._store)
        watched, heard = self._take_in(event, lookups, job)
        facts, shot_starts = watched[CONVNET].facts, watched[CONVNET].shot_starts_seconds
        shots = [watched[encoder].features for encoder in self._encoders]
        bounds = [event.start_seconds or 0.0, *shot_starts[1:], facts.end_seconds]
        scenes = find_scenes(bounds, shots[0], self._feature_mean)
        outside = outside_tags(event.tags or [], lookups.outside_tags(event.clip_id))
        drafts = self._drafts(scenes, shots, lookups, job)
        caption = self._results.caption_event(
            event, facts, scenes, drafts, outside, lookups.warnings
        )
        return self._listener.with_genres(caption, event, heard)

    def _take_in(
        self, event: ClipEvent, lookups: Lookups, job: Job[Result]
    ) -> tuple[dict[Encoder, Watched], Heard | None]:
        """All that needs the file, from the cache where it can be."""
        window = Listening(event.start_seconds or 0.0, event.end_seconds)
        stride = event.frame_stride or self._settings.frame_stride
        sampling = Sampling(
            window.start_seconds, window.end_seconds, stride, self._settings.every_sample
        )
        must_hear = self._listener.must_hear(event)

        def versions() -> tuple[str, str]:
            inference = self._inference
            return inference.precision(), inference.speech_version() if must_hear else ""

        precision, speech_version = versions()  # fails before any download if Triton is down
        fresh: dict[str, Entry] = {}
        with timed("fetch"), self._sources.open(event.uri, job.cancelled) as media:
            keys = {e: watched_key(media.digest, sampling, precision, e) for e in self._encoders}
            watched = {e: seen for e in keys if (seen := lookups.read(Watched, keys[e]))}
            if missing := [encoder for encoder in keys if encoder not in watched]:
                watched |= self._watch(media, sampling, missing, job)
                fresh = {keys[encoder]: watched[encoder] for encoder in missing}
            key, heard = heard_key(media.digest, window, speech_version), None
            if must_hear and not (heard := lookups.read(Heard, key)):
                heard = self._listener.hear(media, window, job.cancelled)
                if not heard.failure:
                    fresh[key] = heard
        # Only now is it known that neither the file nor the server changed meanwhile.
        if fresh and versions() == (precision, speech_version):
            for key, entry in fresh.items():
                lookups.write(key, entry)
        return watched, heard

    def _watch(
        self, media: Media, sampling: Sampling, encoders: list[Encoder], job: Job[Result]
    ) -> dict[Encoder, Watched]:
        sums: dict[Encoder, dict[float, np.ndarray]] = {encoder: {} for encoder in encoders}

        def encode(chunk: FrameChunk) -> None:
            stop_if(job.cancelled)
            for encoder, by_shot in sums.items():
                shown = chunk.shown_to(encoder)
                with timed("convnet"):
                    features = self._inference.encode_frames(shown.frames_rgb, encoder)
                weights = shown.weights * (~is_blank(features) if encoder == CONVNET else 1)
                shot = chunk.shot_start_seconds
                by_shot[shot] = by_shot.get(shot, 0) + weighted_feature_sum(features, weights)

        def advance(position_seconds: float) -> None:
            job.position_seconds = position_seconds

        with timed("decode"):
            facts = self._decoders.decode(media.file, sampling, job.cancelled, encode, advance)
        return {encoder: Watched.of(facts, by_shot) for encoder, by_shot in sums.items()}

    def _drafts(
        self, scenes: list[Scene], shots: list[np.ndarray], lookups: Lookups, job: Job[Result]
    ) -> Iterator[tuple[np.ndarray, Draft]]:
        """For each scene with something to see, its feature and draft.

        `shots` has each network's features. A batch at a time, so that memory stays bounded.
        """
        seen = [scene for scene in scenes if not scene.is_blank]
        for first in range(0, len(seen), MAX_BATCH_SEGMENTS):
            stop_if(job.cancelled)
            batch = seen[first : first + MAX_BATCH_SEGMENTS]
            features = Features(*(np.stack([scene.pool(of) for scene in batch]) for of in shots))
            key = drafted_key(features, self._writer.version)
            if not (drafted := lookups.read(Drafted, key)):
                lookups.write(key, drafted := Drafted(drafts=self._writer.draft(features)))
            yield from zip(features.first, drafted.drafts, strict=True)


def _failure(event: ClipEvent, cause: BadClip) -> ClipFailure:
    uri = without_secrets(event.uri)
    return ClipFailure.of(cause, clip_id=event.clip_id, uri=uri, metadata=event.metadata)
