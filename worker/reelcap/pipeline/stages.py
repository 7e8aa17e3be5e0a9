"""One clip's stages in order, from its source to its caption."""

from collections.abc import Mapping
from functools import partial

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.encoders import Encoder
from reelcap.cache import entries
from reelcap.cache.entries import CachedCandidates, CachedFeatures, CachedSpeech
from reelcap.cache.stores import ClipCache, Store
from reelcap.captioning.features import mean_pool
from reelcap.captioning.generator import MAX_BATCH_SEGMENTS, SentenceGenerator
from reelcap.captioning.labels import Labels
from reelcap.captioning.vote import outside_tags
from reelcap.inference import Inference
from reelcap.inference.teachers import Teacher
from reelcap.messages import CaptionEvent, ClipEvent, Result
from reelcap.metrics import timed
from reelcap.pipeline.features import FeatureExtractor, detail_for
from reelcap.pipeline.genre_stage import GenreStage
from reelcap.pipeline.results import Candidates, ResultMaker, max_segment_seconds
from reelcap.pipeline.scenes import Scene, find_scenes
from reelcap.pipeline.teacher_stage import TeacherStage
from reelcap.settings import PipelineSettings
from reelcap.sources.opener import Media, Source, SourceOpener
from reelcap.util.jobs import Job
from reelcap.video.decoder_pool import DecoderPool
from reelcap.video.protocol import Sampling, SoundRequest

_Versions = tuple[Mapping[Encoder, str], str]


class Stages:
    def __init__(
        self,
        settings: PipelineSettings,
        bundle: Bundle,
        inference: Inference,
        store: Store,
        sources: SourceOpener,
        decoders: DecoderPool,
        teacher: Teacher | None,
    ) -> None:
        self._sources, self._decoders = sources, decoders
        self._settings, self._inference, self._store = settings, inference, store
        self._generator = SentenceGenerator(bundle, inference.beam_search, settings)
        self._encoders = bundle.encoders(settings.rerankers)
        self._means = [
            bundle.arrays[f"means.{n}"] for n in ("first", "second")[: len(self._encoders)]
        ]
        encode_labels = partial(inference.encode_texts, encoder=bundle.label_tower)
        labels = Labels(bundle, self._generator.tagger, encode_labels)
        self._results = ResultMaker(bundle, labels, settings)
        self._extractor = FeatureExtractor(self._decoders, inference.encode_frames, bundle.convnet)
        self._genre_stage = GenreStage(settings, inference, self._decoders)
        self._teacher_stage = teacher and TeacherStage(settings, bundle, teacher, decoders, sources)

    def caption(self, event: ClipEvent, source: Source, job: Job[Result]) -> CaptionEvent:
        cache = ClipCache(self._store, event.clip_id)
        versions = self._versions(event)  # If Triton is down, this fails before any download.
        is_window = bool(event.start_seconds or event.end_seconds)
        # The file stays open to the end, so that a scene can be decoded again with no download.
        with timed("fetch"), self._sources.open(source, job.cancelled, is_window) as media:
            encoded, speech = self._analyse(event, media, versions, cache, job)
            facts, shots = encoded[0].facts, encoded[0].shots
            starts = [shot.start_seconds for shot in shots[1:]]
            bounds = [event.start_seconds or 0.0, *starts, facts.end_seconds]
            longest_seconds = max_segment_seconds(event, self._settings)
            with timed("rerank"):
                features = [each.features for each in encoded]
                scenes = find_scenes(shots, bounds, features, self._means, longest_seconds)
                outside = outside_tags(event.tags or [], cache.outside_tags())
                candidates = self._candidates(scenes, outside, cache, job)
                parts, warnings = (
                    self._results.parts(event, scenes, candidates, outside),
                    list[str](),
                )
            if self._teacher_stage:
                parts, warnings = self._teacher_stage.revise(parts, media, facts, cache, job)
        caption = self._results.caption_event(event, facts, parts, [*cache.warnings, *warnings])
        return self._genre_stage.with_genres(caption, event, speech)

    def _versions(self, event: ClipEvent) -> _Versions:
        """Each encoder's precision and the speech model's version, which cache keys include."""
        inference, needs_speech = self._inference, self._genre_stage.needs_speech(event)
        precisions = {encoder: inference.precision(encoder) for encoder in self._encoders}
        return precisions, inference.speech_version() if needs_speech else ""

    def _sampling(self, event: ClipEvent) -> Sampling:
        settings, keyframes_only = self._settings, event.keyframes_only
        return Sampling(
            self._encoders[0].side,
            event.start_seconds or 0.0,
            event.end_seconds,
            event.frame_stride or settings.frame_stride,
            settings.every_sample,
            max_segment_seconds(event, settings),
            settings.keyframes_only if keyframes_only is None else keyframes_only,
            detail_for(self._encoders),
            settings.decoder_device,
        )

    def _analyse(
        self,
        event: ClipEvent,
        media: Media,
        versions: _Versions,
        cache: ClipCache,
        job: Job[Result],
    ) -> tuple[list[CachedFeatures], CachedSpeech | None]:
        """Gives each encoder's features and any speech, from the cache where they are in it."""
        sampling = self._sampling(event)
        key_for = partial(entries.features_key, media.digest, sampling)
        precisions, convnet = versions[0], self._encoders[0]
        keys = {e: key_for({convnet: precisions[convnet], e: precisions[e]}) for e in precisions}
        shots = {e: entry for e in keys if (entry := cache.read(CachedFeatures, keys[e]))}
        fresh: dict[str, entries.Entry] = {}
        if missing := [encoder for encoder in keys if encoder not in shots]:
            shots |= self._extractor.by_shot(media, sampling, missing, job)
            fresh = {keys[encoder]: shots[encoder] for encoder in missing}

        window, speech = SoundRequest(sampling.start_seconds, sampling.end_seconds), None
        key = entries.speech_key(media.digest, window, versions[1])
        if self._genre_stage.needs_speech(event) and not (speech := cache.read(CachedSpeech, key)):
            speech = self._genre_stage.transcribe(media, window, job.cancelled)
            if not speech.failure:
                fresh[key] = speech

        # An entry is stored only if neither the file nor the server changed while it was made.
        media.check_unchanged()
        if fresh and self._versions(event) == versions:
            for key, made in fresh.items():
                cache.write(key, made)
        return [shots[encoder] for encoder in self._encoders], speech

    def _candidates(
        self, scenes: list[Scene], outside: Mapping[str, float], cache: ClipCache, job: Job[Result]
    ) -> Candidates:
        """Works through the scenes that are not blank a batch at a time, to bound memory."""
        seen = [scene.features for scene in scenes if not scene.is_blank]
        placed = self._generator.place(outside, seen)
        for first in range(0, len(seen), MAX_BATCH_SEGMENTS):
            job.yield_turn()
            batch = slice(first, first + MAX_BATCH_SEGMENTS)
            features, tags = mean_pool(seen[batch]), placed[batch]
            key = entries.candidates_key(features, tags, self._generator.version)
            if not (entry := cache.read(CachedCandidates, key)):
                entry = CachedCandidates(scenes=self._generator.generate(features, tags))
                cache.write(key, entry)
            yield from ((features[row : row + 1], each) for row, each in enumerate(entry.scenes))
