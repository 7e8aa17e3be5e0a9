"""Reading a topic outside any group, for the commands."""

from collections.abc import Iterator, Mapping

from kafka import KafkaConsumer
from kafka.errors import KafkaTimeoutError
from kafka.structs import TopicPartition

from reelcap.errors import DeploymentFault
from reelcap.stream.clients import TIMEOUT_MS
from reelcap.stream.records import Record

Positions = Mapping[TopicPartition, int]

_POLL_MS = 200


def bounds(consumer: KafkaConsumer, topic: str) -> tuple[Positions, Positions]:
    """Where each partition's committed records start and end now."""
    numbers = consumer.partitions_for_topic(topic)
    if not numbers:
        raise DeploymentFault(f"there is no topic {topic}")
    partitions = [TopicPartition(topic, number) for number in sorted(numbers)]
    starts = consumer.beginning_offsets(partitions, timeout_ms=TIMEOUT_MS)
    return starts, consumer.end_offsets(partitions, timeout_ms=TIMEOUT_MS)


def read(consumer: KafkaConsumer, starts: Positions, ends: Positions | None) -> Iterator[Record]:
    """Yields the records from `starts` up to `ends`, or for ever if `ends` is None."""
    left = {named for named, start in starts.items() if ends is None or start < ends[named]}
    if left:
        consumer.assign(list(left))
        consumer.resume(*left)
    for named in left:
        consumer.seek(named, starts[named])
    empty_polls = 0
    while left:
        batches = consumer.poll(_POLL_MS)
        for named, batch in batches.items():
            yield from (Record.of(r) for r in batch if ends is None or r.offset < ends[named])
        if ends is not None:
            # The position decides, since commit markers take offsets but bring no record.
            done = {named for named in left if (consumer.position(named, 0) or 0) >= ends[named]}
            consumer.pause(*done)
            left -= done
            empty_polls = 0 if batches or done else empty_polls + 1
            if empty_polls * _POLL_MS > 3 * TIMEOUT_MS:
                raise KafkaTimeoutError("no answer to a fetch")
