"""Decoders read one shared copy, and of a large file fetch only the parts that they need."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from harness.deployment import until
from reelcap.errors import TryAgain
from reelcap.settings import DecoderSettings
from reelcap.sources import remote_file
from reelcap.sources.opener import SourceOpener
from reelcap.video.decoder_pool import DecoderPool
from reelcap.video.protocol import Sampling, SoundRequest
from tests.conftest import CAT
from tests.sources.conftest import RUNNING

LONG = "-f lavfi -i testsrc2=s=160x120:d=60:r=10 -f lavfi -i sine=d=60:r=16000"
LONG += " -c:v mpeg4 -q:v 1 -qmin 1 -g 1 -c:a mp2 -b:a 32k"


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(remote_file, "LARGE_BYTES", 2**20)
    monkeypatch.setattr(remote_file, "BLOCK_BYTES", 2**16)


def decoded(pool, sources, uri, start=30):
    chunks, sound = [], []
    with sources.open(str(uri), RUNNING, is_window=True) as media:
        facts = pool.decode(media.file, Sampling(32, start, start + 2), RUNNING, chunks.append)
        pool.decode_sound(media.file, SoundRequest(start, start + 2), RUNNING, sound.append)
    return facts, [each.frames_rgb.tobytes() for each in chunks], [s.tobytes() for s in sound]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_a_window_of_a_large_file_fetches_only_its_parts(pool, origin, ffmpeg, name):
    path = ffmpeg(LONG, name, source=None)
    url = origin.put(name, path.read_bytes())
    assert decoded(pool, SourceOpener(), url) == decoded(pool, SourceOpener(), path)
    share = origin.sent_bytes / path.stat().st_size
    assert share == pytest.approx(1, abs=0.01) if name == "a.ts" else share < 0.35


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_decoders_of_one_copy_do_not_disturb_each_other(pool, origin, ffmpeg, copies, takes_ranges):
    path, sources, starts = ffmpeg(LONG, "a.mp4", source=None), SourceOpener(), range(1, 58, 16)
    url, origin.takes_ranges = origin.put("a.mp4", path.read_bytes()), takes_ranges
    with ThreadPoolExecutor(4) as threads:
        shared = list(threads.map(lambda start: decoded(pool, sources, url, start), starts))
    assert shared == [decoded(pool, sources, path, start) for start in starts]
    assert copies() == [path.stat().st_size]


@pytest.mark.parametrize("fault", ["changed", "503"])
def test_a_part_that_cannot_be_fetched_is_not_taken_for_damage(pool, origin, ffmpeg, fault):
    body, sources = ffmpeg(LONG, "a.mp4", source=None).read_bytes(), SourceOpener()
    url = origin.put("a.mp4", body)

    def fail_midway(request):
        if len(origin.requests) == 4:
            return request.answer(503) if fault == "503" else not origin.put("a.mp4", body + b"\0")
        return False

    origin.intercept = fail_midway
    with pytest.raises(TryAgain, match=fault):
        decoded(pool, sources, url)
    assert not decoded(pool, sources, url)[0].warnings


def test_a_decoder_that_waits_for_a_host_holds_up_no_other(origin, ffmpeg, monkeypatch):
    monkeypatch.setattr("reelcap.video.decoder_pool._SLOW_SECONDS", 3600)
    url = origin.put("a.mp4", ffmpeg(LONG, "a.mp4", source=None).read_bytes())
    release = threading.Event()
    origin.intercept = lambda _: len(origin.requests) > 2 and not release.wait()
    with closing(DecoderPool(DecoderSettings(decoders=1))) as pool, ThreadPoolExecutor() as threads:
        waiting = threads.submit(decoded, pool, SourceOpener(), url)
        until(lambda: len(origin.requests) > 2)
        assert decoded(pool, SourceOpener(), CAT, start=0)[0].frames_sampled
        assert not waiting.done()
        release.set()
        assert waiting.result()[0].frames_sampled
