"""A decoder that is told of a GPU gives the CPU's frames, whether or not it can use one."""

import av
import numpy as np
import pytest

from reelcap.cache.entries import features_key
from reelcap.errors import BadClip
from reelcap.video import nvdec
from reelcap.video.protocol import Sampling
from tests.conftest import CAT
from tests.frames import SIDE, pictures

LARGE = "-t 1 -vf scale=1280:720 -preset ultrafast"


@pytest.mark.parametrize("device", ["cuda", "cuda:99"])
def test_the_frames_are_those_of_the_cpu(pool, ffmpeg, device):
    for clip in [ffmpeg(LARGE, "large.mp4"), CAT]:
        (ours, facts), expected = pictures(pool, clip, device=device), pictures(pool, clip)
        assert np.array_equal(ours, expected[0])
        assert facts == expected[1]


def test_the_device_is_tried_only_for_what_it_suits(ffmpeg, monkeypatch, caplog):
    tries, open_file = [], av.open

    def without_gpu(*given, hwaccel, **options):
        if hwaccel:
            tries.append(hwaccel.device_id)
            raise av.ExternalError(1, "no device")
        return open_file(*given, **options)

    monkeypatch.setattr(av, "open", without_gpu)
    large, old = ffmpeg(LARGE, "large.mp4"), ffmpeg("-t 1 -vf scale=1280:720", "old.avi")
    for clip, device in [(large, "cpu"), (CAT, "cuda"), (old, "cuda"), (large, "cuda:1")]:
        with open(clip, "rb") as file:
            assert nvdec.accelerator(file, device) is None
    assert tries == [1]
    assert caplog.text.count("the decoder_device cuda:1 failed") == 1


def test_a_bad_file_is_refused_with_its_own_cause(pool, tmp_path):
    (text := tmp_path / "notes.mp4").write_text("not a video at all\n" * 50)
    with pytest.raises(BadClip, match="not a video"):
        pictures(pool, text, device="cuda")


def test_the_cache_keeps_devices_apart():
    keys = {features_key("", Sampling(SIDE, device=device), {}) for device in ("cpu", "cuda")}
    assert len(keys) == 2
