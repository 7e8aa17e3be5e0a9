"""The three messages. schemas/ is generated from them."""

import base64
import json
import math
from array import array
from typing import Annotated, Any, Literal, Self

import pydantic_core
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)

from reelcap.errors import BadClip, ErrorCode
from reelcap.util.display import explain

MAX_CLIP_ID_CHARACTERS = 1024
LSTM = "lstm"  # It is `captioned_by` unless a teacher wrote the caption.
NO_SECOND_OPINION = "no second opinion"  # Each warning about the teacher starts with this.
UNUSABLE_ANSWER = "the teacher's answer"  # Such a cause would only recur if it were asked again.

Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Label = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=256)]
SegmentSeconds = Annotated[float, Field(ge=1, allow_inf_nan=False)]
Score = Annotated[float, Field(ge=0, le=1)]


class ClipEvent(BaseModel):
    """A clip to caption. Unknown fields are ignored, and null is the same as absent."""

    model_config = ConfigDict(frozen=True, strict=True)

    clip_id: str = Field(
        min_length=1, max_length=MAX_CLIP_ID_CHARACTERS, description="Your name for the clip."
    )
    uri: str = Field(
        min_length=1, max_length=16384, description="A path, or a file, http(s) or s3 URL."
    )
    start_seconds: Seconds | None = Field(None, description="Where to start, if not at 0.")
    end_seconds: Seconds | None = Field(None, description="Where to stop, if not at the end.")
    frame_stride: int | None = Field(None, ge=1, description="Sample every nth frame.")
    keyframes_only: bool | None = Field(None, description="Decode key frames alone.")
    max_segment_seconds: SegmentSeconds | None = Field(None, description="No segment is longer.")
    tags: list[Annotated[str, Field(max_length=256)]] | None = Field(
        None, max_length=1000, description="What you know to be in the clip."
    )
    labels: list[Label] | None = Field(
        None, max_length=100, description="Your own tags to score, in place of the setting's."
    )
    transcript: str | None = Field(None, description="What is said in the clip.")
    include_embedding: bool | None = Field(None, description="Also return CLIP vectors.")
    metadata: Any = Field(None, description="Any JSON; returned untouched.")

    @field_validator("transcript", "metadata")
    @classmethod
    def _survives_json(cls, value: Any) -> Any:
        if not survives_json(value):
            problems = "NaN, a number beyond 1.8e308, half a surrogate pair or too deep a nesting"
            raise ValueError(f"JSON cannot carry it unchanged, since it holds {problems}")
        return value

    @model_validator(mode="after")
    def _window_is_not_empty(self) -> Self:
        if self.end_seconds is not None and self.end_seconds <= (self.start_seconds or 0):
            raise ValueError("end_seconds must be greater than start_seconds")
        return self

    @classmethod
    def parse(cls, payload: bytes) -> Self:
        try:
            return cls.model_validate(read_json(payload))
        except ValidationError as error:
            raise BadClip(ErrorCode.INVALID_EVENT, explain(error)) from None


class _Output(BaseModel):
    model_config = ConfigDict(frozen=True, json_schema_serialization_defaults_required=True)


class Tag(_Output):
    tag: str
    score: Score


class Genre(_Output):
    genre: str
    score: Score


class Alternative(_Output):
    caption: str
    score: float | None = Field(
        description="The reranker's sum, comparable within one clip only; null for a teacher's."
    )


class Segment(_Output):
    start_seconds: Seconds
    end_seconds: Seconds
    caption: str | None
    captioned_by: str = LSTM
    confidence: Score | None
    tags: list[Tag]
    embedding: list[float] | None = None
    embedding_int8: str | None = Field(
        default=None,
        description="In place of `embedding`, in a Kafka message that it would not fit: signed "
        "bytes in base64. Divide them by their length.",
    )
    second_embedding_int8: str | None = Field(
        default=None,
        description="With `embedding`, the second network's vector, in the form of "
        "`embedding_int8`. Search is more exact with it.",
    )

    @property
    def vector(self) -> list[float] | None:
        """The embedding at unit length, in whichever form it came."""
        return self.embedding if self.embedding_int8 is None else from_int8(self.embedding_int8)

    def packed(self) -> Self:
        """Moves the embedding to `embedding_int8`, which takes a sixth of the room."""
        if not self.embedding:
            return self
        text = to_int8(self.embedding)
        return self.model_copy(update={"embedding": None, "embedding_int8": text})


class SpeechSegment(_Output):
    start_seconds: Seconds
    end_seconds: Seconds
    text: str


class Video(_Output):
    duration_seconds: Seconds
    width: int = Field(description="As displayed.")
    height: int = Field(description="As displayed.")
    frames_sampled: int


class CaptionEvent(_Output):
    """What a clip shows."""

    schema_version: Literal[1] = 1
    event_id: str = Field(description="The same whenever the same input is processed again.")
    clip_id: str
    uri: str = Field(description="Without credentials or query string.")
    caption: str | None
    captioned_by: str = Field(default=LSTM, description="`lstm`, or the teacher's name.")
    confidence: Score | None = Field(
        description="The probability that the caption claims nothing false; null for a teacher's."
    )
    tags: list[Tag]
    alternatives: list[Alternative] = Field(description="All candidates, the caption first.")
    segments: list[Segment]
    genres: list[Genre] = Field(
        default=[], description="All of them, best first; none without words."
    )
    genre_model_version: str | None = None
    transcript: str | None = Field(default=None, description="Only if recognised from the sound.")
    speech_segments: list[SpeechSegment] = Field(
        default=[], description="The same words, with their times."
    )
    embedding: list[float] | None = None
    embedding_version: str | None = None
    second_embedding_version: str | None = None
    video: Video
    model_version: str
    warnings: list[str]
    metadata: Any = None


class Error(_Output):
    code: ErrorCode
    message: str


class RecordPosition(_Output):
    topic: str
    partition: int
    offset: int


class ClipFailure(_Output):
    """Why a clip has no caption."""

    schema_version: Literal[1] = 1
    clip_id: str | None = None
    uri: str | None = Field(None, description="Without credentials or query string.")
    metadata: Any = None
    error: Error
    attempts: int
    source: RecordPosition | None = Field(None, description="The input record; null outside Kafka.")
    record_base64: str | None = Field(None, description="Its value, unless too large to fit.")

    @classmethod
    def of(cls, cause: BadClip, **known: Any) -> Self:
        error = Error(code=cause.code, message=cause.message)
        return cls(error=error, attempts=cause.attempts, **known)


Result = CaptionEvent | ClipFailure


def to_int8(vector: list[float]) -> str:
    scale = 127 / (max(map(abs, vector)) or 1)
    return base64.b64encode(array("b", [round(scale * value) for value in vector])).decode()


def from_int8(text: str) -> list[float]:
    """Returns the vector at unit length."""
    values = array("b", base64.b64decode(text))
    length = math.hypot(*values) or 1
    return [value / length for value in values]


def read_json(payload: bytes) -> dict[str, Any]:
    """Takes what Python and JavaScript write, such as NaN, which is harmless in an unused field."""
    try:
        fields = json.loads(unframed(payload).decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        problem = f"not UTF-8 JSON: {error}" if payload else "the record is empty"
        raise BadClip(ErrorCode.INVALID_EVENT, problem) from None
    if not isinstance(fields, dict):
        raise BadClip(ErrorCode.INVALID_EVENT, "an event must be one JSON object")
    return fields


def unframed(payload: bytes) -> bytes:
    """Drops the zero byte and the schema id that a schema registry's serialiser puts first."""
    return (
        payload[5:] if payload[:1] == b"\0" and payload[5:].lstrip().startswith(b"{") else payload
    )


def survives_json(value: Any) -> bool:
    """Whether a message can hold the value in a field, and be read again."""
    try:
        pydantic_core.from_json(pydantic_core.to_json([value]), allow_inf_nan=False)
    except ValueError:
        return False
    return True
