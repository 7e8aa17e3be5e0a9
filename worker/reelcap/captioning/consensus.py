"""How well a sentence agrees with what people wrote about similar videos.

It compares tf-idf vectors of phrases, so the bundle holds statistics, not the sentences.
"""

import numpy as np

from reelcap.bundles.vocabulary import MAX_PHRASE_WORDS, phrase_keys
from reelcap.util.arrays import Arrays, SparseRows, subset


class PhraseTable:
    """The phrases of 1 to 4 words that training met often, and how rare each is."""

    def __init__(self, arrays: Arrays) -> None:
        self._keys = arrays["keys"]  # sorted
        self._idf = arrays["rarity"]  # log(videos / videos with it); last, that of all others
        self.width = len(self._keys)

    def vectors(self, sentences: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(sentences, words) ids -> (sentence, phrase, weight) for each known phrase in them.

        Each phrase length has a unit vector of its own. A phrase said twice counts once.
        """
        found = []
        for length in range(1, MAX_PHRASE_WORDS + 1):
            keys = np.sort(phrase_keys(sentences, length))
            is_new = np.diff(keys, prepend=np.uint64(0)) > 0
            phrases = np.minimum(np.searchsorted(self._keys, keys), self.width - 1)
            is_known = self._keys[phrases] == keys
            weights = self._idf[np.where(is_known, phrases, -1)].astype(np.float32) * is_new
            weights /= np.maximum(np.linalg.norm(weights, axis=1, keepdims=True), 1e-6)
            kept = is_new & is_known
            found.append((np.nonzero(kept)[0], phrases[kept], weights[kept]))
        rows, phrases, weights = map(np.concatenate, zip(*found, strict=True))
        return rows, phrases, weights


class Consensus:
    def __init__(self, arrays: Arrays) -> None:
        self._table = PhraseTable(arrays)
        self._videos = SparseRows(**subset(arrays, "videos"))  # the mean of its captions' vectors

    def scores(self, sentences: np.ndarray, videos: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """-> (sentences,): the mean cosine to the weighted videos' captions, from 0 to 1."""
        expected = self._videos.weighted_sum(videos, weights, self._table.width)
        rows, phrases, phrase_weights = self._table.vectors(sentences)
        sums = np.bincount(rows, phrase_weights * expected[phrases], minlength=len(sentences))
        return sums / MAX_PHRASE_WORDS

    def among(self, sentences: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """-> (sentences,): each one's weighted mean cosine to the others."""
        rows, phrases, phrase_weights = self._table.vectors(sentences)
        places = np.unique(phrases, return_inverse=True)[1]
        own = phrase_weights * weights[rows]
        of_others = np.bincount(places, own)[places] - own
        sums = np.bincount(rows, phrase_weights * of_others, minlength=len(sentences))
        return sums / MAX_PHRASE_WORDS
