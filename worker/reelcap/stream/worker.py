"""The loop of one replica: exactly one committed result for every input record.

Two rules give that. Results and offsets commit in one transaction, which names the generation of
the group. And after a new generation or a failed commit, a partition takes part again only once
its committed offset has been read from the broker.
"""

import logging
import threading
import time
import uuid
from contextlib import suppress
from functools import cache, partial

from kafka.errors import CommitFailedError, KafkaError
from kafka.structs import ConsumerGroupMetadata
from prometheus_client import Counter

from reelcap.errors import ServiceDown
from reelcap.metrics import REGISTRY, timed
from reelcap.pipeline.pipeline import Pipeline
from reelcap.settings import WorkerSettings
from reelcap.stream import topics
from reelcap.stream.clients import kafka_errors
from reelcap.stream.consumer import InputConsumer
from reelcap.stream.handler import RecordHandler
from reelcap.stream.health import Health, Phase
from reelcap.stream.in_flight import InFlight, Limits
from reelcap.stream.records import OUTCOMES
from reelcap.stream.transactions import Transactions
from reelcap.util.outages import CircuitBreaker, Outage

log = logging.getLogger(__name__)

_COMMIT_EVERY_SECONDS = 0.25  # while clips run; an idle worker commits at once
_BUSY_WAIT_SECONDS, _IDLE_WAIT_SECONDS = 0.1, 0.2
_PING_EVERY_SECONDS = 10

_CLIPS = Counter("reelcap_clips", "Committed results", ["outcome"], registry=REGISTRY)


class Worker:
    def __init__(self, settings: WorkerSettings, pipeline: Pipeline, health: Health) -> None:
        self._settings, self._health = settings, health
        self._handler = RecordHandler(pipeline, settings)
        running = settings.max_running or pipeline.max_running
        limits = Limits(running, settings.partition_window, settings.max_held_bytes)
        self._in_flight = InFlight(self._handler, limits)
        self._sink = Transactions(settings, f"{settings.group_id}-{uuid.uuid4()}")
        self._consumer: InputConsumer | None = None
        self._group: ConsumerGroupMetadata | None = None  # Offsets were last verified in it.
        self._member_id = ""  # a new one means that we were evicted
        self._committed_at = self._answered_at = time.monotonic()
        self._has_just_committed = False  # A commit may let more work start.
        self._results, self._breaker = 0, CircuitBreaker(longest_seconds=2)
        self._outage = Outage("Kafka is back")
        self._pause: list[ServiceDown] = []  # what keeps the loop itself from going on
        for outcome in OUTCOMES:
            _CLIPS.labels(outcome)  # It starts at 0, or a rate would miss the first clip.

    def run(self, stop: threading.Event) -> None:
        """Runs until `stop`. Then it starts nothing new, and finishes what it can in time."""
        try:
            while not stop.is_set():
                self._step_despite_outage(is_draining=False)
            log.info("draining %d clips", self._in_flight.running())
            deadline = time.monotonic() + self._settings.drain_seconds
            while self._in_flight.running() and time.monotonic() < deadline:
                self._step_despite_outage(is_draining=True)
            if self._consumer and self._sink.is_open:
                with suppress(ServiceDown), kafka_errors(self._settings):
                    self._commit(self._consumer, is_last=True)
        finally:
            self._in_flight.revoke_all_but(set())
            self._sink.close()
            if self._consumer:
                self._consumer.close()
            log.info("stopped after committing %d results", self._results)

    def _step_despite_outage(self, is_draining: bool) -> None:
        try:
            with kafka_errors(self._settings):
                self._step(is_draining)
        except ServiceDown as error:
            self._in_flight.invalidate_offsets()
            self._in_flight.collect()
            self._breaker.record_failure()
            # A single failure, or a commit that came too late, is usual in a rebalance.
            if self._breaker.failures > 1 and not isinstance(error.__cause__, CommitFailedError):
                self._outage.report(f"paused: {error}")
                self._pause = [error]
            time.sleep(self._breaker.open_seconds)
        phase: Phase = "draining" if is_draining else "working" if self._group else "joining"
        retries = self._pause + self._in_flight.retries()
        self._health.update(phase, retries, self._in_flight.backlogs())

    def _step(self, is_draining: bool) -> None:
        consumer = self._connect()
        self._receive(consumer, is_draining)
        self._in_flight.collect()
        if self._group and not is_draining:
            self._in_flight.start_jobs(self._group.member_id)
        self._commit(consumer, is_last=False)
        if time.monotonic() > self._answered_at + _PING_EVERY_SECONDS:
            consumer.ping()
            self._kafka_answered()

    def _connect(self) -> InputConsumer:
        if self._consumer is None:
            topics.ensure_topics(self._settings)
        if not self._sink.is_open:
            if self._consumer:
                self._poll(self._consumer, set(), 0)  # stay in the group meanwhile
            limit = topics.largest_message_bytes(self._settings, self._settings.max_message_bytes)
            if limit < self._handler.max_message_bytes:
                self._in_flight.revoke_all_but(set())  # their replies may no longer fit
            self._handler.max_message_bytes = limit
            self._sink.open()
        self._consumer = self._consumer or InputConsumer(self._settings)
        return self._consumer

    def _receive(self, consumer: InputConsumer, is_draining: bool) -> None:
        wait_seconds = 0 if self._has_just_committed else _IDLE_WAIT_SECONDS
        if self._group and self._in_flight.running() and not self._has_just_committed:
            wait_seconds = 0
            self._handler.job_ended.wait(_BUSY_WAIT_SECONDS)
        self._handler.job_ended.clear()
        self._has_just_committed = False
        wanted = set[int] if is_draining else self._in_flight.partitions_with_room
        while self._poll(consumer, wanted(), wait_seconds):
            wait_seconds = 0
        if self._group:
            for partition in consumer.assigned() - self._in_flight.verified():
                if (checkpoint := consumer.checkpoint(partition)) is None:
                    break
                consumer.seek(partition, self._in_flight.resume(partition, checkpoint))

    def _poll(self, consumer: InputConsumer, partitions: set[int], wait_seconds: float) -> bool:
        try:
            records = consumer.poll(partitions, self._in_flight.poll_records, wait_seconds)
        except KafkaError:
            self._consumer = self._group = None  # after some errors the client never polls again
            consumer.close()
            raise
        if (group := consumer.membership()) != self._group:
            self._follow(group, consumer.assigned())
        self._in_flight.add(records)
        return bool(records)

    def _follow(self, group: ConsumerGroupMetadata | None, assigned: set[int]) -> None:
        self._group = group
        self._in_flight.invalidate_offsets()
        if group:
            log.info("generation %d: %d partitions", group.generation_id, len(assigned))
            was_evicted = group.member_id != self._member_id
            self._in_flight.revoke_all_but(set() if was_evicted else assigned)
            self._member_id = group.member_id

    def _commit(self, consumer: InputConsumer, is_last: bool) -> None:
        if self._group is None or consumer.membership() != self._group:
            return
        members = cache(partial(topics.members, self._settings))
        commit = self._in_flight.next_commit(
            self._group.member_id, lambda member: member not in members(), is_last
        )
        can_wait = self._in_flight.running() and not (commit.is_urgent or is_last)
        is_early = time.monotonic() < self._committed_at + _COMMIT_EVERY_SECONDS
        if commit.checkpoints and not (can_wait and is_early):
            offsets = consumer.offsets(commit.checkpoints)
            with timed("commit"):
                self._sink.commit(commit.messages, offsets, self._group)
            self._in_flight.confirm(commit)
            for outcome in filter(None, (message.outcome for message in commit.messages)):
                _CLIPS.labels(outcome).inc()
            self._results += len(commit.messages)
            self._committed_at, self._has_just_committed = time.monotonic(), True
            self._kafka_answered()

    def _kafka_answered(self) -> None:
        self._answered_at, self._pause = time.monotonic(), []
        self._breaker.record_success()
        self._outage.end()
