"""Queries, true and absent, for a folder of clips with captions.csv and labels.csv."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from reelcap.pipeline.search.words import content_words, lemmas
from reelcap.util.text_files import read_table

CONCEPTS = Path(__file__).parent.parent / "data" / "concepts.csv"
_ABSENT_CONCEPTS = 400


@dataclass(frozen=True)
class LabelledQuery:
    text: str
    is_short: bool
    clip_ids: frozenset[str]  # These show it, as far as their labels tell.
    concept: str = ""  # It was drawn at random, and is absent wherever none of those clips is.

    @property
    def is_of_a_clip(self) -> bool:
        return not self.concept


def queries_for(folder: Path) -> Iterator[LabelledQuery]:
    """Yields each clip's captions and a word for its subject, then concepts in both lengths."""
    captions = [row for _, row in read_table(folder / "captions.csv", ["clip_id", "caption"])]
    subjects = {
        row["clip_id"]: row["subject"] for _, row in read_table(folder / "labels.csv", ["subject"])
    }
    said = {clip_id: set[str]() for clip_id in subjects}
    for row in captions:
        said[row["clip_id"]] |= content_words(row["caption"])
        yield LabelledQuery(row["caption"], False, frozenset([row["clip_id"]]))

    def showing(text: str) -> frozenset[str]:
        words = content_words(text)
        return frozenset(c for c in said if words & (said[c] | content_words(subjects[c])))

    for number, (clip_id, subject) in enumerate(subjects.items()):
        if word := next((w for w in subject.split() if lemmas(w)[0] in said[clip_id]), None):
            yield LabelledQuery(_typed(word, number), True, showing(word))
    concepts = [row for _, row in read_table(CONCEPTS, ["concept", "second_caption"])]
    for number, row in enumerate(random.Random(folder.name).sample(concepts, _ABSENT_CONCEPTS)):
        clip_ids = showing(row["concept"])
        yield LabelledQuery(row["second_caption"], False, clip_ids, row["concept"])
        yield LabelledQuery(_typed(row["concept"], number), True, clip_ids, row["concept"])


def _typed(words: str, number: int) -> str:
    """People type "dog" about as often as "a dog"."""
    if number % 2 or words.split()[0].endswith("ing") or words.endswith("s"):
        return words
    return f"{'an' if words[0] in 'aeiou' else 'a'} {words}"
