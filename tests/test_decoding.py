import sys
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing

import av
import numpy as np
import psutil
import pytest

from reelcap.bundle import FRAME_SIDE, MAX_CHUNK_FRAMES
from reelcap.errors import BadClip
from reelcap.settings import DecoderSettings
from reelcap.video.choice import informative_frames
from reelcap.video.chunks import Sampling
from reelcap.video.decoders import DecoderPool
from scripts.deployment import until
from scripts.fixtures import mosaic, write_clip
from scripts.services import is_running
from tests.conftest import CAT


@pytest.fixture(scope="module")
def pool():
    with closing(DecoderPool(DecoderSettings())) as pool:
        yield pool


def decode(pool, path, cancelled=None, on_chunk=None, **sampling):
    chunks = []
    with open(path, "rb") as file:
        sampling = Sampling(**{"every_sample": True} | sampling)
        facts = pool.decode(
            file, sampling, cancelled or threading.Event(), on_chunk or chunks.append
        )
    return chunks, facts


def pictures(pool, path, **sampling):
    chunks, facts = decode(pool, path, **sampling)
    return np.concatenate([chunk.frames_rgb for chunk in chunks]), facts


def difference(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second).mean()


def by_ffmpeg(ffmpeg, path, select="not(mod(n\\,10))"):
    filters = f"select={select},scale={FRAME_SIDE}:{FRAME_SIDE}:flags=bicubic"
    raw = ffmpeg(f"-vf {filters} -vsync 0 -pix_fmt rgb24 -f rawvideo", "frames.rgb", path)
    return np.fromfile(raw, np.uint8).reshape(-1, FRAME_SIDE, FRAME_SIDE, 3)


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("-c copy", "same.mp4"),
        ("-c copy", "late-start.ts"),
        ("-c copy", "no-timestamps.h264"),
        ("-c:v mpeg4 -q:v 3 -bf 2", "b-frames.avi"),
        ("-c:v libvpx -deadline realtime -live 1", "no-duration.webm"),
        ("-vf scale=301:201 -c:v ffv1 -pix_fmt yuv444p10le", "odd-and-deep.mkv"),
    ],
)
def test_every_tenth_frame_matches_the_ffmpeg_command(pool, ffmpeg, encoding, name):
    clip = ffmpeg(encoding, name)
    ours, facts = pictures(pool, clip)
    to_next_frames = difference(ours, by_ffmpeg(ffmpeg, clip, "eq(mod(n\\,10)\\,1)"))
    assert difference(ours, by_ffmpeg(ffmpeg, clip)) < min(1.5, to_next_frames)
    assert (facts.frames_sampled, facts.duration_seconds) == (8, pytest.approx(3, abs=0.1))


@pytest.mark.parametrize(("fps", "stride", "samples"), [(3, None, 10), (1, None, 30), (25, 1, 30)])
def test_slow_video_is_sampled_each_second_unless_told(pool, tmp_path, fps, stride, samples):
    clip = write_clip(tmp_path / "slow.mp4", [mosaic(1)] * 30, fps)
    assert decode(pool, clip, frame_stride=stride)[1].frames_sampled == samples


def test_a_window_samples_from_its_own_start(pool, ffmpeg):
    ours, facts = pictures(pool, CAT, start_seconds=1.0, end_seconds=2.0)
    assert difference(ours, by_ffmpeg(ffmpeg, CAT, "eq(n\\,25)+eq(n\\,35)+eq(n\\,45)")) < 1.5
    assert (facts.end_seconds, facts.duration_seconds) == (2, 3)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_rotated_clip_is_seen_as_a_player_shows_it(pool, ffmpeg, tmp_path, degrees):
    with av.open(CAT) as source, av.open(clip := tmp_path / "phone.mp4", "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(degrees)
        for packet in source.demux():
            packet.stream = stream
            if packet.size:
                target.mux(packet)
    ours, facts = pictures(pool, clip)
    assert difference(ours, by_ffmpeg(ffmpeg, clip)) < 2
    assert (facts.width, facts.height) == ((384, 256) if degrees == 180 else (256, 384))


@pytest.mark.parametrize("padding", ["384:400:0:72", "900:256:258:0", "512:384:64:64"])
def test_black_bars_are_cropped(pool, ffmpeg, padding):
    barred = ffmpeg(f"-vf pad={padding} -crf 18", "barred.mp4")
    assert difference(pictures(pool, barred)[0], pictures(pool, CAT)[0]) < 8


def test_a_round_thing_on_black_is_not_cropped(pool, tmp_path):
    y, x = np.mgrid[-96:96, -96:96]
    moon = np.repeat((np.hypot(x, y) < 50)[..., None], 3, 2).astype(np.uint8) * 200
    assert difference(pictures(pool, write_clip(tmp_path / "moon.mp4", [moon]))[0][0], moon) < 3


def test_frames_are_chosen_by_shot_and_weighted_by_its_length():
    first, second = (mosaic(seed, FRAME_SIDE, FRAME_SIDE) for seed in (1, 2))
    frames, weights = informative_frames([first] * 300 + [second] * 700)
    is_first = (frames == first).all((1, 2, 3))
    assert len(frames) <= 3
    assert weights.sum() == 1000
    assert weights[is_first].sum() == pytest.approx(300, abs=16)


def test_a_still_needs_one_frame_and_a_busy_clip_a_bounded_number():
    assert len(informative_frames([mosaic(1, FRAME_SIDE, FRAME_SIDE)] * 30)[0]) == 1
    busy = [mosaic(seed, FRAME_SIDE, FRAME_SIDE) for seed in range(12)]
    assert len(informative_frames(busy)[0]) == MAX_CHUNK_FRAMES


@pytest.mark.parametrize(("seconds", "starts"), [(29, [0]), (70, [0, 30, 60])])
def test_segments_last_thirty_seconds(pool, tmp_path, seconds, starts):
    clip = write_clip(tmp_path / "long.mp4", map(mosaic, range(seconds)), fps=1)
    chunks, _ = decode(pool, clip, every_sample=False)
    assert [chunk.segment_start_seconds for chunk in chunks] == starts
    assert sum(chunk.weights.sum() for chunk in chunks) == seconds


def test_a_cut_off_clip_gives_what_is_there_with_a_warning(pool, ffmpeg):
    clip = ffmpeg("-c copy -movflags faststart", "cut.mp4")
    clip.write_bytes(clip.read_bytes()[:25_000])
    facts = decode(pool, clip)[1]
    assert 0 < facts.frames_sampled < 8
    assert "damaged" in facts.warnings[0]


def test_what_has_no_picture_is_refused_with_the_cause(pool, ffmpeg, tmp_path):
    sound = ffmpeg("-f lavfi -i sine=duration=1", "sound.mp4", source=None)
    (text := tmp_path / "notes.mp4").write_text("not a video at all\n" * 50)
    for path, sampling, cause in [
        (sound, {}, "sound but no picture"),
        (text, {}, "not a video"),
        (CAT, {"start_seconds": 60.0}, "no frame in the time window"),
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
    huge = ffmpeg("-frames:v 1 -vf scale=8000:8000 -pix_fmt rgba64be -c:v png", "huge.mov")
    with closing(DecoderPool(DecoderSettings(decoder_memory_bytes=300 * 2**20))) as pool:
        with pytest.raises(BadClip, match="decoder_memory_bytes"):
            decode(pool, huge)
        assert decode(pool, CAT)[1].frames_sampled == 8
