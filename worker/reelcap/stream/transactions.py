"""Publishing messages and the offsets that they answer: all of it, or none."""

from collections.abc import Mapping, Sequence
from typing import Any

from kafka import KafkaProducer
from kafka.errors import KafkaError
from kafka.structs import ConsumerGroupMetadata, OffsetAndMetadata, TopicPartition

from reelcap.settings.services import KafkaSettings
from reelcap.stream import clients
from reelcap.stream.records import Message
from reelcap.stream.workarounds import close_at_once, commit_transaction, send_offsets

Offsets = Mapping[TopicPartition, OffsetAndMetadata]


class Transactions:
    def __init__(self, settings: KafkaSettings, transactional_id: str, **options: Any) -> None:
        self._settings = settings
        self._options = {"transactional_id": transactional_id, **options}
        self._producer: KafkaProducer | None = None

    @property
    def is_open(self) -> bool:
        return self._producer is not None

    def open(self) -> None:
        """Settles any earlier transaction of this id, and fences the producer that began it."""
        with clients.kafka_errors(self._settings):
            self._producer = clients.producer(
                self._settings, transaction_timeout_ms=clients.TIMEOUT_MS, **self._options
            )
            try:
                self._producer.init_transactions()
            except KafkaError:
                self.close()
                raise

    def commit(
        self, messages: Sequence[Message], offsets: Offsets, group: ConsumerGroupMetadata
    ) -> None:
        """After `ServiceDown` the outcome is unknown: open again, then read the offsets."""
        with clients.kafka_errors(self._settings):
            try:
                _transact(self._producer, messages, offsets, group)
            except KafkaError:
                self.close()  # reused, it would carry these offsets into its next transaction
                raise

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            close_at_once(producer)


def send(producer: KafkaProducer, message: Message) -> Any:
    headers = [(name, value or b"") for name, value in message.headers]
    return producer.send(message.topic, message.value, message.key, headers)


def _transact(
    producer: KafkaProducer,
    messages: Sequence[Message],
    offsets: Offsets,
    group: ConsumerGroupMetadata,
) -> None:
    producer.begin_transaction()
    sent = [send(producer, message) for message in messages]
    send_offsets(producer, dict(offsets), group, clients.TIMEOUT_MS)
    # A send can fail without failing the transaction, whose offsets would then skip its record.
    for delivery in sent:
        delivery.get(clients.TIMEOUT_MS / 1000)
    commit_transaction(producer, clients.TIMEOUT_MS)
