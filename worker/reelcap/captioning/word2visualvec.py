"""Word2VisualVec: from words, the feature of a video that they would describe."""

import numpy as np

from reelcap.util.arrays import Arrays, Perceptron, unit


class Word2VisualVec:
    """The word vectors are folded into the first layer, since their mean is linear too."""

    def __init__(self, arrays: Arrays) -> None:
        self._perceptron = Perceptron(arrays)

    def __call__(self, bags: np.ndarray) -> np.ndarray:
        """(texts, tags), how much each says each tag -> (texts, feature), unit length."""
        return unit(self._perceptron(as_shares(bags)))


def as_shares(bags: np.ndarray) -> np.ndarray:
    shares: np.ndarray = bags / np.maximum(bags.sum(1, keepdims=True), 1e-6)
    return shares
