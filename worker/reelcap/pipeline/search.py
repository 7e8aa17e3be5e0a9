"""Finds the segments, among results that carry embeddings, that best fit a text."""

import heapq
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from reelcap.bundles.encoders import ENCODERS
from reelcap.errors import UsageError
from reelcap.messages import CaptionEvent, Result
from reelcap.util.display import explain
from reelcap.util.text_files import read_lines

log = logging.getLogger(__name__)

_RESULT: TypeAdapter[Result] = TypeAdapter(Result)


@dataclass(frozen=True)
class Hit:
    score: float  # the cosine to the text
    clip_id: str
    uri: str
    start_seconds: float
    end_seconds: float
    caption: str | None


def best_hits(results: Iterable[CaptionEvent], query: np.ndarray, count: int) -> list[Hit]:
    """Returns the best hits first, and holds only `count` of them at any time."""
    hits = (
        Hit(
            round(float(np.dot(segment.embedding, query)), 4),
            result.clip_id,
            result.uri,
            segment.start_seconds,
            segment.end_seconds,
            segment.caption,
        )
        for result in results
        for segment in result.segments
        if segment.embedding
    )
    return heapq.nlargest(count, hits, key=lambda hit: hit.score)


def searchable_results(path: Path) -> Iterator[CaptionEvent]:
    """Reads JSON lines. It skips failures, and reports results without embeddings."""
    version, lacking = None, 0
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        if version and not line.endswith(("\n", "}")):
            log.warning("passed over line %d, which is cut off", number)
            break
        result = _parse(line, f"{path}, line {number}", version)
        if isinstance(result, CaptionEvent):
            if result.embedding_version:
                version = result.embedding_version
                yield result
            else:
                lacking += 1
    if not version:
        raise UsageError(f"{path} has no embeddings; caption with --json --include-embedding")
    if lacking:
        log.warning("did not search %d results that were made without include_embedding", lacking)


def _parse(line: str, where: str, earlier_version: str | None) -> Result:
    try:
        result = _RESULT.validate_json(line)
    except ValidationError as error:
        problem = explain(error).partition("; ")[0]
        raise UsageError(f"{where} is not a line of `reelcap caption --json`: {problem}") from None
    if isinstance(result, CaptionEvent) and (version := result.embedding_version):
        if earlier_version and version != earlier_version:
            raise UsageError(f"{where} has embeddings {version!r}, not {earlier_version!r}")
        if not (encoder := ENCODERS.get(version)) or not encoder.text_tower:
            problem = f"has embeddings {version!r}, which this release cannot search"
            raise UsageError(f"{where} {problem}")
        for vector in filter(None, (segment.embedding for segment in result.segments)):
            if len(vector) != encoder.width or not np.isfinite(vector).all():
                raise UsageError(f"{where}: an embedding is not {encoder.width} finite numbers")
    return result
