"""The paper's dynamic Bayesian network: a word follows from the two before it, or the genre."""

from collections.abc import Sequence

import numpy as np

from reelcap.bundles.vocabulary import END, Vocabulary, phrase_keys
from reelcap.util.arrays import Arrays

ORDERS = (1, 2, 3)


def ngram_keys(ids: Sequence[int], order: int) -> np.ndarray:
    """The key of the n-gram that ends at each word."""
    return phrase_keys(np.array([END] * (order - 1) + list(ids)), order)


def ngram_probabilities(arrays: Arrays, ids: Sequence[int]) -> np.ndarray:
    """P(word | the words before it), by each order: (words, orders). 0 for an unseen n-gram."""
    probabilities = []
    for order in ORDERS:
        known, keys = arrays[f"{order}.keys"], ngram_keys(ids, order)
        places = np.searchsorted(known, keys) % len(known)
        probabilities.append(np.where(known[places] == keys, arrays[f"{order}.chances"][places], 0))
    return np.stack(probabilities, -1)


def log_joint(vocabulary: Vocabulary, arrays: Arrays, words: Sequence[str]) -> np.ndarray:
    """log P(genre) P(words | genre): (genres,)."""
    ids = vocabulary.ids(words)
    *ngram_shares, genre_share, uniform_share = arrays["shares"]
    uniform = uniform_share / len(vocabulary.words)
    any_genre = ngram_probabilities(arrays, ids) @ ngram_shares + uniform
    probabilities = any_genre[:, None] + genre_share * arrays["by_genre"][ids]
    joint: np.ndarray = np.log(arrays["prior"]) + np.log(probabilities).sum(0)
    return joint
