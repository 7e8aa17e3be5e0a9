"""Neighbour voting: a clip's tags are the words used of the training videos most like it."""

from dataclasses import dataclass

import numpy as np

from reelcap.arrays import SparseRows, unit
from reelcap.bundle import Arrays, subset

_NEIGHBOURS = 30  # vote on the tags
_JURY = 100  # judge the sentences, for which phrases of several words need more videos
_TEMPERATURE = 0.05
_VECTOR_SCALE, _TAG_SCALE = 8, 4  # bring the context's parts to a like size for the LSTM


@dataclass(frozen=True)
class Neighbourhoods:
    videos: np.ndarray  # (segments, jury), rows of the bundle's tables
    weights: np.ndarray  # (segments, jury), each row sums to 1
    familiarity: np.ndarray  # (segments,), the weighted mean cosine to the nearest
    tag_scores: np.ndarray  # (segments, tags), the share of captions expected to hold each
    contexts: np.ndarray  # (segments, context): the feature with the tags embedded beside it


class NeighbourTagger:
    def __init__(self, arrays: Arrays, tag_count: int) -> None:
        self.feature_mean: np.ndarray = arrays["feature_mean"]
        self._key_basis = arrays["key_basis"].astype(np.float32)  # (FEATURE_WIDTH, key)
        self._keys = arrays["keys"].astype(np.float32)  # (videos, key)
        self._tags = SparseRows(**subset(arrays, "tags"))
        self._tag_count = tag_count
        self.context_width = sum(self._key_basis.shape) + tag_count

    def centre(self, pooled_features: np.ndarray) -> np.ndarray:
        """CLIP's features all lean one way; what is left tells clips apart."""
        return unit(pooled_features - self.feature_mean)

    def find(self, centred: np.ndarray, leave_out: np.ndarray | None = None) -> Neighbourhoods:
        """(segments, FEATURE_WIDTH). In training, `leave_out` names each segment's own video."""
        cosines = centred @ self._key_basis @ self._keys.T
        if leave_out is not None:
            cosines[np.arange(len(cosines)), leave_out] = -2  # below any cosine
        videos, weights = _nearest(cosines, _NEIGHBOURS)
        tag_scores = np.stack(
            [
                self._tags.weighted_sum(rows, row_weights, self._tag_count)
                for rows, row_weights in zip(videos, weights, strict=True)
            ]
        )
        mean_keys = unit(np.einsum("sn,snk->sk", weights, self._keys[videos]))
        parts = [_VECTOR_SCALE * centred, _VECTOR_SCALE * mean_keys, _TAG_SCALE * tag_scores]
        familiarity = (weights * np.take_along_axis(cosines, videos, 1)).sum(1)
        contexts = np.hstack(parts, dtype=np.float32)
        return Neighbourhoods(*_nearest(cosines, _JURY), familiarity, tag_scores, contexts)


def _nearest(cosines: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    count = min(count, cosines.shape[1])
    videos = np.argpartition(cosines, -count)[:, -count:]
    weights = np.exp(np.take_along_axis(cosines, videos, 1) / _TEMPERATURE)
    return videos, weights / weights.sum(1, keepdims=True)
