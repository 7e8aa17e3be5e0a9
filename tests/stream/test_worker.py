"""Real workers on real Kafka, Triton and Redis."""

import base64
import json
import os
import random
import shutil
import subprocess
import threading
import time

import jsonschema
import pytest
from redis import Redis

from harness import services
from harness.deployment import until
from harness.fixtures import other_bundle, still_clip
from harness.services import REELCAP, ROOT, is_running
from reelcap.settings.services import KafkaSettings
from reelcap.stream import clients
from tests.conftest import CAT, SAMPLES, lacking, needing_services


def cat(clip_id="cat", **fields):
    return {"clip_id": clip_id, "uri": str(CAT), **fields}


def validate(messages, name):
    schema = json.loads((ROOT / "schemas" / f"{name}.json").read_text())
    for message in messages:
        jsonschema.validate(message, schema)


def test_submitted_clips_get_the_captions_that_the_library_gives(deploy, captioner):
    deployment = deploy(real=True)
    deployment.start()
    assert deployment.run("submit", SAMPLES).stdout.split() == ["cat", "coffee", "rocket"]
    lines = deployment.run("tail", "--json", "--count", 3).stdout.splitlines()
    validate(results := list(map(json.loads, lines)), "caption_event")
    for result in results:
        expected = captioner.caption(result["uri"]).model_dump()
        assert (result["caption"], result["tags"]) == (expected["caption"], expected["tags"])
    assert (
        f"cat: {captioner.caption(CAT).caption}\n" in deployment.run("tail", "--no-follow").stdout
    )


def test_every_odd_record_has_its_outcome_and_the_worker_goes_on(deploy):
    deployment = deploy(partitions=1, real=True, topic_config={"max.message.bytes": "200000"})
    metadata = {"big": 2**80, "text": "ж\n", "none": None, "list": [1.5]}
    records = {
        b"": "invalid_event",
        b"\xff\x00 no JSON": "invalid_event",
        b"[1]": "invalid_event",
        b"[" * 5000: "invalid_event",
        b'{"clip_id": "\\ud800", "uri": "x"}': "invalid_event",
        b'{"clip_id": "nan", "uri": "x", "metadata": NaN}': "invalid_event",
        b'{"clip_id": "types", "uri": "http://a:secret@b/c", "tags": "dog"}': "invalid_event",
        b'{"clip_id": "outside", "uri": "/outside.mp4"}': "source_forbidden",
        json.dumps(cat("junk", uri=str(SAMPLES / "README.md"))).encode(): "not_a_video",
        json.dumps(cat("huge", metadata="m" * 199_000)).encode(): "result_too_large",
    }
    deployment.send(*records, partition=0)
    deployment.send(
        b"\0\0\0\0\x07" + json.dumps(cat("framed")).encode()
    )  # As for a schema registry.
    deployment.send(
        b"\xef\xbb\xbf" + json.dumps(cat(metadata=metadata, tags=None, unknown=1)).encode(),
        key=b"own key",
        headers=[("traceparent", b"00-ab"), ("authorization", b"secret")],
    )
    replica = deployment.start()
    deployment.wait_for(len(records) + 2)

    letters = sorted(deployment.dead_letters(), key=lambda letter: letter["source"]["offset"])
    validate(letters, "clip_failure")
    assert [letter["error"]["code"] for letter in letters] == list(records.values())
    assert [letter["source"]["offset"] for letter in letters] == list(range(len(records)))
    assert base64.b64decode(letters[1]["record_base64"]) == b"\xff\x00 no JSON"
    assert (letters[6]["clip_id"], letters[6]["uri"]) == ("types", "http://b/c")
    assert "tags" in letters[6]["error"]["message"]
    assert (letters[-1]["clip_id"], letters[-1]["record_base64"]) == ("huge", None)
    captions = [r for r in deployment.records if r.topic == deployment.kafka.output_topic]
    framed, caption = sorted(captions, key=lambda record: record.key)
    assert json.loads(framed.value)["clip_id"] == "framed"
    assert (caption.key, caption.headers) == (b"own key", [("traceparent", b"00-ab")])
    assert json.loads(caption.value)["metadata"] == metadata
    assert "secret" not in replica.said()


def test_input_in_any_codec_is_read_on_numpy_2_and_aborted_input_is_not(deploy):
    if not (numpy2 := ROOT / ".venv" / "numpy2").exists():
        lacking("numpy 2 is not installed; run `make test`")
    deployment = deploy(partitions=1, real=True)
    codecs = ["gzip", "lz4", "snappy", "zstd"]
    for codec in ["aborted", *codecs]:
        options = {"compression_type": codec} if codec in codecs else {}
        producer = clients.producer(deployment.kafka, transactional_id=codec, **options)
        producer.init_transactions()
        producer.begin_transaction()
        event = json.dumps(cat(codec, metadata="m" * 2000)).encode()
        producer.send(deployment.kafka.input_topic, event).get()
        producer.commit_transaction() if options else producer.abort_transaction()
        producer.close()
    replica = deployment.start(["env", f"PYTHONPATH={numpy2}", REELCAP, "worker"])
    deployment.wait_for(4)
    assert sorted(caption["clip_id"] for caption in deployment.captions()) == codecs
    libraries = " ".join(mapped.path for mapped in replica.memory_maps())
    assert "numpy2" in libraries
    assert "libtorch" not in libraries


def test_a_thousand_bad_clips_do_not_pause_but_an_unmounted_root_does(deploy, tmp_path):
    root = tmp_path / "root"
    deployment = deploy(real=True, media_roots=f"{SAMPLES},{root}")
    replica = deployment.start()
    deployment.send(*(cat(f"gone-{n}", uri=str(SAMPLES / f"{n}.mp4")) for n in range(1000)))
    deployment.wait_for(1000)
    assert "paused" not in replica.said()

    deployment.send(cat(uri=str(root / "cat.mp4")))
    until(lambda: "paused" in replica.said())
    time.sleep(1.5)
    shutil.copytree(SAMPLES, tmp_path / "mount").rename(root)
    deployment.wait_for(1001)
    assert len(deployment.captions()) == 1
    assert replica.said().count("cannot read the media root") == 1


def test_every_mutated_file_and_event_gets_its_one_result(deploy, ffmpeg, tmp_path):
    draw, count = random.Random(4), int(os.environ.get("MUTATIONS", "150"))

    def mutated(original):
        data = bytearray(original)
        for _ in range(draw.choice([1, 3, 20])):
            # Mostly in the headers at either end, where a change does most.
            at = draw.choice([1, -1]) * draw.randrange(min(len(data), draw.choice([300, 10**9])))
            data[at : at + draw.choice([1, 1, 1, 50]) or None] = draw.randbytes(
                draw.choice([0, 1, 1, 1])
            )
            data = data or bytearray(b"x")
        return bytes(data)

    suffixes = ["mp4", "mkv", "ts", "avi", "webm", "gif", "flv", "h264"]
    clips = [ffmpeg("-frames:v 12 -vf scale=64:48", f"small.{suffix}") for suffix in suffixes]
    deployment = deploy(real=True, source_retry_seconds=1)
    for index in range(count):
        (path := tmp_path / f"mutant-{index}").write_bytes(mutated(draw.choice(clips).read_bytes()))
        event = cat(str(index), uri=str(path), start_seconds=draw.choice([0, 0.1]), tags=["cat"])
        deployment.send(event, mutated(json.dumps(event).encode()))
    replica = deployment.start()
    deployment.wait_for(2 * count, seconds=90 + count)
    assert (len(deployment.records), replica.poll()) == (2 * count, None)
    assert len(deployment.captions()) > count / 10
    codes = {letter["error"]["code"] for letter in deployment.dead_letters()}
    assert not codes & {"decoder_crashed", "decoder_timeout", "crash_loop"}
    assert "Traceback" not in replica.said()


def test_a_tombstone_clears_outside_tags_and_is_passed_on(deploy, redis):
    deployment, client = deploy(real=True), Redis(port=redis.port)
    client.zadd("reelcap:tags:deleted", {"dog": 1})
    deployment.send(None, key=b"deleted")
    deployment.start()
    deployment.wait_for(2)
    assert not client.exists("reelcap:tags:deleted")
    assert {(r.topic, r.key, r.value) for r in deployment.records} == {
        (deployment.kafka.output_topic, b"deleted", None),
        (deployment.kafka.dead_topic, b"deleted", None),
    }


@pytest.mark.parametrize("kill", [False, True], ids=["SIGTERM", "SIGKILL"])
def test_a_worker_that_ends_in_mid_work_leaves_nothing(deploy, tmp_path, media_server, kill):
    (temporary := tmp_path / "tmp").mkdir()
    deployment = deploy(real=True, allowed_hosts=media_server.host)
    shared_memory = set(os.listdir("/dev/shm"))
    replica = deployment.start(["env", f"TMPDIR={temporary}", REELCAP, "worker"])
    starts = [index / 25 + kill / 100 for index in range(20)]
    deployment.send(*(cat(str(s), uri=media_server.url, start_seconds=s) for s in starts))
    until(lambda: len(media_server.requests) > 3)
    children = replica.children()
    replica.kill() if kill else replica.terminate()
    assert replica.wait() == (-9 if kill else 0)
    until(lambda: not any(map(is_running, children)), seconds=10)
    assert children
    assert not list(temporary.iterdir())
    left = set(os.listdir("/dev/shm")) - shared_memory
    assert all(name.startswith("reelcap_triton_") for name in left)  # of other tests' servers


def test_old_and_new_bundles_are_served_together(deploy, bundle, model_store, tmp_path):
    new = other_bundle(tmp_path / "new")
    deployment = deploy(real=True)
    deployment.start()
    upgraded = deployment.start(model=new.folder)
    until(lambda: f"bundle {new.version}" in upgraded.said().partition("waiting")[2])
    shutil.copytree(new.folder, model_store / "new")
    deployment.wait_for_group(2)
    for partition in range(2):
        deployment.send(cat(uri=str(still_clip(tmp_path, 900))), partition=partition)
    deployment.wait_for(2)
    says_a = {
        result["model_version"]: any("a" in a["caption"].split() for a in result["alternatives"])
        for result in deployment.captions()
    }
    assert says_a == {bundle.version: True, new.version: False}


def test_a_clip_that_keeps_killing_triton_becomes_a_dead_letter(deploy, tmp_path, media_server):
    def die_on_the_next_call():
        (model,) = [p for p in serve.process.children(True) if "frame_encoder" in str(p.cmdline())]
        model.suspend()
        threading.Timer(1.5, model.kill).start()

    media_server.on_request = die_on_the_next_call
    with needing_services(), services.triton(tmp_path / "triton") as serve:
        deployment = deploy(real=True, triton_url=serve.address, allowed_hosts=media_server.host)
        deployment.send(cat("poison", uri=media_server.url, start_seconds=2.123), partition=0)
        deployment.send(cat("innocent", uri=str(still_clip(tmp_path, 901))), partition=1)
        deployment.start()
        deployment.wait_for(2, seconds=300)
    (letter,) = deployment.dead_letters()
    assert (letter["clip_id"], letter["error"]["code"]) == ("poison", "crash_loop")
    assert len(media_server.requests) == 5


def test_missing_topics_are_made_with_24_partitions(kafka):
    options = ["--kafka-bootstrap", kafka.address, "--input-topic", "made.on.demand"]
    subprocess.run([REELCAP, "submit", CAT, *options], check=True)
    with clients.admin(KafkaSettings(kafka_bootstrap=kafka.address)) as admin:
        assert len(admin.describe_topics(["made.on.demand"])[0]["partitions"]) == 24
