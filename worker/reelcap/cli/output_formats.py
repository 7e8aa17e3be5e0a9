"""Results as text, JSON lines, CSV, WebVTT and SRT. Users' text stays text in each."""

import csv
import html
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from reelcap.messages import LSTM, CaptionEvent, ClipFailure, Genre, Result, SpeechSegment
from reelcap.pipeline.result_files import CSV_COLUMNS, speech_by_segment
from reelcap.speech.subtitles import WORD_JOINER
from reelcap.util.display import clock, clock_in_seconds, printable
from reelcap.util.text_files import escape_formula

_SHOWN_TAGS, _SHOWN_GENRES = 5, 3
_SRT_MARKUP = re.compile(r"(?<=[<{\\&])(?=\S)|(?<=-)(?=>)")

_Cues = Callable[[CaptionEvent], list[SpeechSegment]]


def as_text(result: Result) -> str:
    if isinstance(result, ClipFailure):
        name = result.uri or result.clip_id or "a record"
        return printable(f"{name}: {result.error.code}: {result.error.message}") + "\n"
    lines = [f"{result.clip_id}: {result.caption or '(no caption)'}"]
    if result.captioned_by != LSTM:
        lines.append(f"  captioned by: {result.captioned_by}")
    if result.tags:
        lines.append(f"  tags: {', '.join(tag.tag for tag in result.tags[:_SHOWN_TAGS])}")
    if result.genres:
        lines.append(f"  genres: {best_genres(result.genres)}")
    if len(result.segments) > 1:
        for segment in result.segments:
            lines.append(f"  {clock_in_seconds(segment.start_seconds)}  {segment.caption or '-'}")
    for said in result.speech_segments:
        lines.append(f"  {clock_in_seconds(said.start_seconds)}  said: {said.text}")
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
        | {"embedding": _json_cell(segment.vector)}
        | {"speech_segments": _json_cell([each.model_dump() for each in said] or None)}
        for segment, said in zip(result.segments, speech_by_segment(result), strict=True)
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


def _seen(result: CaptionEvent) -> list[SpeechSegment]:
    return [
        SpeechSegment(start_seconds=each.start_seconds, end_seconds=each.end_seconds, text=text)
        for each in result.segments
        if (text := each.caption)
    ]


def _said(result: CaptionEvent) -> list[SpeechSegment]:
    return result.speech_segments


def as_vtt(result: Result, cues: _Cues = _seen) -> str:
    return "WEBVTT\n\n" + _subtitles(result, cues, ".", partial(html.escape, quote=False))


def as_srt(result: Result, cues: _Cues = _seen) -> str:
    """SubRip has no escapes, so a word joiner breaks up what a player would take for markup."""
    return _subtitles(result, cues, ",", partial(_SRT_MARKUP.sub, WORD_JOINER))


def _subtitles(
    result: Result,
    cues: _Cues,
    decimal_mark: str,
    escape: Callable[[str], str],
) -> str:
    blocks = [
        f"{clock(cue.start_seconds)} --> {clock(cue.end_seconds)}".replace(".", decimal_mark)
        + f"\n{escape(printable(cue.text))}"
        for cue in (cues(result) if isinstance(result, CaptionEvent) else [])
    ]
    return "".join(f"{number}\n{block}\n\n" for number, block in enumerate(blocks, 1))


class Format(NamedTuple):
    render: Callable[[Result], str]
    header: str = ""
    has_failure_rows: bool = False
    suffix_per_clip: str = ""  # If it has one, each clip gets a file of its own.


def csv_format(columns: Sequence[str]) -> Format:
    return Format(partial(as_csv, columns=columns), csv_line(columns), has_failure_rows=True)


FORMATS = {
    "text": Format(as_text),
    "json": Format(as_json, has_failure_rows=True),
    "csv": csv_format(CSV_COLUMNS),
    "vtt": Format(as_vtt, suffix_per_clip=".vtt"),
    "srt": Format(as_srt, suffix_per_clip=".srt"),
    "speech-vtt": Format(partial(as_vtt, cues=_said), suffix_per_clip=".vtt"),
    "speech-srt": Format(partial(as_srt, cues=_said), suffix_per_clip=".srt"),
}
