"""The paper's DBN: counts from nine tenths of the transcripts, mixing weights from the rest."""

from collections.abc import Sequence

import numpy as np

from reelcap.bundles.genre_bundle import GenreBundle
from reelcap.bundles.vocabulary import MARKERS, WORD_BITS, Vocabulary
from reelcap.genres.dbn import ORDERS, ngram_keys, ngram_probabilities
from reelcap.genres.terms import words_of
from reelcap.training.genres.examples import Examples, common_terms, folds
from reelcap.util.arrays import Arrays, nest

_MAX_WORDS = 2**WORD_BITS - len(MARKERS)
_EM_STEPS = 30


def train_dbn(examples: Examples) -> GenreBundle:
    labels, documents = examples.labels, [words_of(each.text) for each in examples.transcripts]
    kept, held_back = next(folds(labels, 10))
    words = [*MARKERS, *common_terms((documents[r] for r in kept), examples.min_count, _MAX_WORDS)]
    ids = list(map(Vocabulary(words).ids, documents))

    arrays = nest({str(order): _ngrams([ids[row] for row in kept], order) for order in ORDERS})
    counts = np.zeros((len(words), len(examples.genres)), np.float32)
    for row in kept:
        np.add.at(counts[:, labels[row]], ids[row], 1)
    arrays["by_genre"] = counts / counts.sum(0)
    arrays["prior"] = np.bincount(labels[kept]) / len(kept)

    probabilities = [np.empty((0, len(ORDERS) + 2))]  # there may be no transcript to spare
    for row in held_back:
        by_genre = arrays["by_genre"][ids[row], labels[row]]
        uniform = np.full(len(by_genre), 1 / len(words))
        by_order = ngram_probabilities(arrays, ids[row])
        probabilities.append(np.column_stack([by_order, by_genre, uniform]))
    arrays["shares"] = _mixing_shares(np.concatenate(probabilities))
    return GenreBundle("dbn", examples.genres, words, arrays)


def _ngrams(documents: Sequence[Sequence[int]], order: int) -> Arrays:
    """Returns sorted keys, and the probability of each one's last word given those before it."""
    said = np.concatenate([ngram_keys(ids, order) for ids in documents])
    keys, counts = np.unique(said, return_counts=True)
    _, contexts = np.unique(keys >> np.uint64(WORD_BITS), return_inverse=True)
    probabilities = counts / np.bincount(contexts, counts)[contexts]
    return {"keys": keys, "chances": probabilities.astype(np.float32)}


def _mixing_shares(probabilities: np.ndarray) -> np.ndarray:
    """Expectation-maximisation on (words, models)."""
    shares = np.full(probabilities.shape[1], 1 / probabilities.shape[1])
    for _ in range(_EM_STEPS):
        ratios = probabilities / (probabilities @ shares)[:, None]
        credit = 1 + shares * ratios.sum(0)  # The 1 keeps every share above 0.
        shares = credit / credit.sum()
    return shares
