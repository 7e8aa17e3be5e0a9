"""The one beam search, for every runtime. Clips in a batch do not affect each other."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reelcap.bundle import LSTM_UNITS
from reelcap.inference import Beams
from reelcap.method import Search
from reelcap.words import END, MAX_PHRASE_WORDS, MAX_SENTENCE_WORDS, PAD, UNKNOWN, WORD_BITS

_UNREPEATABLE_WORDS = 2  # no phrase this long comes twice in a sentence

Step = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, ...]]  # models.BeamStep


class _Done(NamedTuple):
    words: np.ndarray  # (clips, beams, MAX_SENTENCE_WORDS)
    scores: np.ndarray  # (clips, beams), best first


def beam_search(
    step: Step, search: Search, contexts: np.ndarray, barred_phrases: np.ndarray
) -> Beams:
    """(clips, context), and sorted phrase keys -> each clip's best whole sentences."""
    clips = np.arange(len(contexts))  # those still searching; the rows of the arrays below
    scores = np.zeros((len(clips), 1), np.float32)
    state = np.zeros((len(clips), 1, 2 * LSTM_UNITS), np.float32)
    # Per word of each beam, the key of the phrase that ends there. The first word is END.
    trail = np.full((len(clips), 1, 1), END, np.uint64)
    done = _Done(
        np.full((len(clips), search.beams, MAX_SENTENCE_WORDS), PAD, np.int32),
        np.full((len(clips), search.beams), -np.inf, np.float32),
    )
    for length in range(MAX_SENTENCE_WORDS + 1):
        previous_words = _last(trail[..., -1], 1).astype(np.int64)
        log_probabilities, words, state = step(contexts[clips], previous_words, state)
        keys = trail[..., -1:] << np.uint64(WORD_BITS) | words.astype(np.uint64)
        is_barred = (words == PAD) | (words == UNKNOWN) | _is_barred(keys, trail, barred_phrases)
        gains = log_probabilities + np.float32(search.word_bonus) * (words != END)
        totals = np.where(is_barred, -np.inf, scores[..., None] + gains)
        if length:
            _keep_best(done, clips, trail, np.where(words == END, totals, -np.inf).max(2))

        totals = np.where(words == END, -np.inf, totals).reshape(len(clips), -1)
        best = np.argsort(-totals, kind="stable")[:, : search.beams]
        # Further words seldom earn their bonus, so a clip is done once no beam makes its list.
        rows = np.flatnonzero(totals.max(1) > done.scores[clips, -1])[:, None]
        if not len(rows):
            break
        clips, best = clips[rows[:, 0]], best[rows[:, 0]]
        parents, choices = np.divmod(best, words.shape[2])
        scores, state = totals[rows, best], state[rows, parents]
        trail = np.dstack([trail[rows, parents], keys[rows, parents, choices]])
    return Beams(
        done.words,
        done.scores - search.word_bonus * np.count_nonzero(done.words, axis=2).astype(np.float32),
    )


def _last(keys: np.ndarray, words: int) -> np.ndarray:
    ending: np.ndarray = keys & np.uint64((1 << words * WORD_BITS) - 1)
    return ending


def _is_barred(keys: np.ndarray, trail: np.ndarray, barred_phrases: np.ndarray) -> np.ndarray:
    new, said = _last(keys, _UNREPEATABLE_WORDS), _last(trail, _UNREPEATABLE_WORDS)
    is_barred: np.ndarray = (new[..., None] == said[..., None, :]).any(-1)
    if len(barred_phrases):
        endings = np.stack([_last(keys, words) for words in range(1, MAX_PHRASE_WORDS + 1)])
        nearest = barred_phrases.take(np.searchsorted(barred_phrases, endings), mode="clip")
        is_barred |= (nearest == endings).any(0)
    return is_barred


def _keep_best(done: _Done, clips: np.ndarray, trail: np.ndarray, end_scores: np.ndarray) -> None:
    ended = np.full((*end_scores.shape, MAX_SENTENCE_WORDS), PAD, np.int32)
    ended[..., : trail.shape[2] - 1] = _last(trail[..., 1:], 1)
    words = np.hstack([done.words[clips], ended])
    scores = np.hstack([done.scores[clips], end_scores])
    rows = np.arange(len(clips))[:, None]
    best = np.argsort(-scores, kind="stable")[:, : done.scores.shape[1]]
    done.words[clips], done.scores[clips] = words[rows, best], scores[rows, best]
