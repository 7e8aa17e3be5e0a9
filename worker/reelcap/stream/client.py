"""The two ends of the stream, as a user sees them."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from reelcap.messages import ClipEvent
from reelcap.settings import KafkaSettings
from reelcap.stream import clients
from reelcap.stream.reading import bounds, read
from reelcap.stream.records import Message, Record
from reelcap.stream.topics import ensure_topics
from reelcap.stream.transactions import send
from reelcap.stream.workarounds import close_at_once

_UNCONFIRMED_EVENTS = 1000


def submit(settings: KafkaSettings, events: Sequence[ClipEvent]) -> Iterator[ClipEvent]:
    """Yields each event once the broker has it."""
    ensure_topics(settings, [settings.input_topic])
    with clients.kafka_errors(settings):
        producer = clients.producer(settings)
        try:
            for first in range(0, len(events), _UNCONFIRMED_EVENTS):
                batch = events[first : first + _UNCONFIRMED_EVENTS]
                sent = [send(producer, _message(settings.input_topic, event)) for event in batch]
                for event, delivery in zip(batch, sent, strict=True):
                    delivery.get(timeout=3 * clients.TIMEOUT_MS / 1000)
                    yield event
        finally:
            close_at_once(producer)


def tail(settings: KafkaSettings, topic: str, only_new: bool, follow: bool) -> Iterator[Record]:
    ensure_topics(settings, [topic])
    with clients.kafka_errors(settings), closing(clients.consumer(settings)) as consumer:
        starts, ends = bounds(consumer, topic)
        yield from read(consumer, ends if only_new else starts, None if follow else ends)


def _message(topic: str, event: ClipEvent) -> Message:
    return Message(topic, event.clip_id.encode(), event.model_dump_json(exclude_none=True).encode())
