"""No clip waits for another, and every wait shows. Real workers, on the real broker."""

import json
import logging
from collections import Counter

import pytest
from kafka import TopicPartition
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.errors import InconsistentGroupProtocolError

from harness.deployment import until
from harness.origin import Origin
from harness.services import free_ports
from reelcap.errors import DeploymentFault
from reelcap.stream import clients, topics
from reelcap.stream.health import NO_PROGRESS_SECONDS, Health, Status, Waits
from tests.conftest import CAT, SAMPLES
from tests.stream.test_delivery import all_of, clip_ids, event
from tests.stream.test_operating import get, metrics


def committed_offset(deployment):
    named, group = TopicPartition(deployment.kafka.input_topic, 0), deployment.kafka.group_id
    with clients.admin(deployment.kafka) as admin:
        stored = admin.list_group_offsets(group)[group].get(named)
    return stored and stored.offset


def test_good_clips_pass_a_failing_host_also_after_two_kills(deploy):
    (port,) = free_ports(1)
    with Origin(SAMPLES, lambda: 503) as origin:
        deployment = deploy(real=True, allowed_hosts=origin.host, metrics_port=port)
        deployment.send(
            *({"clip_id": f"late-{n}", "uri": origin.url("cat.mp4")} for n in range(60))
        )
        deployment.send(None, key=b"late-0")
        for life in range(3):
            replica = deployment.start()
            deployment.send(*({"clip_id": f"{life}-{n}", "uri": str(CAT)} for n in range(30)))
            deployment.wait_for(30 * life + 30)
            if life < 2:
                replica.end(kill=True)
        until(lambda: metrics(port)["waiting_records", "source"] == 60)
        until(lambda: "waiting (source)" in replica.said())
        assert (get(port, "/readyz")[0], deployment.read()) == (200, 90)
        origin.status = lambda: 200
        deployment.wait_for(152, seconds=180)
    assert set(Counter(clip_ids(deployment)).values()) == {1}
    captions = [r for r in deployment.records if r.topic == deployment.kafka.output_topic]
    assert [record.value is None for record in captions if record.key == b"late-0"] == [False, True]
    assert replica.said().count(" waiting (source): ") == 1


def test_a_member_that_reads_only_offsets_is_never_given_results_out_of_order(deploy, tmp_path):
    deployment, gate = deploy(), tmp_path / "gate"
    kafka = deployment.kafka

    def released_worker():
        strategy = {"partition_assignment_strategy": [CooperativeStickyAssignor]}
        consumer = clients.consumer(
            kafka, group_id=kafka.group_id, heartbeat_interval_ms=200, **strategy
        )
        consumer.subscribe([kafka.input_topic])
        return consumer

    old = released_worker()
    until(lambda: old.poll(200) or old.assignment())
    replica = deployment.start_rigged("scripted")
    until(lambda: old.poll(200) or "1 partitions, ordered by partition" in replica.said())
    (ours,) = {0, 1} - {named.partition for named in old.assignment()}
    deployment.send(event("slow", until_file=str(gate)), event("quick"), partition=ours)
    until(lambda: "quick: captioned" in replica.said())
    assert deployment.read(1000) == 0
    old.close(autocommit=False)
    deployment.wait_for(1)
    assert "2 partitions, ordered by key" in replica.said()

    old = released_worker()
    with pytest.raises(InconsistentGroupProtocolError):
        until(lambda: old.poll(200) or old.assignment())
    old.close(autocommit=False)
    gate.touch()
    assert all_of(deployment, 2) == {"slow": 1, "quick": 1}


def test_expired_input_is_counted_and_logged(deploy):
    deployment, (port,) = deploy(partitions=1), free_ports(1)
    replica = deployment.start_rigged("scripted")
    until(lambda: committed_offset(deployment) == 0)
    replica.end()
    deployment.send(*map(event, range(10)))
    with clients.admin(deployment.kafka) as admin:
        admin.delete_records({TopicPartition(deployment.kafka.input_topic, 0): 7})
    replica = deployment.start_rigged("scripted", metrics_port=port)
    assert all_of(deployment, 3) == Counter("789")
    assert metrics(port)["expired_records_total",] == 7
    assert "7 records before offset 7 expired unread" in replica.said()


def test_the_offset_passes_aborted_input_and_new_partitions_are_read(deploy):
    deployment = deploy(partitions=1)
    kafka = deployment.kafka
    deployment.start_rigged("scripted")
    deployment.send(event("first"))
    producer = clients.producer(kafka, transactional_id=kafka.group_id)
    producer.init_transactions()
    producer.begin_transaction()
    for _ in range(403):
        producer.send(kafka.input_topic, b"aborted")
    producer.flush()
    producer.abort_transaction()
    producer.close()
    until(lambda: committed_offset(deployment) == 405)

    with clients.admin(kafka) as admin:
        admin.create_partitions({kafka.input_topic: 2})
        until(lambda: len(admin.describe_topics([kafka.input_topic])[0]["partitions"]) == 2)
    producer = clients.producer(kafka)
    producer.send(kafka.input_topic, json.dumps(event("new")).encode(), partition=1).get(30)
    producer.close()
    deployment.wait_for(2, seconds=60)  # The client's own default would take five minutes.
    assert clip_ids(deployment) == ["first", "new"]


def test_a_broker_that_cannot_fence_is_refused(deploy, monkeypatch):
    kafka = deploy().kafka
    topics.check_fencing(kafka)
    monkeypatch.setattr("kafka.KafkaAdminClient.api_versions", lambda _: {28: (0, 2)})
    with pytest.raises(DeploymentFault, match="TxnOffsetCommit"):
        topics.check_fencing(kafka)


def test_a_wait_gets_one_line_and_a_replica_without_progress_is_not_ready(caplog):
    now, waits = 0, Waits()
    waits.add("disk", "TMPDIR is full", 3)
    health = Health(lambda: now)
    with caplog.at_level(logging.INFO):
        for now in range(NO_PROGRESS_SECONDS + 1):  # noqa: B007
            was_ready = health.why_not_ready() == ""
            health.update("working", Status(waits=waits, progress_at=1))
        assert was_ready
        now += 1
        assert health.why_not_ready() == "no progress for 60 s; TMPDIR is full"
        now += 9
        health.update("working", Status(progress_at=now))
    lines = ["waiting (disk): 3 records, since TMPDIR is full", "no longer waiting (disk)"]
    assert (caplog.messages, health.why_not_ready()) == (lines, "")
