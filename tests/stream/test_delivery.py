"""The real loop on the real broker, with a scripted pipeline."""

import threading
import time
from collections import Counter

import pytest
from kafka import TopicPartition
from kafka.admin import ConfigResource, MemberToRemove
from kafka.structs import OffsetAndMetadata

from benchmarks.faults import run_faults
from harness import services
from harness.deployment import Deployment, until
from reelcap.errors import ServiceDown
from reelcap.settings.services import WorkerSettings
from reelcap.stream import clients
from reelcap.stream.consumer import InputConsumer
from reelcap.stream.group_protocol import GroupProtocol
from reelcap.stream.records import Message
from reelcap.stream.transactions import Transactions
from tests.conftest import needing_services


def event(clip_id, **script):
    return {"clip_id": str(clip_id), "uri": "scripted", "metadata": script}


def clip_ids(deployment):
    return [caption["clip_id"] for caption in deployment.captions()]


def all_of(deployment, count):
    """Sends a last event down each partition, behind which no duplicate can hide."""
    deployment.wait_for(count)
    for partition in range(deployment.partitions):
        deployment.send(event("last"), partition=partition)
    until(lambda: deployment.read() and clip_ids(deployment).count("last") >= deployment.partitions)
    return Counter(clip_id for clip_id in clip_ids(deployment) if clip_id != "last")


def wait_for_claim(deployment, partition=0):
    named = TopicPartition(deployment.kafka.input_topic, partition)
    with clients.admin(deployment.kafka) as admin:
        group = deployment.kafka.group_id
        until(lambda: named in admin.list_group_offsets(group)[group])


def test_a_clip_slower_than_the_poll_interval_delays_only_its_own_key(deploy, tmp_path):
    deployment, gate = deploy(), tmp_path / "gate"
    replica = deployment.start_rigged("scripted", poll_interval=4)
    deployment.send(event("slow", until_file=str(gate)), partition=0, key=b"k")
    deployment.send(*map(event, range(100)), partition=0, key=b"k")
    deployment.send(*(event(f"other-{n}") for n in range(100)), partition=0)
    deployment.wait_for(100)
    time.sleep(6)
    assert deployment.read() == 100
    gate.touch()
    deployment.wait_for(201)
    assert clip_ids(deployment)[100:] == ["slow", *map(str, range(100))]
    assert replica.said().count("generation") == 1


def test_a_frozen_replica_that_wakes_is_fenced(deploy, tmp_path):
    deployment, gate = deploy(), tmp_path / "gate"
    frozen = deployment.start_rigged("scripted")
    deployment.send(*(event(n, until_file=str(gate)) for n in range(10)))
    wait_for_claim(deployment)
    time.sleep(0.5)
    frozen.suspend()
    gate.touch()
    heir = deployment.start_rigged("scripted")
    deployment.wait_for(10)
    frozen.resume()
    deployment.wait_for_group(2)
    assert all_of(deployment, 10) == Counter(map(str, range(10)))
    assert {caption["caption"] for caption in deployment.captions()[:10]} == {f"by {heir.pid}"}


def test_a_new_replica_takes_only_its_share_and_the_rest_keeps_running(deploy, tmp_path):
    deployment, gate = deploy(), tmp_path / "gate"
    first = deployment.start_rigged("scripted")
    for partition in range(2):
        deployment.send(event(partition, until_file=str(gate)), partition=partition)
        wait_for_claim(deployment, partition)
    second = deployment.start_rigged("scripted")
    deployment.wait_for_group(2)
    gate.touch()
    assert all_of(deployment, 2) == {"0": 1, "1": 1}
    authors = {c["caption"] for c in deployment.captions() if c["clip_id"] != "last"}
    assert authors == {f"by {first.pid}", f"by {second.pid}"}
    assert ": 0 partitions" not in first.said()
    assert second.said().count("generation") <= 5


def test_a_header_name_that_is_not_utf8_and_a_compacted_dead_topic_stop_nothing(deploy):
    class Latin1(str):
        def encode(self, *_):
            return super().encode("latin-1")

    deployment = deploy(partitions=1)
    with clients.admin(deployment.kafka) as admin:
        compacted = {"cleanup.policy": "compact"}
        admin.alter_configs([ConfigResource("topic", deployment.kafka.dead_topic, compacted)])
    deployment.send(event("odd"), headers=[(Latin1("é"), b"")])
    deployment.send(b"no JSON, and no key")
    deployment.start_rigged("scripted")
    assert all_of(deployment, 2) == {"odd": 1}
    assert len(deployment.dead_letters()) == 1


def test_an_input_topic_that_is_made_again_is_read_from_its_start(deploy):
    deployment = deploy(partitions=1)
    deployment.start_rigged("scripted")
    deployment.send(*map(event, range(5)))
    deployment.wait_for(5)
    with clients.admin(deployment.kafka) as admin:
        admin.delete_topics([topic := deployment.kafka.input_topic])
        until(lambda: topic not in admin.list_topics())
        admin.create_topics({topic: {"num_partitions": 1}}, wait_for_metadata=True)
    assert deployment.run("submit", "--unchecked", "new").returncode == 0
    deployment.wait_for(6)
    assert clip_ids(deployment)[-1] == "new"


def test_a_lost_commit_reply_gives_no_duplicate(deploy):
    deployment = deploy()
    deployment.start_rigged("lost-replies", partition_window=8)
    deployment.send(*map(event, range(50)))
    assert all_of(deployment, 50) == Counter(map(str, range(50)))


def test_sigterm_finishes_what_it_can_by_the_deadline_and_leaves_the_rest(deploy, tmp_path):
    deployment, gates = deploy(partitions=1), [tmp_path / "soon", tmp_path / "late"]
    deployment.send(*(event(gate.name, until_file=str(gate)) for gate in gates))
    replica = deployment.start_rigged("scripted", drain_seconds=2)
    wait_for_claim(deployment)
    time.sleep(1)
    replica.terminate()
    until(lambda: "draining 2" in replica.said())
    gates[0].touch()
    assert replica.wait() == 0
    assert "committing 1 results" in replica.said()
    gates[1].touch()
    deployment.start_rigged("scripted")
    assert all_of(deployment, 2) == {"soon": 1, "late": 1}


def test_a_clip_that_kills_workers_becomes_a_dead_letter_and_no_other_does(deploy):
    deployment = deploy(session_timeout_seconds=2)
    deployment.send(event("before", seconds=0.3), event("poison", kill=True), partition=0)
    deployment.send(*(event(n, seconds=0.1) for n in range(8)))
    replica = deployment.start_rigged("scripted")
    while deployment.read() < 10:
        if replica.poll() is not None:
            assert len(deployment.replicas) <= 7
            replica = deployment.start_rigged("scripted")
    (letter,) = deployment.dead_letters()
    assert (letter["clip_id"], letter["error"]["code"]) == ("poison", "crash_loop")
    assert letter["attempts"] == 3


def test_an_evicted_member_cannot_commit_and_its_offsets_do_not_ride_along(deploy):
    deployment = deploy()
    settings = WorkerSettings(**deployment.kafka.model_dump(), session_timeout_seconds=3)
    source, sink = (
        InputConsumer(settings, GroupProtocol(True)),
        Transactions(settings, settings.group_id),
    )
    stale = until(lambda: source.poll(set(), 1) or source.membership())
    with clients.admin(settings) as admin:
        admin.remove_group_members(settings.group_id, [MemberToRemove(stale.member_id)])
    until(lambda: source.membership() is None)  # seen by the heartbeat, with no poll

    def commit(partition, group):
        sink.open()
        offsets = {TopicPartition(settings.input_topic, partition): OffsetAndMetadata(5)}
        sink.commit([Message(settings.output_topic, b"k", b"%d" % partition)], offsets, group)

    with pytest.raises(ServiceDown):
        commit(0, stale)
    commit(1, until(lambda: source.poll(set(), 1) or source.membership()))
    assert [until(lambda p=p: source.checkpoint(p)).offset for p in range(2)] == [None, 5]
    deployment.wait_for(1)
    assert deployment.captions() == [1]
    sink.close(), source.close()


def test_a_join_for_new_partitions_that_ends_between_two_polls_is_not_lost(deploy):
    deployment = deploy(partitions=1)
    source = InputConsumer(WorkerSettings(**deployment.kafka.model_dump()), GroupProtocol(True))
    until(lambda: source.poll(set(), 0.1) or source.assigned())
    with clients.admin(deployment.kafka) as admin:
        admin.create_partitions({deployment.kafka.input_topic: 2})
    consumer = source._consumer
    until(lambda: consumer.topics() and consumer._coordinator.need_rejoin())
    consumer._coordinator.ensure_active_group(timeout_ms=0)  # begins the join, and gives up
    until(lambda: consumer._coordinator._join_task.is_done)
    until(lambda: source.poll(set(), 0.1) or source.assigned() == {0, 1}, seconds=20)
    source.close()


def test_a_worker_waits_for_kafka_at_the_start_and_midway(tmp_path):
    with needing_services():
        kafka = services.kafka(tmp_path)
    with kafka, Deployment(tmp_path, {"REELCAP_KAFKA_BOOTSTRAP": kafka.address}, 2) as deployment:
        deployment.send(*(event(n, seconds=0.3) for n in range(30)))
        kafka.stop()
        replica = deployment.start_rigged("serial", session_timeout_seconds=3)
        until(lambda: "paused: Kafka" in replica.said())
        kafka.start()
        deployment.wait_for(1)
        kafka.stop(kill=True)
        until(lambda: "paused: Kafka" in replica.said().partition("Kafka is back")[2])
        kafka.start()
        assert all_of(deployment, 30) == Counter(map(str, range(30)))
        assert replica.said().count("Kafka is back") == 2
        assert replica.said().count("paused") <= 4  # once per cause


def test_a_commit_that_gets_no_answer_leaves_no_thread(tmp_path, monkeypatch):
    with needing_services():
        kafka = services.kafka(tmp_path)
    with kafka, Deployment(tmp_path, {"REELCAP_KAFKA_BOOTSTRAP": kafka.address}, 1) as deployment:
        threads, sink = set(threading.enumerate()), Transactions(deployment.kafka, "leaky")
        offsets = {TopicPartition(deployment.kafka.input_topic, 0): OffsetAndMetadata(0)}
        commit = ([Message(deployment.kafka.output_topic, b"k", b"1")], offsets, "group")
        sink.open()
        sink.commit(*commit)
        kafka.stop(kill=True)
        monkeypatch.setattr(clients, "TIMEOUT_MS", 1000)
        with pytest.raises(ServiceDown):
            sink.commit(*commit)
        until(lambda: set(threading.enumerate()) <= threads, seconds=20)


def test_a_client_that_cannot_connect_leaves_no_thread(monkeypatch):
    threads, (closed,) = set(threading.enumerate()), services.free_ports(1)
    settings = WorkerSettings(kafka_bootstrap=f"{services.HOST}:{closed}")
    monkeypatch.setattr(clients, "TIMEOUT_MS", 600)
    for connect in (clients.consumer, clients.producer, lambda s: clients.admin(s).__enter__()):
        with pytest.raises(ServiceDown), clients.kafka_errors(settings):
            connect(settings)
        until(lambda: set(threading.enumerate()) <= threads, seconds=10)


def test_a_short_fault_run_gives_exactly_one_result_per_event(tmp_path):
    faults = "kill_replica restart_triton freeze_replica upgrade restart_kafka scale restart_redis"
    with needing_services():
        figures = run_faults(tmp_path, 320, [*faults.split(), "roll_back"], 1, kind=services.Stack)
    assert not any(figures["wrong"].values()), figures
    assert len(figures["captions_by_model"]) == 2
    assert figures["faults_with_work_in_flight"] >= 6
