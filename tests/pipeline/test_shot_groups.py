"""A costly encoder sees one frame for neighbouring shots that show the same thing."""

from types import SimpleNamespace

import numpy as np
import pytest

from harness.fixtures import mosaic
from reelcap.bundles.encoders import CLIP_RESNET, CLIP_VIT, SIGLIP
from reelcap.pipeline.features import FeatureExtractor, detail_for
from reelcap.util.jobs import Job
from reelcap.video.protocol import FrameChunk, Sampling, Shot
from tests.conftest import CAT
from tests.frames import SIDE, decode

PICTURES = [mosaic(seed, SIDE, SIDE) for seed in range(8)]


def seen_for(shots, event_at=None, **sampling):
    """Takes each shot's subject and seconds. Gives the subject that SigLIP saw, and its frames."""
    costly_frames, seen = [], []

    def encode(frames, encoder):
        subjects = [[np.array_equal(frame, each) for each in PICTURES] for frame in frames]
        costly_frames.extend(subjects if encoder is SIGLIP else [])
        return np.pad(np.float32(subjects), [(0, 0), (0, encoder.width - len(PICTURES))])

    def decode_shots(file, sampling, cancelled, on_chunk, on_progress):
        start = 0
        for place, (subject, seconds) in enumerate(shots):
            shot = Shot(start, is_event=place == event_at)
            on_chunk(FrameChunk(shot, PICTURES[subject][None], np.float32([seconds])))
            start += seconds

    def note(encoder, shot, frames):
        seen.extend([frames.features.argmax()] if encoder is SIGLIP else [])

    extractor = FeatureExtractor(SimpleNamespace(decode=decode_shots), encode, CLIP_RESNET)
    given = SimpleNamespace(file=None), Sampling(SIDE, **sampling), [CLIP_RESNET, SIGLIP]
    Job(lambda job: extractor.extract(*given, job, note)).outcome.result()
    return seen, len(costly_frames)


@pytest.mark.parametrize(
    ("shots", "seen", "frames"),
    [
        ([(0, 3), (0, 3), (1, 3)], [0, 0, 1], 2),
        ([(1, 0.4), (0, 3), (2, 3)], [1, 0, 2], 3),
        ([(0, 20), (0, 20), (0, 20)], [0, 0, 0], 2),
        ([(subject, 2) for subject in range(8)], list(range(8)), 8),
    ],
)
def test_alike_shots_share_a_frame(shots, seen, frames):
    assert seen_for(shots) == (seen, frames)


@pytest.mark.parametrize("given", [{"event_at": 1}, {"max_shot_seconds": 3}, {"every_sample": 1}])
def test_events_and_bounded_shots_have_frames_of_their_own(given):
    assert seen_for([(0, 3)] * 3, **given)[1] == 3


def test_only_beside_siglip_does_the_convnet_see_fewer_frames(pool):
    def frames(*encoders):
        (chunk,), _ = decode(pool, CAT, every_sample=False, detail=detail_for(encoders))
        return len(chunk.frames_rgb)

    assert frames(CLIP_RESNET, SIGLIP) < frames(CLIP_RESNET, CLIP_VIT) == frames(CLIP_RESNET)
