"""Builds the `CaptionEvent` from a clip's scenes. Cache hits and misses both end here."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.captioning.features import Features
from reelcap.captioning.labels import Labels
from reelcap.captioning.rerankers import SceneCandidates, by_outside_tags
from reelcap.captioning.vote import joined, tags_claimed, with_labels
from reelcap.captioning.wording import without_gender
from reelcap.messages import Alternative, CaptionEvent, ClipEvent, Segment, Video, to_int8
from reelcap.pipeline.parts import Part, bounded, main_part, merged, runs_of, total
from reelcap.pipeline.scenes import Scene
from reelcap.settings import PipelineSettings
from reelcap.sources.uris import without_secrets
from reelcap.util.arrays import unit
from reelcap.video.protocol import VideoFacts

_NOTHING_TO_SEE = "there is nothing to see: the video is blank, noise or a test pattern"

# It yields the pooled feature and the sentences of each scene that is not blank.
Candidates = Iterator[tuple[Features, SceneCandidates]]


@dataclass(frozen=True)
class ResultMaker:
    bundle: Bundle
    labels: Labels
    settings: PipelineSettings

    def __post_init__(self) -> None:
        self.bundle.label_tower.check_readable("label", self.settings.labels)

    def parts(
        self,
        event: ClipEvent,
        scenes: list[Scene],
        candidates: Candidates,
        outside_tags: Mapping[str, float],
    ) -> list[Part]:
        labels = self.settings.labels if event.labels is None else event.labels
        readable = [it for it in labels if not self.bundle.label_tower.why_unreadable(it)]
        return [self._part(scene, candidates, outside_tags, readable) for scene in scenes]

    def caption_event(
        self, event: ClipEvent, facts: VideoFacts, parts: list[Part], stage_warnings: list[str]
    ) -> CaptionEvent:
        runs = runs_of(parts)
        unbounded = [merged(run) for run in runs]
        whole = total(part.feature_sum for part in unbounded)
        main = main_part(unbounded, whole)
        longest_seconds = max_segment_seconds(event, self.settings)
        warnings = [*facts.warnings, *stage_warnings, *self._label_warnings(event)]
        if main.caption is None:
            warnings.append(_NOTHING_TO_SEE if whole is None else "every sentence was blocked")
        segments = [_segment(part, event) for run in runs for part in bounded(run, longest_seconds)]
        has_second = any(segment.second_embedding_int8 for segment in segments)
        return CaptionEvent(
            event_id=_event_id(event),
            clip_id=event.clip_id,
            uri=without_secrets(event.uri, was_opened=True),
            caption=main.caption,
            captioned_by=main.captioned_by,
            confidence=main.confidence,
            tags=main.tags,
            alternatives=[
                Alternative(caption=c, score=s and round(s, 4)) for c, s in main.alternatives
            ],
            segments=segments,
            embedding=_embedding(whole, event),
            embedding_version=self.bundle.convnet.version if event.include_embedding else None,
            second_embedding_version=self.bundle.second_network.version if has_second else None,
            video=Video(
                duration_seconds=round(facts.duration_seconds, 3),
                width=facts.width,
                height=facts.height,
                frames_sampled=facts.frames_sampled,
            ),
            model_version=self.bundle.version,
            warnings=warnings,
            metadata=event.metadata,
        )

    def _label_warnings(self, event: ClipEvent) -> list[str]:
        problems = {it: self.bundle.label_tower.why_unreadable(it) for it in event.labels or ()}
        return [f"no score for the label {it!r}: {why}" for it, why in problems.items() if why]

    def _part(
        self,
        scene: Scene,
        candidates: Candidates,
        outside: Mapping[str, float],
        labels: Sequence[str],
    ) -> Part:
        start, end, lexicon = scene.start_seconds, scene.end_seconds, self.bundle.lexicon
        if scene.is_blank:
            return Part(start, end, None, [], 0, joined(lexicon, outside), scene.longest_shot)
        pooled, generated = next(candidates)
        # A concept captioner was given the parts of a tag such as "brown bear", so they count too.
        parts = tags_claimed(lexicon, outside) if self.bundle.manifest.method.concepts else {}
        ranked = by_outside_tags(generated.candidates, {**parts, **outside}, lexicon)
        sentences = self._worded({candidate.sentence: score for score, candidate in ranked})
        predicted, scored = self._worded(generated.tags), self.labels.scores(labels, pooled)
        seconds = max(end - start, 1e-3)
        second = pooled.second if self.bundle.second_network.text_tower else None
        return Part(
            start,
            end,
            feature_sum=pooled.first[0] * seconds,
            second_sum=None if second is None else second[0] * seconds,
            alternatives=list(sentences.items()),
            confidence=round(ranked[0][1].confidence, 4) if ranked else 0,
            tags=joined(lexicon, with_labels(lexicon, predicted, scored), outside),
            shot=scene.longest_shot,
        )

    def _worded(self, best_first: dict[str, float]) -> dict[str, float]:
        if not self.settings.gender_neutral:
            return best_first
        worded: dict[str, float] = {}
        for text, score in best_first.items():
            worded.setdefault(without_gender(text), score)
        return worded


def max_segment_seconds(event: ClipEvent, settings: PipelineSettings) -> float:
    return event.max_segment_seconds or settings.max_segment_seconds or math.inf


def _event_id(event: ClipEvent) -> str:
    """A field that was added to events after version 1 counts only where it is given."""
    added = ("labels", "max_segment_seconds", "keyframes_only")
    unused = {name for name in added if getattr(event, name) is None}
    identity = event.model_dump_json(exclude=unused)
    return hashlib.sha256(identity.encode()).hexdigest()[:32]


def _segment(part: Part, event: ClipEvent) -> Segment:
    second = _embedding(part.second_sum, event)
    return Segment(
        start_seconds=round(part.start_seconds, 3),
        end_seconds=round(part.end_seconds, 3),
        caption=part.caption,
        captioned_by=part.captioned_by,
        confidence=part.confidence,
        tags=part.tags,
        embedding=_embedding(part.feature_sum, event),
        second_embedding_int8=to_int8(second) if second else None,
    )


def _embedding(feature_sum: np.ndarray | None, event: ClipEvent) -> list[float] | None:
    if feature_sum is None or not event.include_embedding:
        return None
    return [round(value, 5) for value in unit(feature_sum).tolist()]
