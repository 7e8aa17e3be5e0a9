"""Compares a query's words with those of captions, tags and speech."""

from functools import lru_cache

import lemminflect

from reelcap.bundles.vocabulary import split_words

_FUNCTION_WORD_WEIGHT = 0.2
_FUNCTION_WORDS = frozenset(
    """a an the this that these those some any each other another i you he she it we they me him
    her us them my your his its our their be have do will would can could of in on at to for from
    by with into onto over under up down out off through across along around past toward towards
    near beside behind between and or but if so then than while as there here""".split()
)


def lemmas(text: str) -> list[str]:
    """Gives "dogs" and "dog's" one form, and "ran" and "running" another."""
    return [_lemma(word) for word in split_words(text)]


def weight(lemma: str) -> float:
    return _FUNCTION_WORD_WEIGHT if lemma in _FUNCTION_WORDS else 1


def content_words(text: str) -> set[str]:
    return set(lemmas(text)) - _FUNCTION_WORDS


@lru_cache(2**14)
def _lemma(word: str) -> str:
    word = word.removesuffix("'s")
    forms = lemminflect.getAllLemmas(word)
    return str(next((forms[kind][0] for kind in ("VERB", "NOUN") if kind in forms), word))
