"""Aligns a recogniser's hypotheses into a confusion network."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

import numpy as np

from reelcap.transcripts import NO_WORD, ConfusionNetwork
from reelcap.words import split_words

# A word's index in the best hypothesis, and 0; or n for the nth word inserted after that one.
_Place = tuple[int, int]


def confusion_network(hypotheses: Sequence[tuple[str, float]]) -> ConfusionNetwork:
    """From texts with their log probabilities, best first. Each slot's chances add up to 1."""
    if not hypotheses:
        return []
    texts, log_probabilities = zip(*hypotheses, strict=True)
    chances = np.exp(log_probabilities - np.logaddexp.reduce(log_probabilities))
    best = split_words(texts[0])
    paths = [dict(_placed(split_words(text), best)) for text in texts]
    network = []
    for place in sorted(set().union(*paths)):
        slot: dict[str, float] = defaultdict(float)
        for path, chance in zip(paths, chances.tolist(), strict=True):
            slot[path.get(place, NO_WORD)] += chance
        network.append(dict(slot))
    return network


def _placed(words: list[str], best: list[str]) -> Iterator[tuple[_Place, str]]:
    matcher = SequenceMatcher(a=best, b=words, autojunk=False)
    for _, best_start, best_end, start, end in matcher.get_opcodes():
        for index, word in enumerate(words[start:end], best_start):
            anchor = min(index, best_end - 1)
            yield (anchor, index - anchor), word
