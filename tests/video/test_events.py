"""What starts an event before a fixed camera, and what does not."""

from functools import cache
from itertools import groupby

import av
import numpy as np
import pytest
from PIL import Image, ImageDraw

from harness.fixtures import write_clip
from reelcap.video.events import marked_moments
from reelcap.video.sampling import Sample
from tests.conftest import SAMPLES
from tests.frames import SIDE, decode

PERIOD = 0.4


@cache
def view(side=SIDE):
    with av.open(SAMPLES / "coffee.mp4") as container:
        return next(container.decode()).to_ndarray(format="rgb24", width=side, height=side)


def walker(picture, seconds, start=20, end=30, height=0.08, rest=(0, 0)):
    """Draws a green figure that crosses the picture, and stands still during `rest`."""
    if start <= seconds < end:
        walked = seconds - start - np.clip(seconds - rest[0], 0, rest[1] - rest[0])
        share = walked / (end - start - rest[1] + rest[0])
        top, left, tall = (round(len(picture) * part) for part in (0.7, 0.9 * share, height))
        picture[top : top + tall, left : left + tall // 3] = (90, 255, 160)
    return picture


def nothing(picture, seconds, random):
    return picture


def noise(picture, seconds, random):
    return picture + random.normal(0, 8, (SIDE, SIDE, 1))


def key_frames(picture, seconds, random):
    blocks = np.random.default_rng(int(seconds // 2)).normal(0, 6, (SIDE // 4, SIDE // 4, 1))
    return picture + blocks.repeat(4, 0).repeat(4, 1)


def lamp(picture, seconds, random):
    return picture * (0.4 if 8 < seconds % 23 < 11 else 1)


def cloud(picture, seconds, random):
    return picture * (0.8 + 0.2 * np.sin(seconds + np.linspace(0, 4, SIDE)))[:, None]


def rain(picture, seconds, random):
    for top, left in random.integers(0, SIDE, (40, 2)):
        picture[top : top + 10, left] += 40
    return picture


def leaves(picture, seconds, random):
    gust = 3 if 10 < seconds % 25 < 16 else 1
    for left in range(0, SIDE, 24):
        shift = random.integers(-gust, gust + 1, 2)
        picture[:60, left : left + 24] = np.roll(view(), shift, (0, 1))[:60, left : left + 24]
    return picture


def clock(picture, seconds, random):
    image = Image.fromarray(picture.astype(np.uint8))
    ImageDraw.Draw(image).text((4, 4), f"21:{seconds // 60:02.0f}:{seconds % 60:04.1f}", "white")
    return np.array(image)


def events(draw, seconds=45):
    times = np.arange(0, seconds, PERIOD).tolist()
    pictures = (draw(view().astype(np.float32), time) for time in times)
    samples = map(Sample, times, (picture.clip(0, 255).astype(np.uint8) for picture in pictures))
    runs = groupby(marked_moments(samples, SIDE, True), lambda moment: moment.is_event)
    found = [list(run) for is_event, run in runs if is_event]
    return [bound for run in found for bound in (run[0].seconds, run[-1].seconds + PERIOD)]


@pytest.mark.parametrize("upset", [nothing, noise, key_frames, lamp, cloud, rain, leaves, clock])
def test_a_small_figure_starts_an_event_and_nothing_else_does(upset):
    random = np.random.default_rng(0)
    found = events(lambda picture, time: upset(walker(picture, time), time, random))
    assert found == pytest.approx([20, 30], abs=1.5)


def test_a_figure_that_stands_for_a_while_stays_in_one_event():
    found = events(lambda picture, time: walker(picture, time, 10, 40, 0.25, rest=(15, 35)), 50)
    assert found == pytest.approx([10, 40], abs=1)


def test_a_camera_that_moves_has_no_events():
    assert not events(lambda picture, time: walker(np.roll(picture, int(9 * time), 1), time))


@pytest.fixture(scope="module")
def long_wait(tmp_path_factory):
    times = np.arange(0, 150, 0.5)
    frames = (walker(view(384).copy(), time, 70, 80) for time in times)
    return write_clip(tmp_path_factory.mktemp("events") / "wait.mp4", frames, fps=2)


def test_a_quiet_stretch_is_one_frame_and_a_small_figure_is_seen_closely(pool, long_wait):
    before, wide, close, after = decode(pool, long_wait, every_sample=False)[0]
    assert len(before.frames_rgb) == len(after.frames_rgb) == 1
    assert wide.shot == close.shot
    assert [wide.shot.start_seconds, after.shot.start_seconds] == pytest.approx([70, 80], abs=1)

    def figure(chunk):
        return np.mean(chunk.frames_rgb[..., 1].astype(int) - chunk.frames_rgb[..., 0] > 100)

    assert figure(close) > 10 * figure(wide) > 0


def test_each_cut_between_brief_still_shots_starts_a_view():
    shots = [np.rot90(view()[::step], turns).copy() for step in (1, -1) for turns in range(4)]
    samples = (Sample(PERIOD * n, shots[n // 15].copy()) for n in range(15 * len(shots)))
    marked = list(marked_moments(samples, SIDE, True))
    assert [n for n, moment in enumerate(marked) if moment.starts_view] == [*range(15, 120, 15)]
    assert not any(moment.is_event for moment in marked)
