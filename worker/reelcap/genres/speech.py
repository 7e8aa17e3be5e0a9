"""Joins what was recognised in each window of a clip's sound."""

from collections.abc import Iterable, Mapping

from reelcap.genres.confusions import confusion_network
from reelcap.transcripts import Hypotheses, Transcript


def transcript_of(windows: Iterable[Hypotheses]) -> Transcript:
    """Each window gives texts with log probabilities, best first. No speech gives the text ""."""
    texts: list[str] = []
    slots: list[Mapping[str, float]] = []
    for hypotheses in filter(None, windows):
        texts.append(hypotheses[0][0])
        slots += confusion_network(hypotheses)
    return Transcript(" ".join(texts), slots)
