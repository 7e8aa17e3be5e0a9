"""From a transcript to words, n-grams and their tf-idf weights."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import regex

from reelcap.bundles.vocabulary import split_words
from reelcap.util.arrays import unit

MAX_CHARACTERS = 20_000  # some 25 minutes of speech; bounds the time that a transcript takes

_UNSPACED = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]\pM*"
)


class Row(NamedTuple):
    """The features of one transcript. A column may repeat; its values then add up."""

    columns: np.ndarray
    values: np.ndarray


def words_of(text: str) -> list[str]:
    """In scripts that are written without spaces, each character counts as a word."""
    return split_words(_UNSPACED.sub(r" \g<0> ", text.lstrip()[:MAX_CHARACTERS]))


def ngrams_of(text: str) -> list[str]:
    """Every run of one to three words."""
    words = words_of(text)
    return [
        " ".join(words[start : start + length])
        for length in (1, 2, 3)
        for start in range(len(words) - length + 1)
    ]


class TfIdf:
    """Weighs a term by (1 + log tf) * log(N / df)."""

    def __init__(self, terms: Sequence[str], idf: np.ndarray) -> None:
        self.terms, self.idf = terms, idf
        self._columns = {term: column for column, term in enumerate(terms)}
        self._unknown_idf = idf.max()

    def row(self, terms: Iterable[str]) -> Row:
        """Returns the weights of the known terms, scaled to unit length."""
        known = Counter(term for term in terms if term in self._columns)
        columns = np.array([self._columns[term] for term in known], int)
        return Row(columns, unit(self._weights(known)))

    def keywords(self, terms: Iterable[str], count: int) -> list[str]:
        """The heaviest terms, known or not, in the order in which they are first said."""
        counts = Counter(terms)
        distinct = list(counts)
        heaviest = np.argsort(-self._weights(counts), kind="stable")[:count]
        return [distinct[index] for index in sorted(heaviest)]

    def _weights(self, counts: Counter[str]) -> np.ndarray:
        columns = map(self._columns.get, counts)
        idf = [self._unknown_idf if column is None else self.idf[column] for column in columns]
        weights: np.ndarray = (1 + np.log(list(counts.values()))) * idf
        return weights
