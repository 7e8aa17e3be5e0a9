"""The one beam search, for every runtime. Clips in a batch do not affect each other.

It takes numpy arrays or torch tensors. With `fixed_shapes`, no shape or branch depends on a value,
so the host never waits for a GPU, and the whole search can be recorded as one CUDA graph.
"""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from reelcap.bundles import vocabulary
from reelcap.bundles.captioner_bundle import LSTM_UNITS
from reelcap.bundles.method import Search
from reelcap.bundles.vocabulary import END, MAX_PHRASE_WORDS, MAX_SENTENCE_WORDS, PAD, UNKNOWN

_UNREPEATABLE_WORDS = 2  # no phrase this long comes twice in a sentence

Array = Any
Step = Callable[[Array, Array, Array, Array], tuple[Array, ...]]  # models.lstm.BeamStep


def barred_table(barred_phrases: np.ndarray, size: int = 0) -> np.ndarray:
    """Sorts phrase keys, signed for torch, and pads them with 0, which is no phrase's key."""
    padding = max(1, size - len(barred_phrases))
    return np.sort(np.pad(barred_phrases.view(np.int64), (0, padding)))


def beam_search(
    step: Step, search: Search, contexts: Array, barred_phrases: np.ndarray
) -> tuple[Array, Array]:
    """(clips, context), and phrase keys -> the fields of `Beams`, best first."""
    return search_with_table(step, search, contexts, barred_table(barred_phrases))


def search_with_table(
    step: Step, search: Search, contexts: Array, barred: Array, fixed_shapes: bool = False
) -> tuple[Array, Array]:
    """`barred` is a `barred_table`. Fixed shapes find the same, but carry dead beams to the end."""
    xp = array_namespace(contexts)

    def full(shape: tuple[int, ...], value: float, dtype: Any = xp.float32) -> Array:
        return xp.full((len(contexts), *shape), value, dtype=dtype, device=device)

    device = getattr(contexts, "device", None)
    clips = xp.arange(len(contexts), device=device)  # those still searching: the rows below
    scores, hidden, cell = full((1,), 0), full((1, LSTM_UNITS), 0), full((1, LSTM_UNITS), 0)
    trail = full((1, 1), END, xp.int64)  # per word of a beam, the key of the phrase ending there
    # The best whole sentences so far, of all clips.
    kept_words = full((search.beams, MAX_SENTENCE_WORDS), PAD, xp.int64)
    kept_scores = full((search.beams,), -inf)

    for length in range(MAX_SENTENCE_WORDS + 1):
        rows = xp.arange(len(clips), device=device)[:, None]
        gains, words, hidden, cell = step(contexts[clips], _last(trail[..., -1], 1), hidden, cell)
        keys = trail[..., -1:] << vocabulary.WORD_BITS | words
        is_barred = (words == PAD) | (words == UNKNOWN) | _is_barred(keys, trail, barred)
        totals = xp.where(is_barred, -inf, scores[..., None] + gains)
        if length:
            ended = full((trail.shape[1], MAX_SENTENCE_WORDS), PAD, xp.int64)[: len(clips)]
            ended[..., :length] = _last(trail[..., 1:], 1)
            end_scores = xp.max(xp.where(words == END, totals, -inf), axis=2)
            all_words = xp.concat([kept_words[clips], ended], axis=1)
            all_scores = xp.concat([kept_scores[clips], end_scores], axis=1)
            best = xp.argsort(-all_scores, stable=True)[:, : search.beams]
            kept_words[clips], kept_scores[clips] = all_words[rows, best], all_scores[rows, best]

        # Further words seldom earn their bonus, so a beam ends once it would not make the list.
        totals = totals + search.word_bonus
        is_alive = (words != END) & (totals > kept_scores[clips, -1][:, None, None])
        totals = xp.reshape(xp.where(is_alive, totals, -inf), (len(clips), -1))
        width = search.beams
        if not fixed_shapes:
            alive = xp.count_nonzero(is_alive, axis=(1, 2))
            if not (width := min(int(xp.max(alive)), width)):
                break
            clips, rows = clips[alive > 0], rows[alive > 0]
        best = xp.argsort(-totals[rows[:, 0]], stable=True)[:, :width]
        parents, choices = best // words.shape[2], best % words.shape[2]
        scores, hidden, cell = totals[rows, best], hidden[rows, parents], cell[rows, parents]
        trail = xp.concat([trail[rows, parents], keys[rows, parents, choices, None]], axis=2)

    lengths = xp.astype(xp.count_nonzero(kept_words, axis=2), xp.float32)
    return xp.astype(kept_words, xp.int32), kept_scores - search.word_bonus * lengths


def _last(keys: Array, words: int) -> Array:
    return keys if words == MAX_PHRASE_WORDS else keys & (1 << words * vocabulary.WORD_BITS) - 1


def _is_barred(keys: Array, trail: Array, barred: Array) -> Array:
    xp = array_namespace(keys)
    new, said = _last(keys, _UNREPEATABLE_WORDS), _last(trail, _UNREPEATABLE_WORDS)
    endings = xp.stack([_last(keys, words) for words in range(1, MAX_PHRASE_WORDS + 1)])
    is_listed = barred[xp.searchsorted(barred, endings) % len(barred)] == endings
    return xp.any(is_listed, axis=0) | xp.any(new[..., None] == said[..., None, :], axis=-1)
