import os

import av
import numpy as np
import pytest

from harness.fixtures import damage, write_clip
from reelcap import ClipEvent
from reelcap.bundles.encoders import CLIP_RESNET, CLIP_VIT, MINILM
from reelcap.settings import TrainSettings
from reelcap.training import features
from reelcap.video.protocol import Sampling
from tests.conftest import CAT


@pytest.fixture
def entries(tmp_path, monkeypatch):
    """Keeps the features apart, while the exported networks stay where they are."""
    entry, folder = features._entry, tmp_path / "entries"
    folder.mkdir()
    monkeypatch.setattr(features, "_entry", lambda *key: folder / entry(*key).name)
    return folder


def test_training_drops_the_black_frames_that_serving_drops(captioner, tmp_path, entries):
    with av.open(CAT) as container:
        cat = [next(container.decode()).to_ndarray(format="rgb24")] * 10
    black = [np.zeros_like(cat[0])] * 30
    shown = {"cat": cat, "mostly-black": cat + black, "black": black}
    clips = {name: write_clip(tmp_path / f"{name}.mp4", shown[name]) for name in shown}
    found = features.clip_features(clips, [CLIP_RESNET, CLIP_VIT], TrainSettings())
    assert list(found) == ["cat", "mostly-black"]
    for alone, with_black in map(features.pool, zip(*found.values(), strict=True)):
        assert alone @ with_black > 0.98
    event = ClipEvent(clip_id="a", uri=str(clips["mostly-black"]), include_embedding=True)
    (trained_on,) = features.pool(found["mostly-black"][:1])
    assert trained_on @ captioner.caption(event).embedding > 0.999


@pytest.mark.parametrize("harm", [damage, lambda path: os.truncate(path, 0)], ids=["zeroed", "cut"])
def test_damaged_features_are_made_again(entries, harm):
    texts = features.TextVectors(MINILM, TrainSettings())

    def arrays():
        (frames,) = features.clip_features({"cat": CAT}, [CLIP_RESNET], TrainSettings())["cat"]
        return [frames.features, texts.encode(["a cat"]), texts.of_videos({"cat": ["a cat"]})]

    expected = arrays()
    for entry in entries.iterdir():
        harm(entry)
    assert all(map(np.array_equal, arrays(), expected))


def test_features_of_another_choice_of_frames_are_not_reused(entries, monkeypatch):
    for version, stored in [(1, 1), (1, 1), (2, 2)]:
        monkeypatch.setattr(Sampling, "version", version)
        features.clip_features({"cat": CAT}, [CLIP_RESNET], TrainSettings())
        assert len(list(entries.iterdir())) == stored
