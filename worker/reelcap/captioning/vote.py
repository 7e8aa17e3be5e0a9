"""Joining tags: those of several channels, and predicted ones with those from outside."""

import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np

from reelcap.bundles.lexicon import Lexicon
from reelcap.bundles.vocabulary import split_words
from reelcap.messages import Tag
from reelcap.util.arrays import is_among_best

_VOTES_PER_CHANNEL = 10
_NEGATIONS = frozenset("no not non without never none nobody nothing".split())


def majority_vote(
    channel_scores: np.ndarray, usual: np.ndarray, kept: int
) -> tuple[np.ndarray, np.ndarray]:
    """(channels, segments, tags) shares, NaN where a channel abstains, and the (tags,) usual ones.

    -> the mean shares, and the same with 0 for all but the `kept` tags with the most votes.
    A channel votes for the tags that most exceed their usual share, or "man" would always win.
    """
    knows = ~np.isnan(channel_scores)
    shares = np.where(knows, channel_scores, 0).sum(0) / np.maximum(knows.sum(0, np.float32), 1)
    excess = np.where(knows, channel_scores - usual, -1)
    votes = (is_among_best(excess, _VOTES_PER_CHANNEL) & (excess >= 0)).sum(0)
    has_won = is_among_best(votes + (shares - usual) / 2, kept) & (votes > 0)
    return shares, shares * has_won


def outside_tags(event_tags: Iterable[str], stored: Mapping[str, float]) -> dict[str, float]:
    """Spells outside tags as captions are spelt. An event's own tags get the score 1."""
    tags: dict[str, float] = {}
    for text, score in [*stored.items(), *((text, 1.0) for text in event_tags)]:
        # An East Asian keyboard may type English in full-width letters.
        if tag := " ".join(split_words(unicodedata.normalize("NFKC", text))):
            tags[tag] = max(score, tags.get(tag, 0))
    return tags


def tags_claimed(lexicon: Lexicon, outside: Mapping[str, float]) -> dict[str, float]:
    """Finds our tags in outside ones: "brown bears" claims "bear", and "no people" nothing."""
    claims = [pair for pair in outside.items() if _NEGATIONS.isdisjoint(pair[0].split())]
    surest_last = sorted(claims, key=lambda pair: pair[1])
    return {tag: score for text, score in surest_last for tag in lexicon.tags_in(text)}


def with_labels(
    lexicon: Lexicon, predicted: Mapping[str, float], labels: Mapping[str, float]
) -> dict[str, float]:
    """A label replaces the tag, and any less sure label, of its name: the evidence is the same."""
    by_key = {lexicon.key_of(tag): (tag, score) for tag, score in predicted.items()}
    by_key |= {
        lexicon.key_of(label): (label, labels[label])
        for label in sorted(labels, key=labels.__getitem__)
    }
    return dict(by_key.values())


def joined(lexicon: Lexicon, *sources: Mapping[str, float]) -> list[Tag]:
    """Joins tags, best first. A tag in several sources scores more, and takes the last spelling."""
    doubts: dict[str, tuple[float, str]] = {}
    for source in sources:
        for tag, score in source.items():
            key = lexicon.key_of(tag)
            doubts[key] = ((1 - score) * (doubts[key][0] if key in doubts else 1), tag)
    ranked = sorted(doubts.values(), key=lambda pair: pair[0])
    return [Tag(tag=tag, score=round(1 - doubt, 4)) for doubt, tag in ranked]
