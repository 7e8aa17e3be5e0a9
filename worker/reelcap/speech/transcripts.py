"""What was said in a clip, with a recogniser's hypotheses aligned into a confusion network."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np

from reelcap.bundles.vocabulary import split_words
from reelcap.messages import SpeechSegment

NO_WORD = ""  # In a slot, this key holds the probability that nothing was said.

ConfusionNetwork = Sequence[Mapping[str, float]]  # Each slot gives its words' probabilities.
# A word's index in the best hypothesis, and 0; or n for the nth word inserted after that one.
_Place = tuple[int, int]


@dataclass(frozen=True)
class Transcript:
    text: str  # the one-best
    confusions: ConfusionNetwork | None = None  # only a recogniser gives one
    segments: Sequence[SpeechSegment] = ()  # the same words, where their times are known


def transcript_of(windows: Iterable[Sequence[tuple[str, float]]]) -> Transcript:
    """Joins the hypotheses of each window of a clip's sound. No speech gives the text ""."""
    texts: list[str] = []
    slots: list[Mapping[str, float]] = []
    for hypotheses in filter(None, windows):
        texts.append(hypotheses[0][0])
        slots += confusion_network(hypotheses)
    return Transcript(" ".join(texts), slots)


def confusion_network(hypotheses: Sequence[tuple[str, float]]) -> ConfusionNetwork:
    """Aligns texts with log probabilities, best first. Each slot's probabilities add up to 1."""
    if not hypotheses:
        return []
    texts, log_probabilities = zip(*hypotheses, strict=True)
    probabilities = np.exp(log_probabilities - np.logaddexp.reduce(log_probabilities))
    best = split_words(texts[0])
    paths = [dict(_placed(split_words(text), best)) for text in texts]
    network = []
    for place in sorted(set().union(*paths)):
        slot: dict[str, float] = defaultdict(float)
        for path, probability in zip(paths, probabilities.tolist(), strict=True):
            slot[path.get(place, NO_WORD)] += probability
        network.append(dict(slot))
    return network


def _placed(words: list[str], best: list[str]) -> Iterator[tuple[_Place, str]]:
    matcher = SequenceMatcher(a=best, b=words, autojunk=False)
    for _, best_start, best_end, start, end in matcher.get_opcodes():
        for index, word in enumerate(words[start:end], best_start):
            anchor = min(index, best_end - 1)
            yield (anchor, index - anchor), word
