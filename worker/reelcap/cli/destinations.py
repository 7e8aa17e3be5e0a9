"""Where `reelcap caption` writes. Nothing is overwritten unasked, and a run can be resumed."""

import csv
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Literal, Protocol

from reelcap.cli.output_formats import CSV_COLUMNS, FORMATS, csv_cell
from reelcap.errors import UsageError
from reelcap.messages import CaptionEvent, ClipEvent, Result
from reelcap.sources.uris import without_secrets
from reelcap.util.atomic_files import check_writable, write_atomically
from reelcap.util.progress import print_beside_progress
from reelcap.util.text_files import read_text

log = logging.getLogger(__name__)

IfThere = Literal["refuse", "overwrite", "resume"]

_JSON_START = '{"schema_version":'


class Destination(Protocol):
    def prepare(self, events: Sequence[ClipEvent]) -> list[ClipEvent]:
        """Returns the events that are still to do. It replaces no file, since the run may fail."""

    def write(self, result: Result) -> None: ...

    def finish(self) -> None:
        """Is called after the last result has been written."""
        return


def destination(layout: str, out: Path | None, if_there: IfThere) -> Destination:
    if out is None:
        return _Stdout(layout)
    return (_Subtitles if FORMATS[layout].has_file_per_clip else _OneFile)(layout, out, if_there)


class _Stdout(Destination):
    def __init__(self, layout: str) -> None:
        self._layout = layout

    def prepare(self, events: Sequence[ClipEvent]) -> list[ClipEvent]:
        if FORMATS[self._layout].has_file_per_clip and len(events) > 1:
            raise UsageError(f"each clip needs its own {self._layout} file; add --out FOLDER")
        print(FORMATS[self._layout].header, end="")
        return list(events)

    def write(self, result: Result) -> None:
        # A failure is on stderr already; only tables and JSON also give it a row.
        if isinstance(result, CaptionEvent) or FORMATS[self._layout].has_failure_rows:
            print_beside_progress(FORMATS[self._layout].render(result))


class _Subtitles(Destination):
    """A file for each clip, in the folder `out`; or for one clip, the file `out`."""

    def __init__(self, layout: str, out: Path, if_there: IfThere) -> None:
        self._layout, self._out, self._if_there = layout, out, if_there

    def prepare(self, events: Sequence[ClipEvent]) -> list[ClipEvent]:
        paths = [self._path(event.clip_id) for event in events]
        if len({str(path).casefold() for path in paths}) < len(paths):
            raise UsageError("two clips would share a file; give --out a folder, and clips own ids")
        with _writing(self._out):
            is_there = [path.exists() for path in paths]
            paths[0].parent.mkdir(parents=True, exist_ok=True)
        if any(is_there) and self._if_there == "refuse":
            raise _already_there(paths[is_there.index(True)])
        if self._if_there != "resume":
            return list(events)
        log.info("skipping %d clips whose file is already in %s", sum(is_there), self._out)
        return [event for event, there in zip(events, is_there, strict=True) if not there]

    def write(self, result: Result) -> None:
        if isinstance(result, CaptionEvent):
            _replace(self._path(result.clip_id), FORMATS[self._layout].render(result))

    def _path(self, clip_id: str) -> Path:
        if self._out.suffix.lower() == f".{self._layout}":
            return self._out
        # An id from a list or a URL must not lead out of the folder.
        parts = [part for part in PurePosixPath(clip_id).parts if part.strip("./")]
        return self._out / f"{'/'.join(parts).replace(chr(0), '') or 'clip'}.{self._layout}"


class _OneFile(Destination):
    def __init__(self, layout: str, out: Path, if_there: IfThere) -> None:
        self._layout, self._out, self._if_there = layout, out, if_there
        self._opening: str | None = None  # what the file is yet to be replaced with

    def prepare(self, events: Sequence[ClipEvent]) -> list[ClipEvent]:
        kept, done = [FORMATS[self._layout].header], set()
        if self._out.exists() and not self._out.is_file():
            raise UsageError(f"{self._out} is no regular file; name one, or leave out --out")
        if self._out.exists() and self._if_there == "refuse":
            raise _already_there(self._out)
        if self._out.exists() and self._if_there == "resume":
            wanted = {_name(event.clip_id, without_secrets(event.uri)) for event in events}
            if len(wanted) < len({event.model_dump_json() for event in events}):
                raise UsageError("cannot resume: different clips share a clip_id and uri")
            for line, name, has_failed in self._finished_lines():
                if not (has_failed and name in wanted):  # A failed clip is tried again.
                    kept.append(line)
                    done.add(name)
        check_writable(self._out.resolve().parent)
        self._opening = "".join(kept)
        return [e for e in events if _name(e.clip_id, without_secrets(e.uri)) not in done]

    def write(self, result: Result) -> None:
        self._begin()
        with _writing(self._out), self._out.open("a", encoding="utf-8") as file:
            file.write(FORMATS[self._layout].render(result))

    def finish(self) -> None:
        self._begin()

    def _begin(self) -> None:
        if self._opening is not None:
            _replace(self._out, self._opening)
            self._opening = None

    def _finished_lines(self) -> list[tuple[str, tuple[str, str], bool]]:
        """Returns each line with its clip and whether that failed. A cut-off clip is left out."""
        *lines, cut_off = read_text(self._out).split("\n")
        try:
            if self._layout == "json" and _JSON_START.startswith(cut_off[: len(_JSON_START)]):
                rows = list(map(json.loads, lines))
            elif self._layout == "csv" and f"{lines.pop(0)}\n" == FORMATS["csv"].header:
                rows = list(csv.DictReader(lines, CSV_COLUMNS))
            else:
                raise ValueError
            found = [
                (f"{line}\n", _name(row["clip_id"], row["uri"]), bool(row.get("error")))
                for line, row in zip(lines, rows, strict=True)
            ]
        except (ValueError, LookupError, TypeError):
            raise UsageError(f"{self._out} is not reelcap's JSON or CSV: cannot resume") from None
        if cut_off and self._layout == "csv":  # its other rows may be among the whole lines
            return [entry for entry in found if entry[1] != found[-1][1]]
        return found


def _name(clip_id: str, uri: str) -> tuple[str, str]:
    return csv_cell(clip_id), csv_cell(uri)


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
