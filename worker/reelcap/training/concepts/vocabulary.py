"""Chooses a concept captioner's words. Each word that claims anything has a tag of its own."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import chain

import lemminflect
import numpy as np

from reelcap.bundles.lexicon import Lexicon
from reelcap.bundles.vocabulary import MARKERS, WORD_BITS, join_compounds, split_words
from reelcap.training.concepts.tables import Concept
from reelcap.training.wordlist import nounishness

# These claim nothing by themselves, so they need no evidence.
_FUNCTION_WORDS = frozenset(
    """a an the this that some its his her their each other another is are has have do does of in
    on at to for from by with into onto over under up down out off through across along around past
    toward towards near next beside behind between among above below against inside front and or
    while as something someone view close it them together show shows showing""".split()
)
_MAX_TAGS = 6000  # Training holds a few tables of clips by tags in memory.


def build_lexicon(
    captions: Iterable[str], concepts: Mapping[str, Concept], base: Lexicon | None, min_count: int
) -> Lexicon:
    """Fine-tuning only adds to its `base`, so that every id keeps its meaning."""
    sentences = list(map(split_words, captions))
    scores, known = nounishness(sentences), {*concepts, *(base.tags if base else ())}

    @cache
    def lemma(text: str) -> str:
        return " ".join(_lemma(word, known, scores[word] > 0) for word in text.split())

    compounds = {lemma(name): name for name in sorted(known) if " " in name}
    compounds |= {lemma(each.wording): name for name, each in concepts.items() if each.wording}
    compounds |= (
        {lemma(w): base.base_forms.get(w, w) for w in base.words if " " in w} if base else {}
    )
    tokens = (join_compounds(words, lambda span: lemma(span) in compounds) for words in sentences)
    counts = Counter(chain.from_iterable(tokens))
    forms = {word: compounds.get(lemma(word), lemma(word)) for word in counts}
    if base:
        forms |= {word: base.in_base_forms(word) for word in base.words}
    uses: Counter[str] = Counter()
    for word, count in counts.items():
        uses[forms[word]] += count

    common = [form for form, count in uses.most_common() if count >= min_count or form in known]
    new_tags = (form for form in common if form not in _FUNCTION_WORDS)
    tags = list(dict.fromkeys([*(base.tags if base else ()), *new_tags]))[:_MAX_TAGS]
    sayable = _FUNCTION_WORDS | set(tags)
    new_words = (word for word, _ in counts.most_common() if forms[word] in sayable)
    words = list(dict.fromkeys([*(base.words if base else MARKERS), *new_words]))[: 2**WORD_BITS]
    base_forms = {word: forms[word] for word in words if forms.get(word, word) != word}
    return Lexicon(words, base_forms, tags)


def tags_named(
    texts: Sequence[Iterable[str]], lexicon: Lexicon, concepts: Mapping[str, Concept]
) -> np.ndarray:
    """-> (items, tags), bool: what each item's texts name, and all that is broader than that."""
    named = np.zeros((len(texts), len(lexicon.tags)), bool)
    for row, own_texts in zip(named, texts, strict=True):
        for tag in chain.from_iterable(map(lexicon.tags_in, own_texts)):
            while tag in lexicon.tag_ids and not row[lexicon.tag_ids[tag]]:
                row[lexicon.tag_ids[tag]] = True
                tag = concepts[tag].broader if tag in concepts else ""
    return named


def _lemma(word: str, known: Collection[str], follows_articles: bool) -> str:
    """Words such as "parked" and "a building" stay as they are: they do not mean their verbs."""
    is_noun = word.endswith("ing") and follows_articles
    if word in known or word in _FUNCTION_WORDS or word.endswith("ed") or is_noun:
        return word
    lemmas = lemminflect.getAllLemmas(word)
    forms = [*lemmas.get("NOUN", ()), *lemmas.get("VERB", ())]
    if word.endswith(("s", "ing")):
        forms = [form for form in forms if form != word]
    singular = word.removesuffix("s")
    return next((form for form in [*forms, singular] if form in known), forms[0] if forms else word)
