import sys
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from itertools import starmap

import numpy as np
import psutil
import pytest

from harness.deployment import until
from harness.fixtures import mosaic, write_clip
from harness.services import is_running
from reelcap.bundles.encoders import MAX_CHUNK_FRAMES
from reelcap.errors import BadClip
from reelcap.settings import DecoderSettings
from reelcap.video.decoder_pool import DecoderPool
from reelcap.video.frame_selection import select_frames, thin_evenly
from reelcap.video.protocol import Sampling
from reelcap.video.sampling import Sample, Sampler
from reelcap.video.skipping import Skipper
from reelcap.video.timeline import Timeline
from tests.conftest import CAT, SAMPLES
from tests.frames import SIDE, by_ffmpeg, decode, difference, pictures


@pytest.mark.parametrize(("fps", "stride", "samples"), [(3, None, 10), (1, None, 30), (25, 1, 30)])
def test_slow_video_is_sampled_each_second_unless_told(pool, tmp_path, fps, stride, samples):
    clip = write_clip(tmp_path / "slow.mp4", [mosaic(1)] * 30, fps)
    assert decode(pool, clip, frame_stride=stride)[1].frames_sampled == samples


@pytest.mark.parametrize(
    "name", ["indexed.mp4", "cues.mkv", "no-index.ts", "no-time.h264", "old.avi"]
)
def test_a_window_samples_from_its_own_start(pool, ffmpeg, name):
    clip = ffmpeg("-g 20" + " -c:v libx264 -bf 0" * name.endswith(("ts", "avi")), name)
    ours, facts = pictures(pool, clip, start_seconds=1.0, end_seconds=2.0)
    assert difference(ours, by_ffmpeg(ffmpeg, clip, "eq(n\\,25)+eq(n\\,35)+eq(n\\,45)")) < 0.5
    assert (facts.end_seconds, facts.warnings) == (2, ())


@pytest.mark.parametrize("name", ["late.mp4", "late.mkv", "late.ts"])
def test_a_late_window_is_not_decoded_from_the_start(ffmpeg, name, monkeypatch):
    decoded, frames = [], Timeline.frames
    monkeypatch.setattr(
        Timeline, "frames", lambda *given: (decoded.append(1) or f for f in frames(*given))
    )
    clip, packets = ffmpeg("-vf loop=19:75,scale=96:64,setpts=N/25/TB -g 25", name), []
    with open(clip, "rb") as file:
        sampler = Sampler(file, Sampling(SIDE, 50.0, 51.0), 3600, packets.append)
        assert [sample.time_seconds for sample in sampler.samples()] == pytest.approx(
            [50, 50.4, 50.8]
        )
    assert len(decoded) < 100  # of 1500


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("pyramid.mp4", "-x264-params bframes=7:b-adapt=0:open-gop=1:keyint=24"),
        ("uneven.mkv", "-vf select=gt(sin(n)\\,-0.7) -vsync vfr -x264-params b-adapt=0"),
        ("hevc.mp4", "-c:v libx265 -x265-params log-level=none:b-adapt=0"),
        ("threaded.mp4", "-vf scale=1280:720 -preset veryfast -x264-params b-adapt=0:no-deblock=1"),
    ],
)
def test_skipping_frames_changes_no_sample(ffmpeg, monkeypatch, name, options):
    clip, decoded, decode_packet = ffmpeg(options, name), [], Timeline._decode

    def counted(*given):
        decoded.extend(frames := decode_packet(*given))
        return frames

    def sampled(start_seconds):
        decoded.clear()
        with open(clip, "rb") as file:
            sampler = Sampler(file, Sampling(SIDE, start_seconds), 3600, id)
            samples = [(each.time_seconds, each.picture.tobytes()) for each in sampler.samples()]
        return samples, sampler.facts()

    monkeypatch.setattr(Timeline, "_decode", counted)
    with_skipping, frames_with_skipping = [sampled(1.1), sampled(0)], len(decoded)
    monkeypatch.setattr(Skipper, "suits", lambda codec: False)
    assert with_skipping == [sampled(1.1), sampled(0)]
    assert frames_with_skipping < 0.7 * len(decoded)


def test_a_window_finds_its_place_after_the_clock_starts_again(pool, ffmpeg, tmp_path):
    parts = [
        ffmpeg("-g 20", f"{name}.ts", SAMPLES / f"{name}.mp4")
        for name in ("coffee", "rocket", "cat")
    ]
    (clip := tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    ours, _ = pictures(pool, clip, start_seconds=8.0, end_seconds=8.2)
    assert difference(ours, by_ffmpeg(ffmpeg, parts[2], "eq(n\\,50)")) < 2


def test_times_count_from_the_sound_and_its_length_is_no_sign_of_damage(pool, ffmpeg):
    clip = ffmpeg(f"-itsoffset 5 -i {CAT} -f lavfi -t 11 -i sine -c:v copy", "late.mkv", None)
    facts = decode(pool, clip)[1]
    assert (facts.end_seconds, facts.warnings) == (pytest.approx(8, abs=0.1), ())
    assert decode(pool, clip, start_seconds=6.0, end_seconds=7.0)[1].frames_sampled == 3


def test_past_a_limit_a_video_is_refused_before_it_is_decoded(ffmpeg):
    clip, packets = ffmpeg("-vf setpts=1000*PTS -vsync 0 -g 5", "hour.mkv"), []
    with open(clip, "rb") as file:
        with pytest.raises(BadClip, match="max_duration_seconds"):
            next(Sampler(file, Sampling(SIDE), 2000, packets.append).samples())
        assert len(packets) < 20
        assert list(Sampler(file, Sampling(SIDE, 100.0, 900.0), 2000, packets.append).samples())
    vast = ffmpeg("-frames:v 1 -vf scale=9000:8000 -pix_fmt monob -c:v png", "vast.mov")
    with open(vast, "rb") as file, pytest.raises(BadClip, match="9000x8000"):
        Sampler(file, Sampling(SIDE), 2000, packets.append)


@pytest.mark.parametrize("padding", ["384:400:0:72", "900:256:258:0", "512:384:64:64"])
def test_black_bars_are_cropped(pool, ffmpeg, padding):
    barred = ffmpeg(f"-vf pad={padding} -crf 18", "barred.mp4")
    assert difference(pictures(pool, barred)[0], pictures(pool, CAT)[0]) < 8


def test_a_round_thing_on_black_is_not_cropped(pool, tmp_path):
    y, x = np.mgrid[-96:96, -96:96]
    moon = np.repeat((np.hypot(x, y) < 50)[..., None], 3, 2).astype(np.uint8) * 200
    assert difference(pictures(pool, write_clip(tmp_path / "moon.mp4", [moon]))[0][0], moon) < 3


def chosen(pictures):
    return select_frames(*thin_evenly(starmap(Sample, enumerate(pictures))))


def test_frames_are_chosen_by_shot_and_weighted_by_its_length():
    first, second = (mosaic(seed, SIDE, SIDE) for seed in (1, 2))
    frames, weights = chosen([first] * 300 + [second] * 700)
    is_first = (frames == first).all((1, 2, 3))
    assert len(frames) <= 3
    assert weights.sum() == 1000
    assert weights[is_first].sum() == pytest.approx(300, abs=16)


def test_a_still_needs_one_frame_and_a_busy_clip_a_bounded_number():
    assert len(chosen([mosaic(1, SIDE, SIDE)] * 30)[0]) == 1
    busy = [mosaic(seed, SIDE, SIDE) for seed in range(40)]
    assert 8 <= len(chosen(busy)[0]) <= MAX_CHUNK_FRAMES


@pytest.mark.parametrize(("seconds", "starts"), [(29, [0]), (70, [0, 12, 20])])
def test_only_a_long_clip_is_cut_where_the_edges_stay_in_place(pool, tmp_path, seconds, starts):
    shots = [mosaic(1)] * 12 + [mosaic(2)] * 8 + [mosaic(3)] * (seconds - 20)
    chunks, _ = decode(pool, write_clip(tmp_path / "long.mp4", shots, fps=1), every_sample=False)
    assert [chunk.shot.start_seconds for chunk in chunks] == starts
    assert sum(chunk.weights.sum() for chunk in chunks) == pytest.approx(seconds)


def test_a_cut_off_clip_gives_what_is_there_with_a_warning(pool, ffmpeg):
    clip = ffmpeg("-c copy -movflags faststart", "cut.mp4")
    clip.write_bytes(clip.read_bytes()[:25_000])
    facts = decode(pool, clip)[1]
    assert 0 < facts.frames_sampled < 8
    assert "damaged" in facts.warnings[0]


def test_what_has_no_picture_is_refused_with_the_cause(pool, ffmpeg, tmp_path):
    sound = ffmpeg("-f lavfi -i sine=duration=1", "sound.mp4", source=None)
    cover = ffmpeg("-frames:v 1", "cover.png")
    song = ffmpeg(f"-i {cover} -map 0 -map 1 -c copy -disposition:v attached_pic", "a.m4a", sound)
    (text := tmp_path / "notes.mp4").write_text("not a video at all\n" * 50)
    for path, sampling, cause in [
        (sound, {}, "sound but no picture"),
        (song, {}, "sound but no picture"),
        (text, {}, "not a video"),
        (CAT, {"start_seconds": 60.0}, "window holds no frame"),
    ]:
        with pytest.raises(BadClip, match=cause):
            decode(pool, path, **sampling)


def test_a_playlist_cannot_open_anything_else(pool, tmp_path, media_server, monkeypatch):
    (tmp_path / "private.mp4").write_bytes(CAT.read_bytes())
    monkeypatch.chdir(tmp_path)
    header = "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:3,\n"
    with closing(DecoderPool(DecoderSettings())) as pool_in_folder:
        for text in [
            "ffconcat version 1.0\nfile private.mp4\n",
            f"{header}{media_server.url}\n#EXT-X-ENDLIST\n",
            f"{header}{tmp_path}/private.mp4\n#EXT-X-ENDLIST\n",
        ]:
            (tmp_path / "list.m3u8").write_text(text)
            with pytest.raises(BadClip):
                decode(pool_in_folder, tmp_path / "list.m3u8")
    assert not media_server.requests


@pytest.fixture
def own_pool():
    """A warm pool, and its one decoder process."""
    others = set(psutil.Process().children())
    with closing(DecoderPool(DecoderSettings(decoders=1, decoder_stall_seconds=4))) as pool:
        decode(pool, CAT)
        (process,) = set(psutil.Process().children()) - others
        yield pool, process


def test_a_hung_decoder_is_killed_and_keeps_no_other_clip_waiting(own_pool):
    pool, process = own_pool
    process.suspend()
    with ThreadPoolExecutor() as threads:
        hung = threads.submit(decode, pool, CAT)
        until(lambda: pool._busy_since)
        assert decode(pool, CAT)[1].frames_sampled == 8
        assert hung.exception().code == "decoder_timeout"
    assert not is_running(process)


def test_a_crashed_decoder_fails_its_own_clip_and_is_replaced(own_pool):
    pool, process = own_pool
    process.suspend()
    threading.Timer(0.3, process.kill).start()
    with pytest.raises(BadClip, match="signal 9"):
        decode(pool, CAT)
    assert decode(pool, CAT)[1].frames_sampled == 8


def test_cancelling_kills_the_decoder(own_pool):
    pool, process = own_pool
    (cancelled := threading.Event()).set()
    with pytest.raises(CancelledError):
        decode(pool, CAT, cancelled)
    assert not is_running(process)


@pytest.mark.skipif(sys.platform != "linux", reason="the memory limit needs Linux")
def test_a_decoder_out_of_memory_fails_its_own_clip(ffmpeg):
    huge = ffmpeg("-frames:v 1 -vf scale=8000:8000 -pix_fmt yuvj444p -c:v mjpeg", "huge.mov")
    with closing(DecoderPool(DecoderSettings(decoder_memory_bytes=200 * 2**20))) as pool:
        with pytest.raises(BadClip, match="decoder_memory_bytes"):
            decode(pool, huge)
        assert decode(pool, CAT)[1].frames_sampled == 8


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\nlow.m3u8\n", "HLS or M3U playlist"),
        ("\ufeff#EXTM3U\r\n#EXTINF:3,\r\n0.ts\r\n", "HLS or M3U playlist"),
        ('<?xml version="1.0"?>\n<MPD type="static"></MPD>', "DASH playlist"),
        ("\n<!DOCTYPE html>\n<title>Watch</title>", "web page"),
    ],
)
def test_a_playlist_or_a_page_is_refused_as_what_it_is(pool, tmp_path, text, cause):
    (tmp_path / "download").write_bytes(text.encode())
    with pytest.raises(BadClip, match=cause):
        decode(pool, tmp_path / "download")
