"""The paper's DBN: counts from nine tenths of the transcripts, mixing weights from the rest."""

from collections.abc import Sequence

import numpy as np

from reelcap.bundle import Arrays, nest
from reelcap.genres.bundle import GenreBundle
from reelcap.genres.dbn import ORDERS, ngram_chances, ngram_keys
from reelcap.genres.terms import words_of
from reelcap.training.genres.examples import Examples, common_terms, folds
from reelcap.words import MARKERS, WORD_BITS, Vocabulary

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

    chances = [np.empty((0, len(ORDERS) + 2))]  # there may be no transcript to spare
    for row in held_back:
        by_genre = arrays["by_genre"][ids[row], labels[row]]
        uniform = np.full(len(by_genre), 1 / len(words))
        chances.append(np.column_stack([ngram_chances(arrays, ids[row]), by_genre, uniform]))
    arrays["shares"] = _mixing_shares(np.concatenate(chances))
    return GenreBundle("dbn", examples.genres, words, arrays)


def _ngrams(documents: Sequence[Sequence[int]], order: int) -> Arrays:
    """Sorted keys, and the chance of each one's last word given those before it."""
    said = np.concatenate([ngram_keys(ids, order) for ids in documents])
    keys, counts = np.unique(said, return_counts=True)
    _, contexts = np.unique(keys >> np.uint64(WORD_BITS), return_inverse=True)
    chances = counts / np.bincount(contexts, counts)[contexts]
    return {"keys": keys, "chances": chances.astype(np.float32)}


def _mixing_shares(chances: np.ndarray) -> np.ndarray:
    """Expectation-maximisation on (words, models)."""
    shares = np.full(chances.shape[1], 1 / chances.shape[1])
    for _ in range(_EM_STEPS):
        credit = 1 + shares * (chances / (chances @ shares)[:, None]).sum(0)  # none may reach 0
        shares = credit / credit.sum()
    return shares
