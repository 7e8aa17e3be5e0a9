"""What passes between the pipeline and a decoder process."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from reelcap.encoders import SECOND_NETWORK, Encoder


@dataclass(frozen=True)
class Sampling:
    """Everything but the bytes that decides which frames are encoded."""

    start_seconds: float = 0.0
    end_seconds: float | None = None
    frame_stride: int | None = None
    every_sample: bool = False


@dataclass(frozen=True)
class Listening:
    """Asks for the sound, as arrays of up to 30 s."""

    start_seconds: float = 0.0
    end_seconds: float | None = None


@dataclass(frozen=True)
class Stills:
    """Asks for a picture at each time, with any black bars."""

    times_seconds: tuple[float, ...]  # ascending


Request = Sampling | Listening | Stills


@dataclass(frozen=True)
class FrameChunk:
    shot_start_seconds: float
    frames_rgb: np.ndarray  # (frames, side, side, 3), uint8
    weights: np.ndarray  # (frames,), how many samples each frame stands for

    def shown_to(self, encoder: Encoder) -> Self:
        """The second network gets only the middle frame, which then stands for them all."""
        if encoder != SECOND_NETWORK:
            return self
        index = np.searchsorted(self.weights.cumsum(), self.weights.sum() / 2, "right")
        weights = self.weights.sum(keepdims=True)
        return replace(self, frames_rgb=self.frames_rgb[index, None], weights=weights)


@dataclass(frozen=True)
class Progress:
    """Sent twice a second, so that a slow decoder is told from a hung one."""

    position_seconds: float


@dataclass(frozen=True)
class VideoFacts:
    """The last message for a `Sampling`. For other requests it is None."""

    duration_seconds: float
    end_seconds: float  # of the part that was sampled
    width: int
    height: int
    frames_sampled: int
    warnings: tuple[str, ...]
