"""Detects a bundle's concepts in a scene, and says how likely each is to be true of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from reelcap.bundles.method import GIVEN
from reelcap.captioning.features import Features
from reelcap.captioning.tagger import Tagged
from reelcap.util.arrays import Arrays, Perceptron, is_among_best, logit, sigmoid, subset, unit

_CONVNET_WEIGHT = 0.7  # The second network tells more, though it sees fewer frames.
_LISTED_TAGS, _LEAST_LISTED = 10, 0.3
# The fits saw mostly sharp stills. On judged video, tags are right less often by these log odds.
_VIDEO_LOG_ODDS = -0.7
_MAX_GIVEN = 3  # A sentence that must say more outside tags becomes a pile of them.

TagScores = Mapping[int, float]  # by tag id


@dataclass(frozen=True)
class LinearProbe:
    """A ridge regression from a scene's query to the tags that its labels would hold."""

    weights: np.ndarray  # (query, tags)
    frequencies: np.ndarray  # (tags,), the share of training pictures that have each

    def __call__(self, queries: np.ndarray) -> np.ndarray:
        return np.asarray(queries @ self.weights + self.frequencies)


class ZeroShot:
    """Matches the second network's feature with the text tower's vector of each tag."""

    def __init__(self, arrays: Arrays) -> None:
        self._vectors = arrays["vectors"].astype(np.float32)  # (tags, feature), centred
        self._spreads = arrays["spreads"]  # (tags,), of its cosines over the training pictures

    def cosines(self, centred: Features) -> np.ndarray:
        assert centred.second is not None
        return np.asarray(centred.second @ self._vectors.T)

    def signals(self, centred: Features, probe: LinearProbe, queries: np.ndarray) -> np.ndarray:
        """-> (scenes, tags, signals): all that is known of each tag, scaled to a like size."""
        cosines, probed = self.cosines(centred), probe(queries)
        frequencies = probe.frequencies + 1e-4
        signals = [
            10 * cosines,
            10 * (cosines - cosines.max(1, keepdims=True)),
            cosines / self._spreads / 2,
            3 * probed,
            probed / np.sqrt(frequencies) / 2,
            np.log(frequencies) / 3,
        ]
        return np.stack(np.broadcast_arrays(*signals), -1, dtype=np.float32)


class ConceptDetector:
    """One small network, shared by all tags, weighs the zero-shot score against the probe.

    So a tag with many labelled pictures follows them, and a tag with none is still detected.
    """

    def __init__(self, arrays: Arrays) -> None:
        self.zero_shot = ZeroShot(subset(arrays, "zero-shot"))
        self._projection = arrays["probe.projection"].astype(np.float32)
        self._probe = LinearProbe(
            arrays["probe.weights"].astype(np.float32), arrays["probe.frequencies"]
        )
        self._combiner = Perceptron(subset(arrays, "combiner"))

    def __call__(self, centred: Features, probe: LinearProbe | None = None) -> np.ndarray:
        """-> (scenes, tags): the probability that a person who labels the scene names each.

        Training passes a `probe` that has not seen these scenes.
        """
        queries = unit(joined(centred) @ self._projection)
        signals = self.zero_shot.signals(centred, probe or self._probe, queries)
        return sigmoid(self._combiner(signals)[..., 0])


def joined(centred: Features) -> np.ndarray:
    assert centred.second is not None
    return np.hstack([centred.second, _CONVNET_WEIGHT * centred.first])


def probability_true(named: np.ndarray, truth: Arrays) -> np.ndarray:
    """From the probability that each tag is named to the probability that it is true.

    Much that is true goes unnamed, and more so of "floor" than of "dog". All of a scene's tags are
    less sure if the detector wavers between many rare ones, as it does on unfamiliar footage.
    """
    of_scene = truth["of_ambiguity"] * ambiguity(named, truth["is_rare"])
    return sigmoid(truth["slopes"] * logit(named) + truth["offsets"] + of_scene)


def for_video(true: np.ndarray) -> np.ndarray:
    """Returns the scores to publish. Zero stays zero."""
    return np.asarray(sigmoid(logit(true) + _VIDEO_LOG_ODDS) * (true > 0))


def ambiguity(named: np.ndarray, is_rare: np.ndarray) -> np.ndarray:
    """(..., tags) -> (..., 1)."""
    return np.asarray(np.log((named * (1 - named) * is_rare).sum(-1, keepdims=True) + 0.1))


class ConceptTagger:
    """Gives the LSTM the detected concepts, with the outside tags embedded among them."""

    def __init__(self, arrays: Arrays) -> None:
        self.detector, self._truth = ConceptDetector(arrays), subset(arrays, "truth")
        self._listing_weights = arrays["tags.is_listed"] * np.sqrt(
            arrays["means.tag_rarity"].clip(0.1)
        )

    def tag(self, centred: Features, outside: Sequence[TagScores] = ()) -> Tagged:
        named = self.detector(centred)
        true = probability_true(named, self._truth)
        # "Cockatoo" tells more than "animal", though it is less sure.
        is_listed = is_among_best(named * self._listing_weights, _LISTED_TAGS)
        listed = true * (is_listed & (named * self._listing_weights > 0) & (true >= _LEAST_LISTED))
        contexts = named.copy()
        for row, scores in enumerate(outside):
            tags, doubts = list(scores), 1 - np.array(list(scores.values()))
            given = sorted(tags, key=lambda tag: (-scores[tag], -named[row, tag]))[:_MAX_GIVEN]
            true[row, tags] = 1 - (1 - true[row, tags]) * doubts
            contexts[row, tags] = named[row, tags] = 1 - (1 - named[row, tags]) * doubts
            contexts[row, [tag for tag in given if scores[tag] >= 0.5]] = GIVEN
        return Tagged(centred, None, named, listed, contexts, true)

    def probabilities(self, centred: Features) -> np.ndarray:
        """-> (scenes, tags): the probability that each is true, with no outside tags."""
        return for_video(probability_true(self.detector(centred), self._truth))
