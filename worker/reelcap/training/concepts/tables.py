"""The tables that a concept captioner is trained from, beside its captions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from reelcap.bundles.vocabulary import split_words
from reelcap.errors import UsageError
from reelcap.util.text_files import read_table


@dataclass(frozen=True)
class Concept:
    broader: str  # A concept that is true whenever this one is, or "".
    wording: str  # A phrase that also claims it, as "from a car" claims "dashcam", or "".
    captions: list[str]  # They teach the LSTM to say it. The first names nothing else.


@dataclass(frozen=True)
class ClipLabels:
    tags: tuple[str, ...] = ()  # What is in view, beside what the captions say.
    source: str = ""  # Clips of one source are alike, so they are held out together.


@dataclass(frozen=True)
class Judgement:
    """A judge's verdict on a caption, or on a list of tags, of one training clip."""

    clip_id: str
    text: str
    is_sentence: bool
    is_false: bool
    false_words: str


def _read_concepts(path: Path) -> dict[str, Concept]:
    concepts = {}
    for line, row in read_table(path, ["concept", "caption"]):
        cells = (row.get(column, "") for column in ("concept", "broader", "wording"))
        name, broader, wording = (" ".join(split_words(cell)) for cell in cells)
        captions = [text for column, text in row.items() if column.endswith("caption")]
        if not (0 < len(name.split()) <= 3 and captions):
            raise UsageError(f"{path}, line {line}: give a concept of 1 to 3 words, and a caption")
        if name in concepts:
            raise UsageError(f"{path}, line {line}: {name!r} is listed above too")
        concepts[name] = Concept(broader, wording, captions)
    return concepts


def _read_labels(path: Path) -> dict[str, ClipLabels]:
    return {
        row.get("clip_id", ""): ClipLabels(_split_tags(row.get("tags", "")), row.get("source", ""))
        for _, row in read_table(path, ["clip_id"])
    }


def _split_tags(cell: str) -> tuple[str, ...]:
    """With no other separator, each word is a tag."""
    parts = re.split("[,;|]", cell)
    return tuple(parts if len(parts) > 1 else cell.split())


def _read_judgements(path: Path) -> list[Judgement]:
    judgements = []
    for line, row in read_table(path, ["clip_id", "text", "verdict", "false_words"]):
        verdict = row.get("verdict", "").lower()
        if verdict not in ("good", "vague", "false", "tags") or not {"clip_id", "text"} <= {*row}:
            problem = "give a clip_id, a text, and the verdict good, vague, false or tags"
            raise UsageError(f"{path}, line {line}: {problem}")
        is_sentence, false_words = verdict != "tags", row.get("false_words", "")
        judgements.append(
            Judgement(row["clip_id"], row["text"], is_sentence, verdict == "false", false_words)
        )
    return judgements


@dataclass(frozen=True)
class ConceptData:
    concepts: Mapping[str, Concept] = field(default_factory=dict)
    labels: Mapping[str, ClipLabels] = field(default_factory=dict)  # by clip id
    judgements: Sequence[Judgement] = ()

    @classmethod
    def load(cls, concepts: Path | None, labels: Path, judgements: Path | None) -> Self:
        return cls(
            _read_concepts(concepts) if concepts else {},
            _read_labels(labels) if labels.exists() else {},
            _read_judgements(judgements) if judgements else (),
        )
