"""What captions and tags may not say, and their wording without gender."""

import re
from collections.abc import Set
from itertools import combinations
from pathlib import Path

import numpy as np

from reelcap.bundles import vocabulary
from reelcap.bundles.lexicon import Lexicon
from reelcap.bundles.vocabulary import END, MAX_PHRASE_WORDS, UNKNOWN, split_words
from reelcap.errors import UsageError
from reelcap.util.text_files import read_text

Phrase = tuple[str, ...]

# The LSTM learnt from some captions that break off after one of these.
_DANGLING = "a an the and or of to with in at for from into is are his their while as".split()

_NEUTRAL_NOUNS = {
    "person": "man woman guy lady gentleman dude male female",
    "person's": "man's woman's guy's lady's",
    "people": "men women guys ladies gentlemen males females mens womens",
    "people's": "men's women's",
    "young person": "boy girl",
    "young person's": "boy's girl's",
    "young people": "boys girls",
    "parent": "mother father mom dad",
    "child": "son daughter",
    "partner": "husband wife boyfriend girlfriend",
    "sibling": "brother sister",
    "actor": "actress",
    "their": "his",
    "themselves": "himself herself",
}
_NEUTRAL = {word: neutral for neutral, words in _NEUTRAL_NOUNS.items() for word in words.split()}
_PRONOUNS = "he she her him hers he's she's".split()  # a swap would break the grammar
_TIDYING = [
    (re.compile(r"\b(?:male|female|lady) (?=(?:singer|reporter|chef|model|news|anchor)s?\b)"), ""),
    (re.compile(r"\b(little|small|young|baby|teenage) (?:boy|girl)\b"), r"\1 child"),
    (re.compile(r"\b(little|small|young|baby|teenage) (?:boys|girls)\b"), r"\1 children"),
]
_PAIR = re.compile(r"\b(?:a )?((?:young )?)person and (?:a )?\1person\b")


def read_blocked_phrases(path: Path) -> set[Phrase]:
    phrases = set()
    for number, line in enumerate(read_text(path).splitlines(), 1):
        for entry in re.split(r"[,;\t]", line.partition("#")[0]):
            if len(words := split_words(entry)) > MAX_PHRASE_WORDS:
                problem = f"over {MAX_PHRASE_WORDS} words in a phrase"
                raise UsageError(f"{path}, line {number}: {problem}")
            phrases.add(tuple(words))
    return phrases - {()}


def holds_any(text: str, phrases: Set[Phrase]) -> bool:
    words = tuple(text.split())
    return any(words[start:end] in phrases for start, end in combinations(range(len(words) + 1), 2))


def barred_keys(blocked: Set[Phrase], known: Lexicon, neutral: bool) -> np.ndarray:
    """Returns the sorted keys of the phrases that the beam search must avoid."""
    phrases = [known.ids(known.tokens(phrase)) for phrase in blocked]
    phrases += [known.ids([word]) for word in known.words if holds_any(word, blocked)]
    phrases += [[word, END] for word in known.ids(_DANGLING)]
    if neutral:
        phrases += [[word] for word in known.ids(_PRONOUNS)]
    keys = {vocabulary.phrase_key(ids) for ids in phrases if UNKNOWN not in ids}
    return np.array(sorted(keys), np.uint64)


def without_gender(text: str) -> str:
    for pattern, replacement in _TIDYING:
        text = pattern.sub(replacement, text)
    text = " ".join(_NEUTRAL.get(word, word) for word in text.split())
    return _PAIR.sub(r"two \1people", text).replace("people and people", "people")
