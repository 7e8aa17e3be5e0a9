"""Words, and phrases of up to four of them packed into one integer."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import regex

PAD, END, UNKNOWN = range(3)  # END also starts a sentence
MARKERS = ("<pad>", "<end>", "<unknown>")
MAX_SENTENCE_WORDS = 16
MAX_PHRASE_WORDS = 4
WORD_BITS = 16

_WORD = regex.compile(r"[\pL\pN][\pL\pM\pN]*(?:'[\pL\pN][\pL\pM\pN]*)*")  # marks stay in a word


def split_words(text: str) -> list[str]:
    text = unicodedata.normalize("NFC", text)  # macOS keeps accents apart from their letters
    return _WORD.findall(text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


def join_compounds(words: Sequence[str], is_compound: Callable[[str], bool]) -> list[str]:
    """Takes the longest compound at each place, from left to right."""
    tokens, start = [], 0
    while start < len(words):
        spans = (" ".join(words[start : start + length]) for length in (3, 2))
        tokens.append(next(filter(is_compound, spans), words[start]))
        start += 1 + tokens[-1].count(" ")
    return tokens


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        self.words = words
        self._ids = {word: index for index, word in enumerate(words)}

    def ids(self, words: Iterable[str]) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in words]

    def sentence(self, ids: Iterable[int]) -> str:
        return " ".join(self.words[index] for index in ids if index != PAD)


def phrase_key(ids: Iterable[int]) -> int:
    """No word has the id 0, so phrases of different lengths never share a key."""
    key = 0
    for index in ids:
        key = key << WORD_BITS | index
    return key


def phrase_keys(sentences: np.ndarray, length: int) -> np.ndarray:
    """(..., words) ids, padded at the end -> (..., words - length + 1) keys; 0 in the padding."""
    starts = max(0, sentences.shape[-1] - length + 1)
    keys = np.zeros((*sentences.shape[:-1], starts), np.uint64)
    for position in range(length):
        words = sentences[..., position : position + starts].astype(np.uint64)
        keys = keys << np.uint64(WORD_BITS) | words
    return np.where(sentences[..., length - 1 :] == PAD, np.uint64(0), keys)


def pad_sentences(sentences: Sequence[Sequence[int]]) -> np.ndarray:
    """-> (sentences, words), at least MAX_SENTENCE_WORDS wide."""
    padded = np.full((len(sentences), max(MAX_SENTENCE_WORDS, *map(len, sentences))), PAD, np.int32)
    for row, ids in zip(padded, sentences, strict=True):
        row[: len(ids)] = ids
    return padded


def long_phrase_keys(sentences: np.ndarray) -> np.ndarray:
    """Returns the keys of each sentence's phrases of 3 and 4 words. Its two ends count as words."""
    marked = np.pad(sentences, [(0, 0), (1, 1)], constant_values=[(0, 0), (END, PAD)])
    marked[np.arange(len(marked)), np.count_nonzero(marked, axis=1)] = END
    return np.hstack([phrase_keys(marked, 3), phrase_keys(marked, 4)])
