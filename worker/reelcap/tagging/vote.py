"""Predicted and outside tags, joined."""

from collections.abc import Iterable, Mapping

from reelcap.messages import Tag
from reelcap.words import split_words


def outside_tags(event_tags: Iterable[str], stored: Mapping[str, float]) -> dict[str, float]:
    """Spelt as captions are. An event's own tags are certain."""
    tags: dict[str, float] = {}
    for text, score in [*stored.items(), *((text, 1.0) for text in event_tags)]:
        if tag := " ".join(split_words(text)):
            tags[tag] = max(score, tags.get(tag, 0))
    return tags


def vote(predicted: Mapping[str, float], outside: Mapping[str, float]) -> list[Tag]:
    """Best first. Each is independent evidence, so a tag that both name gains."""
    scores = {
        tag: 1 - (1 - predicted.get(tag, 0)) * (1 - outside.get(tag, 0))
        for tag in {**predicted, **outside}
    }
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    return [Tag(tag=tag, score=round(scores[tag], 4)) for tag in ranked]
