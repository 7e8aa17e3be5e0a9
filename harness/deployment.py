"""Workers on topics of their own, driven from outside as a user would."""

import json
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil
from kafka import TopicPartition
from kafka.errors import RetriableError

from harness.services import REELCAP, ROOT, end
from reelcap.settings.services import KafkaSettings
from reelcap.stream import clients
from reelcap.stream.checkpoints import Checkpoint
from reelcap.stream.topics import PARTITIONS

T = TypeVar("T")


def until(condition: Callable[[], T], seconds: float = 90) -> T:
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up after {seconds} s")
        time.sleep(0.02)
    return outcome


class Replica(psutil.Popen):
    log: Path

    def said(self) -> str:
        return self.log.read_text()

    def end(self, kill: bool = False) -> int:
        end(self, kill)
        return self.returncode


class Deployment:
    def __init__(
        self,
        folder: Path,
        environment: Mapping[str, str],
        partitions: int = PARTITIONS,
        topic_config: Mapping[str, str] = {},
        **settings: object,
    ) -> None:
        name = uuid.uuid4().hex[:8]
        self.folder, self.partitions = folder, partitions
        self.topics = {f"{kind}_topic": f"{name}.{kind}" for kind in ("input", "output", "dead")}
        bootstrap = environment["REELCAP_KAFKA_BOOTSTRAP"]
        self.kafka = KafkaSettings(kafka_bootstrap=bootstrap, group_id=name, **self.topics)
        self._environment = {**environment, **_variables(group_id=name, **self.topics, **settings)}
        self.replicas: list[Replica] = []
        self.records: list[Any] = []  # of both output topics, as far as `read` has come
        with clients.admin(self.kafka) as admin:
            shape = {"num_partitions": partitions, "configs": dict(topic_config)}
            admin.create_topics(dict.fromkeys(self.topics.values(), shape), wait_for_metadata=True)
        until(self._has_coordinator)
        self._producer = clients.producer(self.kafka, linger_ms=5)
        self._consumer = clients.consumer(self.kafka)
        outputs = [self.kafka.output_topic, self.kafka.dead_topic]
        self._consumer.assign([TopicPartition(t, p) for t in outputs for p in range(partitions)])

    def _has_coordinator(self) -> bool:
        """A new broker makes its offsets topic only when it is first asked."""
        with clients.admin(self.kafka) as admin, suppress(RetriableError):
            admin.list_group_offsets(self.kafka.group_id)
            return True
        return False

    def environment(self, **settings: object) -> dict[str, str]:
        return {**os.environ, **self._environment, **_variables(**settings)}

    def start(self, command: Sequence[str] = (REELCAP, "worker"), **settings: object) -> Replica:
        log = self.folder / f"worker-{self.kafka.group_id}-{len(self.replicas)}.log"
        with log.open("wb") as file:
            replica = Replica(command, env=self.environment(**settings), stderr=file, cwd=ROOT)
        replica.log = log
        self.replicas.append(replica)
        return replica

    def start_rigged(self, rig: str, **settings: object) -> Replica:
        return self.start([sys.executable, "-m", "harness.rigged_worker", rig], **settings)

    def wait_for_group(self, size: int) -> None:
        """Until that many replicas share all the partitions."""

        def is_settled() -> bool:
            group = admin.describe_groups([self.kafka.group_id])[self.kafka.group_id]
            if group["group_state"] != "Stable" or len(group["members"]) != size:
                return False
            shares = [m["member_assignment"]["assigned_partitions"] for m in group["members"]]
            counts = [sum(len(topic["partitions"]) for topic in share) for share in shares]
            return sum(counts) == self.partitions

        with clients.admin(self.kafka) as admin:
            until(lambda: time.sleep(0.2) or is_settled())

    def committed_ahead(self) -> int:
        """Counts the offsets that are done, beyond their partitions' committed ones."""
        with clients.admin(self.kafka) as admin:
            stored = admin.list_group_offsets(self.kafka.group_id)[self.kafka.group_id].values()
        checkpoints = [Checkpoint.read(each.offset, each.metadata) for each in stored]
        return sum(end - start for each in checkpoints for start, end in each.done[1:])

    def run(self, *arguments: object, **settings: object) -> subprocess.CompletedProcess[str]:
        command = [REELCAP, *map(str, arguments)]
        environment = self.environment(**settings)
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)

    def send(
        self, *events: dict[str, Any] | bytes | None, key_by: str = "clip_id", **options: Any
    ) -> None:
        """An event is keyed by one of its fields, unless a key or a partition is given."""
        deliveries = []
        for event in events:
            record = {"value": event, **options}
            if isinstance(event, dict):
                key = None if "partition" in options else str(event[key_by]).encode()
                record = {"key": key, **record, "value": json.dumps(event).encode()}
            deliveries.append(self._producer.send(self.kafka.input_topic, **record))
        for delivery in deliveries:
            delivery.get(120)

    def read(self, wait_ms: int = 50) -> int:
        for batch in self._consumer.poll(wait_ms, 10_000).values():
            self.records += batch
        return len(self.records)

    def wait_for(self, count: int, seconds: float = 90) -> None:
        try:
            until(lambda: self.read(200) >= count, seconds)
        except TimeoutError:
            logs = "\n".join(replica.said()[-1500:] for replica in self.replicas[-3:])
            raise TimeoutError(f"{len(self.records)} of {count} results came\n{logs}") from None

    def captions(self) -> list[dict[str, Any]]:
        return self._values(self.kafka.output_topic)

    def dead_letters(self) -> list[dict[str, Any]]:
        return self._values(self.kafka.dead_topic)

    def _values(self, topic: str) -> list[dict[str, Any]]:
        return [json.loads(r.value) for r in self.records if r.topic == topic and r.value]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for replica in self.replicas:
            replica.end(kill=True)
        self._producer.close(5)
        self._consumer.close()


def _variables(**settings: object) -> dict[str, str]:
    return {f"REELCAP_{name.upper()}": str(value) for name, value in settings.items()}
