"""A source with no end is refused early, and a file with no stated length is not."""

import itertools
import time

import pytest

from reelcap.errors import BadClip
from reelcap.sources import endless
from reelcap.sources.opener import SourceOpener
from tests.conftest import CAT
from tests.sources.conftest import read

LIVE_FORMATS = {
    "a.ts": "-c copy",
    "a.flv": "-c copy",
    "a.mjpeg": "-t 1 -s 64x48",
    "live.mkv": "-c copy -live 1",
    "fragments.mp4": "-c copy -movflags frag_keyframe+empty_moov",
}


@pytest.fixture(autouse=True)
def short_limits(monkeypatch):
    monkeypatch.setattr(endless, "MAX_SECONDS", 0.1)
    monkeypatch.setattr(endless, "MAX_BYTES", 2**20)


def slowly(body, pause_seconds=0.02):
    for start in range(0, len(body), len(body) // 10):
        yield body[start : start + len(body) // 10]
        time.sleep(pause_seconds)


def refusal(url, sources=None):
    with pytest.raises(BadClip, match="`reelcap watch`") as caught:
        read(sources or SourceOpener(), url)
    return caught.value.code


@pytest.mark.parametrize("name", LIVE_FORMATS)
def test_a_slow_stream_is_refused(origin, ffmpeg, name):
    body = ffmpeg(LIVE_FORMATS[name], name).read_bytes()

    def blocks():
        yield body
        while True:
            time.sleep(0.02)
            yield bytes(188)

    origin.intercept = lambda request: request.stream(blocks())
    assert refusal(origin.url(name)) == "unsupported_source"


@pytest.mark.parametrize("budget_bytes", [1000, 2**30])
@pytest.mark.parametrize("block", [b"G" * 2**16, CAT.read_bytes()], ids=["ts", "looped mp4"])
def test_a_fast_stream_is_refused_and_leaves_nothing(
    origin, copies, monkeypatch, block, budget_bytes
):
    monkeypatch.setattr(endless, "MAX_SECONDS", 3600)
    origin.intercept = lambda request: request.stream(itertools.repeat(block))
    sources = SourceOpener(budget_bytes=budget_bytes)
    assert refusal(origin.url("live"), sources) == "unsupported_source"
    assert origin.sent_bytes < 50 * 2**20
    assert not copies()


@pytest.mark.parametrize(
    "head",
    [
        b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=a\r\n\r\n",
        b"HTTP/1.0 200 OK\r\nicy-name: radio\r\n\r\n",
        b"ICY 200 OK\r\n\r\n",
    ],
)
def test_a_stream_that_says_so_is_refused_at_once(origin, head):
    origin.intercept = lambda request: request.wfile.write(head)
    assert refusal(origin.url("live")) == "unsupported_source"


def test_live_uris_and_playlists_point_to_watch(origin):
    for scheme in ("rtsp", "RTMP", "srt"):
        assert refusal(f"{scheme}://{origin.host}/live") == "unsupported_source"
    assert refusal(origin.put("a.m3u8", b"#EXTM3U\n#EXTINF:2,\n1.ts\n")) == "not_a_video"


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_finished_file_may_come_slowly_with_no_length(origin, ffmpeg, name):
    body = ffmpeg("-c copy", name).read_bytes()
    origin.intercept = lambda request: request.stream(slowly(body))
    assert read(SourceOpener(), origin.url(name)) == body


def test_a_recording_of_a_stream_with_no_length_is_read(origin, ffmpeg, monkeypatch):
    url = origin.put("a.ts", body := ffmpeg("-c copy", "a.ts").read_bytes())
    origin.intercept = lambda request: not request.headers["Range"] and request.stream(slowly(body))
    assert read(SourceOpener(), url) == body  # The reply to a range states its size.
    origin.intercept = lambda request: request.stream(slowly(body), {"ETag": '"1"'})
    assert read(SourceOpener(), url, is_window=True) == body
    monkeypatch.setattr(endless, "MAX_SECONDS", 3600)
    origin.intercept = lambda request: request.stream(slowly(body, 0))
    assert read(SourceOpener(), url) == body
