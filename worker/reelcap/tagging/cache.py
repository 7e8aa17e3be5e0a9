"""What is cached of a clip. Features and sentences are apart, so features outlive a new LSTM."""

import hashlib
import zlib
from collections.abc import Mapping
from dataclasses import astuple
from typing import ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from reelcap.arrays import Features, unit
from reelcap.encoders import Encoder
from reelcap.transcripts import Transcript
from reelcap.video.chunks import Listening, Sampling, VideoFacts

_FORMAT = 2  # raise it when an entry's fields, or the choice of frames or sentences, change


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")
    holds: ClassVar[str]

    def encode(self) -> bytes:
        body = self.model_dump_json().encode()
        return _checksum(body) + body

    @classmethod
    def decode(cls, stored: bytes | None) -> Self | None:
        """A damaged entry is a miss."""
        if not stored or stored[:8] != _checksum(stored[8:]):
            return None
        try:
            return cls.model_validate_json(stored[8:])
        except ValidationError:
            return None


class Watched(Entry):
    """All that decoding and one network gave."""

    holds = "features"
    facts: VideoFacts
    shot_starts_seconds: list[float]
    feature_bytes: bytes

    @classmethod
    def of(cls, facts: VideoFacts, sums_by_shot_start: Mapping[float, np.ndarray]) -> Self:
        pooled = b"".join(unit(s).astype("<f2").tobytes() for s in sums_by_shot_start.values())
        return cls(facts=facts, shot_starts_seconds=[*sums_by_shot_start], feature_bytes=pooled)

    @property
    def features(self) -> np.ndarray:
        """(shots, feature), unit length, or zero where there is nothing to see."""
        flat = np.frombuffer(self.feature_bytes, "<f2")
        return flat.reshape(len(self.shot_starts_seconds), -1).astype(np.float32)


class Candidate(BaseModel):
    sentence: str
    score: float  # the rerankers' weighted sum
    confidence: float


class Draft(BaseModel):
    """One scene, before outside tags have their say."""

    tags: dict[str, float]  # predicted, best first
    candidates: list[Candidate]  # best first


class Drafted(Entry):
    holds = "sentences"
    drafts: list[Draft]


class Heard(Entry):
    """All that speech recognition gave."""

    holds = "speech"
    has_sound: bool
    transcript: Transcript
    failure: str = ""  # such an entry is never stored


def heard_key(media_digest: str, window: Listening, speech_version: str) -> str:
    return _key(Heard, media_digest, *astuple(window), speech_version)


def watched_key(media_digest: str, sampling: Sampling, precision: str, encoder: Encoder) -> str:
    return _key(Watched, media_digest, *astuple(sampling), precision, encoder.version)


def drafted_key(features: Features, writer_version: str) -> str:
    stored = b"".join(rows.tobytes() for rows in vars(features).values() if rows is not None)
    return _key(Drafted, hashlib.sha256(stored).hexdigest(), writer_version)


def _key(kind: type[Entry], *parts: object) -> str:
    digest = hashlib.sha256(repr(parts).encode()).hexdigest()[:40]
    return f"reelcap:cache:{_FORMAT}:{kind.holds}:{digest}"


def _checksum(body: bytes) -> bytes:
    return b"%08x" % zlib.crc32(body)
