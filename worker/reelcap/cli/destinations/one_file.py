"""All results in one file, which can be resumed if it is JSON or CSV."""

import csv
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from reelcap.cli.destinations.base import IfThere, csv_columns, format_for
from reelcap.cli.destinations.files import (
    FileDestination,
    already_there,
    replace_file,
    to_redo,
    writing,
)
from reelcap.cli.output_formats import csv_format, csv_text
from reelcap.cli.provenance import Freshness
from reelcap.errors import UsageError
from reelcap.messages import CaptionEvent, ClipEvent, Result
from reelcap.pipeline.result_files import CSV_COLUMNS, JSON_START, csv_records
from reelcap.settings import CaptionerSettings
from reelcap.sources.uris import without_secrets
from reelcap.util.atomic_files import check_writable
from reelcap.util.text_files import read_lines


class _Row(NamedTuple):
    text: str
    clip: tuple[str, str]  # its clip_id and uri
    has_failed: bool


class OneFile(FileDestination):
    def __init__(
        self, layout: str, out: Path, if_there: IfThere, settings: CaptionerSettings
    ) -> None:
        super().__init__(layout, out, if_there, settings)
        self._opening: str | None = None  # what the file is yet to be replaced with
        self._is_resumed = False

    def prepare(self, events: Sequence[ClipEvent]) -> list[ClipEvent]:
        if self._out.exists() and not self._out.is_file():
            raise UsageError(f"{self._out} is no regular file; name one, or leave out --out")
        if self._out.exists() and self._if_there == "refuse":
            raise already_there(self._out)
        self._format = format_for(self._layout, events, self._settings)
        if self._format.has_failure_rows:  # Other formats cannot be resumed.
            self._provenance.plan({_name(event): event for event in events})
        self._is_resumed = self._out.exists() and self._if_there == "resume"
        kept, done = self._resume(events) if self._is_resumed else ("", set())
        check_writable(self._out.resolve().parent)
        self._opening = self._format.header + kept
        return [event for event in events if _name(event) not in done]

    def write(self, event: ClipEvent, result: Result) -> None:
        self._begin()
        with writing(self._out):
            with self._out.open("a", encoding="utf-8", newline="") as file:
                file.write(self._format.render(result))
            if self._format.has_failure_rows and isinstance(result, CaptionEvent):
                self._provenance.record(_name(event), result)

    def finish(self) -> None:
        self._begin()

    def _begin(self) -> None:
        if self._opening is not None:
            if not self._is_resumed:
                self._provenance.forget_all()
            replace_file(self._out, self._opening)
            self._opening = None

    def _resume(self, events: Sequence[ClipEvent]) -> tuple[str, set[str]]:
        """Returns the text to keep, and the names of the clips that are done."""
        wanted = {_name(event): event for event in events}
        if len(wanted) < len({event.model_dump_json() for event in events}):
            raise UsageError("cannot resume: different clips share a clip_id and uri")
        names = {clip: name for name, event in wanted.items() for clip in _other_spellings(event)}
        names |= {_clip(event): name for name, event in wanted.items()}
        rows = [(row, names.get(row.clip)) for row in self._finished_rows(events)]
        stored = {name: wanted[name] for row, name in rows if name and not row.has_failed}
        doubtful = {Freshness.STALE, Freshness.UNRECORDED}
        done = stored.keys() - to_redo(self._provenance.check(stored), doubtful, self._out)
        kept = (row.text for row, name in rows if not name or (name in done and not row.has_failed))
        return "".join(kept), done

    def _finished_rows(self, events: Sequence[ClipEvent]) -> list[_Row]:
        """A clip that was cut off is left out."""
        lines = list(read_lines(self._out, errors="surrogateescape"))
        try:
            "".join(
                line for line in lines if line.endswith("\n")
            ).encode()  # Only the cut may have split a character.
            if self._layout == "json":
                return _json_rows(lines)
            if self._layout == "csv":
                return self._csv_rows(lines, csv_columns(events, self._settings))
        except (ValueError, LookupError, TypeError, csv.Error):
            pass
        raise UsageError(f"{self._out} is not reelcap's JSON or CSV: cannot resume")

    def _csv_rows(self, lines: list[str], wanted_columns: list[str]) -> list[_Row]:
        """Adds to the file's columns those that this run needs."""
        (_, columns), *records = csv_records(lines)
        if not columns or columns[: len(CSV_COLUMNS)] != CSV_COLUMNS:
            raise ValueError
        added = [name for name in wanted_columns if name not in columns]
        self._format = csv_format(columns + added)
        is_cut_off = bool(records) and not (records[-1][1] and records[-1][0].endswith("\n"))
        rows = []
        for text, cells in records[: len(records) - is_cut_off]:
            if cells:
                row = dict(zip(columns, cells, strict=True))
                text = text.rstrip("\r\n") + "," * len(added) + "\n"
                rows.append(_Row(text, (row["clip_id"], row["uri"]), bool(row["error"])))
        # The other rows of a clip that was cut off may be among the whole ones.
        return [row for row in rows if not is_cut_off or row.clip != rows[-1].clip]


def _json_rows(lines: list[str]) -> list[_Row]:
    cut_off = lines.pop() if lines and not lines[-1].endswith("\n") else ""
    if not JSON_START.startswith(cut_off[: len(JSON_START)]):
        raise ValueError
    parsed = ((line, json.loads(line)) for line in lines if line.strip())
    return [
        _Row(line, (csv_text(row["clip_id"]), csv_text(row["uri"])), bool(row.get("error")))
        for line, row in parsed
    ]


def _clip(event: ClipEvent) -> tuple[str, str]:
    return csv_text(event.clip_id), csv_text(without_secrets(event.uri, was_opened=True))


def _name(event: ClipEvent) -> str:
    """Returns a digest, since the URI of a clip that is yet to be opened may hold a secret."""
    return hashlib.sha256(json.dumps(_clip(event)).encode()).hexdigest()[:32]


def _other_spellings(event: ClipEvent) -> list[tuple[str, str]]:
    """A failure hides more of its URI, and the CSV of version 0.1 escaped some characters."""
    clip_id, uri = _clip(event)

    def escaped(text: str) -> str:
        return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)

    return [(clip_id, csv_text(without_secrets(event.uri))), (escaped(clip_id), escaped(uri))]
