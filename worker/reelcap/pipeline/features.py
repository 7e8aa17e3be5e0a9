"""The one path from a clip's file to its frames' features, for serving and for training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from reelcap.bundles.encoders import Encoder
from reelcap.cache.entries import CachedFeatures
from reelcap.metrics import timed
from reelcap.pipeline.blank_frames import is_blank
from reelcap.pipeline.shot_groups import FrameFeatures, ShotGroup
from reelcap.sources.opener import Media
from reelcap.util.jobs import Job
from reelcap.video.decoder_pool import DecoderPool
from reelcap.video.protocol import FrameChunk, Sampling, Shot, VideoFacts

_DETAIL_BESIDE_TYPICAL = 0.09
_GROUPS_PER_CALL = 4  # One frame alone would leave the other cores idle.

OnFeatures = Callable[[Encoder, Shot, FrameFeatures], None]


def detail_for(encoders: Sequence[Encoder]) -> float:
    """Where a strong encoder sees a typical frame, the ConvNet's further frames add little."""
    return _DETAIL_BESIDE_TYPICAL if any(each.frames == "typical" for each in encoders) else 1.0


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
        on_features: OnFeatures,
    ) -> VideoFacts:
        """Hands over each chunk with its shot, so that no frame need be kept."""

        costly = [encoder for encoder in encoders if encoder.frames != "all"]
        longest_seconds = 0 if sampling.every_sample else sampling.max_shot_seconds
        groups: list[ShotGroup] = []

        def encode(chunk: FrameChunk) -> None:
            job.yield_turn()
            features = self._encode(chunk.frames_rgb, self.convnet)
            weights = chunk.weights * ~is_blank(chunk.frames_rgb, features, self.convnet)
            for encoder in (encoder for encoder in encoders if encoder not in costly):
                is_done = encoder == self.convnet
                its = features if is_done else self._encode(chunk.frames_rgb, encoder)
                on_features(encoder, chunk.shot, FrameFeatures(its, weights))
            frames = FrameFeatures(features, weights)
            if not (groups and groups[-1].takes(chunk, frames)):
                if len(groups) == _GROUPS_PER_CALL:
                    self._encode_groups(groups, costly, on_features)
                    groups.clear()
                groups.append(ShotGroup(chunk, frames, longest_seconds))

        def advance(position_seconds: float) -> None:
            job.position_seconds = position_seconds
            job.yield_turn()

        with timed("decode"):
            facts = self.decoders.decode(media.file, sampling, job.cancelled, encode, advance)
        self._encode_groups(groups, costly, on_features)
        return facts

    def by_shot(
        self, media: Media, sampling: Sampling, encoders: Sequence[Encoder], job: Job[Any]
    ) -> dict[Encoder, CachedFeatures]:
        """Sums each shot's frames as they come."""
        sums: dict[Encoder, dict[Shot, np.ndarray]] = {encoder: {} for encoder in encoders}

        def add(encoder: Encoder, shot: Shot, frames: FrameFeatures) -> None:
            sums[encoder][shot] = sums[encoder].get(shot, 0) + frames.weighted_sum()

        facts = self.extract(media, sampling, encoders, job, add)
        return {encoder: CachedFeatures.of(facts, by_shot) for encoder, by_shot in sums.items()}

    def _encode_groups(
        self, groups: list[ShotGroup], encoders: Sequence[Encoder], on_features: OnFeatures
    ) -> None:
        for encoder in encoders:
            pictures = np.stack([group.picture_for(encoder) for group in groups])
            for group, feature in zip(groups, self._encode(pictures, encoder), strict=True):
                for chunk, frames in group.members:
                    weight = frames.weights.sum(keepdims=True)
                    on_features(encoder, chunk.shot, FrameFeatures(feature[None], weight))

    def _encode(self, frames_rgb: np.ndarray, encoder: Encoder) -> np.ndarray:
        if frames_rgb.shape[1] != encoder.side:  # Frames are decoded at the ConvNet's size.
            size = (encoder.side, encoder.side)
            frames_rgb = np.stack([np.asarray(Image.fromarray(f).resize(size)) for f in frames_rgb])
        with timed("convnet"):
            return self.encode_frames(frames_rgb, encoder)
