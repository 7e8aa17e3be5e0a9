"""What the encoders saw of a scene, and how the captioner pools it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reelcap.util.arrays import unit


@dataclass(frozen=True)
class SceneFeatures:
    """A row for each shot of a scene. Only the captioner pools them."""

    by_encoder: Sequence[np.ndarray]  # each (shots, feature), unit length
    times_seconds: np.ndarray  # (shots,)
    weights: np.ndarray  # (shots,), the seconds that each lasts, or 0 if it is blank


@dataclass(frozen=True)
class Features:
    """The pooled features of some scenes, a row each."""

    first: np.ndarray  # the ConvNet's
    second: np.ndarray | None = None  # the second network's, where something uses them

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, rows: slice | np.ndarray) -> "Features":
        return Features(self.first[rows], None if self.second is None else self.second[rows])


def mean_pool(scenes: Sequence[SceneFeatures]) -> Features:
    pooled = [[unit(scene.weights @ rows) for rows in scene.by_encoder] for scene in scenes]
    return Features(*map(np.stack, zip(*pooled, strict=True)))
