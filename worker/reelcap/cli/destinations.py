"""Where `reelcap caption` writes. Nothing is overwritten unasked, and a run can be resumed."""

import csv
import hashlib
import json
import logging
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple, Protocol

from reelcap.cli.output_formats import FORMATS, Format, csv_format, csv_text
from reelcap.cli.provenance import Freshness, Provenance
from reelcap.cli.transcript_files import cues_of
from reelcap.errors import UsageError
from reelcap.messages import CaptionEvent, ClipEvent, Result
from reelcap.pipeline.result_files import CSV_COLUMNS, JSON_START, csv_records
from reelcap.settings import CaptionerSettings
from reelcap.sources.uris import without_secrets
from reelcap.util.atomic_files import check_writable, write_atomically
from reelcap.util.display import printable
from reelcap.util.progress import print_beside_progress
from reelcap.util.text_files import read_lines

log = logging.getLogger(__name__)

IfThere = Literal["refuse", "overwrite", "resume"]


class Destination(Protocol):
    def prepare(self, events: Sequence[ClipEvent]) -> list[ClipEvent]:
        """Returns the events that are still to do. It replaces no file, since the run may fail."""

    def write(self, event: ClipEvent, result: Result) -> None: ...

    def finish(self) -> None:
        """Is called after the last result has been written."""
        return


def destination(
    layout: str, out: Path | None, if_there: IfThere, settings: CaptionerSettings
) -> Destination:
    if out is None:
        return _Stdout(layout, settings)
    kind = _Subtitles if FORMATS[layout].suffix_per_clip else _OneFile
    return kind(layout, out, if_there, settings)


def _format_for(layout: str, events: Sequence[ClipEvent], settings: CaptionerSettings) -> Format:
    if layout not in ("csv", "json") and any(event.include_embedding for event in events):
        raise UsageError(f"{layout} has no place for embeddings; add --json or --format csv")
    if layout.startswith("speech-") and not _has_timed_speech(events, settings):
        raise UsageError(f"{layout} needs timed words; add --speech, or subtitles as --transcript")
    return csv_format(_csv_columns(events, settings)) if layout == "csv" else FORMATS[layout]


def _has_timed_speech(events: Sequence[ClipEvent], settings: CaptionerSettings) -> bool:
    return settings.speech or any(map(cues_of, events))


def _csv_columns(events: Sequence[ClipEvent], settings: CaptionerSettings) -> list[str]:
    """Adds a column for each thing that the run asks for."""
    has_embeddings = any(event.include_embedding for event in events)
    optional = {
        "metadata": any(event.metadata is not None for event in events),
        "transcript": settings.speech,
        "embedding_version": has_embeddings,
        "embedding": has_embeddings,
        "second_embedding_version": has_embeddings,
        "second_embedding_int8": has_embeddings,
        "speech_segments": _has_timed_speech(events, settings),
        "captioned_by": settings.teacher_model is not None,
    }
    return CSV_COLUMNS + [name for name, is_wanted in optional.items() if is_wanted]


class _Stdout(Destination):
    def __init__(self, layout: str, settings: CaptionerSettings) -> None:
        self._layout, self._settings, self._format = layout, settings, FORMATS[layout]

    def prepare(self, events: Sequence[ClipEvent]) -> list[ClipEvent]:
        if self._format.suffix_per_clip and len(events) > 1:
            raise UsageError(f"each clip needs its own {self._layout} file; add --out FOLDER")
        self._format = _format_for(self._layout, events, self._settings)
        print(self._format.header, end="")
        return list(events)

    def write(self, event: ClipEvent, result: Result) -> None:
        # A failure is on stderr already; only tables and JSON also give it a row.
        if isinstance(result, CaptionEvent) or self._format.has_failure_rows:
            text = self._format.render(result)
            if self._layout == "csv" and sys.stdout.isatty():  # CSV has no escapes of its own.
                text = "\n".join(map(printable, text.split("\n")))
            print_beside_progress(text)


class _Subtitles(Destination):
    """A file for each clip, in the folder `out`; or for one clip, the file `out`."""

    def __init__(
        self, layout: str, out: Path, if_there: IfThere, settings: CaptionerSettings
    ) -> None:
        self._layout, self._out, self._if_there, self._settings = layout, out, if_there, settings
        self._format, self._provenance = FORMATS[layout], Provenance(out, layout, settings)
        self._stale: set[str] = set()

    def prepare(self, events: Sequence[ClipEvent]) -> list[ClipEvent]:
        self._format = _format_for(self._layout, events, self._settings)
        paths = [self._path(event.clip_id) for event in events]
        if len({str(path).casefold() for path in paths}) < len(paths):
            raise UsageError("two clips would share a file; give --out a folder, and clips own ids")
        with _writing(self._out):
            is_there = [path.exists() for path in paths]
            paths[0].parent.mkdir(parents=True, exist_ok=True)
        if any(is_there) and self._if_there == "refuse":
            raise _already_there(paths[is_there.index(True)])
        self._provenance.plan({self._name(event): event for event in events})
        if self._if_there != "resume":
            return list(events)
        stored = {self._name(e): e for e, there in zip(events, is_there, strict=True) if there}
        # A file with no record may be the user's own work.
        self._stale = _to_redo(self._provenance.check(stored), {Freshness.STALE}, self._out)
        return [e for e in events if self._name(e) in self._stale or self._name(e) not in stored]

    def write(self, event: ClipEvent, result: Result) -> None:
        path = self._path(event.clip_id)
        with _writing(path):
            if isinstance(result, CaptionEvent):
                _replace(path, self._format.render(result))
                self._provenance.record(self._name(event), result)
            elif self._name(event) in self._stale:
                path.unlink(missing_ok=True)

    def _name(self, event: ClipEvent) -> str:
        return event.clip_id + self._format.suffix_per_clip

    def _path(self, clip_id: str) -> Path:
        if self._out.suffix.lower() == (suffix := self._format.suffix_per_clip):
            return self._out
        # An id from a list or a URL must not lead out of the folder.
        parts = [part for part in PurePosixPath(clip_id).parts if part.strip("./")]
        return self._out / f"{'/'.join(parts).replace(chr(0), '') or 'clip'}{suffix}"


class _Row(NamedTuple):
    text: str
    clip: tuple[str, str]  # its clip_id and uri
    has_failed: bool


class _OneFile(Destination):
    def __init__(
        self, layout: str, out: Path, if_there: IfThere, settings: CaptionerSettings
    ) -> None:
        self._layout, self._out, self._if_there, self._settings = layout, out, if_there, settings
        self._format, self._provenance = FORMATS[layout], Provenance(out, layout, settings)
        self._opening: str | None = None  # what the file is yet to be replaced with
        self._is_resumed = False

    def prepare(self, events: Sequence[ClipEvent]) -> list[ClipEvent]:
        if self._out.exists() and not self._out.is_file():
            raise UsageError(f"{self._out} is no regular file; name one, or leave out --out")
        if self._out.exists() and self._if_there == "refuse":
            raise _already_there(self._out)
        self._format = _format_for(self._layout, events, self._settings)
        if self._format.has_failure_rows:  # Other formats cannot be resumed.
            self._provenance.plan({_name(event): event for event in events})
        self._is_resumed = self._out.exists() and self._if_there == "resume"
        kept, done = self._resume(events) if self._is_resumed else ("", set())
        check_writable(self._out.resolve().parent)
        self._opening = self._format.header + kept
        return [event for event in events if _name(event) not in done]

    def write(self, event: ClipEvent, result: Result) -> None:
        self._begin()
        with _writing(self._out):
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
            _replace(self._out, self._opening)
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
        done = stored.keys() - _to_redo(self._provenance.check(stored), doubtful, self._out)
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
                return self._csv_rows(lines, _csv_columns(events, self._settings))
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


def _to_redo(stored: dict[str, Freshness], doubtful: set[Freshness], out: Path) -> set[str]:
    """Also tells the user what becomes of the stored results."""
    reasons = {
        Freshness.CURRENT: "are up to date",
        Freshness.STALE: "may be of another video, model or setting",
        Freshness.UNRECORDED: "have no record of what they were made from",
        Freshness.UNREACHABLE: "cannot be checked, since their videos cannot be read",
    }
    for freshness, count in Counter(stored.values()).items():
        action = "redoing" if freshness in doubtful else "keeping"
        log.info("%s %d results in %s that %s", action, count, out, reasons[freshness])
    return {name for name, freshness in stored.items() if freshness in doubtful}


def _already_there(path: Path) -> UsageError:
    return UsageError(f"{path} exists; add --resume to go on with it, or --overwrite")


def _replace(path: Path, text: str) -> None:
    with _writing(path):
        write_atomically({path.resolve(): text.encode()})


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
