"""The one path from a clip's file to its frames' features, for serving and for training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from PIL import Image

from reelcap.bundles.encoders import Encoder
from reelcap.metrics import timed
from reelcap.sources.opener import Media
from reelcap.util.arrays import unit
from reelcap.util.jobs import Job, stop_if
from reelcap.video.decoder_pool import DecoderPool
from reelcap.video.protocol import FrameChunk, Sampling, VideoFacts

_BLANK_SIMILARITY = 0.88  # real training frames stay under 0.86, and unseen patterns are over 0.91


@dataclass(frozen=True)
class FrameFeatures:
    features: np.ndarray  # (frames, feature)
    weights: np.ndarray  # (frames,), the samples that each stands for, or 0 if it is blank

    def weighted_sum(self) -> np.ndarray:
        """-> (feature,). The sums of a shot's chunks add up to that of the shot."""
        return np.asarray((unit(self.features) * self.weights[:, None]).sum(0))


@dataclass(frozen=True)
class FeatureExtractor:
    decoders: DecoderPool
    encode_frames: Callable[[np.ndarray, Encoder], np.ndarray]

    def extract(
        self,
        media: Media,
        sampling: Sampling,
        encoders: Sequence[Encoder],
        job: Job[Any],
        on_features: Callable[[Encoder, float, FrameFeatures], None],
    ) -> VideoFacts:
        """Hands over each chunk with its shot's start time, so that no frame need be kept."""

        def encode(chunk: FrameChunk) -> None:
            stop_if(job.cancelled)
            for encoder in encoders:
                frames_rgb, weights = _frames_for(encoder, chunk)
                with timed("convnet"):
                    features = self.encode_frames(frames_rgb, encoder)
                frames = FrameFeatures(features, weights * ~is_blank(features, encoder))
                on_features(encoder, chunk.shot_start_seconds, frames)

        def advance(position_seconds: float) -> None:
            job.position_seconds = position_seconds

        with timed("decode"):
            return self.decoders.decode(media.file, sampling, job.cancelled, encode, advance)


def _frames_for(encoder: Encoder, chunk: FrameChunk) -> tuple[np.ndarray, np.ndarray]:
    frames_rgb, weights = chunk.frames_rgb, chunk.weights
    if count := encoder.max_frames:  # Each stands for an equal part of the shot, from its middle.
        middles = weights.sum() * (np.arange(count, dtype=np.float32) + 0.5) / count
        rows, parts = np.unique(
            np.searchsorted(weights.cumsum(), middles, "right"), return_counts=True
        )
        frames_rgb, weights = frames_rgb[rows], weights.sum() * parts.astype(np.float32) / count
    if frames_rgb.shape[1] != encoder.side:  # Frames are decoded at the ConvNet's size.
        size = (encoder.side, encoder.side)
        frames_rgb = np.stack([np.asarray(Image.fromarray(f).resize(size)) for f in frames_rgb])
    return frames_rgb, weights


def is_blank(features: np.ndarray, encoder: Encoder) -> np.ndarray:
    """(frames, feature) -> (frames,): whether each is one colour, noise or a test pattern."""
    if not encoder.blank_examples:
        return np.zeros(len(features), bool)
    cosines = unit(features) @ _examples(encoder.blank_examples).T
    return np.asarray(cosines.max(1) > _BLANK_SIMILARITY)


@cache
def _examples(path: Path) -> np.ndarray:
    (examples,) = safetensors.numpy.load_file(path).values()
    return examples.astype(np.float32)
