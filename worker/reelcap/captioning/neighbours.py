"""Finds the training videos most like a clip."""

from dataclasses import dataclass

import numpy as np

from reelcap.util.arrays import Arrays, unit


@dataclass(frozen=True)
class Neighbourhoods:
    queries: np.ndarray  # (segments, key), the clips in the keys' space
    videos: np.ndarray  # (segments, neighbours), rows of the bundle's tables
    weights: np.ndarray  # (segments, neighbours), each row sums to 1


class Neighbours:
    def __init__(self, arrays: Arrays) -> None:
        self._to_query = arrays["to_query"].astype(np.float32)  # (feature, key)
        self._keys = arrays["keys"].astype(np.float32)  # (videos, key)
        self._bias = arrays["favour"]  # (videos,), added to their cosines
        self._count = min(arrays["count"].item(), len(self._keys))
        self._sharpness = arrays["sharpness"].item()  # 0 weighs all neighbours alike

    def queries(self, centred: np.ndarray) -> np.ndarray:
        return unit(centred @ self._to_query)

    def find(self, centred: np.ndarray, leave_out: np.ndarray | None = None) -> Neighbourhoods:
        """(segments, feature). In training, `leave_out` names each segment's own video."""
        queries, count = self.queries(centred), self._count
        cosines = queries @ self._keys.T + self._bias
        if leave_out is not None:
            cosines[np.arange(len(cosines)), leave_out] = -np.inf
            count = min(count, len(self._keys) - 1)
        videos = np.argpartition(cosines, -count)[:, -count:]
        nearness = np.take_along_axis(cosines, videos, 1)
        weights = np.exp(self._sharpness * (nearness - nearness.max(1, keepdims=True)))
        return Neighbourhoods(queries, videos, weights / weights.sum(1, keepdims=True))

    def mean_keys(self, near: Neighbourhoods) -> np.ndarray:
        """-> (segments, key), unit length."""
        pairs = zip(near.videos, near.weights, strict=True)
        return unit(np.stack([weights @ self._keys[videos] for videos, weights in pairs]))
