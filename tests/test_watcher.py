"""Live sources captioned in process, from a real MediaMTX and from pipes."""

import os
import signal
import tempfile
import threading
import time
from contextlib import closing, suppress
from itertools import pairwise

import psutil
import pytest
import trustme

import reelcap
from harness.cameras import PASSWORD, Camera, MediaMtx
from harness.deployment import until
from harness.services import free_ports, is_running
from tests.conftest import needing_services
from tests.watching import FPS, footage, watching


@pytest.fixture
def server(tmp_path, ffmpeg):
    authority, pem = trustme.CA(), tmp_path / "server.pem"
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    tls = {"rtspEncryption": "optional", "rtspServerKey": str(pem), "rtspServerCert": str(pem)}
    with (
        needing_services(),
        MediaMtx(tmp_path / "server", tls) as server,
        Camera(footage(ffmpeg), server, "cam", FPS),
    ):
        yield server


def test_each_protocol_is_captioned_through_a_restart_with_its_gap_and_no_password(
    server, tmp_path
):
    protocols = ["rtsp", "rtsps", "rtmp", "hls", "srt"]
    sources = [f"{name}={server.url('cam', name)}" for name in protocols]
    sources += [f"typo={server.url('cam', password=PASSWORD + 'x')}", f"absent={server.url('no')}"]
    sources.append(f"closed=rtsp://a:{PASSWORD}@127.0.0.1:{free_ports(1)[0]}/cam")
    environment = os.environ | {
        "REELCAP_WATCH_SOURCES": " ".join(sources),
        "SSL_CERT_FILE": str(tmp_path / "authority.pem"),
        "TMPDIR": str(tmp_path),
    }
    # With no room for a backlog, a slow machine drops clips where it would fall behind.
    with watching(tmp_path, "--backlog-bytes=1", env=environment) as watch:
        until(lambda: all(map(watch.printed, protocols)) and "giving up" in watch.said(), 300)
        children = watch.children(recursive=True)
        for child in children:
            with suppress(psutil.NoSuchProcess):
                assert PASSWORD not in str(child.cmdline())
        server.stop()
        until(lambda: all(f"{name}: the stream" in watch.said() for name in protocols))
        time.sleep(1)
        server.start().wait()
        until(lambda: all(f"{name}: video is coming again" in watch.said() for name in protocols))
        watch.terminate()
        assert watch.wait(90) == 0

    for name in protocols:
        results = [reelcap.CaptionEvent(**result) for result in watch.printed(name)]
        assert all(
            result.clip_id == f"{name}/{result.metadata['start_time']}" for result in results
        )
        assert any("cat" in str(result.caption) for result in results)
        spans = [result.metadata for result in results]
        spans += [gap for gap in watch.gaps() if gap["source"] == name]
        assert any(span.get("reason", "").startswith("the stream") for span in spans)
        spans.sort(key=lambda span: span["start_time"])
        assert all(before["end_time"] == after["start_time"] for before, after in pairwise(spans))
    said = watch.said()
    assert "typo: the login was refused" in said
    assert "absent: the server has no such stream" in said
    assert "closed: the connection was refused" in said
    assert PASSWORD not in said + watch.output.read_text()
    assert not any(map(is_running, children))
    assert not list(tmp_path.glob("reelcap-watch-*"))


def test_an_unknown_certificate_is_refused_unless_that_check_is_turned_off(server, caplog):
    stop, url = threading.Event(), server.url("cam", "rtsps")
    results = reelcap.watch(url, stop=stop, on_gap=(gaps := []).append, clip_seconds=1)
    threading.Thread(target=lambda: until(lambda: "trying" in caplog.text) and stop.set()).start()
    assert not list(results)
    assert "certificate" in gaps[0].reason
    with closing(reelcap.watch(url, clip_seconds=1, verify_tls=False)) as results:
        assert next(results).uri == f"rtsps://127.0.0.1:{server.ports['rtsps']}/cam"


def test_a_killed_recorder_is_replaced_and_a_frozen_one_holds_up_no_other(server):
    sources, gaps = [f"{name}={server.url('cam')}" for name in "ab"], []
    with closing(reelcap.watch(sources, on_gap=gaps.append, clip_seconds=1)) as results:
        seen = set()
        until(lambda: seen.add(next(results).metadata["source"]) or len(seen) == 2)
        children = filter(is_running, psutil.Process().children())
        frozen, killed = [each for each in children if "recorder_process" in str(each.cmdline())]
        frozen.suspend()
        killed.kill()
        after = next(result for result in results if result.metadata["gap_seconds"])
        frozen.resume()
    assert [gap.seconds for gap in gaps if gap.reason == "the recorder crashed"] == [
        after.metadata["gap_seconds"]
    ]


def test_sigterm_captions_the_clip_in_hand_and_exits_0(ffmpeg, tmp_path):
    reading, writing = os.pipe()
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with (
        watching(tmp_path, "-", "--clip-seconds=10", stdin=reading, env=environment) as watch,
        open(writing, "wb") as pipe,
    ):
        os.close(reading)
        pipe.write(footage(ffmpeg, 19).read_bytes())
        pipe.flush()
        until(watch.printed)
        watch.send_signal(signal.SIGTERM)
        assert watch.wait(90) == 0
    first, last = watch.printed("stdin")
    assert first["video"]["duration_seconds"] == pytest.approx(10, abs=0.11)
    assert last["metadata"]["start_time"] == first["metadata"]["end_time"]
    assert "cat" in last["caption"]


def test_a_slow_reader_loses_only_clips_that_are_reported(ffmpeg, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[footage(ffmpeg, 30).read_bytes()]).start()
    gaps = []
    results = reelcap.watch(f"a={pipe}", on_gap=gaps.append, clip_seconds=1, backlog_bytes=1)
    kept = [next(results)]
    until(lambda: len(gaps) >= 20)
    assert len(list(tmp_path.glob("reelcap-watch-*/*.mkv"))) <= 5
    kept += results
    assert len(kept) + len(gaps) == 30
    assert {gap.reason.partition(",")[0] for gap in gaps} == {"dropped"}


def test_a_pipe_without_video_is_an_error_that_says_so(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["no video\n" * 100]).start()
    with pytest.raises(reelcap.ReelcapError, match=r"could not watch .*pipe it as MPEG-TS"):
        list(reelcap.watch(pipe))
