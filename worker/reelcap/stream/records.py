"""Kafka records in and out: what each input becomes, and how that is made to fit."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic_core import from_json

from reelcap.errors import BadClip, ErrorCode
from reelcap.messages import (
    CaptionEvent,
    ClipFailure,
    RecordPosition,
    Result,
    read_json,
    survives_json,
    unframed,
)
from reelcap.settings.services import KafkaSettings
from reelcap.sources.uris import without_secrets

Headers = Sequence[tuple[str, bytes | None]]

CAPTIONED, DELETED = "captioned", "deleted"
OUTCOMES = (CAPTIONED, DELETED, *ErrorCode)

_TRACE_HEADERS = ("traceparent", "tracestate", "baggage", "b3", "uber-trace-id", "x-amzn-trace-id")
_TRACE_PREFIXES = ("x-b3-", "x-datadog-")
_FRAMING_BYTES = 200  # of a batch and its one record


@dataclass(frozen=True)
class Message:
    topic: str
    key: bytes | None
    value: bytes | None
    headers: Headers = ()
    outcome: str = ""  # of the record that it answers; only on the first answer

    @property
    def size_bytes(self) -> int:
        headers = sum(len(name.encode()) + len(value or b"") + 8 for name, value in self.headers)
        return len(self.key or b"") + len(self.value or b"") + headers + _FRAMING_BYTES

    @property
    def is_deletion(self) -> bool:
        return self.value is None and self.key is not None

    @property
    def trace_headers(self) -> Headers:
        return [
            (name, value)
            for name, value in self.headers
            if name.lower() in _TRACE_HEADERS or name.lower().startswith(_TRACE_PREFIXES)
        ]


@dataclass(frozen=True, kw_only=True)
class Record(Message):
    partition: int
    offset: int
    timestamp_ms: int = 0

    @property
    def event_id(self) -> str:
        """The timestamp tells apart records of a topic that was deleted and made again."""
        identity = f"{self.topic}/{self.partition}/{self.offset}/{self.timestamp_ms}"
        return hashlib.sha256(identity.encode()).hexdigest()[:32]

    @property
    def output_key(self) -> bytes:
        """Returns the key that its result will have, by which results keep their order."""
        if self.key is not None:
            return self.key
        clip_id = _readable_fields(self.value or b"").get("clip_id")
        return (clip_id if clip_id and isinstance(clip_id, str) else self.event_id).encode()

    @classmethod
    def of(cls, fetched: Any) -> Self:
        return cls(
            fetched.topic,
            fetched.key,
            fetched.value,
            fetched.headers,
            partition=fetched.partition,
            offset=fetched.offset,
            timestamp_ms=fetched.timestamp,
        )


def failure_of(record: Record, cause: BadClip) -> ClipFailure:
    """Makes a failure with as many fields as can be read from an event that may be broken."""
    fields = _readable_fields(record.value or b"")
    clip_id, uri = fields.get("clip_id"), fields.get("uri")
    return ClipFailure.of(
        cause,
        clip_id=clip_id if isinstance(clip_id, str) else None,
        uri=without_secrets(uri) if isinstance(uri, str) else None,
        metadata=fields.get("metadata"),
    )


def _readable_fields(payload: bytes) -> dict[str, Any]:
    """Of JSON that is cut off or in another encoding, the fields before the fault still count."""
    fields: Any = None
    try:
        fields = read_json(payload)
    except BadClip:
        with suppress(ValueError):
            fields = from_json(unframed(payload).decode("utf-8-sig", "replace"), allow_partial=True)
    if not isinstance(fields, dict):
        return {}
    return {name: value for name, value in fields.items() if survives_json(value)}


@dataclass(frozen=True)
class Replies:
    settings: KafkaSettings
    max_bytes: int

    def to(self, record: Record, result: Result | None) -> list[Message]:
        """Exactly one message, or for a deletion (no result) one on each output topic."""
        if result is None:
            tombstone = (record.key, None, record.trace_headers)
            messages = [
                Message(self.settings.output_topic, *tombstone, DELETED),
                Message(self.settings.dead_topic, *tombstone),
            ]
        elif isinstance(result, CaptionEvent):
            caption = result.model_copy(update={"event_id": record.event_id})
            messages = [self._caption(record, caption)]
        else:
            return [self._dead_letter(record, result)]
        if (size_bytes := messages[0].size_bytes) <= self.max_bytes:
            return messages
        problem = f"the result has {size_bytes} bytes, and the topics take {self.max_bytes}"
        return self.to(record, failure_of(record, BadClip(ErrorCode.RESULT_TOO_LARGE, problem)))

    def _caption(self, record: Record, caption: CaptionEvent) -> Message:
        for form in _smaller_forms(caption):
            message = _message(self.settings.output_topic, record, form)
            if message.size_bytes <= self.max_bytes:
                break
        return message

    def _dead_letter(self, record: Record, failure: ClipFailure) -> Message:
        """Drops fields until it fits, the original record first; `source` can still find them."""
        source = RecordPosition(
            topic=record.topic, partition=record.partition, offset=record.offset
        )
        original = base64.b64encode(record.value or b"").decode()
        failure = failure.model_copy(update={"source": source, "record_base64": original})
        for field in ("record_base64", "metadata", "uri", "clip_id", None):
            message = _message(self.settings.dead_topic, record, failure)
            if message.size_bytes <= self.max_bytes:
                return message
            if field:
                failure = failure.model_copy(update={field: None})
        return replace(message, key=record.event_id.encode(), headers=())


def _smaller_forms(caption: CaptionEvent) -> Iterator[CaptionEvent]:
    """Embeddings are packed, and then left out, before any caption is lost.

    The second embedding goes first, since older consumers read only the first.
    """
    yield caption
    if any(segment.embedding for segment in caption.segments):
        plain, packed = caption.segments, [segment.packed() for segment in caption.segments]
        second = {"second_embedding_int8": None}
        for segments, dropped, fate in [
            (plain, second, "second embeddings are left out"),
            (packed, {}, "embeddings are in embedding_int8"),
            (packed, second, "embeddings are in embedding_int8 alone"),
            (plain, second | {"embedding": None}, "embeddings are left out"),
        ]:
            smaller = [segment.model_copy(update=dropped) for segment in segments]
            warning = f"the segments' {fate}, so that the result fits in a message"
            fields = {"segments": smaller, "warnings": [*caption.warnings, warning]}
            yield caption.model_copy(update=fields)


def _message(topic: str, record: Record, result: Result) -> Message:
    # There is always a key, or a compacted topic would refuse the whole transaction.
    key = (result.clip_id or record.event_id).encode() if record.key is None else record.key
    outcome = result.error.code if isinstance(result, ClipFailure) else CAPTIONED
    return Message(topic, key, result.model_dump_json().encode(), record.trace_headers, outcome)
