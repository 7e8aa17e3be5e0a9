"""What passes between the pipeline and a decoder process."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

OnProgress = Callable[[float], None]  # It is told the position in seconds, as a sign of life.


@dataclass(frozen=True)
class Sampling:
    """Everything but the bytes that decides which frames are encoded."""

    side: int
    start_seconds: float = 0.0
    end_seconds: float | None = None
    frame_stride: int | None = None
    every_sample: bool = False
    max_shot_seconds: float = math.inf
    keyframes_only: bool = False
    detail: float = 1.0  # With less, fewer of the samples are encoded.
    device: str = "cpu"  # that decodes. A GPU hides damage in its own way.
    # Cache keys hold this. Raise it when the choice, the weights or the blankness of frames change.
    version: int = field(default=4, init=False)


@dataclass(frozen=True)
class SoundRequest:
    """Asks for the sound, as arrays of up to 30 s."""

    start_seconds: float = 0.0
    end_seconds: float | None = None
    mix: int = 0  # A clip's tracks and channels give several, and speech is likeliest in the first.


@dataclass(frozen=True)
class StillsRequest:
    """Asks for a picture at each time, with any black bars."""

    times_seconds: tuple[float, ...]  # ascending
    side: int
    slack_seconds: float = 0.0  # A key frame this near to a time is taken, which costs far less.


Request = Sampling | SoundRequest | StillsRequest


@dataclass(frozen=True)
class Shot:
    start_seconds: float
    view: int = 0  # Shots share it while the camera stands still, with no cut.
    is_event: bool = False  # Something moves before a fixed camera.


@dataclass(frozen=True)
class FrameChunk:
    shot: Shot
    frames_rgb: np.ndarray  # (frames, side, side, 3), uint8
    weights: np.ndarray  # (frames,), how many samples each frame stands for


@dataclass(frozen=True)
class Progress:
    """Sent twice a second, so that a slow decoder is told from a hung one."""

    position_seconds: float


@dataclass(frozen=True)
class VideoFacts:
    """The last message for a `Sampling`. For sound it is the number of mixes, and else None."""

    duration_seconds: float
    end_seconds: float  # of the part that was sampled
    width: int
    height: int
    frames_sampled: int
    warnings: tuple[str, ...]
