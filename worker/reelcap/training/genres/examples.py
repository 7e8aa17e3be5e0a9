"""Labelled transcripts, and what every method does with them first."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from reelcap.errors import UsageError
from reelcap.genres.terms import TfIdf
from reelcap.speech.transcripts import Transcript

_MAX_TERMS = 500_000
_FEW_TRANSCRIPTS = 200


@dataclass(frozen=True)
class Examples:
    transcripts: Sequence[Transcript]  # each has words
    labels: np.ndarray  # (transcripts,), places in `genres`
    genres: list[str]  # each has a transcript

    @property
    def min_count(self) -> int:
        """For a word to be learnt. One that is said once is noise, unless there is little else."""
        return 2 if len(self.transcripts) > _FEW_TRANSCRIPTS else 1


def folds(labels: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows to learn from, which hold every genre, and those held back, which may be none."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    by_genre = shuffled[np.argsort(labels[shuffled], kind="stable")]
    to_spare = by_genre[np.bincount(labels)[labels[by_genre]] > 1]
    for fold in range(count):
        held_back = to_spare[fold::count]
        yield np.setdiff1d(shuffled, held_back), held_back


def common_terms(
    documents: Iterable[Iterable[str]], min_count: int, limit: int = _MAX_TERMS
) -> list[str]:
    """In alphabetical order, so that the list keeps no trace of any sentence."""
    counts = Counter(term for document in documents for term in document)
    if terms := sorted(term for term, count in counts.most_common(limit) if count >= min_count):
        return terms
    raise UsageError(f"no word is said {min_count} times or more; give more transcripts")


def fit_tf_idf(terms: Sequence[str], documents: Sequence[Iterable[str]]) -> TfIdf:
    holding = Counter(term for document in documents for term in set(document))
    idf = np.log([len(documents) / holding[term] for term in terms])
    return TfIdf(terms, idf.astype(np.float32))
