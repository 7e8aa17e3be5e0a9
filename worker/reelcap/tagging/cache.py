"""What is cached of a clip. Features and sentences are apart, so features outlive a new LSTM."""

import hashlib
import zlib
from dataclasses import astuple
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from reelcap.bundle import FEATURE_VERSION
from reelcap.video.chunks import Sampling, VideoFacts

_FORMAT = 1  # raise it when an entry's fields, or the choice of frames or sentences, change


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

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
    """All that decoding and the ConvNet gave."""

    facts: VideoFacts
    shot_starts_seconds: list[float]
    feature_bytes: bytes

    @property
    def features(self) -> np.ndarray:
        """(shots, FEATURE_WIDTH), unit length, or zero where there is nothing to see."""
        flat = np.frombuffer(self.feature_bytes, "<f2")
        return flat.reshape(len(self.shot_starts_seconds), -1).astype(np.float32)


class Candidate(BaseModel):
    sentence: str
    log_probability: float
    consensus: float


class Draft(BaseModel):
    """One scene, before outside tags have their say."""

    tags: dict[str, float]  # predicted, best first
    candidates: list[Candidate]
    familiarity: float  # the mean cosine to its neighbours among the training videos


class Drafted(Entry):
    drafts: list[Draft]


def watched_key(media_digest: str, sampling: Sampling, precision: str) -> str:
    return _key("features", media_digest, *astuple(sampling), precision, FEATURE_VERSION)


def drafted_key(features: np.ndarray, writer_version: str) -> str:
    return _key("sentences", hashlib.sha256(features.tobytes()).hexdigest(), writer_version)


def _key(kind: str, *parts: object) -> str:
    return f"reelcap:cache:{_FORMAT}:{kind}:{hashlib.sha256(repr(parts).encode()).hexdigest()[:40]}"


def _checksum(body: bytes) -> bytes:
    return b"%08x" % zlib.crc32(body)
