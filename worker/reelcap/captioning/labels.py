"""Scores users' own labels against a scene, with no training."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import compress

import numpy as np

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.captioning.concepts import ConceptTagger
from reelcap.captioning.features import Features
from reelcap.captioning.tagger import Tagger, centre
from reelcap.util.arrays import Arrays, sigmoid, unit
from reelcap.util.lazy import Lazy

PROMPT = "a photo of {}"  # A concept captioner's tags are embedded with the same words.
_MAX_GIVEN, _LEAST_SCORE = 10, 0.25
_KEPT_LISTS = 32  # Events may bring any lists of labels, so only the latest keep their vectors.
# The fit had single concepts stand in for labels. On judged video, phrases are right less often.
_PHRASE_LOG_ODDS = -1.25
# This fit is for bundles with neighbours. It assumes that one label in ten is true.
_SLOPE, _OFFSET = 25.0, -3.0

EncodeTexts = Callable[[Sequence[str]], np.ndarray]


def label_vectors(labels: Sequence[str], encode_texts: EncodeTexts, means: Arrays) -> np.ndarray:
    """-> (labels, feature), to match against the ConvNet's centred features."""
    return unit(encode_texts([f"a video of {label}" for label in labels]) - means["label"])


def label_signals(cosines: np.ndarray, of_best_tag: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(cosines, of_best_tag, 1), -1)


class Labels:
    def __init__(self, bundle: Bundle, tagger: ConceptTagger | Tagger, encode: EncodeTexts) -> None:
        self._bundle, self._tagger, self._encode = bundle, tagger, encode
        self._means = bundle.part("means")
        self._vectors = lru_cache(_KEPT_LISTS)(lambda texts: Lazy(lambda: self._embed(texts)))

    def scores(self, labels: Sequence[str], pooled: Features) -> dict[str, float]:
        """Returns the labels that may fit one scene, each scored on its own."""
        if not labels:
            return {}
        centred = centre(pooled, self._means)
        if isinstance(self._tagger, ConceptTagger):
            scores = self._by_concepts(labels, self._tagger, centred)
        else:
            scores = sigmoid(
                _SLOPE * (self._vectors(tuple(labels)).get() @ centred.first[0]) + _OFFSET
            )
        best = np.argsort(-scores, kind="stable")[:_MAX_GIVEN]
        return {labels[at]: float(scores[at]) for at in best if scores[at] >= _LEAST_SCORE}

    def _by_concepts(
        self, labels: Sequence[str], tagger: ConceptTagger, centred: Features
    ) -> np.ndarray:
        """A label that is one of the bundle's tags gets its score, and needs no text tower."""
        lexicon = self._bundle.lexicon
        names = (lexicon.key_of(label) for label in labels)
        tags = np.array([lexicon.tag_ids.get(name, -1) for name in names])
        scores: np.ndarray = tagger.probabilities(centred)[0, tags]
        if others := tuple(compress(labels, tags < 0)):
            assert centred.second is not None
            cosines = self._vectors(others).get() @ centred.second[0]
            signals = label_signals(cosines, tagger.detector.zero_shot.cosines(centred).max())
            scores[tags < 0] = sigmoid(
                signals @ self._bundle.arrays["labels.weights"] + _PHRASE_LOG_ODDS
            )
        return scores

    def _embed(self, labels: Sequence[str]) -> np.ndarray:
        if not self._bundle.manifest.method.concepts:
            return label_vectors(labels, self._encode, self._means)
        return unit(self._encode([PROMPT.format(label) for label in labels]) - self._means["label"])
