"""Captioned scenes, and how they merge into segments."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import groupby
from typing import Self

import numpy as np

from reelcap.messages import LSTM, Tag
from reelcap.pipeline.scenes import fits
from reelcap.video.protocol import Shot


@dataclass(frozen=True)
class Part:
    start_seconds: float
    end_seconds: float
    feature_sum: np.ndarray | None  # (feature,), weighted by duration
    alternatives: list[tuple[str, float | None]]
    confidence: float | None  # None if the teacher wrote the caption
    tags: list[Tag]
    shot: Shot  # its longest
    second_sum: np.ndarray | None = None  # the second network's, if it has a text tower
    captioned_by: str = LSTM

    @property
    def caption(self) -> str | None:
        return self.alternatives[0][0] if self.alternatives else None

    def with_caption(self, caption: str, captioned_by: str) -> Self:
        """The reranker has not judged this caption, so it has no score and no confidence."""
        others = [each for each in self.alternatives if each[0] != caption]
        alternatives = [(caption, None), *others]
        return replace(self, alternatives=alternatives, confidence=None, captioned_by=captioned_by)


def runs_of(parts: Iterable[Part]) -> list[list[Part]]:
    """Groups the neighbours that may share a segment."""
    runs = groupby(parts, lambda part: (part.caption, part.captioned_by, part.shot.is_event))
    return [list(run) for _, run in runs]


def merged(neighbours: list[Part]) -> Part:
    return replace(
        max(neighbours, key=lambda part: part.end_seconds - part.start_seconds),
        start_seconds=neighbours[0].start_seconds,
        end_seconds=neighbours[-1].end_seconds,
        feature_sum=total(part.feature_sum for part in neighbours),
        second_sum=total(part.second_sum for part in neighbours),
    )


def bounded(same_caption: list[Part], longest_seconds: float) -> Iterator[Part]:
    """Merges neighbours as far as the bound allows, and divides a part that is past it alone."""
    groups: list[list[Part]] = []
    for part in same_caption:
        if groups and fits(part.end_seconds - groups[-1][0].start_seconds, longest_seconds):
            groups[-1].append(part)
        else:
            groups.append([part])
    for part in map(merged, groups):
        start = part.start_seconds
        while not fits(part.end_seconds - start, longest_seconds):
            yield replace(part, start_seconds=start, end_seconds=(start := start + longest_seconds))
        yield replace(part, start_seconds=start)


def total(vectors: Iterable[np.ndarray | None]) -> np.ndarray | None:
    sums = [vector for vector in vectors if vector is not None]
    return reduce(np.add, sums) if sums else None


def main_part(parts: list[Part], whole: np.ndarray | None) -> Part:
    """Where a fixed camera mostly waits, what it waited for speaks for the clip."""
    main = max(parts, key=lambda part: _importance(part, whole))
    events = [p for p in parts if p.caption and p.shot.is_event and p.shot.view == main.shot.view]
    of_events = total(part.feature_sum for part in events)
    return max(events, key=partial(_importance, whole=of_events), default=main)


def _importance(part: Part, whole: np.ndarray | None) -> float:
    """Scores a part higher the longer it lasts and the more it is like the whole clip."""
    if part.caption is None or part.feature_sum is None or whole is None:
        return -math.inf
    return float(part.feature_sum @ whole)
