"""The one path from a clip's file to its frames' features, for serving and for training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from reelcap.bundles.encoders import Encoder
from reelcap.metrics import timed
from reelcap.pipeline.blank_frames import is_blank
from reelcap.sources.opener import Media
from reelcap.util.arrays import unit
from reelcap.util.jobs import Job
from reelcap.video.decoder_pool import DecoderPool
from reelcap.video.protocol import FrameChunk, Sampling, Shot, VideoFacts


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
    convnet: Encoder  # It sees every chosen frame, and decides for all encoders which are blank.

    def extract(
        self,
        media: Media,
        sampling: Sampling,
        encoders: Sequence[Encoder],
        job: Job[Any],
        on_features: Callable[[Encoder, Shot, FrameFeatures], None],
    ) -> VideoFacts:
        """Hands over each chunk with its shot, so that no frame need be kept."""

        def encode(chunk: FrameChunk) -> None:
            job.yield_turn()
            features = self._encode(chunk.frames_rgb, self.convnet)
            weights = chunk.weights * ~is_blank(chunk.frames_rgb, features, self.convnet)
            for encoder in encoders:
                frames = FrameFeatures(features, weights)
                if encoder != self.convnet:
                    rows, shares = _rows_for(encoder, frames)
                    frames = FrameFeatures(self._encode(chunk.frames_rgb[rows], encoder), shares)
                on_features(encoder, chunk.shot, frames)

        def advance(position_seconds: float) -> None:
            job.position_seconds = position_seconds
            job.yield_turn()

        with timed("decode"):
            return self.decoders.decode(media.file, sampling, job.cancelled, encode, advance)

    def _encode(self, frames_rgb: np.ndarray, encoder: Encoder) -> np.ndarray:
        if frames_rgb.shape[1] != encoder.side:  # Frames are decoded at the ConvNet's size.
            size = (encoder.side, encoder.side)
            frames_rgb = np.stack([np.asarray(Image.fromarray(f).resize(size)) for f in frames_rgb])
        with timed("convnet"):
            return self.encode_frames(frames_rgb, encoder)


def _rows_for(encoder: Encoder, by_convnet: FrameFeatures) -> tuple[np.ndarray, np.ndarray]:
    """Picks an encoder's frames from those that are not blank, and weighs them."""
    weights = by_convnet.weights
    if encoder.frames == "all":
        return np.arange(len(weights)), weights
    if encoder.frames == "middle":
        scores = weights.cumsum() > weights.sum() / 2
    else:
        scores = np.where(
            weights > 0, unit(by_convnet.features) @ by_convnet.weighted_sum(), -np.inf
        )
    return scores.argmax(keepdims=True), weights.sum(keepdims=True)
