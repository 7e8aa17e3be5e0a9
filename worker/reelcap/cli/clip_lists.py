"""Turns the files, folders, URLs and lists that `caption` and `submit` are given into events."""

import argparse
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reelcap.cli.transcript_files import with_transcripts
from reelcap.errors import BadClip, UsageError
from reelcap.messages import ClipEvent, read_json
from reelcap.pipeline.result_files import holds_results, table_rows
from reelcap.sources.clip_ids import events_for
from reelcap.sources.folders import list_folder
from reelcap.sources.uris import scheme_of, shown_here
from reelcap.util.display import explain, printable
from reelcap.util.text_files import find_header, read_text

log = logging.getLogger(__name__)

_NAMES_SHOWN = 5

Fields = dict[str, Any]  # of a `ClipEvent`, not yet checked


class FoundClip(Fields):
    """A file that the user did not name, but that lies in a folder that they did."""


def named_clips(name: str) -> list[Fields]:
    """Expands a folder to its videos. A folder with none is kept, so that it fails as a clip."""
    paths = _videos_in(Path(name)) if os.path.isdir(name) else []
    found = [(Fields if os.path.isdir(path) else FoundClip)(uri=str(path)) for path in paths]
    return found or [{"uri": name}]


def _videos_in(folder: Path) -> list[Path]:
    listing = list_folder(folder)
    for reason, paths in listing.passed_over.items():
        names = ", ".join(printable(str(path)) for path in paths[:_NAMES_SHOWN])
        more = f" and {len(paths) - _NAMES_SHOWN} more" if len(paths) > _NAMES_SHOWN else ""
        log.warning("passed over %s%s: %s", names, more, reason.value)
    return listing.videos


def listed_clips(path: Path) -> list[Fields]:
    """Reads JSON lines, a table with a `uri` column, or one path or URL a line."""
    lines = read_text(path).split("\n")
    if "json" in path.suffix.lower() or "".join(lines[:100]).lstrip().startswith("{"):
        rows = _json_rows(path, lines)
    elif holds_results(path):  # Its tags are guesses, and its rows are segments.
        clips_in = {(r.get("clip_id"), r.get("uri")): n for n, r in table_rows(path, ["uri"])}
        rows = ((line, {"clip_id": name, "uri": uri}) for (name, uri), line in clips_in.items())
    elif find_header(lines, ["uri"]) or path.suffix.lower() in (".csv", ".tsv"):
        rows = ((line, _typed(row)) for line, row in table_rows(path, ["uri"]))
    else:
        names = ((line, text.strip().strip('"')) for line, text in enumerate(lines, 1))
        rows = ((line, {"uri": name}) for line, name in names if name and name[0] != "#")
    clips = []
    for line, fields in rows:
        try:
            event = ClipEvent.model_validate({"clip_id": "unnamed", **fields}, strict=False)
        except ValidationError as error:
            raise UsageError(f"{path}, line {line}: {explain(error)}") from None
        clips.append(event.model_dump(include=set(fields)) | {"uri": _located(event.uri, path)})
    if not clips:
        raise UsageError(f"{path} lists no clip")
    return clips


def _located(uri: str, listing: Path) -> str:
    """A mistyped URL is not made a path, in which its secrets could no longer be told."""
    path = str(listing.parent / uri)
    is_url = scheme_of(uri) or (shown_here(uri) != uri and not os.path.lexists(path))
    return uri if is_url else path


def _json_rows(path: Path, lines: list[str]) -> Iterator[tuple[int, Fields]]:
    for line, text in enumerate(lines, 1):
        try:
            if text.strip():
                fields = read_json(text.encode())
                if "schema_version" in fields and fields.keys() & {"segments", "error"}:  # a result
                    fields = {name: fields.get(name) for name in ("clip_id", "uri", "metadata")}
                yield line, {name: value for name, value in fields.items() if value is not None}
        except BadClip as error:
            raise UsageError(f"{path}, line {line}: {error}; give one event a line") from None


def _typed(row: dict[str, str]) -> Fields:
    """Columns that are no field of an event travel as its metadata."""
    fields: Fields = {name: cell for name, cell in row.items() if name in ClipEvent.model_fields}
    if others := {name: cell for name, cell in row.items() if name and name not in fields}:
        fields["metadata"] = others | ({"metadata": row["metadata"]} if "metadata" in row else {})
    for name in row.keys() & {"tags", "labels"}:
        fields[name] = [part.strip() for part in re.split("[,;|]", row[name]) if part.strip()]
    return fields


def add_clips(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help="a file, folder or URL")
    parser.add_argument(
        "--list",
        type=Path,
        action="append",
        default=[],
        dest="lists",
        metavar="FILE",
        help="clips as JSON lines, a table with a uri column, or one a line",
    )
    parser.add_argument("--start-seconds", type=float, metavar="S", help="where to start")
    parser.add_argument("--end-seconds", type=float, metavar="S", help="where to stop")
    parser.add_argument(
        "--tag", action="append", dest="tags", metavar="TAG", help="known to be there; repeatable"
    )
    parser.add_argument(
        "--transcript",
        type=Path,
        metavar="PATH",
        help="subtitles or a .txt file; or a folder of them, named as the clips are",
    )
    parser.add_argument(
        "--include-embedding", action="store_true", default=None, help="also give CLIP vectors"
    )


def given_clips(arguments: argparse.Namespace) -> list[Fields]:
    if not (arguments.inputs or arguments.lists):
        raise UsageError("name a file, folder or URL, or give --list")
    named = [clip for name in arguments.inputs for clip in named_clips(name)]
    return named + [clip for path in arguments.lists for clip in listed_clips(path)]


def given_events(
    clips: list[Fields], arguments: argparse.Namespace, **more: Any
) -> tuple[list[ClipEvent], dict[str, str]]:
    """Makes the events, and says by URI what was wrong with a clip's transcript file.

    Flags give the fields that a list leaves out.
    """
    names = ("start_seconds", "end_seconds", "tags", "include_embedding")
    defaults = {name: getattr(arguments, name) for name in names} | more
    events = events_for([defaults | clip for clip in clips])
    return with_transcripts(events, arguments.transcript) if arguments.transcript else (events, {})
