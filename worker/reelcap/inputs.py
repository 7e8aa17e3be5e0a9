"""From what a user names (files, folders, URLs and lists) to clip events."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from reelcap.display import explain
from reelcap.errors import BadClip, UsageError
from reelcap.messages import ClipEvent, read_json
from reelcap.text_files import find_header, read_table, read_text
from reelcap.uris import path_of, scheme_of
from reelcap.video.folders import video_files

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


def events_for(clips: Sequence[Mapping[str, Any]]) -> list[ClipEvent]:
    """A clip without an id is named after its file."""
    uris = [_as_text(clip["uri"]) for clip in clips]
    ids, uses = _clip_ids(uris), Counter(uris)

    def clip_id(clip: Mapping[str, Any], uri: str) -> str:
        start, end = clip.get("start_seconds"), clip.get("end_seconds")
        if uses[uri] > 1 and (start or end):  # windows of one video
            return f"{ids[uri]}@{start or 0:.10g}-{f'{end:.10g}' if end else ''}"
        return ids[uri]

    try:
        return [
            ClipEvent(**{"clip_id": clip_id(clip, uri), **clip, "uri": uri})
            for clip, uri in zip(clips, uris, strict=True)
        ]
    except ValidationError as error:
        raise UsageError(explain(error)) from None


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


def _as_text(uri: str) -> str:
    """JSON can hold a file name that is not UTF-8 only as a file: URL."""
    is_utf8 = os.fsencode(uri).decode(errors="replace") == uri
    return uri if is_utf8 or scheme_of(uri) else Path(uri).absolute().as_uri()


def _clip_ids(uris: Sequence[str]) -> dict[str, str]:
    """The file's name without suffix; where those are equal, what more tells the files apart."""
    namesakes: dict[str, dict[str, PurePosixPath]] = defaultdict(dict)
    for uri in uris:
        path = path_of(uri)
        namesakes[path.stem or "clip"][uri] = path
    ids = {}
    for stem, paths in namesakes.items():
        shared = os.path.commonpath([path.parent for path in paths.values()])
        names = {uri: path.relative_to(shared) for uri, path in paths.items()}
        stems = Counter(name.parent / stem for name in set(names.values()))
        taken: Counter[str] = Counter()
        for uri, relative in names.items():
            name = str(relative.parent / stem if stems[relative.parent / stem] == 1 else relative)
            taken[name] += 1  # URLs may differ in their query alone
            ids[uri] = name if taken[name] == 1 else f"{name}~{taken[name]}"
    return ids
