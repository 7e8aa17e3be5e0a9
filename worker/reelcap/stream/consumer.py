"""The input topic, as one member of the consumer group sees it."""

import time
from collections.abc import Mapping
from contextlib import suppress

from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.errors import KafkaError, KafkaTimeoutError
from kafka.structs import ConsumerGroupMetadata, MemberState, OffsetAndMetadata, TopicPartition

from reelcap.settings import WorkerSettings
from reelcap.stream import clients
from reelcap.stream.attempts import Attempts
from reelcap.stream.partitions import Checkpoint
from reelcap.stream.records import Record
from reelcap.stream.transactions import Offsets

POLL_INTERVAL_SECONDS = 90  # well above the longest that the loop can wait on Kafka
_REBALANCE_WAIT_SECONDS = 2.7  # out of step with heartbeats, on which joins end
_SHORT_WAIT_MS = 250


class InputConsumer:
    """Its methods raise kafka-python's errors, and leave it to the caller to translate them."""

    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        self._lookup_ms = _SHORT_WAIT_MS
        session_ms = round(settings.session_timeout_seconds * 1000)
        self._consumer = clients.consumer(
            settings,
            group_id=settings.group_id,
            partition_assignment_strategy=[CooperativeStickyAssignor],
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 3),
            max_poll_interval_ms=max(POLL_INTERVAL_SECONDS * 1000, session_ms),
        )
        self._consumer.subscribe([settings.input_topic])

    def poll(self, partitions: set[int], max_records: int, wait_seconds: float) -> list[Record]:
        """A partition that was assigned during this call may bring records too."""
        wanted, assigned = set(map(self._named, partitions)), self._consumer.assignment()
        paused = self._consumer.paused()
        self._consumer.pause(*(assigned - wanted - paused))
        self._consumer.resume(*(assigned & wanted & paused))
        batches = list(self._consumer.poll(wait_seconds * 1000, max_records).values())
        # The client drops a join that ends between two polls and starts another, so leave no gap.
        deadline = time.monotonic() + _REBALANCE_WAIT_SECONDS
        while self.membership() is None and time.monotonic() < deadline:
            batches += self._consumer.poll(_SHORT_WAIT_MS, max_records).values()
        return [Record.of(fetched) for batch in batches for fetched in batch]

    def membership(self) -> ConsumerGroupMetadata | None:
        """Returns the group's metadata only if the broker would fence a stale commit made with it.

        An evicted member has generation -1, which the broker accepts from anyone. In mid-rebalance
        a member has the new generation with the old partitions.
        """
        group = self._consumer.group_metadata()
        is_member = group.state == MemberState.STABLE and group.generation_id > 0
        return group if is_member and group.member_id else None

    def assigned(self) -> set[int]:
        return {named.partition for named in self._consumer.assignment()}

    def checkpoint(self, partition: int) -> Checkpoint | None:
        """Returns None while a transaction or an outage keeps the broker from answering."""
        try:
            # Twice, because the first answer may be to a call that timed out long ago.
            for _ in range(2):
                stored = self._consumer.committed(self._named(partition), True, self._lookup_ms)
        except KafkaTimeoutError:
            self._lookup_ms = min(2 * self._lookup_ms, clients.TIMEOUT_MS // 2)  # a distant broker
            return None
        if not stored:
            return Checkpoint(None)
        return Checkpoint(stored.offset, Attempts.read(stored.metadata))

    def seek(self, partition: int, offset: int | None) -> None:
        if offset is None:
            self._consumer.seek_to_beginning(self._named(partition))
        else:
            self._consumer.seek(self._named(partition), offset)

    def offsets(self, checkpoints: Mapping[int, Checkpoint]) -> Offsets:
        return {
            self._named(number): OffsetAndMetadata(each.offset, each.attempts.model_dump_json())
            for number, each in checkpoints.items()
        }

    def ping(self) -> None:
        """Polling hides an outage, so ask something that needs an answer."""
        self._consumer.end_offsets([self._named(0)], timeout_ms=clients.TIMEOUT_MS // 2)

    def close(self) -> None:
        with suppress(KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=2000)

    def _named(self, partition: int) -> TopicPartition:
        return TopicPartition(self._settings.input_topic, partition)
