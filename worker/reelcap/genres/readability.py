"""Whether a transcript is in a language that a genre model has learnt."""

from collections.abc import Sequence
from functools import cached_property

from reelcap.genres.terms import words_of
from reelcap.util.scripts import letters_by_script

_LEAST_SHARE_OF_SCRIPT = 0.02  # of the letters in the model's words
# Only a vocabulary this large knows most of what is said in its own language.
_FULL_VOCABULARY = 5000
_LEAST_DISTINCT_WORDS = 8  # Fewer may all be names.
_LEAST_KNOWN_SHARE = 0.3  # of the letters in a transcript's distinct words
_LONG_WORD = 10  # A recogniser may draw one sound out to hundreds of letters.


class Readability:
    def __init__(self, terms: Sequence[str]) -> None:
        self._terms = terms

    @cached_property
    def _words(self) -> set[str]:
        return {term for term in self._terms if " " not in term}

    @cached_property
    def _scripts(self) -> set[str]:
        letters = letters_by_script("".join(self._words))
        least = _LEAST_SHARE_OF_SCRIPT * letters.total()
        return {script for script, count in letters.items() if count >= least}

    def why_unreadable(self, text: str) -> str | None:
        if not (words := words_of(text)):
            return "the transcript has no words"
        letters = letters_by_script("".join(words))
        unknown = {script: letters[script] for script in letters.keys() - self._scripts}
        if sum(unknown.values()) > letters.total() / 2:
            script = max(sorted(unknown), key=letters.__getitem__)
            return f"the genre model cannot read {script} script"
        distinct = set(filter(str.isalpha, words))
        if len(self._words) >= _FULL_VOCABULARY and len(distinct) >= _LEAST_DISTINCT_WORDS:
            lengths = {word: min(len(word), _LONG_WORD) for word in distinct}
            known_letters = sum(lengths[word] for word in distinct & self._words)
            if known_letters < _LEAST_KNOWN_SHARE * sum(lengths.values()):
                return "the genre model cannot read the transcript's language"
        return None
