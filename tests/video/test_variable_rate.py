"""A picture weighs as much as its time on screen, and a constant rate keeps every 10th frame."""

import operator
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from harness.fixtures import mosaic, write_clip
from reelcap.video.protocol import Sampling
from reelcap.video.sample_clock import SampleClock
from reelcap.video.sampling import Sampler
from tests.frames import SIDE, decode

SLIDES = [mosaic(seed) for seed in range(4)]
CHANGES_ONLY = "-vf mpdecimate -vsync vfr"


def seconds_by_slide(path, **sampling):
    """Each sample stands for the time until the next."""
    request = Sampling(SIDE, **sampling)
    with open(path, "rb") as file, closing(Sampler(file, request, 3600, id)) as sampler:
        samples, facts = list(sampler.samples()), sampler.facts()
    corners = np.array([slide[::12, ::16] for slide in SLIDES], int)
    shown = [np.abs(corners - s.picture[24::48, 24::48]).sum((1, 2, 3)).argmin() for s in samples]
    shares = np.bincount(shown, minlength=len(SLIDES)) / len(samples)
    return shares * (facts.end_seconds - samples[0].time_seconds)


@pytest.fixture
def slides(tmp_path):
    """They last 1, 12 and 20 s, and the last 0.2 s."""
    frames = [slide for slide, n in zip(SLIDES, (10, 120, 200, 2), strict=True) for _ in range(n)]
    return write_clip(tmp_path / "constant.mp4", frames, fps=10)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mkv", "libx264"), ("a.mp4", "libx264"), ("a.webm", "libvpx")],
)
def test_a_frame_counts_for_as_long_as_it_is_on_screen(ffmpeg, slides, name, codec):
    clip = ffmpeg(f"{CHANGES_ONLY} -c:v {codec}", name, slides)
    assert seconds_by_slide(clip) == pytest.approx([1, 12, 20, 0], abs=1)
    assert seconds_by_slide(clip, frame_stride=1) == pytest.approx([1, 12, 20, 0], abs=1)


def test_a_window_may_begin_and_end_while_a_frame_is_held(ffmpeg, slides):
    clip = ffmpeg(CHANGES_ONLY, "a.mkv", slides)
    assert seconds_by_slide(clip, start_seconds=9, end_seconds=16) == pytest.approx([0, 4, 3, 0])
    assert seconds_by_slide(clip, start_seconds=20, end_seconds=25) == pytest.approx([0, 0, 5, 0])


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
def test_slides_are_cut_into_the_same_shots_at_either_rate(pool, ffmpeg, slides, name):
    constant, variable = (
        [chunk.shot.start_seconds for chunk in decode(pool, clip, every_sample=False)[0]]
        for clip in (slides, ffmpeg(CHANGES_ONLY, name, slides))
    )
    assert variable == constant == [0, 1, 13, 33]


def test_a_frame_that_is_held_for_an_hour_is_one_shot(pool, ffmpeg, tmp_path):
    frames = write_clip(tmp_path / "frames.mp4", SLIDES[:3], fps=10)
    clip = ffmpeg("-vf setpts=N*3600/TB -vsync vfr", "held.mkv", frames)
    chunks = decode(pool, clip, every_sample=False)[0]
    assert [chunk.shot.start_seconds for chunk in chunks] == pytest.approx([0, 3600, 7200], abs=1)


def test_the_last_slide_stays_up_while_the_sound_goes_on(ffmpeg, slides):
    clip = ffmpeg(f"-f lavfi -i sine=d=43:r=8000 {CHANGES_ONLY} -c:a flac", "talk.mkv", slides)
    assert seconds_by_slide(clip) == pytest.approx([1, 12, 20, 10], abs=1)


@pytest.mark.parametrize("is_damaged", [operator.eq, operator.ge])
def test_a_damaged_timestamp_holds_no_frame_for_hours(ffmpeg, is_damaged):
    clean = ffmpeg("-frames:v 30 -vf scale=64:48 -c:v flv", "clean.flv")
    data, at, number = bytearray(clean.read_bytes()), 13, 0
    while at < len(data):  # Each FLV tag starts with its type, its size and its time.
        number += data[at] == 9
        if is_damaged(number, 5):
            data[at + 4] = 0xFF
        at += 15 + int.from_bytes(data[at + 1 : at + 4])
    (damaged := clean.with_name("damaged.flv")).write_bytes(data)
    with open(damaged, "rb") as file, closing(Sampler(file, Sampling(SIDE), 3600, id)) as sampler:
        assert len(list(sampler.samples())) == 3
        assert "damaged" in sampler.facts().warnings[0]


def test_a_burst_of_frames_weighs_no_more_than_its_time(ffmpeg, tmp_path):
    frames = write_clip(tmp_path / "frames.mp4", [SLIDES[0]] * 50 + [SLIDES[1]] * 400, fps=200)
    clip = ffmpeg("-vf setpts=if(lt(N\\,50)\\,N*8\\,N+350)/200/TB -vsync vfr", "burst.mp4", frames)
    assert seconds_by_slide(clip) == pytest.approx([2, 2, 0, 0], abs=0.4)


@pytest.mark.parametrize("name", ["a.webp", "a.png", "a.avif", "a.gif"])
def test_an_animation_keeps_the_delay_of_each_frame(tmp_path, name):
    first, *rest = map(Image.fromarray, SLIDES)
    first.save(tmp_path / name, append_images=rest, save_all=True, duration=[100, 6000, 900, 3000])
    assert seconds_by_slide(tmp_path / name) == pytest.approx([0.1, 6, 0.9, 3], abs=1.1)


@given(st.floats(10, 240), st.floats(10, 1000), st.floats(0, 9000))
def test_a_constant_rate_keeps_every_tenth_frame_whatever_the_header_says(fps, stated_fps, start):
    clock, times = SampleClock(stated_fps, None), np.round(start + np.arange(301) / fps, 3)
    counts = [clock.samples_in(times[n], times[n + 1], 0)[0] for n in range(300)]
    assert counts == [n % 10 == 0 for n in range(300)]
