"""Packets to clips, with the arrival times that a test chooses."""

from dataclasses import replace
from itertools import pairwise

import av
import pytest

from reelcap.sources.live.clip_writer import can_store
from reelcap.sources.live.clips import LiveClip
from reelcap.sources.live.cutter import Cutter
from reelcap.sources.live.protocol import Interrupted, Request
from reelcap.sources.live.timing import TimedPacket, WallClock, timed

EPOCH = 1_800_000_000
PICTURE = "-f lavfi -i testsrc=s=64x48:r=10:d=8"
H264 = "-pix_fmt yuv420p -c:v libx264 -g 10 -sc_threshold 0"


def cut(video, folder, change=lambda packet: packet, clip_seconds=2, turn_at=None):
    """Returns the clips and the interruptions. Each packet arrives on time."""
    sent, request = [], Request("cam", "", folder, clip_seconds, turn_at, None, True)
    with av.open(video) as container:
        assert all(map(can_store, container.streams))
        cutter = Cutter(request, list(container.streams), 10, sent.append)
        for packet in timed(container.demux()):
            if changed := change(replace(packet, arrived_at=EPOCH + packet.seconds)):
                cutter.add(changed)
        cutter.finish()
    return [[each for each in sent if isinstance(each, kind)] for kind in (LiveClip, Interrupted)]


def spans(clips):
    return [(c.start_time.timestamp() - EPOCH, c.end_time.timestamp() - EPOCH) for c in clips]


def pictures(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24").tobytes() for frame in container.decode(video=0)]


def samples(path):
    with av.open(path) as container:
        return sum(frame.samples for frame in container.decode(audio=0))


@pytest.mark.parametrize(
    ("name", "codecs"),
    [
        ("a.ts", f"{H264} -c:a aac"),
        ("a.flv", f"{H264} -c:a aac"),
        ("a.mkv", f"{H264} -c:a pcm_mulaw -ar 8000"),
        ("b.ts", "-pix_fmt yuv420p -c:v libx265 -x265-params keyint=10:open-gop=0:log-level=0"),
        ("a.avi", "-c:v mjpeg -c:a pcm_alaw -ar 8000"),
    ],
)
def test_the_clips_hold_every_frame_and_the_sound_unchanged(ffmpeg, tmp_path, name, codecs):
    video = ffmpeg(f"{PICTURE} -f lavfi -i sine=d=8 {codecs}", name, source=None)
    clips, interruptions = cut(video, tmp_path, clip_seconds=4)
    files = [tmp_path / clip.file_name for clip in clips]
    assert [end - start for start, end in spans(clips)] == pytest.approx([4, 4], abs=0.11)
    assert clips[0].end_time == clips[1].start_time
    assert not interruptions
    assert [each for file in files for each in pictures(file)] == pictures(video)
    assert sum(map(samples, files)) == pytest.approx(samples(video), rel=0.01)


def test_raw_h264_without_timestamps_is_cut_too(ffmpeg, tmp_path):
    clips, _ = cut(ffmpeg(f"{PICTURE} {H264} -bf 0", "a.h264", source=None), tmp_path)
    assert spans(clips) == [(0, 2), (2, 4), (4, 6), (6, 8)]


@pytest.fixture
def plain(ffmpeg):
    return ffmpeg(f"{PICTURE} {H264} -bf 0", "plain.mkv", source=None)


def test_sources_end_their_clips_in_turn(plain, tmp_path):
    clips, _ = cut(plain, tmp_path, clip_seconds=3, turn_at=EPOCH + 1)
    assert spans(clips) == [(0, 1), (1, 4), (4, 7), (7, 8)]


def test_lost_frames_leave_a_gap_between_clips(plain, tmp_path):
    clips, (said,) = cut(plain, tmp_path, lambda p: None if 2.45 < p.seconds < 5 else p)
    assert spans(clips) == [(0, 2), (2, 2.5), (5, 7), (7, 8)]
    assert "+2.6 s" in said.reason


@pytest.mark.parametrize("jump", [-5000, 5000])
def test_a_jump_of_the_cameras_clock_does_not_move_the_wall_clock(plain, tmp_path, jump):
    clips, _ = cut(
        plain, tmp_path, lambda p: replace(p, seconds=p.seconds + jump * (p.seconds >= 3))
    )
    assert spans(clips) == [(0, 2), (2, 3), (3, 5), (5, 7), (7, 8)]


def test_a_stream_without_key_frames_cannot_fill_the_disk(ffmpeg, tmp_path):
    options = "-f lavfi -i testsrc=s=64x48:r=1:d=200 -pix_fmt yuv420p -bf 0 -sc_threshold 0"
    clips, (said,) = cut(ffmpeg(options, "a.mkv", source=None), tmp_path)
    assert spans(clips) == [(0, 123)]
    assert "no key frame" in said.reason


@pytest.mark.parametrize("rate", [0.9998, 1.0002])
def test_a_days_drift_of_the_cameras_clock_is_taken_up_without_a_gap(rate):
    clock, dates = WallClock(0, 10), []
    for start in range(0, 86400, 10):
        clock.observe(TimedPacket(None, start, 0.1, EPOCH + start * rate))
        dates.append(clock.date(start, start + 10))
    assert all(before[1] == after[0] for before, after in pairwise(dates))
    assert dates[-1][1].timestamp() == pytest.approx(EPOCH + 86400 * rate, abs=0.6)
