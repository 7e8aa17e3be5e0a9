"""Small numpy pieces that serving and training share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale the last axis to length 1; zero stays zero."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    scaled: np.ndarray = vectors / np.maximum(lengths, 1e-12)
    return scaled


def weighted_feature_sum(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(frames, width), (frames,) -> (width,). Sums of chunks add up; `unit` then pools them."""
    total: np.ndarray = (unit(features) * weights[:, None]).sum(0)
    return total


@dataclass(frozen=True)
class SparseRows:
    """Compressed sparse rows, without scipy's import time."""

    starts: np.ndarray  # (rows + 1,)
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[tuple[np.ndarray, np.ndarray]], width: int) -> Self:
        """From (columns, values) pairs, in the smallest types that serve."""
        starts = np.cumsum([0, *(len(columns) for columns, _ in rows)])
        columns, values = map(np.concatenate, zip(*rows, strict=True))
        return cls(starts, columns.astype(np.min_scalar_type(width)), values.astype(np.float16))

    def weighted_sum(self, rows: np.ndarray, weights: np.ndarray, width: int) -> np.ndarray:
        starts = self.starts[rows]
        lengths = self.starts[rows + 1] - starts
        entries = np.arange(lengths.sum()) + np.repeat(starts - lengths.cumsum() + lengths, lengths)
        values = self.values[entries] * np.repeat(weights, lengths)
        return np.bincount(self.columns[entries], values, minlength=width).astype(np.float32)
