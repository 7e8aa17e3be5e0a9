"""Reads the clips to search, one at a time, from files, folders and results in memory."""

import base64
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from reelcap.bundles.encoders import ENCODERS
from reelcap.errors import UsageError
from reelcap.messages import Result
from reelcap.pipeline.result_files import (
    SUFFIXES,
    StoredSegment,
    holds_results,
    segments_of,
    stored_segments,
)
from reelcap.util.display import printable

log = logging.getLogger(__name__)

Results = str | os.PathLike[str] | Result  # A path names a file of results, or a folder of them.
Clip = list[StoredSegment]

_REMEDY = "caption with --json --include-embedding"


def searchable_clips(sources: Iterable[Results]) -> Iterator[Clip]:
    """Skips failures, and reports what cannot be searched. Each path must hold some that can."""
    visited: set[str] = set()
    has_any = False
    for clip in (clip for source in sources for clip in _clips_of(source, visited)):
        has_any = True
        yield clip
    if not has_any:
        raise UsageError("no result has an embedding or speech; set include_embedding")


def files_in(folder: Path) -> list[Path]:
    """Lists what may hold results, at any depth, but for hidden files."""
    named = (path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
    return sorted(
        path
        for path in named
        if path.is_file() and not any(p.startswith(".") for p in path.relative_to(folder).parts)
    )


def _clips_of(source: Results, visited: set[str]) -> Iterator[Clip]:
    if isinstance(source, Result):
        name = f"the result of {source.clip_id!r}"
        yield from _searchable([(name, segments_of(source))], name)
        return
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"cannot search a {type(source).__name__}; give paths or results")
    path, has_any = Path(source), False
    for file in _result_files(path) if path.is_dir() else [path]:
        if (real := os.path.realpath(file)) in visited:
            has_any = True
            continue
        visited.add(real)
        for clip in _searchable(_stored_clips(file), str(file)):
            has_any = True
            yield clip
    if not has_any:
        raise UsageError(f"{path} has no embeddings; {_REMEDY}")


def _result_files(folder: Path) -> Iterator[Path]:
    for path in files_in(folder):
        if holds_results(path):
            yield path
        else:
            log.warning("passed over %s, which does not start as results do", printable(str(path)))


def _stored_clips(path: Path) -> Iterator[tuple[str, Clip]]:
    """Joins the neighbouring rows of one clip, and says where they start."""
    where, clip = "", Clip()
    for number, segment in stored_segments(path):
        if clip and not _follows(segment, clip[-1]):
            yield where, clip
            clip = []
        where = where if clip else f"{path}, line {number}"
        clip.append(segment)
    if clip:
        yield where, clip


def _follows(segment: StoredSegment, last: StoredSegment) -> bool:
    is_same_clip = (segment.clip_id, segment.uri) == (last.clip_id, last.uri)
    return is_same_clip and segment.start_seconds > last.start_seconds


def _searchable(clips: Iterable[tuple[str, Clip]], name: str) -> Iterator[Clip]:
    lacking = 0
    for where, clip in clips:
        for segment in clip:
            _check(segment, where)
        has_embeddings = any(segment.embedding_version for segment in clip)
        lacking += not has_embeddings and not any(segment.error for segment in clip)
        if has_embeddings or any(each.speech_segments or each.transcript for each in clip):
            yield clip
    if lacking:
        problem = "did not search %d results of %s by their pictures: they have no embeddings"
        log.warning(problem, lacking, printable(name))


def _check(segment: StoredSegment, where: str) -> None:
    version, vector = segment.embedding_version, segment.embedding
    if not version:
        return
    if not (encoder := ENCODERS.get(version)) or not encoder.text_tower:
        raise UsageError(f"{where} has embeddings {version!r}, which this release cannot search")
    if vector and (len(vector) != encoder.width or not np.isfinite(vector).all()):
        raise UsageError(f"{where}: an embedding is not {encoder.width} finite numbers")
    second, text = (
        ENCODERS.get(segment.second_embedding_version or ""),
        segment.second_embedding_int8,
    )
    if second and text and _bytes_in(text) != second.width:
        raise UsageError(f"{where}: a second embedding is not {second.width} bytes in base64")


def _bytes_in(text: str) -> int:
    try:
        return len(base64.b64decode(text))
    except ValueError:
        return 0
