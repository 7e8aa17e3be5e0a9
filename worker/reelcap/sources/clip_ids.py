"""Makes clip events, and names after its file each clip that has no id."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from reelcap.errors import UsageError
from reelcap.messages import ClipEvent
from reelcap.sources.uris import path_of, scheme_of
from reelcap.util.display import explain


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


def _as_text(uri: str) -> str:
    """JSON can hold a file name that is not UTF-8 only as a file: URL."""
    is_utf8 = os.fsencode(uri).decode(errors="replace") == uri
    return uri if is_utf8 or scheme_of(uri) else Path(uri).absolute().as_uri()


def _clip_ids(uris: Sequence[str]) -> dict[str, str]:
    """Names each clip by its file's stem, adding folders or the suffix where stems are equal."""
    by_stem: dict[str, dict[str, PurePosixPath]] = defaultdict(dict)
    for uri in uris:
        path = path_of(uri)
        by_stem[path.stem or "clip"][uri] = path
    ids = {}
    for stem, paths in by_stem.items():
        shared = os.path.commonpath([path.parent for path in paths.values()])
        names = {uri: path.relative_to(shared) for uri, path in paths.items()}
        stems = Counter(name.parent / stem for name in set(names.values()))
        taken: Counter[str] = Counter()
        for uri, relative in names.items():
            name = str(relative.parent / stem if stems[relative.parent / stem] == 1 else relative)
            taken[name] += 1  # URLs may differ in their query alone
            ids[uri] = name if taken[name] == 1 else f"{name}~{taken[name]}"
    return ids
