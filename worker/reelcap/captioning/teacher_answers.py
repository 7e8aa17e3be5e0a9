"""From a teacher's answer, which may be any text, to a sentence that may stand as a caption."""

import re
import unicodedata
from collections.abc import Callable, Container, Set
from functools import partial
from itertools import pairwise
from pathlib import Path

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.vocabulary import split_words
from reelcap.captioning.wording import (
    DANGLING,
    FUNCTION_WORDS,
    UNSWAPPABLE,
    Phrase,
    holds_any,
    read_blocked_phrases,
    without_gender,
)
from reelcap.settings import SHIPPED_BUNDLES

_MAX_CHARACTERS = 2000
_MIN_WORDS, _MAX_WORDS = 2, 32
_MIN_WORDS_BEFORE_ASIDE = 5

_NUMBERS = "one two three four five six seven eight nine ten several some many".split()
_THOUGHTS = re.compile(r"\A.*</think>|<think>.*", re.DOTALL)
_LEAD_IN = re.compile(
    r"""\A(?:\W*(?:sure|certainly|of\ course|okay)[,.!]
    |\W*(?:here(?:['\u2019]s|\ is|\ are)\b[^:\n]*|caption|answer|assistant|description)\W*?:
    |\W*(?:in|from)\ (?:the|this|these)\ (?:video|clip|image|picture|frame|scene)s?\b,?
    |\W*(?:the|this|these|a|an)\ (?:video|clip|image|picture|frame|scene|screen\ ?shot)s?
        \ (?:of|(?:show(?:case)?|depict|feature|capture|display)s?|(?:begins|opens|starts)\ with)\b
    |\W*(?:i|we|you)\ (?:can\ )?see\b
    |\W*(?:this|(?:the|this)\ (?:video|image|picture))\ is(?=\ an?\b)
    )+\W*|\A\W+""",
    re.IGNORECASE | re.VERBOSE,
)
_SENTENCE_END = re.compile(r"[.!?](?=[\s\"'*\u201d]|$)|[\r\n;]")
# What follows such a comma is more often false than what precedes it.
_ASIDE = re.compile(r", (?=(?:with|which|where|while|as|possibly|likely|perhaps|\w{3,}ing)\b)")
_ECHO = re.compile(r"\b(an? [\w ]+)\b(.*) (?:with|and) \1(?: in it)?$", re.IGNORECASE)
_REFUSAL = re.compile(
    r"\b(?:i|i'm|i've|sorry|unfortunately|as an ai|no (?:image|picture|video)s?)\b"
    r"|^(?:please|error|unable|cannot|can't|not sure|(?:it is|it's) (?:not|unclear|impossible))\b"
)
_CAPITALISED = re.compile(r"\b[^\W\d_][^\W\dA-Z_]+")
_HER_THING = re.compile(rf"\bher (?!(?:{'|'.join(sorted(FUNCTION_WORDS))})\b)")


def first_sentence(answer: str) -> str | None:
    """Returns None for a refusal, and for what is no English sentence."""
    text = unicodedata.normalize("NFKC", _THOUGHTS.sub("", answer)[:_MAX_CHARACTERS])
    text = "".join(char for char in text if unicodedata.category(char) != "Cf")  # They hide words.
    text = _SENTENCE_END.split(_LEAD_IN.sub("", text, 1), 1)[0]
    for aside in _ASIDE.finditer(text):
        if len(split_words(text[: aside.start()])) >= _MIN_WORDS_BEFORE_ASIDE:
            text = text[: aside.start()]
            break
    words = split_words(text)
    is_english = 2 * sum(map(_is_common, words)) > len(words)
    is_looping = 2 * len(set(words)) <= len(words)
    if not _MIN_WORDS <= len(words) <= _MAX_WORDS or is_looping or not is_english:
        return None
    # Small models like to end with "a table with a table".
    return None if _REFUSAL.search(" ".join(words)) else _ECHO.sub(r"\1\2", text)


def caption_wording(
    bundle: Bundle, blocked_words: Path, gender_neutral: bool
) -> Callable[[str], str | None]:
    """Gives `as_caption` its lists. The blocked words cover every name in a shipped bundle."""
    shipped = (Bundle.load(folder) for folder in SHIPPED_BUNDLES.values())
    known = {*bundle.lexicon.words, *(word for each in shipped for word in each.lexicon.words)}
    blocked = read_blocked_phrases(blocked_words)
    return partial(as_caption, blocked=blocked, known_words=known, gender_neutral=gender_neutral)


def as_caption(
    sentence: str, blocked: Set[Phrase], known_words: Container[str], gender_neutral: bool
) -> str | None:
    """Words it as the LSTM would, in lower case with no marks. Returns None if it is blocked."""
    words = split_words(sentence)
    while words and words[-1] in DANGLING:  # The answer was cut off at its limit.
        words.pop()
    caption = " ".join(words)
    plain = re.sub(r"'s\b", "", _without_accents(caption))
    if (
        not caption
        or _has_name(sentence, known_words)
        or any(holds_any(t, blocked) for t in (caption, plain))
    ):
        return None
    if not gender_neutral:
        return caption
    caption = without_gender(_HER_THING.sub("their ", caption))
    return None if set(caption.split()) & set(UNSWAPPABLE) else caption


def _has_name(sentence: str, known_words: Container[str]) -> bool:
    """No list holds every person and people that a large model can name, so capitals tell."""
    capitals = [match for match in _CAPITALISED.finditer(sentence) if match[0][0].isupper()]
    is_full_name = any(
        sentence[first.end() : second.start()] == " " and first[0].lower() not in FUNCTION_WORDS
        for first, second in pairwise(capitals)
    )
    words = (match[0].lower() for match in capitals)
    return is_full_name or not all(word in known_words or _is_common(word) for word in words)


def _without_accents(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFD", text) if not unicodedata.combining(c))


def _is_common(word: str) -> bool:
    from lemminflect import getAllLemmas  # It is slow to load, and most runs have no teacher.

    return word in FUNCTION_WORDS or word in _NUMBERS or bool(getAllLemmas(word))
