"""The loop of one replica: exactly one committed result for every input record.

Two rules give that. Results and offsets commit in one transaction, which names the generation of
the group. And after a new generation or a failed commit, a partition takes part again only once
its checkpoint has been read from the broker.
"""

import logging
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from kafka.errors import (
    CommitFailedError,
    InconsistentGroupProtocolError,
    KafkaError,
    OffsetMetadataTooLargeError,
)
from kafka.structs import ConsumerGroupMetadata
from prometheus_client import Counter

from reelcap.errors import ServiceDown
from reelcap.metrics import REGISTRY, timed
from reelcap.pipeline.pipeline import Pipeline
from reelcap.settings.services import WorkerSettings
from reelcap.stream import topics
from reelcap.stream.clients import kafka_errors
from reelcap.stream.consumer import InputConsumer
from reelcap.stream.group_protocol import GroupProtocol
from reelcap.stream.handler import RecordHandler
from reelcap.stream.health import Health, Phase
from reelcap.stream.in_flight import InFlight, Limits
from reelcap.stream.records import OUTCOMES, Message
from reelcap.stream.transactions import Offsets, Transactions
from reelcap.util.outages import CircuitBreaker, Outage

log = logging.getLogger(__name__)

_COMMIT_EVERY_SECONDS = 0.25  # while clips run; an idle worker commits at once
_BUSY_WAIT_SECONDS, _IDLE_WAIT_SECONDS = 0.1, 0.2
# Behind a backlog the cores are better spent on clips, and a job that ends still wakes the loop.
_BEHIND_COMMIT_SECONDS, _BEHIND_WAIT_SECONDS = 1.0, 0.3
_PING_EVERY_SECONDS, _REPORT_EVERY_SECONDS = 10, 0.2
_POLLS_PER_STEP = 4  # Reading ahead through a backlog must not keep results waiting.

_CLIPS = Counter("reelcap_clips", "Committed results", ["outcome"], registry=REGISTRY)
_EXPIRED = Counter("reelcap_expired_records", "Input that expired unread", registry=REGISTRY)


class Worker:
    def __init__(self, settings: WorkerSettings, pipeline: Pipeline, health: Health) -> None:
        self._settings, self._health = settings, health
        self._handler = RecordHandler(pipeline, settings)
        self._max_running = settings.max_running or pipeline.max_running
        limits = Limits(self._max_running, settings.partition_window, settings.max_held_bytes)
        self._in_flight = InFlight(self._handler, limits)
        self._sink = Transactions(settings, f"{settings.group_id}-{uuid.uuid4()}")
        self._protocol = GroupProtocol(wants_key_order=settings.ordering == "key")
        self._consumer: InputConsumer | None = None
        self._group: ConsumerGroupMetadata | None = None  # Offsets were last verified in it.
        self._member_id = ""  # a new one means that we were evicted
        self._committed_at = self._answered_at = self._reported_at = time.monotonic()
        self._has_just_committed = False  # A commit may let more work start.
        self._has_backlog = False  # At the last report, records were waiting for a slot.
        self._results, self._breaker = 0, CircuitBreaker(longest_seconds=2)
        self._outage = Outage("Kafka is back")
        self._service_outage = Outage("going on again")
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
        if time.monotonic() > self._reported_at + _REPORT_EVERY_SECONDS:
            self._report(is_draining)

    def _report(self, is_draining: bool) -> None:
        status, self._reported_at = self._in_flight.status(), time.monotonic()
        self._has_backlog = status.waits.counts["slot"] > 0
        for pause in status.pauses:
            self._service_outage.report(f"paused: {pause}")
        if not (status.pauses or status.waits.counts["service"]):
            self._service_outage.end()
        phase: Phase = "draining" if is_draining else "working" if self._group else "joining"
        self._health.update(phase, replace(status, pauses=[*self._pause, *status.pauses]))

    def _step(self, is_draining: bool) -> None:
        with kafka_errors(self._settings):
            consumer = self._connect()
            self._receive(consumer, is_draining)
        self._in_flight.collect()  # What a job raises is not Kafka's doing.
        if self._group:
            self._in_flight.start_jobs(self._group.member_id, is_draining)
        with kafka_errors(self._settings):
            self._commit(consumer, is_last=False)
            if time.monotonic() > self._answered_at + _PING_EVERY_SECONDS:
                consumer.ping()
                self._kafka_answered()

    def _is_behind(self) -> bool:
        return self._has_backlog and self._in_flight.running() >= self._max_running

    def _connect(self) -> InputConsumer:
        if self._consumer is None:
            topics.check_fencing(self._settings)
            topics.ensure_topics(self._settings)
        if not self._sink.is_open:
            if self._consumer:
                self._poll(self._consumer, set(), 0)  # stay in the group meanwhile
            limit = topics.largest_message_bytes(self._settings, self._settings.max_message_bytes)
            if limit < self._handler.max_message_bytes:
                self._in_flight.revoke_all_but(set())  # their replies may no longer fit
            self._handler.max_message_bytes = limit
            self._sink.open()
        self._consumer = self._consumer or InputConsumer(self._settings, self._protocol)
        return self._consumer

    def _receive(self, consumer: InputConsumer, is_draining: bool) -> None:
        wait_seconds = 0 if self._has_just_committed else _IDLE_WAIT_SECONDS
        if self._group and self._in_flight.running() and not self._has_just_committed:
            wait_seconds = 0
            self._handler.job_ended.wait(
                _BEHIND_WAIT_SECONDS if self._is_behind() else _BUSY_WAIT_SECONDS
            )
        self._handler.job_ended.clear()
        self._has_just_committed = False
        wanted = set[int] if is_draining else self._in_flight.partitions_with_room
        for _ in range(_POLLS_PER_STEP):
            if not self._poll(consumer, wanted(), wait_seconds):
                break
            wait_seconds = 0
        for partition, start, end in consumer.expired():
            self._count_expired(partition, start, end)
        if self._group:
            is_ordered = not consumer.allows_key_order(self._group)
            for partition in consumer.assigned() - self._in_flight.verified():
                if (checkpoint := consumer.checkpoint(partition)) is None:
                    break
                consumer.seek(partition, self._in_flight.resume(partition, checkpoint, is_ordered))

    def _poll(self, consumer: InputConsumer, partitions: set[int], wait_seconds: float) -> bool:
        try:
            records = consumer.poll(partitions, wait_seconds)
        except KafkaError as error:
            self._consumer = self._group = None  # after some errors the client never polls again
            consumer.close()
            if isinstance(error, InconsistentGroupProtocolError):
                self._protocol.widen()
            raise
        positions = consumer.positions()  # Read first, they belong to the generation read next.
        if (group := consumer.membership()) != self._group:
            self._follow(group, consumer)
        self._in_flight.add(records)
        for partition, offset in self._in_flight.advance(positions).items():
            consumer.seek(partition, offset)
        return bool(records)

    def _count_expired(self, partition: int, start: int, end: int) -> None:
        if count := self._in_flight.count_unfinished(partition, start, end):
            _EXPIRED.inc(count)
            message = "partition %d: %d records before offset %d expired unread, and get no result"
            log.error(f"{message}; raise the topic's retention", partition, count, end)

    def _follow(self, group: ConsumerGroupMetadata | None, consumer: InputConsumer) -> None:
        self._group, assigned = group, consumer.assigned()
        self._in_flight.invalidate_offsets()
        if group:
            order = "key" if consumer.allows_key_order(group) else "partition"
            message = "generation %d: %d partitions, ordered by %s"
            log.info(message, group.generation_id, len(assigned), order)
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
        every_seconds = _BEHIND_COMMIT_SECONDS if self._is_behind() else _COMMIT_EVERY_SECONDS
        is_early = time.monotonic() < self._committed_at + every_seconds
        if commit.checkpoints and not (can_wait and is_early):
            messages = commit.messages
            self._publish(messages, consumer.offsets(commit.checkpoints), self._group)
            self._in_flight.confirm(commit)
            for outcome in filter(None, (message.outcome for message in messages)):
                _CLIPS.labels(outcome).inc()
            self._results += len(messages)
            self._committed_at, self._has_just_committed = time.monotonic(), True
            self._kafka_answered()

    def _publish(
        self, messages: list[Message], offsets: Offsets, group: ConsumerGroupMetadata
    ) -> None:
        try:
            with timed("commit"):
                self._sink.commit(messages, offsets, group)
        except ServiceDown as error:
            if OffsetMetadataTooLargeError.__name__ in repr(error.__cause__):
                log.warning("the broker takes less commit metadata than Kafka's default of 4 kB")
                self._in_flight.max_done_characters //= 4
            raise

    def _kafka_answered(self) -> None:
        self._answered_at, self._pause = time.monotonic(), []
        self._breaker.record_success()
        self._outage.end()
