"""Joins neighbouring shots that show the same thing into scenes, each to get one caption."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reelcap.captioning.features import SceneFeatures
from reelcap.util.arrays import unit

_CUT_COST_SECONDS = 2.0  # a new scene must explain this much more of the video
_MAX_SHOTS = 128  # in one scene, which keeps the work linear


@dataclass(frozen=True)
class Scene:
    start_seconds: float
    end_seconds: float
    features: SceneFeatures

    @property
    def is_blank(self) -> bool:
        return not self.features.weights.any()


def find_scenes(
    bounds_seconds: list[float], by_encoder: Sequence[np.ndarray], mean: np.ndarray
) -> list[Scene]:
    """Takes (shots + 1,) bounds, and each encoder's (shots, feature), zero for a blank shot.

    The first encoder decides, after `mean` is taken from its features. Dynamic programming finds
    the best cuts: the more alike a scene's shots are, the longer is the sum of their features.
    """
    features = by_encoder[0]
    durations = np.maximum(np.diff(bounds_seconds), 1e-3).astype(np.float32)
    is_seen = np.count_nonzero(features, axis=1) > 0
    best, starts = np.zeros(len(features) + 1), [0]
    # Rows are the sums from each possible start to the present shot; blankness has its own axis.
    sums = np.zeros((0, features.shape[1] + 1), np.float32)
    for shot, feature in enumerate(features):
        direction = np.append(unit(feature - mean) * is_seen[shot], not is_seen[shot])
        earlier = np.vstack([sums[1 - _MAX_SHOTS :], np.zeros_like(direction)])
        sums = earlier + durations[shot] * direction
        first = shot + 1 - len(sums)
        totals = best[first : shot + 1] + np.linalg.norm(sums, axis=1) - _CUT_COST_SECONDS
        best[shot + 1] = totals.max()
        starts.append(first + int(totals.argmax()))

    scenes, end = [], len(features)
    while end:
        shots = slice(starts[end], end)
        times, weights = np.array(bounds_seconds[shots]), durations[shots] * is_seen[shots]
        seen = SceneFeatures([rows[shots] for rows in by_encoder], times, weights)
        scenes.append(Scene(bounds_seconds[shots.start], bounds_seconds[end], seen))
        end = shots.start
    return scenes[::-1]
