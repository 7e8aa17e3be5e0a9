"""How well a segment's picture, caption and tags fit a query."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from reelcap.bundles.encoders import ENCODERS, MINILM, Encoder
from reelcap.messages import from_int8
from reelcap.pipeline.result_files import StoredSegment
from reelcap.pipeline.search.words import content_words
from reelcap.settings import SHIPPED
from reelcap.util.arrays import Arrays, subset

log = logging.getLogger(__name__)

EncodeTexts = Callable[[Sequence[str], Encoder], np.ndarray]

NO_SECOND = "none"
_CAPTION_SCORE = 0.7  # A caption's word counts as a tag with this score.
_SHARPNESS = 50  # The higher it is, the more the nearest usual texts alone count.


class Signals(NamedTuple):
    cosine: float  # of the picture and the query
    # Some pictures are near to all texts, and some texts to all pictures, so these count against.
    picture_hubness: float
    query_hubness: float
    named_share: float  # of the query's words, in the caption and the tags
    brevity: float  # A short query has lower cosines, whether it is true or not.
    second_cosine: float = 0  # the same as `cosine`, by the second network
    meaning: float = 0  # the sentence network's cosine of the query with the caption and tags
    offset: float = 1


@dataclass(frozen=True)
class Calibration:
    """scripts/calibrate_search.py writes one for an encoder."""

    usual_texts: np.ndarray  # (texts, feature)
    mean_picture: np.ndarray  # (feature,)
    # Each is (signals,), and gives log odds, which are above 0 for a fit. The key is the version of
    # the second embedding that it was fitted with, or `NO_SECOND`.
    weights: Arrays


def calibration_file(encoder: Encoder) -> Path:
    return SHIPPED / "calibrations" / f"{encoder.version}.search.safetensors"


@cache
def load_calibration(encoder: Encoder) -> Calibration:
    if not (path := calibration_file(encoder)).exists():
        log.warning("%s has no calibration for search, so any likeness fits", encoder.version)
        zeros = np.zeros((1, encoder.width))
        return Calibration(zeros, zeros[0], {NO_SECOND: np.eye(len(Signals._fields))[0]})
    arrays = safetensors.numpy.load_file(path)
    usual_texts = arrays["usual_texts"].astype(np.float32)
    return Calibration(usual_texts, arrays["mean_picture"], subset(arrays, "weights"))


class Query:
    def __init__(
        self,
        text: str,
        encode_texts: EncodeTexts,
        calibration_of: Callable[[Encoder], Calibration] = load_calibration,
    ) -> None:
        self._text, self._encode, self._calibration_of = text, encode_texts, calibration_of
        self._words = content_words(text)
        self._vector = cache(self._embed)  # A text tower loads only if some result needs it.

    def signals(self, segment: StoredSegment) -> Signals:
        """Leaves out the meaning, which costs too much to work out for every segment."""
        encoder, picture = _encoder_of(segment), np.array(segment.embedding, np.float32)
        usual, vector = self._calibration_of(encoder), self._vector(encoder.require_text_tower())
        to_usual = _SHARPNESS * (usual.usual_texts @ picture).astype(float)
        named, count = _named_words(segment), max(1, len(self._words))
        return Signals(
            cosine=float(picture @ vector),
            picture_hubness=(np.logaddexp.reduce(to_usual) - np.log(len(to_usual))) / _SHARPNESS,
            query_hubness=float(usual.mean_picture @ vector),
            named_share=sum(named.get(word, 0) for word in self._words) / count,
            brevity=1 / count,
            second_cosine=self._second_cosine(segment),
        )

    def meanings(self, segments: Sequence[StoredSegment]) -> list[float]:
        if not segments:
            return []
        vectors = self._encode(list(map(_description, segments)), MINILM)
        return list(map(float, vectors @ self._vector(MINILM)))

    def log_odds(self, segment: StoredSegment, signals: Signals) -> float:
        weights = self._calibration_of(_encoder_of(segment)).weights
        return float(weights[self._second_version(segment)] @ signals)

    def _second_version(self, segment: StoredSegment) -> str:
        version = segment.second_embedding_version or NO_SECOND
        known = self._calibration_of(_encoder_of(segment)).weights
        return version if segment.second_embedding_int8 and version in known else NO_SECOND

    def _second_cosine(self, segment: StoredSegment) -> float:
        if (version := self._second_version(segment)) == NO_SECOND:
            return 0
        vector = self._vector(ENCODERS[version].require_text_tower())
        return float(vector @ from_int8(segment.second_embedding_int8 or ""))

    def _embed(self, tower: Encoder) -> np.ndarray:
        return np.asarray(self._encode([self._text], tower)[0])


def _encoder_of(segment: StoredSegment) -> Encoder:
    return ENCODERS[str(segment.embedding_version)]


def _named_words(segment: StoredSegment) -> dict[str, float]:
    scores = dict.fromkeys(content_words(segment.caption or ""), _CAPTION_SCORE)
    for tag in segment.tags:
        scores |= {word: max(tag.score, scores.get(word, 0)) for word in content_words(tag.tag)}
    return scores


def _description(segment: StoredSegment) -> str:
    return f"{segment.caption or ''}. {', '.join(tag.tag for tag in segment.tags)}"
