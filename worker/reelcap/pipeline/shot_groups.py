"""Groups neighbouring shots that show the same thing, so that a costly encoder sees one frame."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from reelcap.bundles.encoders import Encoder
from reelcap.util.arrays import unit
from reelcap.video.protocol import FrameChunk

_ALIKE_COSINE = 0.88  # The ConvNet's features of unrelated clips seldom reach it.
_MAX_SECONDS, _MAX_FRAMES = 30, 32


@dataclass(frozen=True)
class FrameFeatures:
    features: np.ndarray  # (frames, feature)
    weights: np.ndarray  # (frames,), the samples that each stands for, or 0 if it is blank

    def weighted_sum(self) -> np.ndarray:
        """-> (feature,). The sums of a shot's chunks add up to that of the shot."""
        return np.asarray((unit(self.features) * self.weights[:, None]).sum(0))

    def followed_by(self, other: Self) -> "FrameFeatures":
        features = np.concatenate([self.features, other.features])
        return FrameFeatures(features, np.concatenate([self.weights, other.weights]))


class ShotGroup:
    """Holds chunks with the ConvNet's features. An event's chunks each stay alone."""

    def __init__(self, chunk: FrameChunk, frames: FrameFeatures, longest_seconds: float) -> None:
        self.members = [(chunk, frames)]
        self._frames = frames
        seconds = 0 if chunk.shot.is_event else min(longest_seconds, _MAX_SECONDS)
        self._closes_at_seconds = chunk.shot.start_seconds + seconds

    def takes(self, chunk: FrameChunk, frames: FrameFeatures) -> bool:
        """Adds the chunk if it belongs here."""
        if chunk.shot.is_event or chunk.shot.start_seconds >= self._closes_at_seconds:
            return False
        if len(self._frames.weights) + len(frames.weights) > _MAX_FRAMES:
            return False
        if unit(self._frames.weighted_sum()) @ unit(frames.weighted_sum()) < _ALIKE_COSINE:
            return False
        self.members.append((chunk, frames))
        self._frames = self._frames.followed_by(frames)
        return True

    def picture_for(self, encoder: Encoder) -> np.ndarray:
        """Picks one of the frames that are not blank."""
        weights = self._frames.weights
        if encoder.frames == "middle":
            scores = weights.cumsum() > weights.sum() / 2
        else:
            likenesses = unit(self._frames.features) @ self._frames.weighted_sum()
            scores = np.where(weights > 0, likenesses, -np.inf)
        pictures: list[np.ndarray] = [p for chunk, _ in self.members for p in chunk.frames_rgb]
        return pictures[int(scores.argmax())]
