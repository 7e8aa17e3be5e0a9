"""Sending dead letters round again, each once."""

import base64
import logging
from collections.abc import Collection, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Literal

from kafka import KafkaConsumer
from kafka.partitioner import DefaultPartitioner
from kafka.structs import ConsumerGroupMetadata, OffsetAndMetadata, TopicPartition
from pydantic import BaseModel, ValidationError

from reelcap.errors import ErrorCode
from reelcap.messages import ClipFailure
from reelcap.settings.services import KafkaSettings
from reelcap.stream import clients
from reelcap.stream.reading import Positions, bounds, read
from reelcap.stream.records import Message, Record
from reelcap.stream.transactions import Transactions

log = logging.getLogger(__name__)

_BATCH_LETTERS, _BATCH_BYTES = 500, 4 * 2**20


class _Progress(BaseModel):
    """Is kept in commit metadata. Each code has its own offset, so replaying one skips no other."""

    version: Literal[1] = 1
    next_offsets: dict[str, int] = {}


@dataclass
class Tally:
    resent: int = 0
    deleted: int = 0
    unreadable: int = 0


class _SamePartition(DefaultPartitioner):  # type: ignore[misc]
    """Sends a record back where it came from, since producers hash keys in different ways."""

    def __init__(self) -> None:
        self.origins: dict[tuple[bytes | None, bytes | None], int] = {}  # by key and value

    def partition(
        self, topic: str, key: Any, key_bytes: Any, value: Any, value_bytes: Any, cluster: Any
    ) -> int:
        if (origin := self.origins.get((key, value), -1)) in cluster.partitions_for_topic(topic):
            return origin
        return int(super().partition(topic, key, key_bytes, value, value_bytes, cluster))


def replay(settings: KafkaSettings, codes: Collection[ErrorCode]) -> Tally:
    group_id = f"{settings.group_id}.replay"
    partitioner = _SamePartition()
    # One fixed id, so that a second replay fences the first. An original may have been compressed.
    sink = Transactions(settings, group_id, compression_type="gzip", partitioner=partitioner)
    with (
        clients.kafka_errors(settings),
        closing(sink),
        closing(clients.consumer(settings, group_id=group_id)) as letters,
        closing(clients.consumer(settings)) as originals,
    ):
        sink.open()
        with clients.admin(settings) as admin:
            committed = admin.list_group_offsets(settings.group_id)[settings.group_id]
        worked_to = {named: stored.offset for named, stored in committed.items()}
        return _Replay(
            settings, codes, letters, originals, sink, partitioner, group_id, worked_to
        ).run()


@dataclass
class _Replay:
    settings: KafkaSettings
    codes: Collection[ErrorCode]
    letters: KafkaConsumer
    originals: KafkaConsumer
    sink: Transactions
    partitioner: _SamePartition
    group_id: str
    worked_to: Positions  # in the input topic, read first so that no deletion slips between
    tally: Tally = field(default_factory=Tally)

    def run(self) -> Tally:
        firsts, ends = bounds(self.letters, self.settings.dead_topic)
        progress = {named: self._progress(named) for named in ends}
        starts = {
            named: max(first, min(progress[named].next_offsets.get(c, 0) for c in self.codes))
            for named, first in firsts.items()
        }
        # From the first record, since a deletion need not share its clip's partition.
        deletions = {r.key: r for r in read(self.letters, firsts, ends) if r.is_deletion}
        deletions |= self._waiting_deletions()
        for named, end in ends.items():
            if starts[named] < end:
                records = read(self.letters, {named: starts[named]}, ends)
                self._replay_partition(named, records, end, progress[named], deletions)
        return self.tally

    def _waiting_deletions(self) -> dict[bytes | None, Record]:
        """Returns the deletions in the input topic that no worker has passed on yet."""
        firsts, ends = bounds(self.originals, self.settings.input_topic)
        starts = {named: max(firsts[named], self.worked_to.get(named, 0)) for named in firsts}
        return {r.key: r for r in read(self.originals, starts, ends) if r.is_deletion}

    def _replay_partition(
        self,
        named: TopicPartition,
        records: Iterable[Record],
        end: int,
        progress: _Progress,
        deletions: dict[bytes | None, Record],
    ) -> None:
        batch: list[Message] = []
        for record in records:
            failure = self._letter(record)
            if not failure or failure.error.code not in self.codes:
                continue
            if record.offset < progress.next_offsets.get(failure.error.code, 0):
                continue
            names = {record.key, (failure.clip_id or "").encode() or None}
            if any(_is_later(deletions[name], record) for name in names & deletions.keys()):
                self.tally.deleted += 1
            elif event := self._original(record, failure):
                batch.append(event)
                if failure.source and failure.source.topic == event.topic:
                    self.partitioner.origins[event.key, event.value] = failure.source.partition
            if len(batch) == _BATCH_LETTERS or sum(m.size_bytes for m in batch) > _BATCH_BYTES:
                self._commit(batch, named, record.offset + 1, progress)
                batch = []
        self._commit(batch, named, end, progress)

    def _commit(
        self, batch: list[Message], named: TopicPartition, offset: int, progress: _Progress
    ) -> None:
        for code in self.codes:
            progress.next_offsets[code] = max(offset, progress.next_offsets.get(code, 0))
        stored = OffsetAndMetadata(offset, progress.model_dump_json())
        self.sink.commit(batch, {named: stored}, ConsumerGroupMetadata(self.group_id))
        self.partitioner.origins.clear()
        self.tally.resent += len(batch)

    def _progress(self, named: TopicPartition) -> _Progress:
        stored = self.letters.committed(named, True, 3 * clients.TIMEOUT_MS)
        return _Progress.model_validate_json((stored and stored.metadata) or "{}")

    def _letter(self, record: Record) -> ClipFailure | None:
        if record.is_deletion:
            return None
        try:
            return ClipFailure.model_validate_json(record.value or b"")
        except ValidationError:
            position = record.partition, record.offset
            log.warning("partition %d, offset %d is no dead letter", *position)
            return None

    def _original(self, letter: Record, failure: ClipFailure) -> Message | None:
        if failure.record_base64 is not None:
            value = base64.b64decode(failure.record_base64)
            return Message(self.settings.input_topic, letter.key, value, letter.trace_headers)
        if source := failure.source:
            named = TopicPartition(source.topic, source.partition)
            for found in read(self.originals, {named: source.offset}, {named: source.offset + 1}):
                if found.offset == source.offset:
                    return Message(self.settings.input_topic, found.key, found.value, found.headers)
        log.error("the original of %r has left its topic; submit it again", failure.clip_id)
        self.tally.unreadable += 1
        return None


def _is_later(deletion: Record, letter: Record) -> bool:
    if deletion.topic != letter.topic:
        return True
    if deletion.partition == letter.partition:
        return deletion.offset > letter.offset
    return deletion.timestamp_ms >= letter.timestamp_ms
