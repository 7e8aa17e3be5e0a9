"""From what a user names (files, folders, URLs and lists) to the fields of clip events."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reelcap.errors import BadClip, UsageError
from reelcap.messages import ClipEvent, read_json
from reelcap.sources.folders import video_files
from reelcap.sources.uris import scheme_of
from reelcap.util.display import explain
from reelcap.util.text_files import find_header, read_table, read_text

Fields = dict[str, Any]  # of a `ClipEvent`, not yet checked


class FoundClip(Fields):
    """A file that the user did not name, but that lies in a folder that they did."""


def named_clips(name: str) -> list[Fields]:
    """A folder stands for the videos in it. One that gives none stays, and fails as a clip."""
    paths = video_files(Path(name)) if os.path.isdir(name) else []
    found = [(Fields if os.path.isdir(path) else FoundClip)(uri=str(path)) for path in paths]
    return found or [{"uri": name}]


def listed_clips(path: Path) -> list[Fields]:
    """From JSON lines, a table with a `uri` column, or one path or URL a line."""
    lines = read_text(path).split("\n")
    if "json" in path.suffix.lower() or "".join(lines[:100]).lstrip().startswith("{"):
        rows = _json_rows(path, lines)
    elif find_header(lines, ["uri"]) or path.suffix.lower() in (".csv", ".tsv"):
        rows = ((line, _typed(row)) for line, row in read_table(path, ["uri"]))
    else:
        names = ((line, text.strip().strip('"')) for line, text in enumerate(lines, 1))
        rows = ((line, {"uri": name}) for line, name in names if name and name[0] != "#")
    clips = []
    for line, fields in rows:
        try:
            event = ClipEvent.model_validate({"clip_id": "unnamed", **fields}, strict=False)
        except ValidationError as error:
            raise UsageError(f"{path}, line {line}: {explain(error)}") from None
        uri = event.uri if scheme_of(event.uri) else str(path.parent / event.uri)
        clips.append(event.model_dump(include=set(fields)) | {"uri": uri})
    if not clips:
        raise UsageError(f"{path} lists no clip")
    return clips


def _json_rows(path: Path, lines: list[str]) -> Iterator[tuple[int, Fields]]:
    for line, text in enumerate(lines, 1):
        try:
            if text.strip():
                fields = read_json(text.encode())
                yield line, {name: value for name, value in fields.items() if value is not None}
        except BadClip as error:
            raise UsageError(f"{path}, line {line}: {error}; give one event a line") from None


def _typed(row: dict[str, str]) -> Fields:
    """Columns that are no field of an event travel as its metadata."""
    fields: Fields = {name: cell for name, cell in row.items() if name in ClipEvent.model_fields}
    if others := {name: cell for name, cell in row.items() if name and name not in fields}:
        fields["metadata"] = others | ({"metadata": row["metadata"]} if "metadata" in row else {})
    if "tags" in row:
        fields["tags"] = [tag.strip() for tag in re.split("[,;|]", row["tags"]) if tag.strip()]
    return fields
