"""Builds the `CaptionEvent` from a clip's scenes. Cache hits and misses both end here."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import groupby

import numpy as np

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.captioning.features import Features
from reelcap.captioning.labels import Labels
from reelcap.captioning.rerankers import SceneCandidates, by_outside_tags
from reelcap.captioning.vote import joined, tags_claimed, with_labels
from reelcap.captioning.wording import without_gender
from reelcap.messages import Alternative, CaptionEvent, ClipEvent, Segment, Tag, Video, to_int8
from reelcap.pipeline.scenes import Scene, fits
from reelcap.settings import PipelineSettings
from reelcap.sources.uris import without_secrets
from reelcap.util.arrays import unit
from reelcap.video.protocol import Shot, VideoFacts

_NOTHING_TO_SEE = "there is nothing to see: the video is blank, noise or a test pattern"

# It yields the pooled feature and the sentences of each scene that is not blank.
Candidates = Iterator[tuple[Features, SceneCandidates]]


@dataclass(frozen=True)
class _Part:
    start_seconds: float
    end_seconds: float
    feature_sum: np.ndarray | None  # (feature,), weighted by duration
    alternatives: list[tuple[str, float]]
    confidence: float
    tags: list[Tag]
    shot: Shot  # its longest
    second_sum: np.ndarray | None = None  # the second network's, if it has a text tower

    @property
    def caption(self) -> str | None:
        return self.alternatives[0][0] if self.alternatives else None


@dataclass(frozen=True)
class ResultMaker:
    bundle: Bundle
    labels: Labels
    settings: PipelineSettings

    def __post_init__(self) -> None:
        self.bundle.label_tower.check_readable("label", self.settings.labels)

    def caption_event(
        self,
        event: ClipEvent,
        facts: VideoFacts,
        scenes: list[Scene],
        candidates: Candidates,
        outside_tags: Mapping[str, float],
        store_warnings: set[str],
    ) -> CaptionEvent:
        labels, label_warnings = self._readable_labels(event)
        each_scene = (self._part(scene, candidates, outside_tags, labels) for scene in scenes)
        runs = [
            list(same) for _, same in groupby(each_scene, lambda p: (p.caption, p.shot.is_event))
        ]
        unbounded = [_merged(run) for run in runs]
        whole = _total(part.feature_sum for part in unbounded)
        main = _main(unbounded, whole)
        longest_seconds = max_segment_seconds(event, self.settings)
        parts = [part for run in runs for part in _bounded(run, longest_seconds)]
        warnings = [*facts.warnings, *store_warnings, *label_warnings]
        if main.caption is None:
            warnings.append(_NOTHING_TO_SEE if whole is None else "every sentence was blocked")
        segments = [_segment(part, event) for part in parts]
        has_second = any(segment.second_embedding_int8 for segment in segments)
        return CaptionEvent(
            event_id=_event_id(event),
            clip_id=event.clip_id,
            uri=without_secrets(event.uri, was_opened=True),
            caption=main.caption,
            confidence=main.confidence,
            tags=main.tags,
            alternatives=[Alternative(caption=c, score=round(s, 4)) for c, s in main.alternatives],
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

    def _readable_labels(self, event: ClipEvent) -> tuple[Sequence[str], list[str]]:
        """Returns the labels to score, and a warning for each of the others."""
        if event.labels is None:
            return self.settings.labels, []
        problems = {label: self.bundle.label_tower.why_unreadable(label) for label in event.labels}
        warnings = [f"no score for the label {it!r}: {why}" for it, why in problems.items() if why]
        return [label for label in event.labels if not problems[label]], warnings

    def _part(
        self,
        scene: Scene,
        candidates: Candidates,
        outside: Mapping[str, float],
        labels: Sequence[str],
    ) -> _Part:
        start, end, lexicon = scene.start_seconds, scene.end_seconds, self.bundle.lexicon
        if scene.is_blank:
            return _Part(start, end, None, [], 0, joined(lexicon, outside), scene.longest_shot)
        pooled, generated = next(candidates)
        # A concept captioner was given the parts of a tag such as "brown bear", so they count too.
        parts = tags_claimed(lexicon, outside) if self.bundle.manifest.method.concepts else {}
        ranked = by_outside_tags(generated.candidates, {**parts, **outside}, lexicon)
        sentences = self._worded({candidate.sentence: score for score, candidate in ranked})
        predicted, scored = self._worded(generated.tags), self.labels.scores(labels, pooled)
        seconds = max(end - start, 1e-3)
        second = pooled.second if self.bundle.second_network.text_tower else None
        return _Part(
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


def _merged(neighbours: list[_Part]) -> _Part:
    return replace(
        max(neighbours, key=lambda part: part.end_seconds - part.start_seconds),
        start_seconds=neighbours[0].start_seconds,
        end_seconds=neighbours[-1].end_seconds,
        feature_sum=_total(part.feature_sum for part in neighbours),
        second_sum=_total(part.second_sum for part in neighbours),
    )


def _bounded(same_caption: list[_Part], longest_seconds: float) -> Iterator[_Part]:
    """Merges neighbours as far as the bound allows, and divides a part that is past it alone."""
    groups: list[list[_Part]] = []
    for part in same_caption:
        if groups and fits(part.end_seconds - groups[-1][0].start_seconds, longest_seconds):
            groups[-1].append(part)
        else:
            groups.append([part])
    for part in map(_merged, groups):
        start = part.start_seconds
        while not fits(part.end_seconds - start, longest_seconds):
            yield replace(part, start_seconds=start, end_seconds=(start := start + longest_seconds))
        yield replace(part, start_seconds=start)


def _total(vectors: Iterable[np.ndarray | None]) -> np.ndarray | None:
    sums = [vector for vector in vectors if vector is not None]
    return reduce(np.add, sums) if sums else None


def _main(parts: list[_Part], whole: np.ndarray | None) -> _Part:
    """Where a fixed camera mostly waits, what it waited for speaks for the clip."""
    main = max(parts, key=lambda part: _importance(part, whole))
    events = [p for p in parts if p.caption and p.shot.is_event and p.shot.view == main.shot.view]
    of_events = _total(part.feature_sum for part in events)
    return max(events, key=partial(_importance, whole=of_events), default=main)


def _importance(part: _Part, whole: np.ndarray | None) -> float:
    """Scores a part higher the longer it lasts and the more it is like the whole clip."""
    if part.caption is None or part.feature_sum is None or whole is None:
        return -math.inf
    return float(part.feature_sum @ whole)


def _segment(part: _Part, event: ClipEvent) -> Segment:
    second = _embedding(part.second_sum, event)
    return Segment(
        start_seconds=round(part.start_seconds, 3),
        end_seconds=round(part.end_seconds, 3),
        caption=part.caption,
        confidence=part.confidence,
        tags=part.tags,
        embedding=_embedding(part.feature_sum, event),
        second_embedding_int8=to_int8(second) if second else None,
    )


def _embedding(feature_sum: np.ndarray | None, event: ClipEvent) -> list[float] | None:
    if feature_sum is None or not event.include_embedding:
        return None
    return [round(value, 5) for value in unit(feature_sum).tolist()]
