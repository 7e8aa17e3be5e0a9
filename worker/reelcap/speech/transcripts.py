"""What was said in a clip, as the genre models read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

NO_WORD = ""  # in a slot: the chance that nothing was said there

ConfusionNetwork = Sequence[Mapping[str, float]]  # per time slot, each candidate word's chance


@dataclass(frozen=True)
class Transcript:
    text: str  # the one-best
    confusions: ConfusionNetwork | None = None  # only a recogniser gives one
