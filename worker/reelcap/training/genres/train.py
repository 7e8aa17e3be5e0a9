"""Labelled transcripts to a genre bundle, by any method."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from reelcap.bundles.genre_bundle import GenreBundle, GenreMethod
from reelcap.errors import UsageError
from reelcap.genres.fused import Embed
from reelcap.genres.terms import words_of
from reelcap.speech.transcripts import Transcript
from reelcap.training.genres.crf import train_crf
from reelcap.training.genres.dbn import train_dbn
from reelcap.training.genres.examples import Examples
from reelcap.training.genres.fused import train_fused
from reelcap.training.genres.svm import train_svm

log = logging.getLogger(__name__)

_MAX_GENRES = 200
_FEW_PER_GENRE = 5


def train(
    method: GenreMethod,
    transcripts: Sequence[Transcript],
    genres: Sequence[str],
    embed: Embed,
    descriptions: Mapping[str, Sequence[str]] | None = None,
) -> GenreBundle:
    """`genres` labels each transcript. Only the fused method uses `embed` and `descriptions`."""
    examples = _examples(transcripts, genres)
    match method:
        case "fused":
            phrases = [[genre, *(descriptions or {}).get(genre, [])] for genre in examples.genres]
            return train_fused(examples, embed, phrases)
        case "svm":
            return train_svm(examples)
        case "dbn":
            return train_dbn(examples)
        case "crf" | "crf-confusion":
            return train_crf(examples, method)


def _examples(transcripts: Sequence[Transcript], genres: Sequence[str]) -> Examples:
    spoken = [row for row, transcript in enumerate(transcripts) if words_of(transcript.text)]
    if silent := len(transcripts) - len(spoken):
        log.warning("left out %d transcripts that have no words", silent)
    names, labels = np.unique([genres[row] for row in spoken], return_inverse=True)
    if not 2 <= len(names) <= _MAX_GENRES:
        problem = f"training needs transcripts of 2 to {_MAX_GENRES} genres, not of {len(names)}"
        raise UsageError(problem)
    if rare := names[np.bincount(labels) < _FEW_PER_GENRE].tolist():
        log.warning("expect little of genres with under %d transcripts: %s", _FEW_PER_GENRE, rare)
    return Examples([transcripts[row] for row in spoken], labels, names.tolist())
