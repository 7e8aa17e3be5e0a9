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
DANGLING = "a an the and or of to with in at for from into is are his their while as".split()

_NEUTRAL_NOUNS = {
    "person": "man woman guy lady gentleman dude male female",
    "people": "men women guys ladies gentlemen dudes males females",
    "people's": "mens womens",
    "person's": "mans womans",
    "young person": "boy girl",
    "young people": "boys girls",
    "parent": "mother father mom dad mum mommy daddy",
    "parents": "mothers fathers moms dads",
    "grandparent": "grandmother grandfather grandma grandpa granny",
    "child": "son daughter",
    "children": "sons daughters",
    "partner": "husband wife boyfriend girlfriend",
    "partners": "husbands wives boyfriends girlfriends",
    "sibling": "brother sister",
    "siblings": "brothers sisters",
    "relative": "aunt uncle niece nephew",
    "newlywed": "bride bridegroom",
    "newlyweds": "brides",
    "monarch": "king queen",
    "royal": "prince princess",
    "actor": "actress",
    "actors": "actresses",
    "server": "waiter waitress",
    "servers": "waiters waitresses",
    "host": "hostess",
    "hero": "heroine",
    "ballet dancer": "ballerina",
    "ballet dancers": "ballerinas",
    "student": "schoolboy schoolgirl",
    "students": "schoolboys schoolgirls",
    "their": "his",
    "themselves": "himself herself",
}
_TRADES = {  # Each is written with -man, -woman, -men or -women.
    "anchor": "anchor",
    "business": "professional",
    "camera": "camera operator",
    "chair": "chairperson",
    "crafts": "artisan",
    "fire": "firefighter",
    "fisher": "fisher",
    "news": "reporter",
    "police": "police officer",
    "post": "mail carrier",
    "sales": "seller",
    "spokes": "representative",
    "sports": "athlete",
    "weather": "forecaster",
}
_NEUTRAL = {word: neutral for neutral, words in _NEUTRAL_NOUNS.items() for word in words.split()}
_NEUTRAL |= {
    trade + ending: neutral + "s" * ending.endswith("men")
    for trade, neutral in _TRADES.items()
    for ending in ("man", "woman", "men", "women")
}
# These have no neutral form that keeps the grammar, so the LSTM must word its sentence otherwise.
UNSWAPPABLE = "he she her him hers he's she's mr mrs ms sir madam".split()

# A name, or a thing that is named after a gender, says nothing of who is shown.
_FIXED_PHRASE = (
    r"(?:iron|spider|bat|super|ant|aqua|pac|mega|snow|gingerbread|stick|x) m[ae]n(?:'s)?"
    r"|(?:wonder|cat|super|bat) (?:woman|girl)|lady (?:gaga|bugs?|birds?)|man (?:made|cave)"
    r"|(?:lion|burger) king|king (?:kong|cobra|crab|penguins?)|(?:king|queen) (?:sized?|bed|bee)"
    r"|family guy|game boy|mother (?:board|nature|earth)|spice girls"
)
_GENDERED_WORD = re.compile(rf"\b(?:{_FIXED_PHRASE})\b|\b(?P<word>[a-z]+)\b")
FUNCTION_WORDS = {
    *DANGLING,
    *"""on off by up down out over under after before near behind beside inside outside next who
    that which was were has have had can will does do not about around through onto together
    another other her also then but how without during s they never""".split(),
}
_ROLE = re.compile(
    r"(athlete|character|chef|model|host|judge|student|gymnast|coach|friend|child|kid|band|group"
    r"|team|voice|cop|guest|contestant|anchor|doctor|nurse|pilot|cartoon)s?|news|tennis|sports"
)
_AGENT = re.compile(r"[a-z]{3,}(er|or|ist|ian)s?")
# This matches a gender that may only describe the next word, and the article that goes with it.
_MODIFIER = re.compile(
    rf"\b(?P<article>an? )?(?!{_FIXED_PHRASE})"
    r"(?:(?P<adjective>(?:fe)?male(?: (?:and|or) (?:an? )?(?:fe)?male)?)|woman|lady|man|girl|boy"
    r"|guy|women(?= \S+s\b)) (?=(?P<next>[a-z0-9]+))"
)
_AFTER_SINGULAR = re.compile(r"\b(?:an?|one|another) (?:(?:young|old|little) )?$")
_BEFORE_SWAP = [
    (re.compile(r"\b(?:an? |the )?bride and (?:an? |the )?groom\b"), "two newlyweds"),
    (re.compile(r"\b(an?|the) groom\b"), r"\1 newlywed"),
    (re.compile(r"\b(little|small|young) (?:boy|girl)\b"), r"\1 child"),
    (re.compile(r"\b(little|small|young) (?:boys|girls)\b"), r"\1 children"),
    (re.compile(r"\bbaby (?:boy|girl)\b"), "baby"),
    (re.compile(r"\bbaby (?:boys|girls)\b"), "babies"),
    (re.compile(r"\bteen(?:aged?)? (?:boy|girl)(s?)\b"), r"teenager\1"),
    (re.compile(r"\bschool (?:boy|girl)(s?)\b"), r"student\1"),
    (re.compile(r"\b(boy|girl) (friends?)\b"), r"\1\2"),
    (re.compile(rf"\b({'|'.join(_TRADES)}) ((?:wo)?m[ae]n)\b"), r"\1\2"),
]
_AFTER_SWAP = [
    (re.compile(r"\b(?:a )?((?:young )?)person and (?:a )?\1person\b(?!')"), r"two \1people"),
    (re.compile(r"\b(?:a )?(parent|partner|sibling) and (?:a )?\1\b(?!')"), r"two \1s"),
    (re.compile(r"\b((?:young )?people) and \1\b"), r"\1"),
    (re.compile(r"\ba (?=(?:athlete|artisan)\b)"), "an "),
    (re.compile(r"\ban (?=(?:relative|person)\b)"), "a "),
]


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
    phrases += [[word, END] for word in known.ids(DANGLING)]
    if neutral:
        phrases += [[word] for word in known.ids(UNSWAPPABLE)]
    keys = {vocabulary.phrase_key(ids) for ids in phrases if UNKNOWN not in ids}
    return np.array(sorted(keys), np.uint64)


def without_gender(text: str) -> str:
    for pattern, replacement in _BEFORE_SWAP:
        text = pattern.sub(replacement, text)
    text = _MODIFIER.sub(_without_modifier, text)
    text = _GENDERED_WORD.sub(lambda match: _NEUTRAL.get(match["word"], match[0]), text)
    for pattern, replacement in _AFTER_SWAP:
        text = pattern.sub(replacement, text)
    return text


def _without_modifier(match: re.Match[str]) -> str:
    """Turns "a female athlete" into "an athlete", and leaves "a female sings" for the swap."""
    if not _is_modifier(match):
        return match[0]
    return ("an " if re.match("[aeio]|um", match["next"]) else "a ") if match["article"] else ""


def _is_modifier(match: re.Match[str]) -> bool:
    word = match["next"]
    if word in FUNCTION_WORDS:
        return False
    ends_as_verb = word.endswith("s") and not word.endswith(("ss", "news", "tennis", "sports"))
    if ends_as_verb and (match["article"] or _AFTER_SINGULAR.search(match.string[: match.start()])):
        return False
    if _ROLE.fullmatch(word):
        return True
    if not (match["adjective"] or _AGENT.fullmatch(word)):
        return False
    from lemminflect import getAllLemmas  # It is slow to load, and few sentences come this far.

    lemmas: dict[str, tuple[str, ...]] = getAllLemmas(word)
    if "VERB" not in lemmas:
        return lemmas.keys() != {"ADV"}
    return bool(match["adjective"]) and word in lemmas.get("NOUN", ()) and not word.endswith("ing")
