"""Results as text, JSON lines, CSV, WebVTT and SRT. Users' text stays text in each."""

import csv
import html
import io
from collections.abc import Callable, Iterable
from typing import NamedTuple

from reelcap.messages import CaptionEvent, ClipFailure, Genre, Result
from reelcap.util.display import clock, clock_in_seconds, printable

CSV_COLUMNS = (
    "clip_id uri start_seconds end_seconds caption confidence tags genres warnings error".split()
)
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


def as_csv(result: Result) -> str:
    """A row for each segment."""
    clip = [result.clip_id, result.uri]
    if isinstance(result, ClipFailure):
        return csv_lines([[*clip, *[None] * 7, f"{result.error.code}: {result.error.message}"]])
    of_clip = [best_genres(result.genres), "; ".join(result.warnings), None]
    rows = []
    for segment in result.segments:
        times = [segment.start_seconds, segment.end_seconds]
        tags = "; ".join(tag.tag for tag in segment.tags)
        rows.append([*clip, *times, segment.caption, segment.confidence, tags, *of_clip])
    return csv_lines(rows)


def csv_lines(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(csv_cell, row) for row in rows)
    return text.getvalue()


def csv_cell(value: object) -> str:
    """Makes a cell of one line, which no spreadsheet takes for a formula."""
    text = "" if value is None else printable(str(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_vtt(result: Result) -> str:
    return "WEBVTT\n\n" + _cues(result, ".", lambda caption: html.escape(caption, quote=False))


def as_srt(result: Result) -> str:
    return _cues(result, ",", str)  # it has no escapes; captions hold only letters and digits


class Format(NamedTuple):
    render: Callable[[Result], str]
    header: str = ""
    has_failure_rows: bool = False
    has_file_per_clip: bool = False


FORMATS = {
    "text": Format(as_text),
    "json": Format(as_json, has_failure_rows=True),
    "csv": Format(as_csv, csv_lines([CSV_COLUMNS]), has_failure_rows=True),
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
