"""Reads back the JSON lines and CSV that `reelcap caption` writes."""

import csv
import logging
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from pydantic import BaseModel, Json, TypeAdapter, ValidationError, field_validator

from reelcap.errors import UsageError
from reelcap.messages import CaptionEvent, ClipFailure, Result, Seconds, SpeechSegment, Tag
from reelcap.util.display import explain
from reelcap.util.text_files import MAX_CELL_CHARACTERS, read_lines, read_table, unescape_formula

log = logging.getLogger(__name__)

CSV_COLUMNS = (
    "clip_id uri start_seconds end_seconds caption confidence tags genres warnings error".split()
)
CSV_START, JSON_START = ",".join(CSV_COLUMNS), '{"schema_version":'
SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv")

_CSV_TAG_SCORE = 0.7  # CSV gives no scores, and this is a usual one.
_RESULT: TypeAdapter[Result] = TypeAdapter(Result)


class StoredSegment(BaseModel):
    """Holds what both formats say of a segment, or of a clip that failed."""

    clip_id: str = ""
    uri: str = ""
    start_seconds: Seconds = 0
    end_seconds: Seconds = 0
    caption: str | None = None
    is_main: bool = False  # Only JSON says which segment has the clip's own caption.
    error: str | None = None
    embedding: list[float] | Json[list[float]] | None = None
    embedding_version: str | None = None
    second_embedding_int8: str | None = None
    second_embedding_version: str | None = None
    tags: list[Tag] = []
    transcript: str | None = None  # It is the whole clip's.
    speech_segments: list[SpeechSegment] | Json[list[SpeechSegment]] = []

    @field_validator("tags", mode="before")
    @classmethod
    def _from_cell(cls, tags: object) -> object:
        if not isinstance(tags, str):
            return tags
        return [Tag(tag=name, score=_CSV_TAG_SCORE) for name in tags.split("; ")]


def speech_by_segment(result: CaptionEvent) -> list[list[SpeechSegment]]:
    """Speech goes to the segment that it starts in, or else to the first or the last."""
    cuts = [segment.start_seconds for segment in result.segments[1:]]
    by_segment: list[list[SpeechSegment]] = [[] for _ in result.segments]
    for said in result.speech_segments if result.segments else ():
        by_segment[bisect_right(cuts, said.start_seconds)].append(said)
    return by_segment


def holds_results(path: Path) -> bool:
    """Looks at the start of a regular file. A pipe would lose what is read."""
    try:
        return path.is_file() and next(read_lines(path), "").startswith((CSV_START, JSON_START))
    except (UsageError, OSError):
        return False


def stored_segments(path: Path) -> Iterator[tuple[int, StoredSegment]]:
    """Yields each segment with the number of its line, in constant memory."""
    lines = read_lines(path)
    first = next(lines, "")
    if first.startswith(CSV_START):
        yield from _from_rows(path, _own_rows(path, chain([first], lines)))
    elif path.suffix.lower() in (".csv", ".tsv"):  # A spreadsheet has saved it again.
        yield from _from_rows(path, read_table(path, ["clip_id", "caption"]))
    else:
        yield from _from_json(path, chain([first], lines))


def table_rows(path: Path, required: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Reads any table. In reelcap's own CSV, the spaces around a file's name are kept."""
    return _own_rows(path, read_lines(path)) if holds_results(path) else read_table(path, required)


def csv_records(lines: Iterable[str]) -> Iterator[tuple[str, list[str] | None]]:
    """Yields each record's text and cells. A last one that ends inside quotes has no cells."""
    taken: list[str] = []

    def take() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    csv.field_size_limit(MAX_CELL_CHARACTERS)
    source = take()
    try:
        for cells in csv.reader(source, strict=True):
            yield "".join(taken), list(map(unescape_formula, cells))
            taken.clear()
    except csv.Error:
        if next(source, None) is not None:
            raise
        yield "".join(taken), None


def _own_rows(path: Path, lines: Iterable[str]) -> Iterator[tuple[int, dict[str, str]]]:
    header, number = list[str](), 1
    try:
        for text, cells in csv_records(lines):
            header = header or cells or []
            if cells is None or (len(cells) < len(header) and not text.endswith(("\n", "\r"))):
                log.warning("passed over line %d of %s, which is cut off", number, path)
            elif any(cells) and cells != header:
                yield number, {name: it for name, it in zip(header, cells, strict=False) if it}
            number += max(1, text.count("\n"))
    except csv.Error as error:
        raise UsageError(f"{path}, line {number}: {error}; check its quotes") from None


def _from_rows(
    path: Path, rows: Iterable[tuple[int, dict[str, str]]]
) -> Iterator[tuple[int, StoredSegment]]:
    for number, row in rows:
        try:
            yield number, StoredSegment.model_validate(row)
        except ValidationError as error:
            raise UsageError(f"{path}, line {number}: {explain(error)}") from None


def _from_json(path: Path, lines: Iterable[str]) -> Iterator[tuple[int, StoredSegment]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            result = _RESULT.validate_json(line)
        except ValidationError as error:
            if number > 1 and not line.endswith(("\n", "\r")):
                log.warning("passed over line %d of %s, which is cut off", number, path)
                return
            problem = f"is not a line of `reelcap caption --json`: {explain(error).split('; ')[0]}"
            raise UsageError(f"{path}, line {number} {problem}") from None
        yield from ((number, segment) for segment in segments_of(result))


def segments_of(result: Result) -> list[StoredSegment]:
    clip_id, uri = result.clip_id or "", result.uri or ""
    if isinstance(result, ClipFailure):
        return [StoredSegment(clip_id=clip_id, uri=uri, error=result.error.code)]
    return [
        StoredSegment(
            clip_id=clip_id,
            uri=uri,
            is_main=segment.caption == result.caption,
            embedding_version=result.embedding_version,
            second_embedding_int8=segment.second_embedding_int8,
            second_embedding_version=result.second_embedding_version,
            tags=segment.tags,
            transcript=result.transcript,
            speech_segments=said,
            embedding=segment.vector,
            **segment.model_dump(include={"start_seconds", "end_seconds", "caption"}),
        )
        for segment, said in zip(result.segments, speech_by_segment(result), strict=True)
    ]
