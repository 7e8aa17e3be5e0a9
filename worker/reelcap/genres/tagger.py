"""Transcripts to genres, by any trained bundle. Needs numpy alone."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from reelcap.bundles.genre_bundle import GenreBundle
from reelcap.bundles.vocabulary import Vocabulary
from reelcap.genres.crf import Windows, slots_of
from reelcap.genres.dbn import log_joint
from reelcap.genres.fused import Embed, fused_rows
from reelcap.genres.readability import Readability
from reelcap.genres.terms import Row, TfIdf, ngrams_of, words_of
from reelcap.messages import Genre
from reelcap.speech.transcripts import Transcript

_Scorer = Callable[[Sequence[Transcript]], list[np.ndarray]]  # each transcript's (genres,) logits


class GenreTagger:
    """Safe to call from many threads, if `embed` is. Only the fused method calls it."""

    def __init__(self, bundle: GenreBundle, embed: Embed) -> None:
        self.genres, self.version = bundle.genres, bundle.version
        self._logits = _scorer(bundle, embed)
        self.why_unreadable = Readability(bundle.terms).why_unreadable

    def tag(self, transcripts: Sequence[Transcript]) -> list[list[Genre]]:
        """Gives every genre's probability, best first, or none for a transcript it cannot read."""
        spoken = {
            place: each
            for place, each in enumerate(transcripts)
            if not self.why_unreadable(each.text)
        }
        logits = self._logits(list(spoken.values())) if spoken else []
        ranked = dict(zip(spoken, map(self._ranked, logits), strict=True))
        return [ranked.get(place, []) for place in range(len(transcripts))]

    def _ranked(self, logits: np.ndarray) -> list[Genre]:
        odds = np.exp(logits - logits.max())
        probabilities = odds / odds.sum()
        best_first = np.argsort(-logits, kind="stable")
        return [Genre(genre=self.genres[index], score=probabilities[index]) for index in best_first]


def _scorer(bundle: GenreBundle, embed: Embed) -> _Scorer:
    terms, arrays = bundle.terms, bundle.arrays

    def linear(row: Row) -> np.ndarray:
        return np.asarray(row.values @ arrays["weights"][row.columns] + arrays["bias"])

    match bundle.method:
        case "fused":
            rows = partial(fused_rows, TfIdf(terms, arrays["idf"]), embed)
            return lambda batch: [linear(row) for row in rows(batch)]
        case "svm":
            tf_idf = TfIdf(terms, arrays["idf"])
            return lambda batch: [linear(tf_idf.row(ngrams_of(each.text))) for each in batch]
        case "dbn":
            joint = partial(log_joint, Vocabulary(terms), arrays)
            return lambda batch: [joint(words_of(each.text)) for each in batch]
        case "crf" | "crf-confusion":
            windows = Windows(terms)
            slots = partial(slots_of, use_confusions=bundle.method == "crf-confusion")
            return lambda batch: [linear(windows.row(slots(each))) for each in batch]
