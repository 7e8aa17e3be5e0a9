"""Results as text, JSON lines, CSV, WebVTT and SRT. Users' text stays text in each."""

import csv
import html
import io
import json
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from reelcap.messages import CaptionEvent, ClipFailure, Genre, Result
from reelcap.pipeline.result_files import CSV_COLUMNS
from reelcap.util.display import clock, clock_in_seconds, printable
from reelcap.util.text_files import escape_formula

_SHOWN_TAGS, _SHOWN_GENRES = 5, 3


def as_text(result: Result) -> str:
    if isinstance(result, ClipFailure):
        name = result.uri or result.clip_id or "a record"
        return printable(f"{name}: {result.error.code}: {result.error.message}") + "\n"
    lines = [f"{result.clip_id}: {result.caption or '(no caption)'}"]
    if result.tags:
        lines.append(f"  tags: {', '.join(tag.tag for tag in result.tags[:_SHOWN_TAGS])}")
    if result.genres:
        lines.append(f"  genres: {best_genres(result.genres)}")
    if len(result.segments) > 1:
        for segment in result.segments:
            lines.append(f"  {clock_in_seconds(segment.start_seconds)}  {segment.caption or '-'}")
    lines += [f"  warning: {warning}" for warning in result.warnings]
    return "".join(f"{printable(line)}\n" for line in lines)


def best_genres(genres: list[Genre]) -> str:
    return ", ".join(f"{each.genre} {each.score:.2f}" for each in genres[:_SHOWN_GENRES])


def as_json(result: Result) -> str:
    return result.model_dump_json() + "\n"


def as_csv(result: Result, columns: Sequence[str] = CSV_COLUMNS) -> str:
    """A row for each segment."""
    return "".join(csv_line(map(row.get, columns)) for row in _rows(result))


def _rows(result: Result) -> list[dict[str, object]]:
    clip = dict(result) | {"metadata": _json_cell(result.metadata)}
    if isinstance(result, ClipFailure):
        return [clip | {"error": f"{result.error.code}: {result.error.message}"}]
    clip |= {"genres": best_genres(result.genres), "warnings": "; ".join(result.warnings)}
    return [
        clip
        | dict(segment)
        | {"tags": "; ".join(tag.tag for tag in segment.tags)}
        | {"embedding": _json_cell(segment.embedding)}
        for segment in result.segments
    ]


def _json_cell(value: object) -> str | None:
    return None if value is None else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def csv_line(values: Iterable[object]) -> str:
    text = io.StringIO()
    # With this ending, the writer quotes a cell that holds either of its characters.
    csv.writer(text, lineterminator="\r\n").writerow(escape_formula(csv_text(v)) for v in values)
    return text.getvalue().removesuffix("\r\n") + "\n"


def csv_text(value: object) -> str:
    """Changes only NUL, which is in no file's name and which many readers of CSV refuse."""
    return "" if value is None else str(value).replace("\0", r"\x00")


def as_vtt(result: Result) -> str:
    return "WEBVTT\n\n" + _cues(result, ".", lambda caption: html.escape(caption, quote=False))


def as_srt(result: Result) -> str:
    return _cues(result, ",", str)  # it has no escapes; captions hold only letters and digits


class Format(NamedTuple):
    render: Callable[[Result], str]
    header: str = ""
    has_failure_rows: bool = False
    has_file_per_clip: bool = False


def csv_format(columns: Sequence[str]) -> Format:
    return Format(partial(as_csv, columns=columns), csv_line(columns), has_failure_rows=True)


FORMATS = {
    "text": Format(as_text),
    "json": Format(as_json, has_failure_rows=True),
    "csv": csv_format(CSV_COLUMNS),
    "vtt": Format(as_vtt, has_file_per_clip=True),
    "srt": Format(as_srt, has_file_per_clip=True),
}


def _cues(result: Result, decimal_mark: str, escape: Callable[[str], str]) -> str:
    segments = result.segments if isinstance(result, CaptionEvent) else []
    cues = [
        f"{clock(s.start_seconds)} --> {clock(s.end_seconds)}".replace(".", decimal_mark)
        + f"\n{escape(printable(s.caption))}"
        for s in segments
        if s.caption
    ]
    return "".join(f"{number}\n{cue}\n\n" for number, cue in enumerate(cues, 1))
