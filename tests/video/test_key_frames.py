"""`keyframes_only` and stills decode only what their frames need."""

import threading

import numpy as np
import pytest

from harness.fixtures import mosaic, write_clip
from reelcap import ClipEvent
from reelcap.cli.clip_lists import listed_clips
from reelcap.errors import BadClip
from reelcap.video.protocol import Sampling, StillsRequest
from reelcap.video.sampling import Sampler
from reelcap.video.stills import stills
from reelcap.video.timeline import Timeline
from tests.conftest import CAT, SAMPLES
from tests.frames import SIDE, by_ffmpeg, decode, difference

# The brightness of each frame tells its time.
RAMP = "-f lavfi -i color=s=64x48:r=25:d=12,geq=lum=16+18*T:cb=128:cr=128 -pix_fmt yuv420p"
X264 = "-c:v libx264 -qp 8 -x264-params scenecut=0:b-adapt=0"


def time_in(picture):
    return picture.mean() * 219 / 255 / 18


@pytest.fixture
def decoded(monkeypatch):
    """Collects the packets that reach the codec."""
    packets, decode_packet = [], Timeline._decode

    def counted(timeline, packet):
        packets.extend([packet] if packet else [])
        return decode_packet(timeline, packet)

    monkeypatch.setattr(Timeline, "_decode", counted)
    return packets


def sampled(clip, max_seconds=3600, **window):
    with open(clip, "rb") as file:
        sampler = Sampler(file, Sampling(SIDE, keyframes_only=True, **window), max_seconds, id)
        return list(sampler.samples()), sampler.facts()


def check_times(samples, expected):
    assert [sample.time_seconds for sample in samples] == pytest.approx(expected, abs=0.13)
    assert [time_in(sample.picture) for sample in samples] == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("closed.mp4", X264),
        ("open.mkv", f"{X264}:open-gop=1"),
        ("broadcast.ts", X264),
        ("no-time.h264", X264),
        ("old.avi", "-c:v libx264 -qp 8 -x264-params scenecut=0"),
        ("dvd.mpg", "-c:v mpeg2video -q 2 -sc_threshold 1000000000"),
        ("open-hevc.mp4", "-c:v libx265 -x265-params log-level=none:scenecut=0"),
        ("vp9.webm", "-deadline realtime"),
    ],
)
def test_only_key_frames_are_decoded(ffmpeg, decoded, name, options):
    clip = ffmpeg(f"{RAMP} -g 50 {options}", name, None)
    samples, facts = sampled(clip)
    check_times(samples, [0, 2, 4, 6, 8, 10])
    assert len(decoded) == facts.frames_sampled == 6
    assert (facts.duration_seconds, facts.warnings) == (pytest.approx(12, abs=0.1), ())
    samples, facts = sampled(clip, start_seconds=3.0, end_seconds=9.0)
    check_times(samples, [4, 6, 8])
    assert facts.end_seconds == 9
    check_times(sampled(clip, start_seconds=6.5, end_seconds=7.5)[0], [7])


def test_key_frames_are_those_that_ffmpeg_gives(ffmpeg):
    clip = ffmpeg("-g 30 -sc_threshold 0", "cat.mp4")
    ours = np.stack([sample.picture for sample in sampled(clip)[0]])
    assert difference(ours, by_ffmpeg(ffmpeg, clip, "key")) < 0.5


@pytest.mark.parametrize(
    ("name", "options"), [("one-key.mp4", f"{X264} -g 999"), ("moving.gif", "-pix_fmt gray")]
)
def test_frames_are_added_where_key_frames_are_far_apart(ffmpeg, decoded, name, options):
    check_times(sampled(ffmpeg(f"{RAMP} {options}", name, None))[0], [0, 2.5, 5, 7.5])
    assert len(decoded) < 200  # of 300


def test_a_short_clip_is_not_judged_by_its_first_frame_alone(ffmpeg):
    check_times(sampled(ffmpeg(f"{RAMP} {X264} -t 4", "short.mp4", None))[0], [0, 2])


@pytest.mark.parametrize(("stride", "step"), [(None, 0.96), (75, 3)])
def test_all_intra_video_is_thinned(ffmpeg, decoded, stride, step):
    samples, _ = sampled(ffmpeg(f"{RAMP} {X264} -g 1", "intra.mp4", None), frame_stride=stride)
    check_times(samples, np.arange(0, 12, step))
    assert len(decoded) == len(samples)


def test_intra_refresh_is_decoded_through(ffmpeg):
    options = "-vf loop=5:75,scale=320:240 -g 50 -x264-params intra-refresh=1:scenecut=0"
    samples, facts = sampled(ffmpeg(options, "refresh.mp4"))
    assert len(samples) >= 6
    assert facts.warnings == ()
    assert max(difference(sample.picture, samples[0].picture) for sample in samples) < 35


def test_what_an_edit_list_hides_is_not_sampled(ffmpeg):
    whole = ffmpeg(f"{RAMP} {X264} -g 50", "whole.mp4", None)
    samples, _ = sampled(ffmpeg(f"-ss 3 -i {whole} -c copy", "trimmed.mp4", None))
    assert [sample.time_seconds for sample in samples] == pytest.approx([1, 3, 5, 7])
    assert time_in(samples[0].picture) == pytest.approx(4, abs=0.2)


def test_a_held_frame_weighs_as_long_as_it_is_shown(ffmpeg):
    clip = ffmpeg(f"{RAMP} -vf select=eq(n\\,0)+eq(n\\,25)+eq(n\\,299) -vsync vfr", "a.mkv", None)
    shown = [time_in(sample.picture) for sample in sampled(clip)[0]]
    assert shown[:4] == pytest.approx([0, 1, 1, 1], abs=0.2)


@pytest.mark.parametrize("name", ["still.jpg", "still.png", "still.webp"])
def test_a_picture_is_one_sample(pool, ffmpeg, name):
    picture = ffmpeg("-frames:v 1", name)
    assert decode(pool, picture, keyframes_only=True)[1] == decode(pool, picture)[1]
    with open(picture, "rb") as file:
        assert len(pool.stills(file, StillsRequest((0.01, 5), 64), threading.Event())) == 2


def test_limits_damage_and_empty_windows_are_still_reported(ffmpeg):
    with pytest.raises(BadClip, match="max_duration_seconds"):
        sampled(ffmpeg(f"{RAMP} {X264} -g 50", "no-length.h264", None), max_seconds=7)
    with pytest.raises(BadClip, match="window holds no frame"):
        sampled(CAT, start_seconds=60.0)
    clip = ffmpeg("-c copy -movflags faststart", "cut.mp4")
    clip.write_bytes(clip.read_bytes()[:25_000])
    assert "damaged" in sampled(clip)[1].warnings[0]


def test_scenes_and_their_bound_hold_on_key_frames(captioner, ffmpeg):
    inputs = " ".join(f"-stream_loop 5 -i {SAMPLES / name}.mp4" for name in ("cat", "rocket"))
    graph = "[0]scale=192:128,setsar=1[a];[1]scale=192:128,setsar=1[b];[a][b]concat"
    clip = ffmpeg(f"{inputs} -filter_complex {graph} -g 50 -preset veryfast", "two.mp4", None)
    event = ClipEvent(clip_id="two", uri=str(clip), keyframes_only=True)
    first, second = captioner.caption(event).segments
    assert "cat" in first.caption
    assert second.start_seconds == pytest.approx(18, abs=2)
    bounded = captioner.caption(event.model_copy(update={"max_segment_seconds": 1.5})).segments
    assert max(each.end_seconds - each.start_seconds for each in bounded) < 1.51


@pytest.mark.parametrize(("slack", "shown", "packets"), [(0, [1, 8.4], 45), (0.5, [1, 8], 30)])
def test_stills_decode_from_the_key_frame_before(ffmpeg, decoded, slack, shown, packets):
    with open(ffmpeg(f"{RAMP} {X264} -g 50", "ramp.mp4", None), "rb") as file:
        request = StillsRequest((1, 8.4), 512, slack)
        pictures = list(stills(lambda sampling: Sampler(file, sampling, 3600, id), request))
    assert list(map(time_in, pictures)) == pytest.approx(shown, abs=0.25)
    assert len(decoded) <= packets


@pytest.mark.parametrize("name", ["slow.mp4", "slow.mkv", "slow.ts"])
def test_a_still_is_the_very_frame_on_screen(pool, ffmpeg, name):
    clip = ffmpeg(f"{RAMP} -vf fps=1:round=up {X264} -g 9", name, None)
    with open(clip, "rb") as file:
        times = (0.9, 1, 2.5, 3.5, 4.2, 6.9, 7, 8.9, 9, 10.5)
        pictures = pool.stills(file, StillsRequest(times, 64), threading.Event())
    assert [round(time_in(picture)) for picture in pictures] == list(map(int, times))


def test_stills_seek_and_past_the_end_give_the_last_frame(pool, tmp_path):
    clip = write_clip(tmp_path / "long.mp4", [mosaic(n // 30, 64, 64) for n in range(90)], fps=1)
    with open(clip, "rb") as file:
        pictures = pool.stills(file, StillsRequest((5, 45, 75, 500), 64), threading.Event())
    for picture, seed in zip(pictures, [0, 1, 2, 2], strict=True):
        assert difference(picture, mosaic(seed, 64, 64)) < 8


def test_a_clip_list_carries_the_field(tmp_path):
    (listing := tmp_path / "clips.csv").write_text("uri,keyframes_only\na.mp4,true\nb.mp4,\n")
    assert [clip.get("keyframes_only") for clip in listed_clips(listing)] == [True, None]
