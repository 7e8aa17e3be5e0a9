"""`reelcap watch --spool`, with a real Kafka and a real S3-compatible server."""

import json
import logging
import os
import subprocess
import threading
from pathlib import Path

import psutil
import pytest

from harness.cameras import PASSWORD, Camera, MediaMtx, frame_numbers
from harness.deployment import until
from harness.services import REELCAP, free_ports, is_running
from reelcap.errors import ServiceDown
from reelcap.sources.live.addresses import parse_sources
from reelcap.sources.live.clips import LiveClip, utc
from reelcap.stream import clients, spool
from reelcap.stream.spool_ledger import Ledger
from reelcap.stream.submit import submit, tail
from tests.conftest import needing_services
from tests.sources.test_s3 import server as s3  # noqa: F401
from tests.watching import FPS, footage, watching


def events(deployment):
    records = tail(deployment.kafka, deployment.kafka.input_topic, only_new=False, follow=False)
    return sorted((json.loads(record.value) for record in records), key=lambda e: e["clip_id"])


def test_no_finished_clip_is_lost_to_a_kill_while_kafka_is_down(deploy, ffmpeg, tmp_path):
    deployment, folder = deploy(), tmp_path / "spool"
    down = deployment.environment(kafka_bootstrap=f"127.0.0.1:{free_ports(1)[0]}")
    options = ["--spool", folder, "--labels=cat"]
    with (
        needing_services(),
        MediaMtx(tmp_path / "server") as server,
        Camera(footage(ffmpeg), server, "cam", FPS),
    ):
        source = f"door={server.url('cam')}"
        tight = ["--backlog-bytes=1", "--spool-keep-seconds=0.1"]
        with watching(tmp_path, source, *options, *tight, env=down) as watch:
            until(lambda: len(list(folder.glob("door/*/*.mkv"))) >= 3)
            children = watch.children()
            watch.end(kill=True)
        assert not any(map(is_running, children))
        # This clip stands for one that was finished just before the kill.
        (run,) = folder.glob(".reelcap/reelcap-watch-*")
        (run / LiveClip(utc(0), utc(1), "yard").file_name).write_bytes(b"last")
        finished = {path.name for path in folder.rglob("*.mkv")}

        with watching(tmp_path, source, *options, env=deployment.environment()) as watch:
            until(lambda: len(watch.printed()) > len(finished))
            assert watch.end() == 0
    sent = events(deployment)
    assert finished < {Path(event["uri"]).name for event in sent}
    assert [event["uri"] for event in sent] == sorted(map(str, folder.rglob("*.mkv")))
    assert all(event["labels"] == ["cat"] for event in sent)
    assert PASSWORD not in json.dumps(sent) + watch.said()
    numbers = [number for event in sent[:3] for number in frame_numbers(event["uri"])]
    assert numbers == list(range(numbers[0], numbers[-1] + 1))


def test_an_outage_of_kafka_uses_up_no_threads_or_sockets(tmp_path, monkeypatch):
    used, stop = [], threading.Event()

    def note_use(_):
        used.append(psutil.Process().num_fds() + threading.active_count())
        if len(used) == 12:
            stop.set()
        return 0.01

    # The log records that pytest keeps would hold the connections open.
    monkeypatch.setattr(logging.Logger, "isEnabledFor", lambda *_: False)
    monkeypatch.setattr(spool, "backoff_seconds", note_use)
    monkeypatch.setattr(spool, "_DRAIN_SECONDS", 0)
    monkeypatch.setattr(clients, "TIMEOUT_MS", 100)
    Ledger(tmp_path / ".reelcap").add(LiveClip(utc(0), utc(1), "door"), None)
    os.mkfifo(idle := tmp_path / "idle")
    settings = spool.SpoolSettings(kafka_bootstrap=f"127.0.0.1:{free_ports(1)[0]}")
    spool.Spool(str(tmp_path), settings, {}, print).run(parse_sources([str(idle)]), stop)
    assert used[11] < used[2] + 15


def test_a_worker_returns_the_sources_name_and_times(deploy, ffmpeg, tmp_path):
    deployment = deploy(real=True)
    deployment.start()
    command = [REELCAP, "watch", "door=-", "--spool", tmp_path / "spool"]
    video = footage(ffmpeg).read_bytes()
    subprocess.run(command, input=video, env=deployment.environment(), check=True)
    deployment.wait_for(1)
    (event,), (caption,) = events(deployment), deployment.captions()
    assert caption["metadata"] == event["metadata"]
    assert caption["clip_id"] == f"door/{caption['metadata']['start_time']}"
    assert "cat" in caption["caption"]


@pytest.mark.parametrize("store", ["folder", "s3"])
def test_old_clips_are_removed_once_sent_and_other_files_never(
    store, deploy, ffmpeg, tmp_path, monkeypatch, request
):
    lookalike = f"door/1970-01-01/{LiveClip(utc(0), utc(1), 'door').file_name}"
    if store == "s3":
        server, place = request.getfixturevalue("s3"), "s3://clips/live"
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{server.address}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "owner")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "owner-secret")
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
        server.client.put_object(Bucket="clips", Key=f"live/{lookalike}", Body=b"mine")
    else:
        place = str(tmp_path / "spool")
        Path(place, lookalike).parent.mkdir(parents=True)
        Path(place, lookalike).write_bytes(b"mine")

    def stored():
        if store == "folder":
            return set(map(str, Path(place).glob("door/*/*")))
        listed = server.client.list_objects_v2(Bucket="clips", Prefix="live/")["Contents"]
        return {f"s3://clips/{each['Key']}" for each in listed}

    def submit_once_three_are_stored(settings, batch):
        if len(stored()) < 4 and not sent:
            raise ServiceDown("Kafka is down")
        return submit(settings, batch)

    def seconds_sent():
        clips = [LiveClip.of_file(Path(event.uri).name) for event in sent]
        return sum((clip.end_time - clip.start_time).total_seconds() for clip in clips)

    def feed_and_wait():
        try:
            feed.write_bytes(video)
            until(lambda: seconds_sent() > 2.9 and len(stored()) == 1)
        finally:
            stop.set()

    monkeypatch.setattr(spool, "submit", submit_once_three_are_stored)
    deployment, sent, stop, video = deploy(), [], threading.Event(), footage(ffmpeg).read_bytes()
    settings = spool.SpoolSettings(**dict(deployment.kafka), clip_seconds=1, spool_keep_seconds=0.2)
    os.mkfifo(feed := tmp_path / "feed")
    os.mkfifo(idle := tmp_path / "idle")
    threading.Thread(target=feed_and_wait).start()
    spool.Spool(place, settings, {}, sent.append).run(
        parse_sources([f"door={feed}", str(idle)]), stop
    )
    assert stored() == {f"{place}/{lookalike}"}
    assert seconds_sent() == pytest.approx(3, abs=0.01)
    assert [event["uri"] for event in events(deployment)] == [event.uri for event in sent]
    assert all(event.uri.startswith(f"{place}/door/") for event in sent)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--spool=s3://key:hunter2@clips"], "with no login"),
        (["--spool=spool", "--speech"], "give it to the workers"),
        (["--input-topic=clips"], "needs --spool"),
    ],
)
def test_a_flag_that_cannot_work_is_refused(arguments, cause, tmp_path):
    with watching(tmp_path, "-", *arguments, cwd=tmp_path) as watch:
        assert watch.wait(90) == 2
    assert cause in watch.said()
    assert "hunter2" not in watch.said()
