"""The one path from a clip's file to its frames' features, for serving and for training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from reelcap.bundles.encoders import Encoder
from reelcap.metrics import timed
from reelcap.sources.opener import Media
from reelcap.util.arrays import unit
from reelcap.util.jobs import Job, stop_if
from reelcap.video.blank import is_blank
from reelcap.video.decoder_pool import DecoderPool
from reelcap.video.protocol import FrameChunk, Sampling, VideoFacts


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
    if encoder.middle_frame_only:
        middle = np.searchsorted(weights.cumsum(), weights.sum() / 2, "right")
        frames_rgb, weights = frames_rgb[middle, None], weights.sum(keepdims=True)
    if frames_rgb.shape[1] != encoder.side:  # Frames are decoded at the ConvNet's size.
        size = (encoder.side, encoder.side)
        frames_rgb = np.stack([np.asarray(Image.fromarray(f).resize(size)) for f in frames_rgb])
    return frames_rgb, weights
