"""Chooses the scenes that are worth a question, and the labelled ones to hold back."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

import numpy as np

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.captioning.concepts import joined
from reelcap.captioning.features import SceneFeatures, mean_pool
from reelcap.captioning.tagger import centre
from reelcap.training.teaching.labels import Span
from reelcap.util.arrays import unit

T = TypeVar("T")

_MAX_CANDIDATES = 3000  # This bounds the time and memory of choosing, however long the videos are.
_SAME_SCENE = 0.98  # A question about a scene this like another would get the same answer.
_LEAST_DOUBT = 0.1  # On unfamiliar footage a sure caption is often only a vague one.
_HELD_BACK_SHARE, _LEAST_TO_HOLD_BACK = 0.2, 10


def sample(scenes: Iterable[tuple[Span, T]], questions: int) -> dict[Span, T]:
    """Draws the candidates evenly from all scenes. The same scenes give the same draw."""
    count = max(_MAX_CANDIDATES, 2 * questions)
    drawn = dict(heapq.nsmallest(count, scenes, key=lambda pair: _shuffled(repr(pair[0]))))
    return {span: drawn[span] for span in sorted(drawn)}


def scene_vectors(scenes: Sequence[SceneFeatures], base: Bundle) -> np.ndarray:
    """-> (scenes, feature), unit length. Their cosines tell how alike the scenes are."""
    return unit(joined(centre(mean_pool(scenes), base.part("means"))))


def most_informative(
    vectors: np.ndarray, confidences: np.ndarray, labelled: np.ndarray, count: int
) -> list[int]:
    """Returns up to `count` rows of the unit `vectors`. `labelled` has those of earlier questions.

    This is greedy facility location: each choice brings the scenes closest to a labelled one, with
    the unsure scenes counting most. So it prefers a typical scene to an oddity.
    """
    similarities, doubts = vectors @ vectors.T, np.maximum(1 - confidences, _LEAST_DOUBT)
    covered = (vectors @ labelled.T).max(1, initial=0)
    chosen: list[int] = []
    # A gain can only fall, so a stale one is an upper bound, and few need to be worked out again.
    bounds = [(-np.inf, row) for row in range(len(vectors))]
    while bounds and len(chosen) < count:
        _, row = heapq.heappop(bounds)
        if covered[row] >= _SAME_SCENE:
            continue
        gain = float(np.maximum(similarities[row] - covered, 0) @ doubts)
        if bounds and gain < -bounds[0][0]:
            heapq.heappush(bounds, (-gain, row))
        else:
            chosen.append(row)
            covered = np.maximum(covered, similarities[row])
    return chosen


def hold_back(spans: Collection[Span]) -> set[Span]:
    """Takes whole videos, with about a fifth of the spans. Of a single video it takes the end."""
    if len(spans) < _LEAST_TO_HOLD_BACK:
        return set()
    sizes, room = Counter(span.video for span in spans), int(_HELD_BACK_SHARE * len(spans))
    videos = _filling(sorted(sizes, key=_shuffled), sizes, room)
    if not videos and len(sizes) > 1:
        videos = {min(sorted(sizes), key=sizes.__getitem__)}
    return {span for span in spans if span.video in videos} or set(sorted(spans)[-room:])


def _filling(videos: Sequence[str], sizes: Counter[str], room: int) -> set[str]:
    taken = set()
    for video in videos:
        if sizes[video] <= room:
            taken.add(video)
            room -= sizes[video]
    return taken


def _shuffled(name: str) -> bytes:
    return hashlib.sha256(name.encode()).digest()
