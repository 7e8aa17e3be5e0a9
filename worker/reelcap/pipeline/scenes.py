"""Joins neighbouring shots that show the same thing into scenes, each to get one caption."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reelcap.captioning.features import SceneFeatures
from reelcap.util.arrays import unit
from reelcap.video.protocol import Shot

_CUT_COST_SECONDS = 0.8  # A new scene must explain this much more of the video.
_FULL_WEIGHT_SECONDS = 6  # A longer shot weighs no more, or any small difference would cut it off.
_ROUNDING_SECONDS = 1e-6
_MAX_SHOTS = 128  # in one scene, which keeps the work linear


@dataclass(frozen=True)
class Scene:
    start_seconds: float
    end_seconds: float
    features: SceneFeatures
    longest_shot: Shot

    @property
    def is_blank(self) -> bool:
        return not self.features.weights.any()


def fits(seconds: float, longest_seconds: float) -> bool:
    return seconds <= longest_seconds + _ROUNDING_SECONDS


def find_scenes(
    shots: Sequence[Shot],
    bounds_seconds: list[float],
    by_encoder: Sequence[np.ndarray],
    means: Sequence[np.ndarray],
    longest_seconds: float = math.inf,
) -> list[Scene]:
    """Takes (shots + 1,) bounds, and each encoder's (shots, feature), zero for a blank shot.

    Dynamic programming finds the best cuts: the more alike a scene's shots are, the longer is the
    sum of their features, from which each encoder's mean is taken first. No scene holds both
    an event and the quiet beside it.
    """
    durations = np.maximum(np.diff(bounds_seconds), 1e-3).astype(np.float32)
    is_seen = np.count_nonzero(by_encoder[0], axis=1) > 0
    best, starts, first = np.zeros(len(durations) + 1), [0], 0
    # Rows are the sums from each possible start to the present shot; blankness has its own axis.
    sums = np.zeros((0, sum(rows.shape[1] for rows in by_encoder) + 1), np.float32)
    for shot, seconds in enumerate(durations):
        centred = [unit(rows[shot] - mean) for rows, mean in zip(by_encoder, means, strict=True)]
        direction = np.append(unit(np.concatenate(centred)) * is_seen[shot], not is_seen[shot])
        first = max(first, shot + 1 - _MAX_SHOTS)
        if shots[first].is_event != shots[shot].is_event:
            first = shot
        end_seconds = bounds_seconds[shot + 1]
        while first < shot and not fits(end_seconds - bounds_seconds[first], longest_seconds):
            first += 1
        earlier = np.vstack([sums[len(sums) - (shot - first) :], np.zeros_like(direction)])
        sums = earlier + min(seconds, _FULL_WEIGHT_SECONDS) * direction
        totals = best[first : shot + 1] + np.linalg.norm(sums, axis=1) - _CUT_COST_SECONDS
        best[shot + 1] = totals.max()
        starts.append(first + int(totals.argmax()))

    scenes, end = [], len(durations)
    while end:
        its = slice(starts[end], end)
        times, weights = np.array(bounds_seconds[its]), durations[its] * is_seen[its]
        seen = SceneFeatures([rows[its] for rows in by_encoder], times, weights)
        longest = shots[its][int(durations[its].argmax())]
        scenes.append(Scene(bounds_seconds[its.start], bounds_seconds[end], seen, longest))
        end = its.start
    return scenes[::-1]
