"""What an operator sees: probes, metrics, logs, alerts, the doctor and backfills."""

import json
import re
import shutil
import subprocess
import sys

import urllib3
import yaml
from prometheus_client.parser import text_string_to_metric_families
from redis import Redis

from harness import services
from harness.deployment import until
from harness.fixtures import other_bundle
from harness.services import HOST, ROOT, free_ports
from harness.speech import speak, write_video
from reelcap.errors import ServiceDown
from reelcap.stream import clients
from reelcap.stream.health import STUCK_SECONDS, Health, Status
from tests.conftest import CAT, SAMPLES, needing_services

NEWS = "The prime minister told parliament that the government will hold an election in May."
MATCH = "The striker scored in the last minute, and the home team won the championship."


def get(port, path, **fields):
    try:
        reply = urllib3.request("GET", f"http://{HOST}:{port}{path}", fields=fields, retries=False)
    except urllib3.exceptions.HTTPError:
        return None, ""
    return reply.status, reply.data.decode()


def metrics(port):
    return {
        (sample.name.removeprefix("reelcap_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(get(port, "/metrics")[1])
        for sample in family.samples
    }


def test_a_waiting_worker_is_alive_and_a_stuck_one_is_not():
    now = 0
    health = Health(lambda: now)
    assert (health.why_not_alive(), health.why_not_ready()) == ("", "joining")
    for now in range(0, 10 * STUCK_SECONDS, 10):  # noqa: B007
        health.update("working", Status([ServiceDown("it is down", "triton")]))
    assert (health.why_not_alive(), health.why_not_ready()) == ("", "paused: it is down")
    assert health.pause_counts == {"triton": 1}
    health.update("working", Status())
    assert health.why_not_ready() == ""
    now += STUCK_SECONDS + 1
    assert health.why_not_alive().startswith("stuck")
    assert health.why_not_ready().startswith("stuck")


def test_a_worker_without_triton_is_alive_but_not_ready(deploy):
    port, closed = free_ports(2)
    deploy(triton_url=f"{HOST}:{closed}").start(metrics_port=port)
    until(lambda: "paused: Triton" in get(port, "/readyz")[1])
    assert [get(port, path)[0] for path in ("/healthz", "/readyz", "/")] == [200, 503, 404]
    assert metrics(port)["paused", "triton"] == 1


def test_the_dashboard_and_alerts_fit_what_a_live_worker_gives(deploy, tmp_path):
    (port,), root = free_ports(1), tmp_path / "root"
    day_ms, roots = 86_400_000, f"{SAMPLES},{root}"
    retention = {"retention.ms": str(10 * day_ms)}
    deployment = deploy(partitions=1, real=True, topic_config=retention, media_roots=roots)
    rules = yaml.safe_load((ROOT / "deploy/alerts.yml").read_text())
    for rule in rules["groups"][0]["rules"]:
        del rule["for"]
    with needing_services():
        prometheus = services.prometheus(tmp_path / "prometheus", f"{HOST}:{port}", rules)

    def query(expression):
        expression = expression.replace("$job", "reelcap").replace("$__rate_interval", "5m")
        status, body = get(prometheus.port, "/api/v1/query", query=expression)
        return json.loads(body)["data"]["result"] if status == 200 else []

    def firing():
        return {alert["metric"]["alertname"] for alert in query("ALERTS")}

    with prometheus:
        replica = deployment.start(metrics_port=port, log_format="json")
        deployment.send({"clip_id": "first", "uri": str(CAT)})
        until(lambda: query('reelcap_clips_total{outcome="captioned"} == 1'))
        until(lambda: not firing())
        assert get(port, "/readyz") == (200, "ok\n")

        deployment.send({"clip_id": "again", "uri": str(CAT)}, {"clip_id": "bad\n", "uri": "no"})
        deployment.wait_for(3)
        week_ago_ms = deployment.records[0].timestamp - 8 * day_ms
        unmounted = [{"clip_id": str(n), "uri": str(root / "cat.mp4")} for n in range(50)]
        deployment.send(*unmounted, timestamp_ms=week_ago_ms)
        names = ["BacklogNearsRetention", "NoWorkerReady", "Paused", "ManyDeadLetters"]
        until(lambda: firing() == {f"Reelcap{name}" for name in names})
        until(lambda: metrics(port)["lag_records",] == 50)
        assert get(port, "/healthz")[0] == 200
        assert "cannot read the media root" in get(port, "/readyz")[1]

        panels = json.loads((ROOT / "deploy/dashboard.json").read_text())["panels"]
        assert not [t["expr"] for p in panels for t in p["targets"] if not query(t["expr"])]
        selectors = re.findall(r"reelcap_\w+(?:\{.*?\})?", json.dumps(rules).replace("\\", ""))
        assert not [selector for selector in selectors if not query(selector)]

    shutil.copytree(SAMPLES, tmp_path / "mount").rename(root)
    until(lambda: metrics(port)["clips_total", "captioned"] == 52)
    until(lambda: get(port, "/readyz")[0] == 200 and not metrics(port)["lag_records",])
    now = metrics(port)
    assert (now["lag_records",], now["oldest_in_flight_seconds",]) == (0, 0)
    assert (now["clips_total", "source_not_found"], now["pauses_total", "deployment"]) == (1, 1)
    assert now["cache_lookups_total", "features", "hit"] >= 51
    lines = list(map(json.loads, replica.said().splitlines()))
    said = [
        (line["clip_id"], line["offset"], line["outcome"]) for line in lines if "outcome" in line
    ]
    assert {("first", 0, "captioned"), ("bad\n", 2, "source_not_found")} < set(said)


def test_a_video_with_speech_gets_its_caption_and_genre(deploy, ffmpeg, tmp_path):
    video = str(write_video(tmp_path / "talk.mp4", speak(MATCH, "rms")))
    deployment = deploy(partitions=1, real=True, speech=True)
    deployment.send(
        {"clip_id": "spoken", "uri": video},
        {"clip_id": "told", "uri": video, "transcript": NEWS},
        {"clip_id": "mute", "uri": str(CAT)},
    )
    deployment.start()
    deployment.wait_for(3, seconds=300)
    mute, spoken, told = sorted(deployment.captions(), key=lambda caption: caption["clip_id"])
    assert "cat" in spoken["caption"].split()
    assert (spoken["genres"][0]["genre"], "striker" in spoken["transcript"]) == ("Sports", True)
    assert (told["genres"][0]["genre"], told["transcript"]) == ("News & Politics", None)
    assert (mute["genres"], mute["warnings"]) == ([], ["no genres: there is no sound"])


def test_the_doctor_passes_a_sound_deployment_and_names_each_fault(deploy, tmp_path):
    deployment = deploy(real=True)
    (tmp_path / "file").touch()
    sound = deployment.run("doctor")
    assert (sound.returncode, {line[:4] for line in sound.stdout.splitlines()}) == (0, {"ok  "})

    closed = f"{HOST}:{free_ports(1)[0]}"
    faults = {"dead_topic": "absent", "media_roots": tmp_path / "gone", "redis_uri": "mistyped"}
    faults |= {"model": other_bundle(tmp_path / "other", "the").folder}
    broken = deployment.run("doctor", redis_url=f"redis://:secret@{closed}", **faults)
    unreachable = deployment.run("doctor", kafka_bootstrap=closed, triton_url=closed)
    for run, subjects in [
        (broken, ["topic", "model version", "Redis", "media root"]),
        (unreachable, ["Kafka", "Triton"]),
    ]:
        failures = [line for line in run.stdout.splitlines() if line.startswith("FAIL")]
        assert (run.returncode, run.stderr) == (1, "")
        assert [line[6:20].strip() for line in failures] == subjects
        assert all("To mend: " in line for line in failures)
    assert "try REELCAP_REDIS_URL" in broken.stdout
    assert "secret" not in broken.stdout


def test_the_doctor_passes_a_redis_that_keeps_its_policy_to_itself(deploy, redis):
    with Redis(port=redis.port) as client:
        client.execute_command("ACL SETUSER limited on >pw ~* +@all -info")
    run = deploy(real=True).run("doctor", redis_url=f"redis://limited:pw@{redis.address}")
    assert "warn  Redis         it does not tell" in run.stdout
    assert "FAIL  Redis" not in run.stdout


def test_a_backfill_waits_for_its_own_results_and_sums_them_up(deploy, tmp_path):
    deployment, folder = deploy(real=True), shutil.copytree(SAMPLES, tmp_path / "archive")
    (folder / "broken.mp4").write_text("no video")
    deployment.send({"clip_id": "cat", "uri": "gone"}, {"clip_id": "broken", "uri": str(CAT)})
    command = [services.REELCAP, "submit", folder, "--wait"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=deployment.environment(), **pipes) as backfill:
        try:
            assert "no worker is in the group" in backfill.stderr.readline()
            deployment.start()  # which first answers the clips of the same names sent before
            summary, failures = backfill.communicate(timeout=90)
        finally:
            backfill.kill()
    assert re.fullmatch(r"3 of 4 captioned in [\d.]+ s, 1 not_a_video\n", summary)
    assert (backfill.returncode, "broken.mp4: not_a_video" in failures) == (1, True)
    assert deployment.run("submit", SAMPLES, "--wait").returncode == 0


def test_the_examples_send_a_clip_and_see_only_its_committed_caption(deploy):
    deployment = deploy(partitions=1, real=True)
    kafka = deployment.kafka
    producer = clients.producer(kafka, transactional_id="aborts")
    producer.init_transactions()
    producer.begin_transaction()
    producer.send(kafka.output_topic, b'{"clip_id": "aborted", "caption": ""}').get()
    producer.abort_transaction()
    producer.close()
    deployment.start()

    def example(name, *arguments):
        return [sys.executable, ROOT / "examples" / name, *kafka.kafka_bootstrap, *arguments]

    subprocess.run(example("produce.py", kafka.input_topic, CAT), check=True)
    with subprocess.Popen(example("consume.py", kafka.output_topic), stdout=-1) as consumer:
        try:
            clip_id, caption = json.loads(consumer.stdout.readline())
        finally:
            consumer.kill()
    assert (clip_id, "cat" in caption.split()) == ("cat", True)
