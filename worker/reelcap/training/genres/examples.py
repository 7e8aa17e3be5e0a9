"""Labelled transcripts: their CSV files, and what every method does with them first."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reelcap.errors import UsageError
from reelcap.genres.terms import TfIdf
from reelcap.speech.transcripts import Transcript
from reelcap.util.text_files import read_table

_MAX_TERMS = 500_000
_FEW_TRANSCRIPTS = 200


class Table(NamedTuple):
    clip_ids: list[str]
    transcripts: list[Transcript]
    genres: list[str]  # empty unless labelled


def read_transcripts(path: Path, labelled: bool) -> Table:
    """A transcript may be empty, as that of a silent video is."""
    filled = ["clip_id", "genre"] if labelled else ["clip_id"]
    table = Table([], [], [])
    spellings: dict[str, str] = {}
    for line, row in read_table(path, [*filled, "transcript"]):
        if not row.keys() >= set(filled):
            raise UsageError(f"{path}, line {line}: a row needs a {' and a '.join(filled)}")
        table.clip_ids.append(row["clip_id"])
        table.transcripts.append(Transcript(row.get("transcript", "")))
        if labelled:
            genre = " ".join(row["genre"].split())
            if (first := spellings.setdefault(genre.casefold(), genre)) != genre:
                raise UsageError(f"{path}, line {line}: {genre!r} is spelt {first!r} above")
            table.genres.append(genre)
    if not table.clip_ids:
        raise UsageError(f"{path} has no transcripts")
    return table


def read_descriptions(path: Path, genres: Collection[str]) -> dict[str, list[str]]:
    """Each genre's phrases, one a row."""
    descriptions: dict[str, list[str]] = {}
    for line, row in read_table(path, ["genre", "description"]):
        if row.get("genre") not in genres or "description" not in row:
            problem = "a row needs a genre of the training file and a description"
            raise UsageError(f"{path}, line {line}: {problem}")
        descriptions.setdefault(row["genre"], []).append(row["description"])
    return descriptions


@dataclass(frozen=True)
class Examples:
    transcripts: Sequence[Transcript]  # each has words
    labels: np.ndarray  # (transcripts,), places in `genres`
    genres: list[str]  # each has a transcript

    @property
    def min_count(self) -> int:
        """A word must occur this often to be learnt. Once is noise, unless data is scarce."""
        return 2 if len(self.transcripts) > _FEW_TRANSCRIPTS else 1


def folds(labels: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields training rows, which hold every genre, and held-back rows, which may be none."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    by_genre = shuffled[np.argsort(labels[shuffled], kind="stable")]
    to_spare = by_genre[np.bincount(labels)[labels[by_genre]] > 1]
    for fold in range(count):
        held_back = to_spare[fold::count]
        yield np.setdiff1d(shuffled, held_back), held_back


def common_terms(
    documents: Iterable[Iterable[str]], min_count: int, limit: int = _MAX_TERMS
) -> list[str]:
    """Returns the terms in alphabetical order, so that they keep no trace of any sentence."""
    counts = Counter(term for document in documents for term in document)
    if terms := sorted(term for term, count in counts.most_common(limit) if count >= min_count):
        return terms
    raise UsageError(f"no word is said {min_count} times or more; give more transcripts")


def fit_tf_idf(terms: Sequence[str], documents: Sequence[Iterable[str]]) -> TfIdf:
    holding = Counter(term for document in documents for term in set(document))
    idf = np.log([len(documents) / holding[term] for term in terms])
    return TfIdf(terms, idf.astype(np.float32))
