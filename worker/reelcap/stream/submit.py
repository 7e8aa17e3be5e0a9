"""Sends clip events, and reads their results, for `submit` and `tail`."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress

from pydantic import ValidationError

from reelcap.messages import CaptionEvent, ClipEvent, ClipFailure, Result
from reelcap.settings.services import KafkaSettings
from reelcap.stream import clients
from reelcap.stream.reading import bounds, read
from reelcap.stream.records import Message, Record
from reelcap.stream.topics import ensure_topics
from reelcap.stream.transactions import send
from reelcap.stream.workarounds import close_at_once

_UNCONFIRMED_EVENTS = 1000


def submit(settings: KafkaSettings, events: Sequence[ClipEvent]) -> Iterator[Record]:
    """Yields each event's record, without its value, once the broker has it."""
    topic = settings.input_topic
    ensure_topics(settings, [topic])
    with clients.kafka_errors(settings):
        producer = clients.producer(settings)
        try:
            for first in range(0, len(events), _UNCONFIRMED_EVENTS):
                batch = [_message(topic, e) for e in events[first : first + _UNCONFIRMED_EVENTS]]
                deliveries = [send(producer, message) for message in batch]
                for message, delivery in zip(batch, deliveries, strict=True):
                    at = delivery.get(timeout=3 * clients.TIMEOUT_MS / 1000)
                    place = {"partition": at.partition, "offset": at.offset}
                    yield Record(topic, message.key, b"", **place, timestamp_ms=at.timestamp)
        finally:
            close_at_once(producer)


def tail(settings: KafkaSettings, topic: str, only_new: bool, follow: bool) -> Iterator[Record]:
    ensure_topics(settings, [topic])
    with clients.kafka_errors(settings), closing(clients.consumer(settings)) as consumer:
        starts, ends = bounds(consumer, topic)
        yield from read(consumer, ends if only_new else starts, None if follow else ends)


class Results:
    """Reads the output topics from their present ends. Create it before the events are sent."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._kinds: dict[str, type[Result]] = {
            settings.output_topic: CaptionEvent,
            settings.dead_topic: ClipFailure,
        }
        ensure_topics(settings)
        with clients.kafka_errors(settings), closing(clients.consumer(settings)) as consumer:
            ends = [bounds(consumer, topic)[1] for topic in self._kinds]
        self._starts = {**ends[0], **ends[1]}

    def of(self, sent: Sequence[Record]) -> Iterator[Result]:
        """Yields a result for each sent record, and skips other results of the same clips."""
        owed = {(r.topic, r.partition, r.offset): r.event_id for r in sent}
        owed_ids, keys = set(owed.values()), {record.key for record in sent}
        settings = self._settings
        with clients.kafka_errors(settings), closing(clients.consumer(settings)) as consumer:
            records = (r for r in read(consumer, self._starts, None) if r.key in keys)
            while owed_ids:
                match result := self._parsed(next(records)):
                    case CaptionEvent(event_id=event_id):
                        pass
                    case ClipFailure(source=source) if source:
                        event_id = owed.get((source.topic, source.partition, source.offset), "")
                    case _:
                        continue
                if event_id in owed_ids:
                    owed_ids.remove(event_id)
                    yield result

    def _parsed(self, record: Record) -> Result | None:
        with suppress(ValidationError):
            return self._kinds[record.topic].model_validate_json(record.value or b"")
        return None


def _message(topic: str, event: ClipEvent) -> Message:
    return Message(topic, event.clip_id.encode(), event.model_dump_json(exclude_none=True).encode())
