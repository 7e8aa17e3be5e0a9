"""Users' own labels, scored against a clip by the text tower, with no training."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from reelcap.arrays import sigmoid, unit
from reelcap.bundle import Arrays

_MAX_GIVEN = 10
_LEAST_SCORE = 0.25
# A logistic fit on validation clips with common tags as labels, moved to one label in ten fitting.
_SLOPE, _OFFSET = 25.0, -3.0

EncodeTexts = Callable[[Sequence[str]], np.ndarray]


def label_vectors(labels: Sequence[str], encode_texts: EncodeTexts, means: Arrays) -> np.ndarray:
    """-> (labels, feature), to match against centred features."""
    return unit(encode_texts([f"a video of {label}" for label in labels]) - means["label"])


class Labels:
    def __init__(self, labels: Sequence[str], encode_texts: EncodeTexts, means: Arrays) -> None:
        self._labels, self._encode_texts, self._means = labels, encode_texts, means
        self._vectors: np.ndarray | None = None  # made on first use, when Triton is up
        self._encoding = threading.Lock()

    def scores(self, feature: np.ndarray) -> dict[str, float]:
        """Of those that may fit a segment's pooled feature. Each is scored on its own."""
        if not self._labels:
            return {}
        with self._encoding:
            if self._vectors is None:
                self._vectors = label_vectors(self._labels, self._encode_texts, self._means)
        scores = sigmoid(_SLOPE * (self._vectors @ unit(feature - self._means["first"])) + _OFFSET)
        best = np.argsort(-scores, kind="stable")[:_MAX_GIVEN]
        return {self._labels[at]: float(scores[at]) for at in best if scores[at] >= _LEAST_SCORE}
