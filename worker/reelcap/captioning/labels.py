"""Users' own labels, scored against a clip by the text tower, with no training."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from reelcap.util.arrays import Arrays, sigmoid, unit
from reelcap.util.lazy import Lazy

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
        self._labels, self._means = labels, means
        # Triton may not be up yet, so the labels are encoded on first use.
        self._vectors = Lazy(partial(label_vectors, labels, encode_texts, means))

    def scores(self, feature: np.ndarray) -> dict[str, float]:
        """Returns the labels that may fit a segment's pooled feature, each scored on its own."""
        if not self._labels:
            return {}
        cosines = self._vectors.get() @ unit(feature - self._means["first"])
        scores = sigmoid(_SLOPE * cosines + _OFFSET)
        best = np.argsort(-scores, kind="stable")[:_MAX_GIVEN]
        return {self._labels[at]: float(scores[at]) for at in best if scores[at] >= _LEAST_SCORE}
