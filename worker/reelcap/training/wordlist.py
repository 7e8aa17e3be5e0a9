"""Chooses a bundle's words and tags from its captions, and finds the words' base forms."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise

import lemminflect

from reelcap.bundles.captioner_bundle import Manifest
from reelcap.bundles.lexicon import SPEECH
from reelcap.bundles.vocabulary import MARKERS, WORD_BITS

_MAX_NEW_WORDS = 20_000
_TAGS, _TAGS_ADDED_BY_FINE_TUNING = 1024, 256

# Base forms of grammar, of opinions, and of what is heard or said of a video, not seen in it.
_FILLER = SPEECH | frozenset(
    """a an the this that these those some any each every all both other another own same such
    i me my we us our you your he him his she her it its they them their there here who what which
    whose where when why how himself herself itself themselves someone somebody something one
    be have do can could will would should may not no very too so just also then than as if because
    while and or but of in on at to for from by with without about into onto over under up down out
    off through around across along near next between behind before after during against inside
    toward towards front back side top together away well really still only like good nice new
    video clip scene footage show see display appear feature various different several many few
    more lot bunch thing stuff kind type way part time piece get go come give take put use try
    look make seem want need let keep start begin end happen include involve contain depict provide
    regard sort certain much forth beside above past first full ready right left detail variety
    topic segment name background place set voice narrator commentary sound noise great best bad
    amazing pretty beautiful attractive cute""".split()
)
_BEFORE_NOUNS = frozenset("a an the some his her their of".split())
_BEFORE_VERBS = frozenset("is are was were man woman person people while and".split())
_IRREGULAR = {"leaves": "leaf", "glasses": "glasses", "shorts": "shorts", "legos": "lego"}


def nounishness(captions: Sequence[list[str]]) -> Counter[str]:
    """Counts how much more often each word stands where a noun would than where a verb would."""
    scores: Counter[str] = Counter()
    for before, word in chain.from_iterable(map(pairwise, captions)):
        scores[word] += (before in _BEFORE_NOUNS) - (before in _BEFORE_VERBS)
    return scores


class WordList:
    """Fine-tuning only adds to the lists of its `base`, so that every id keeps its meaning."""

    def __init__(self, captions: Sequence[list[str]], base: Manifest | None) -> None:
        counts = Counter(chain.from_iterable(captions))
        self._nounishness = nounishness(captions)

        # The more captions there are, the more often a word must occur.
        least = min(14, 1 + len(captions) // 5000)
        common = [word for word, count in counts.most_common(_MAX_NEW_WORDS) if count >= least]
        self.words = list(dict.fromkeys([*(base.words if base else MARKERS), *common]))
        del self.words[2**WORD_BITS :]

        old_words = set(base.words if base else MARKERS)
        found = {word: self._base_form(word) for word in self.words if word not in old_words}
        self.base_forms = dict(base.base_forms if base else {})
        self.base_forms |= {word: form for word, form in found.items() if form != word}

        said: Counter[str] = Counter()
        for word in common:
            said[self.base_forms.get(word, word)] += counts[word]
        old_tags = base.tags if base else []
        taken = _FILLER | set(old_tags)
        commonest = [tag for tag, _ in said.most_common() if tag not in taken]
        new_tags = [tag for tag in commonest if len(tag) > 1 and "'" not in tag]
        self.tags = old_tags + new_tags[: _TAGS_ADDED_BY_FINE_TUNING if base else _TAGS]

    def objects(self) -> list[str]:
        return [tag for tag in self.tags if self._nounishness[tag] > 0 and _is_noun(tag)]

    def actions(self) -> dict[str, str]:
        """The tags that are verbs, each with its form in -ing."""
        tags = set(self.tags)
        doings = [word for word in self.base_forms if word.endswith("ing")]
        return {self.base_forms[word]: word for word in doings if self.base_forms[word] in tags}

    def _base_form(self, word: str) -> str:
        """A word such as "building" stays as it is, if it mostly follows an article."""
        if (word := word.removesuffix("'s")) in _IRREGULAR:
            return _IRREGULAR[word]
        lemmas = lemminflect.getAllLemmas(word)
        verbs = lemmas.get("AUX") or lemmas.get("VERB")
        is_verb = verbs and self._nounishness[word] < (0 if "NOUN" in lemmas else 1)
        forms = verbs if is_verb or word in _FILLER else lemmas.get("NOUN")
        if verbs and verbs[0] in _FILLER and "NOUN" not in lemmas:
            forms = verbs
        return str(forms[0]) if forms else word


def _is_noun(word: str) -> bool:
    lemmas = lemminflect.getAllLemmas(word)
    return "NOUN" in lemmas and "ADJ" not in lemmas
