"""Finds where a phrase is said, though a recogniser may have misheard some of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher, get_close_matches
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from reelcap.messages import SpeechSegment
from reelcap.pipeline.search.words import lemmas, weight

_LEAST_SHARE = 0.65  # Of the query's weight, this much must be heard.
_LOG_ODDS_PER_WORD = 10
_SPARE_WORDS = 8  # This many others may stand among the query's.
_MAX_SILENCE_SECONDS = 3
_LEAST_LIKENESS, _LEAST_LETTERS = 0.8, 5  # One changed letter makes a shorter word another.
_MISHEARD_CREDIT, _DISORDER_CREDIT = 0.6, 0.8
_SPARE_WORD_COST = 0.02


@dataclass(frozen=True)
class Mention:
    log_odds: float  # It is above 0, and grows with the length of what was matched.
    start_seconds: float
    end_seconds: float
    text: str  # the whole speech segments that it touches


class _Word(NamedTuple):
    meant: str  # the query's word that it stands for, or ""
    credit: float
    start_seconds: float
    end_seconds: float
    segment: int


class PhraseFinder:
    def __init__(self, query: str) -> None:
        self._query = lemmas(query)
        self._least_weight = _LEAST_SHARE * sum(map(weight, self._query))
        self._meant = lru_cache(2**14)(self._nearest)

    def mentions(self, speech: Sequence[SpeechSegment]) -> Iterator[Mention]:
        """Of overlapping matches, it yields only the best."""
        for words in self._runs(speech):
            matches = (self._match(words, at) for at, word in enumerate(words) if word.meant)
            taken: set[int] = set()
            for margin, span in sorted(filter(None, matches), key=lambda match: -match[0]):
                if taken.isdisjoint(span):
                    taken.update(span)
                    first, last = words[span[0]], words[span[-1]]
                    text = " ".join(each.text for each in speech[first.segment : last.segment + 1])
                    times = round(first.start_seconds, 3), round(last.end_seconds, 3)
                    yield Mention(_LOG_ODDS_PER_WORD * margin, *times, text)

    def _runs(self, speech: Sequence[SpeechSegment]) -> Iterator[list[_Word]]:
        """Splits speech at its silences. A segment's words share its time by their letters."""
        run: list[_Word] = []
        for index, segment in enumerate(speech):
            if run and segment.start_seconds - run[-1].end_seconds > _MAX_SILENCE_SECONDS:
                yield run
                run = []
            heard = lemmas(segment.text)
            letters = np.cumsum([0, *(len(word) + 1 for word in heard)])
            bounds = segment.start_seconds, segment.end_seconds
            times = np.interp(letters, (0, letters[-1]), bounds).tolist()
            for at, word in enumerate(heard):
                run.append(_Word(*self._meant(word), times[at], times[at + 1], index))
        yield run

    def _nearest(self, heard: str) -> tuple[str, float]:
        if heard in self._query:
            return heard, 1
        long_words = [word for word in self._query if len(word) >= _LEAST_LETTERS]
        alike = get_close_matches(heard, long_words, 1, _LEAST_LIKENESS)
        return (alike[0], _MISHEARD_CREDIT) if alike else ("", 0)

    def _match(self, words: list[_Word], first: int) -> tuple[float, range] | None:
        """Returns how far the words from `first` on exceed the least weight, and their span."""
        window = words[first : first + len(self._query) + _SPARE_WORDS]
        if sum(weight(word.meant) * word.credit for word in window) <= self._least_weight:
            return None
        heard = [word.meant for word in window]
        blocks = SequenceMatcher(None, self._query, heard, autojunk=False).get_matching_blocks()
        in_order = {a + step: b + step for a, b, size in blocks for step in range(size)}
        credits = {at: window[at].credit for at in in_order.values()}
        for word in (word for at, word in enumerate(self._query) if at not in in_order):
            free = (at for at, each in enumerate(heard) if each == word and at not in credits)
            if weight(word) == 1 and (at := next(free, None)) is not None:
                credits[at] = _DISORDER_CREDIT * window[at].credit
        span = range(first + min(credits), first + max(credits) + 1)
        found = sum(weight(heard[at]) * credit for at, credit in credits.items())
        margin = found - _SPARE_WORD_COST * (len(span) - len(credits)) - self._least_weight
        return (margin, span) if margin > 0 else None
