"""The places where we reach inside kafka-python. Each has a test on the real broker."""

import gc
import logging
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from kafka import KafkaConsumer, KafkaProducer
from kafka.coordinator.consumer import ConsumerCoordinator
from kafka.errors import KafkaError, KafkaTimeoutError
from kafka.record.default_records import DefaultRecordBatch


def send_offsets(producer: KafkaProducer, offsets: Any, group: Any, timeout_ms: int) -> None:
    """Sends offsets with a timeout; the client's call waits for ever if the broker is gone."""
    request = producer._transaction_manager.send_offsets_to_transaction(offsets, group)
    _await(producer, request, timeout_ms)


def commit_transaction(producer: KafkaProducer, timeout_ms: int) -> None:
    """Commits with a timeout; the client's call waits for ever if the broker is gone."""
    _await(producer, producer._transaction_manager.begin_commit(), timeout_ms)


def _await(producer: KafkaProducer, request: Any, timeout_ms: int) -> None:
    producer._sender.wakeup()
    if not request.wait(timeout_ms):
        raise KafkaTimeoutError("no answer to a transaction")


def close_at_once(producer: KafkaProducer) -> None:
    """Stops the sender thread too, which `close` leaves running if records are unsent."""
    with suppress(KafkaError):
        producer.close(timeout=0)
    producer._sender.force_close()


def connected(kind: Any, **options: Any) -> Any:
    """Makes a client. One that cannot connect would leave its thread and its sockets behind."""
    with ExitStack() as cleanup:
        cleanup.callback(gc.collect)  # Only this closes the sockets of earlier tries.

        def network(**config: Any) -> Any:
            client = kind.DEFAULT_CONFIG["kafka_client"](**config)
            cleanup.callback(client._manager._net.close)
            cleanup.callback(client.close)
            return client

        made = kind(kafka_client=network, **options)
        cleanup.pop_all()
    return made


def offer_protocols(
    consumer: KafkaConsumer, names: Sequence[str], offered: Callable[[], Sequence[str]]
) -> None:
    """Gives the consumer's one assignor all these names, so that its memory spans a change."""
    coordinator = consumer._coordinator
    (assignor,) = coordinator._assignors.values()
    coordinator._assignors = dict.fromkeys(names, assignor)
    every = coordinator.group_protocols
    coordinator.group_protocols = lambda: [each for each in every() if each[0] in offered()]


def chosen_protocol(consumer: KafkaConsumer) -> str | None:
    name: str | None = consumer._coordinator._generation.protocol
    return name


def rejoin(consumer: KafkaConsumer) -> None:
    consumer._coordinator.request_rejoin()


def positions(consumer: KafkaConsumer) -> dict[int, int]:
    """Gives the fetch positions that are known; the client's call would wait for the others."""
    states = list(consumer._subscription.assignment.items())
    return {named.partition: at.offset for named, state in states if (at := state.position)}


def watch_resets(consumer: KafkaConsumer, lost_positions: dict[int, int]) -> None:
    """Notes each position that the broker no longer has, which the client gives up in silence."""
    subscription = consumer._subscription
    reset = subscription.request_offset_reset

    def noting(named: Any, strategy: Any = None) -> None:
        if strategy is None and (at := subscription.assignment[named].position):
            lost_positions.setdefault(named.partition, at.offset)
        reset(named, strategy)

    subscription.request_offset_reset = noting


class _LenientBytes(bytearray):
    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        return _LenientBytes(part) if isinstance(index, slice) else part

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


def _read_record(batch: DefaultRecordBatch) -> Any:
    """The broker takes a header name that is not UTF-8; the client would never get past it."""
    try:
        return _read_strictly(batch)
    except UnicodeDecodeError:
        batch._buffer = _LenientBytes(batch._buffer)
        return _read_strictly(batch)


_read_strictly, DefaultRecordBatch._read_msg = DefaultRecordBatch._read_msg, _read_record


def _needs_rejoin(coordinator: ConsumerCoordinator) -> bool:
    """Keeps a join alive that ends between two polls, which the client would otherwise forget."""
    return bool(coordinator.rejoining or _has_cause_to_rejoin(coordinator))


_has_cause_to_rejoin = ConsumerCoordinator.need_rejoin
ConsumerCoordinator.need_rejoin = _needs_rejoin


class _LastRefusal(logging.Handler):
    """A client that cannot connect raises a bare time-out; only its log tells why."""

    cause, _keep_until = "", 0.0

    def emit(self, record: logging.LogRecord) -> None:
        cause = record.getMessage().partition("Connection lost: ")[2]
        if cause.startswith("KafkaConnectionError"):  # which also follows any more telling error
            self.cause = cause if record.created > self._keep_until else self.cause
        elif cause and not re.search("Timeout|TimedOut", cause):  # The deadline ends the last try.
            self.cause, self._keep_until = cause, record.created + 10


last_refusal = _LastRefusal()
_connection_log = logging.getLogger("kafka.net")
_connection_log.setLevel(logging.ERROR)
_connection_log.addHandler(last_refusal)
_connection_log.propagate = False
