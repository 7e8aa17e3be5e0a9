"""The tag channels, their vote, and the early embedding of its result."""

from dataclasses import dataclass

import numpy as np

from reelcap.bundles.method import Channel, Method
from reelcap.captioning.features import Features
from reelcap.captioning.neighbours import Neighbourhoods, Neighbours
from reelcap.captioning.vote import majority_vote
from reelcap.util.arrays import Arrays, Perceptron, SparseRows, sigmoid, subset, unit

_TAGS, _PAPER_TAGS = 10, 3
_VECTOR_SCALE, _TAG_SCALE = 8, 4  # bring the context's parts to a like size for the LSTM


class Word2VisualVec(Perceptron):
    """Predicts, from words, the feature of a video that they would describe.

    The word vectors are folded into the first layer, since their mean is linear too.
    """

    def __call__(self, bags: np.ndarray) -> np.ndarray:
        """(texts, tags), how much each says each tag -> (texts, feature), unit length."""
        return unit(super().__call__(as_shares(bags)))


def as_shares(bags: np.ndarray) -> np.ndarray:
    shares: np.ndarray = bags / np.maximum(bags.sum(1, keepdims=True), 1e-6)
    return shares


@dataclass(frozen=True)
class Tagged:
    centred: Features
    near: Neighbourhoods | None  # A concept captioner has no neighbours.
    shares: np.ndarray  # (segments, tags), the share of captions expected to say each
    voted: np.ndarray  # the same, but 0 for all but the few that won the vote
    contexts: np.ndarray  # (segments, context): the feature with the tags embedded beside it
    true: np.ndarray  # (segments, tags), the probability that each is true


class Tagger:
    def __init__(self, method: Method, arrays: Arrays) -> None:
        self._method, self._usual = method, arrays["means.shares"]
        self._video_shares = SparseRows(**subset(arrays, "shares"))
        self._neighbours = Neighbours(subset(arrays, "neighbours"))
        if method.tags_need_second_feature:
            self._second_neighbours = Neighbours(subset(arrays, "second-neighbours"))
        self._classifiers = {
            channel: (Perceptron(subset(arrays, channel)), arrays[f"{channel}.tags"])
            for channel in method.channels
            if not channel.endswith("neighbours")
        }
        if method.embedding == "word2visualvec":
            self._word2visualvec = Word2VisualVec(subset(arrays, "similarity"))

    def tag(self, centred: Features, leave_out: np.ndarray | None = None) -> Tagged:
        """In training, `leave_out` names each segment's own video."""
        near = self._neighbours.find(centred.first, leave_out)
        channels = self._method.channels
        scores = [self._channel_scores(name, centred, near, leave_out) for name in channels]
        kept = _PAPER_TAGS if self._method.as_published else _TAGS
        shares, voted = majority_vote(np.stack(scores), self._usual, kept)

        parts = [_VECTOR_SCALE * centred.first]
        if not self._method.as_published:
            parts.append(_VECTOR_SCALE * self._neighbours.mean_keys(near))
        # The tags come last, so that fine-tuning can add some.
        if self._method.embedding == "words":
            parts.append(_TAG_SCALE * (voted if self._method.as_published else shares))
        elif self._method.embedding == "word2visualvec":
            parts.append(_VECTOR_SCALE * self._word2visualvec(voted))
        return Tagged(centred, near, shares, voted, np.hstack(parts, dtype=np.float32), shares)

    def _channel_scores(
        self,
        channel: Channel,
        centred: Features,
        near: Neighbourhoods,
        leave_out: np.ndarray | None,
    ) -> np.ndarray:
        """-> (segments, tags): expected shares, NaN for tags that the channel does not know."""
        if channel in self._classifiers:
            perceptron, tags = self._classifiers[channel]
            scores = np.full((len(centred), len(self._usual)), np.nan, np.float32)
            inputs = near.queries if channel == "learnt" else centred.first
            scores[:, tags] = sigmoid(perceptron(inputs))
            return scores
        if channel == "second-neighbours":
            assert centred.second is not None
            near = self._second_neighbours.find(centred.second, leave_out)
        pairs, tag_count = zip(near.videos, near.weights, strict=True), len(self._usual)
        return np.stack([self._video_shares.weighted_sum(*pair, tag_count) for pair in pairs])


def centre(pooled: Features, means: Arrays) -> Features:
    """Subtracts the mean that all of CLIP's features share; the rest tells clips apart."""
    second = None if pooled.second is None else unit(pooled.second - means["second"])
    return Features(unit(pooled.first - means["first"]), second)
