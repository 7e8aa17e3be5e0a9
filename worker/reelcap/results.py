"""From what was seen and drafted to the `CaptionEvent`. Cache hits and misses both end here."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from reelcap.arrays import unit, weighted_feature_sum
from reelcap.bundle import FEATURE_VERSION
from reelcap.messages import Alternative, CaptionEvent, ClipEvent, Segment, Tag, Video
from reelcap.rerank import rerank
from reelcap.tagging.cache import Draft, Watched
from reelcap.tagging.vote import vote
from reelcap.video.trust import without_secrets
from reelcap.wording import without_gender

_EVEN_CONSENSUS = 0.12  # about the median on validation clips, where confidence is 0.5


@dataclass(frozen=True)
class _Part:
    start_seconds: float
    end_seconds: float
    feature_sum: np.ndarray  # (FEATURE_WIDTH,), weighted by duration
    alternatives: list[Alternative]
    confidence: float
    tags: list[Tag]

    @property
    def caption(self) -> str | None:
        return self.alternatives[0].caption if self.alternatives else None


@dataclass(frozen=True)
class ResultMaker:
    model_version: str
    gender_neutral: bool

    def caption_event(
        self,
        event: ClipEvent,
        watched: Watched,
        drafts: list[Draft],
        outside_tags: Mapping[str, float],
        warnings: list[str],
    ) -> CaptionEvent:
        facts = watched.facts
        bounds = [event.start_seconds or 0, *watched.segment_starts_seconds[1:], facts.end_seconds]
        durations = np.maximum(np.diff(bounds), 1e-3)
        parts = [
            _Part(start, end, duration * feature, *self._choose(draft, outside_tags))
            for start, end, duration, feature, draft in zip(
                bounds[:-1], bounds[1:], durations, watched.features, drafts, strict=True
            )
        ]
        parts = [_merged(list(same)) for _, same in groupby(parts, lambda part: part.caption)]
        whole = weighted_feature_sum(watched.features, durations)
        main = max(parts, key=lambda part: part.feature_sum @ whole)  # long, and like the rest
        if main.caption is None:
            warnings = [*warnings, "every sentence held a blocked word"]
        if event.transcript:
            warnings = [*warnings, "the transcript was not used: this release has no genre model"]
        return CaptionEvent(
            event_id=hashlib.sha256(event.model_dump_json().encode()).hexdigest()[:32],
            clip_id=event.clip_id,
            uri=without_secrets(event.uri),
            caption=main.caption,
            confidence=main.confidence,
            tags=main.tags,
            alternatives=main.alternatives,
            segments=[_segment(part, event) for part in parts],
            embedding=_embedding(whole, event),
            embedding_version=FEATURE_VERSION if event.include_embedding else None,
            video=Video(
                duration_seconds=round(facts.duration_seconds, 3),
                width=facts.width,
                height=facts.height,
                frames_sampled=facts.frames_sampled,
            ),
            model_version=self.model_version,
            warnings=[*facts.warnings, *warnings],
            metadata=event.metadata,
        )

    def _choose(
        self, draft: Draft, outside_tags: Mapping[str, float]
    ) -> tuple[list[Alternative], float, list[Tag]]:
        ranked = rerank(draft, outside_tags)
        sentences = self._worded({candidate.sentence: score for score, candidate in ranked})
        consensus = ranked[0][1].consensus if ranked else 0
        return (
            [Alternative(caption=text, score=round(score, 4)) for text, score in sentences.items()],
            round(consensus / (consensus + _EVEN_CONSENSUS), 4),
            vote(self._worded(draft.tags), outside_tags),
        )

    def _worded(self, best_first: dict[str, float]) -> dict[str, float]:
        if not self.gender_neutral:
            return best_first
        worded: dict[str, float] = {}
        for text, score in best_first.items():
            worded.setdefault(without_gender(text), score)
        return worded


def _merged(neighbours: list[_Part]) -> _Part:
    return replace(
        max(neighbours, key=lambda part: part.end_seconds - part.start_seconds),
        start_seconds=neighbours[0].start_seconds,
        end_seconds=neighbours[-1].end_seconds,
        feature_sum=np.sum([part.feature_sum for part in neighbours], 0),
    )


def _segment(part: _Part, event: ClipEvent) -> Segment:
    return Segment(
        start_seconds=round(part.start_seconds, 3),
        end_seconds=round(part.end_seconds, 3),
        caption=part.caption,
        confidence=part.confidence,
        tags=part.tags,
        embedding=_embedding(part.feature_sum, event),
    )


def _embedding(feature_sum: np.ndarray, event: ClipEvent) -> list[float] | None:
    return unit(feature_sum).astype(float).round(5).tolist() if event.include_embedding else None
