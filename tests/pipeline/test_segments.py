"""Which segments a video gets, through the whole pipeline."""

from itertools import pairwise

import pytest

from reelcap import Captioner, ClipEvent
from tests.conftest import CAT, SAMPLES


def caption(captioner, video, **fields):
    return captioner.caption(ClipEvent(clip_id="clip", uri=str(video), **fields))


def bounds(result):
    assert all(a.end_seconds == b.start_seconds for a, b in pairwise(result.segments))
    return [result.segments[0].start_seconds, *(each.end_seconds for each in result.segments)]


def test_a_short_montage_gets_its_scenes(captioner, ffmpeg):
    others = f"-i {SAMPLES / 'coffee.mp4'} -i {SAMPLES / 'rocket.mp4'}"
    result = captioner.caption(ffmpeg(f"{others} -filter_complex concat=3", "montage.mp4"))
    assert bounds(result) == pytest.approx([0, 3, 6, 9], abs=0.4)
    assert "cat" in result.segments[0].caption
    assert "cat" not in result.segments[1].caption


@pytest.mark.parametrize("stride", [None, 1000])
def test_no_segment_is_longer_than_the_bound(captioner, ffmpeg, stride):
    video = ffmpeg("-vf setpts=4*PTS,fps=25", "slow.mp4")
    unbounded = caption(captioner, video, frame_stride=stride)
    bounded = caption(captioner, video, frame_stride=stride, max_segment_seconds=2.5)
    assert len(unbounded.segments) == 1
    assert bounds(bounded) == [0, 2.5, 5, 7.5, 10, unbounded.video.duration_seconds]
    assert all("cat" in segment.caption for segment in bounded.segments)


def test_the_bound_is_a_setting_too():
    with Captioner(max_segment_seconds=1) as bounded:
        assert bounds(caption(bounded, CAT, start_seconds=0.5)) == [0.5, 1.5, 2.5, 3]


def test_what_passes_in_a_long_wait_gets_a_segment_and_the_clips_caption(captioner, ffmpeg):
    graph = (
        "[0]trim=end_frame=1,loop=-1:1,setpts=N/2/TB,fps=2,trim=end=120[view];"
        "[1]trim=end_frame=1,scale=iw/4:-2[cat];[view][cat]overlay=x=(t-60)*W/8-w:y=H/2"
    )
    video = ffmpeg(
        f"-i {CAT} -filter_complex {graph} -r 2 -preset ultrafast",
        "wait.mp4",
        SAMPLES / "rocket.mp4",
    )
    result = captioner.caption(video)
    assert bounds(result) == pytest.approx([0, 60, 70, 120], abs=1.5)
    before, event, after = (segment.caption for segment in result.segments)
    assert result.caption == event
    assert "cat" in event
    assert "cat" not in before + after
