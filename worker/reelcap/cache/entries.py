"""What is cached of a clip. Features and sentences are apart, so features outlive a new LSTM."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from reelcap.bundles.encoders import Encoder
from reelcap.captioning.concepts import TagScores
from reelcap.captioning.features import Features
from reelcap.captioning.rerankers import SceneCandidates
from reelcap.speech.transcripts import Transcript
from reelcap.util.arrays import unit
from reelcap.util.checksums import if_intact, with_checksum
from reelcap.video.protocol import Sampling, Shot, SoundRequest, StillsRequest, VideoFacts

_FORMAT = 6  # raise it when an entry's fields, or the choice of frames or sentences, change


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")
    holds: ClassVar[str]

    def encode(self) -> bytes:
        return with_checksum(self.model_dump_json().encode())

    @classmethod
    def decode(cls, stored: bytes | None) -> Self | None:
        """A damaged entry is a miss."""
        if not (body := if_intact(stored or b"")):
            return None
        try:
            return cls.model_validate_json(body)
        except ValidationError:
            return None


class CachedFeatures(Entry):
    """Holds what decoding and one encoder found in a clip."""

    holds = "features"
    facts: VideoFacts
    shots: list[Shot]
    feature_bytes: bytes

    @classmethod
    def of(cls, facts: VideoFacts, sums_by_shot: Mapping[Shot, np.ndarray]) -> Self:
        pooled = b"".join(unit(s).astype("<f2").tobytes() for s in sums_by_shot.values())
        return cls(facts=facts, shots=[*sums_by_shot], feature_bytes=pooled)

    @property
    def features(self) -> np.ndarray:
        """(shots, feature), unit length, or zero where there is nothing to see."""
        flat = np.frombuffer(self.feature_bytes, "<f2")
        return flat.reshape(len(self.shots), -1).astype(np.float32)


class CachedCandidates(Entry):
    holds = "sentences"
    scenes: list[SceneCandidates]


class CachedSpeech(Entry):
    """All that speech recognition gave."""

    holds = "speech"
    has_sound: bool
    transcript: Transcript
    failure: str = ""  # such an entry is never stored


class CachedAnswer(Entry):
    """A teacher's sentence, before the blocked words are applied."""

    holds = "answers"
    sentence: str


def answer_key(media_digest: str, stills: StillsRequest, teacher_version: object) -> str:
    return _key(CachedAnswer, media_digest, *astuple(stills), teacher_version)


def speech_key(media_digest: str, window: SoundRequest, speech_version: str) -> str:
    return _key(CachedSpeech, media_digest, *astuple(window), speech_version)


def features_key(media_digest: str, sampling: Sampling, precisions: Mapping[Encoder, str]) -> str:
    """`precisions` holds the ConvNet, which picks the frames, and then any other encoder."""
    networks = [(encoder.version, precision) for encoder, precision in precisions.items()]
    return _key(CachedFeatures, media_digest, *astuple(sampling), *networks)


def candidates_key(features: Features, outside: Sequence[TagScores], generator_version: str) -> str:
    stored = b"".join(rows.tobytes() for rows in vars(features).values() if rows is not None)
    return _key(CachedCandidates, hashlib.sha256(stored).hexdigest(), outside, generator_version)


def _key(kind: type[Entry], *parts: object) -> str:
    digest = hashlib.sha256(repr(parts).encode()).hexdigest()[:40]
    return f"reelcap:cache:{_FORMAT}:{kind.holds}:{digest}"
