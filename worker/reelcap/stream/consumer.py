"""The input topic, as one member of the consumer group sees it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.errors import KafkaError, KafkaTimeoutError
from kafka.structs import ConsumerGroupMetadata, MemberState, OffsetAndMetadata, TopicPartition

from reelcap.settings.services import WorkerSettings
from reelcap.stream import clients, workarounds
from reelcap.stream.checkpoints import Checkpoint
from reelcap.stream.group_protocol import GroupProtocol
from reelcap.stream.records import Record
from reelcap.stream.transactions import Offsets

POLL_INTERVAL_SECONDS = 90  # well above the longest that the loop can wait on Kafka
_REBALANCE_WAIT_SECONDS = 2.7  # out of step with heartbeats, on which joins end
_SHORT_WAIT_MS = 250
_METADATA_MS = 10_000  # New partitions are found this soon.
_POLL_RECORDS = 500


class InputConsumer:
    """Its methods raise kafka-python's errors, and leave it to the caller to translate them."""

    def __init__(self, settings: WorkerSettings, protocol: GroupProtocol) -> None:
        self._settings, self._protocol = settings, protocol
        self._lookup_ms, self._knows_topic = _SHORT_WAIT_MS, False
        session_ms = round(settings.session_timeout_seconds * 1000)
        self._consumer = clients.consumer(
            settings,
            group_id=settings.group_id,
            partition_assignment_strategy=[CooperativeStickyAssignor],
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 3),
            max_poll_interval_ms=max(POLL_INTERVAL_SECONDS * 1000, session_ms),
            metadata_max_age_ms=_METADATA_MS,
        )
        self._lost_positions: dict[int, int] = {}
        workarounds.watch_resets(self._consumer, self._lost_positions)
        protocol.install(self._consumer)
        self._consumer.subscribe([settings.input_topic])

    def poll(self, partitions: set[int], wait_seconds: float) -> list[Record]:
        """A partition that was assigned during this call may bring records too."""
        if not self._knows_topic:  # A leader that joins before it does assigns no partition.
            self.ping()
            self._knows_topic = True
        wanted, assigned = set(map(self._named, partitions)), self._consumer.assignment()
        paused = self._consumer.paused()
        self._consumer.pause(*(assigned - wanted - paused))
        self._consumer.resume(*(assigned & wanted & paused))
        batches = list(self._consumer.poll(wait_seconds * 1000, _POLL_RECORDS).values())
        # The client drops a join that ends between two polls and starts another, so leave no gap.
        deadline = time.monotonic() + _REBALANCE_WAIT_SECONDS
        while self.membership() is None and time.monotonic() < deadline:
            batches += self._consumer.poll(_SHORT_WAIT_MS, _POLL_RECORDS).values()
        if group := self.membership():
            self._protocol.narrow_if_possible(self._consumer, group.generation_id)
        return [Record.of(fetched) for batch in batches for fetched in batch]

    def membership(self) -> ConsumerGroupMetadata | None:
        """Returns the group's metadata only if the broker would fence a stale commit made with it.

        An evicted member has generation -1, which the broker accepts from anyone. In mid-rebalance
        a member has the new generation with the old partitions.
        """
        group = self._consumer.group_metadata()
        is_member = group.state == MemberState.STABLE and group.generation_id > 0
        return group if is_member and group.member_id else None

    def allows_key_order(self, group: ConsumerGroupMetadata) -> bool:
        return self._protocol.allows_key_order(self._consumer, group.generation_id)

    def positions(self) -> dict[int, int]:
        """They are past any markers and aborted records, which no poll returns."""
        return workarounds.positions(self._consumer)

    def expired(self) -> Iterator[tuple[int, int, int]]:
        """Yields each partition that lost offsets before they were read, with their range."""
        for partition, position in list(self._lost_positions.items()):
            named = self._named(partition)
            first = self._consumer.beginning_offsets([named], clients.TIMEOUT_MS // 2)[named]
            del self._lost_positions[partition]
            if first > position:
                yield partition, position, first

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
        return Checkpoint.read(stored.offset, stored.metadata) if stored else Checkpoint()

    def seek(self, partition: int, offset: int | None) -> None:
        self._lost_positions.pop(partition, None)  # If the offset is gone, it is noted again.
        if offset is None:
            self._consumer.seek_to_beginning(self._named(partition))
        else:
            self._consumer.seek(self._named(partition), offset)

    def offsets(self, checkpoints: Mapping[int, Checkpoint]) -> Offsets:
        return {
            self._named(number): OffsetAndMetadata(each.offset, each.metadata())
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
