"""From what a user names (files, folders and URLs) to clip events."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from pydantic import ValidationError

from reelcap.errors import UsageError
from reelcap.messages import ClipEvent, explain
from reelcap.video.folders import video_files
from reelcap.video.trust import scheme_of, without_secrets


def expand(inputs: Iterable[str]) -> list[str]:
    """Each folder is replaced by the videos in it."""
    uris: list[str] = []
    for name in inputs:
        found = [str(path) for path in video_files(Path(name))] if os.path.isdir(name) else [name]
        if not found:
            raise UsageError(f"there is no video in {name}")
        uris += found
    return uris


def event_for(uri: str, **fields: Any) -> ClipEvent:
    """The clip's id is the file's name without its suffix."""
    if not scheme_of(uri) and os.fsencode(uri).decode(errors="replace") != uri:
        uri = Path(uri).absolute().as_uri()  # JSON can hold a name that is not UTF-8 only so
    name = unquote(without_secrets(uri)) if scheme_of(uri) else uri
    try:
        return ClipEvent(clip_id=PurePosixPath(name).stem or name, uri=uri, **fields)
    except ValidationError as error:
        raise UsageError(explain(error)) from None
