"""The paper's conditional random fields, in which every word carries the video's genre.

A path with one label throughout scores the sum of its features' weights, so ranking the genres
needs neither a search nor the library that trained them.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from reelcap.genres.terms import Row, words_of
from reelcap.speech.transcripts import ConfusionNetwork, Transcript

MAX_SLOTS = 200  # keeps training to a minute or two
_OFFSETS = range(-2, 3)


def slots_of(transcript: Transcript, use_confusions: bool) -> ConfusionNetwork:
    """A plain text is a confusion network with one word a slot."""
    if not (use_confusions and transcript.confusions):
        return [{word: 1.0} for word in words_of(transcript.text)[:MAX_SLOTS]]
    slots = []
    for candidates in transcript.confusions[:MAX_SLOTS]:
        slot: dict[str, float] = defaultdict(float)
        for candidate, probability in candidates.items():
            for word in words_of(candidate):  # spelt as in a text; NO_WORD gives none
                slot[word] += probability
        slots.append(slot)
    return slots


class Windows:
    """A column for each known word at each offset, and a last one for a label's transition."""

    def __init__(self, words: Sequence[str]) -> None:
        self._first_columns = {word: len(_OFFSETS) * index for index, word in enumerate(words)}
        self.transition_column = len(_OFFSETS) * len(words)

    def features(self, slots: ConfusionNetwork) -> list[dict[int, float]]:
        """Gives each slot the probabilities of the words in it and in two slots on each side."""
        return [
            {
                self._first_columns[word] + place: probability
                for place, offset in enumerate(_OFFSETS)
                if 0 <= centre + offset < len(slots)
                for word, probability in slots[centre + offset].items()
                if word in self._first_columns
            }
            for centre in range(len(slots))
        ]

    def row(self, slots: ConfusionNetwork) -> Row:
        """Returns the features that a path through all the slots adds up."""
        entries = [entry for slot in self.features(slots) for entry in slot.items()]
        entries.append((self.transition_column, len(slots) - 1))
        return Row(*map(np.array, zip(*entries, strict=True)))
