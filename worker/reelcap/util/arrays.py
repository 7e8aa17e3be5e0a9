"""Small numpy pieces that serving and training share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

Arrays = Mapping[str, np.ndarray]


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale the last axis to length 1; zero stays zero."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    scaled: np.ndarray = vectors / np.maximum(lengths, 1e-12)
    return scaled


def nest(parts: Mapping[str, Arrays]) -> dict[str, np.ndarray]:
    """Joins several sets of arrays into one, with names such as "part.name"."""
    return {f"{part}.{name}": parts[part][name] for part in parts for name in parts[part]}


def subset(arrays: Arrays, part: str) -> Arrays:
    """Takes one part back out of what `nest` joined."""
    prefix = f"{part}."
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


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

    def rows(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The reverse of `of`."""
        cuts = self.starts[1:-1]
        return list(zip(np.split(self.columns, cuts), np.split(self.values, cuts), strict=True))

    def weighted_sum(self, rows: np.ndarray, weights: np.ndarray, width: int) -> np.ndarray:
        starts = self.starts[rows]
        lengths = self.starts[rows + 1] - starts
        entries = np.arange(lengths.sum()) + np.repeat(starts - lengths.cumsum() + lengths, lengths)
        values = self.values[entries] * np.repeat(weights, lengths)
        return np.bincount(self.columns[entries], values, minlength=width).astype(np.float32)


class Perceptron:
    """Linear layers with ReLU between them, from the arrays 0.weight, 0.bias, 1.weight..."""

    def __init__(self, arrays: Arrays) -> None:
        self._layers = [
            (arrays[f"{depth}.weight"].T.astype(np.float32), arrays[f"{depth}.bias"])
            for depth in range(sum(name.endswith(".weight") for name in arrays))
        ]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        for depth, (weight, bias) in enumerate(self._layers):
            rows = (np.maximum(rows, 0) if depth else rows) @ weight + bias
        return rows


def sigmoid(logits: np.ndarray) -> np.ndarray:
    probabilities: np.ndarray = 0.5 + 0.5 * np.tanh(logits / 2)  # cannot overflow
    return probabilities


def logit(probabilities: np.ndarray) -> np.ndarray:
    clipped = np.clip(probabilities, 1e-6, 1 - 1e-6)
    return np.asarray(np.log(clipped / (1 - clipped)))


def is_among_best(scores: np.ndarray, count: int) -> np.ndarray:
    """Marks the `count` highest along the last axis."""
    count = min(count, scores.shape[-1])
    marks = np.zeros(scores.shape, bool)
    np.put_along_axis(marks, np.argpartition(scores, -count)[..., -count:], True, -1)
    return marks
