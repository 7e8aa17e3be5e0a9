"""Patches of a picture that differ from its background."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from reelcap.video.comparison import CELLS, dilated

_LEAST_CELLS = 2
_MAX_BLOBS = 16


@dataclass(frozen=True)
class Blob:
    """Places are (y, x), as shares of the picture's sides."""

    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    area: float  # of its cells that differ, as a share of the picture
    strength: float  # This is its greatest deviation, in multiples of the threshold there.
    novelty: float = (
        1  # This is the share of its difference that no sway of the background explains.
    )

    @classmethod
    def union(cls, blobs: Sequence[Self]) -> Self:
        areas = [blob.area for blob in blobs]
        return cls(
            np.min([blob.low for blob in blobs], axis=0),
            np.max([blob.high for blob in blobs], axis=0),
            np.average([blob.centre for blob in blobs], axis=0, weights=areas),
            sum(areas),
            max(blob.strength for blob in blobs),
            float(np.average([blob.novelty for blob in blobs], weights=areas)),
        )

    @property
    def size(self) -> float:
        return float((self.high - self.low).max())

    @property
    def cells(self) -> tuple[slice, ...]:
        return tuple(map(slice, *(np.stack([self.low, self.high]) * CELLS).astype(int)))

    def gap_to(self, other: Self) -> float:
        return float(np.maximum(self.low - other.high, other.low - self.high).max())


def find_blobs(strengths: np.ndarray) -> list[Blob]:
    """Takes each cell's deviation over its threshold. The largest blobs come first."""
    is_over = strengths > 1
    if np.count_nonzero(is_over) < _LEAST_CELLS:
        return []
    labels = _connected_components(dilated(is_over))[is_over]
    places, over, counts = np.argwhere(is_over), strengths[is_over], np.bincount(labels)
    blobs = []
    for label in np.argsort(-counts, kind="stable")[:_MAX_BLOBS]:
        if counts[label] >= _LEAST_CELLS:
            cells = places[labels == label]
            box = cells.min(0) / CELLS, (cells.max(0) + 1) / CELLS, (cells.mean(0) + 0.5) / CELLS
            blobs.append(Blob(*box, len(cells) / CELLS**2, float(over[labels == label].max())))
    return blobs


def _connected_components(mask: np.ndarray) -> np.ndarray:
    """Labels each cell of the mask with the place of the first cell that it is joined to."""
    ranks = np.arange(mask.size, 0, -1, dtype=np.int16).reshape(mask.shape) * mask
    while not np.array_equal(spread := dilated(ranks) * mask, ranks):
        ranks = spread
    return np.asarray(mask.size - ranks)
