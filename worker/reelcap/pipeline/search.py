"""Finds the segments, among results that carry embeddings, that best fit a text."""

import heapq
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from reelcap.bundles.encoders import ENCODERS
from reelcap.errors import UsageError
from reelcap.pipeline.result_files import StoredSegment, stored_segments

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hit:
    score: float  # the cosine to the text
    clip_id: str
    uri: str
    start_seconds: float
    end_seconds: float
    caption: str | None


def best_hits(segments: Iterable[StoredSegment], query: np.ndarray, count: int) -> list[Hit]:
    """Returns the best hits first, and holds only `count` of them at any time."""
    hits = (
        Hit(
            round(float(np.dot(segment.embedding, query)), 4),
            segment.clip_id,
            segment.uri,
            segment.start_seconds,
            segment.end_seconds,
            segment.caption,
        )
        for segment in segments
        if segment.embedding
    )
    return heapq.nlargest(count, hits, key=lambda hit: hit.score)


def searchable_segments(paths: Iterable[Path]) -> Iterator[StoredSegment]:
    """Skips failures, and reports results without embeddings. Each file must have some."""
    version = None
    for path in paths:
        has_any, lacking, last_lacking = False, 0, None
        for number, segment in stored_segments(path):
            if segment.embedding_version:
                _check(segment, f"{path}, line {number}", version)
                version, has_any = segment.embedding_version, True
                yield segment
            elif not segment.error and last_lacking != (segment.clip_id, segment.uri):
                lacking, last_lacking = lacking + 1, (segment.clip_id, segment.uri)
        if not has_any:
            raise UsageError(f"{path} has no embeddings; caption with --json --include-embedding")
        if lacking:
            log.warning("did not search %d results of %s, which have no embeddings", lacking, path)


def _check(segment: StoredSegment, where: str, earlier_version: str | None) -> None:
    version, vector = str(segment.embedding_version), segment.embedding
    if earlier_version and version != earlier_version:
        raise UsageError(f"{where} has embeddings {version!r}, not {earlier_version!r}")
    if not (encoder := ENCODERS.get(version)) or not encoder.text_tower:
        raise UsageError(f"{where} has embeddings {version!r}, which this release cannot search")
    if vector and (len(vector) != encoder.width or not np.isfinite(vector).all()):
        raise UsageError(f"{where}: an embedding is not {encoder.width} finite numbers")
