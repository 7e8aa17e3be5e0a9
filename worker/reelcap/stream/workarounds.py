"""The places where we reach inside kafka-python. Each has a test on the real broker."""

import logging
from contextlib import suppress
from typing import Any

from kafka import KafkaProducer
from kafka.errors import KafkaError
from kafka.record.default_records import DefaultRecordBatch


def close_at_once(producer: KafkaProducer) -> None:
    """`close` gives up before it stops the sender, and never wakes a waiting transaction."""
    with suppress(KafkaError):
        producer.close(timeout=0)
    producer._sender.force_close()
    with suppress(KafkaError):
        producer._transaction_manager.authentication_failed(KafkaError("closed"))  # fails them all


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


class _LastRefusal(logging.Handler):
    """A client that cannot connect raises a bare time-out; only its log tells why."""

    cause = ""

    def emit(self, record: logging.LogRecord) -> None:
        cause = record.getMessage().partition("Connection lost: ")[2]
        if cause and "Timeout" not in cause:
            self.cause = cause


last_refusal = _LastRefusal()
_connection_log = logging.getLogger("kafka.net")
_connection_log.setLevel(logging.ERROR)
_connection_log.addHandler(last_refusal)
_connection_log.propagate = False
