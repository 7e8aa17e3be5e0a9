"""Finds the transcript file of each clip that a command is given."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from reelcap.errors import UsageError
from reelcap.messages import ClipEvent
from reelcap.subtitles import read_transcript

log = logging.getLogger(__name__)

_SUFFIXES = (".srt", ".vtt", ".txt")  # the surest to hold speech first
_ENGLISH = re.compile(r"\.(en|eng)([-_]\w+)?$", re.IGNORECASE)  # as in talk.en-US.vtt


def with_transcripts(events: Sequence[ClipEvent], path: Path) -> list[ClipEvent]:
    """`path` is one clip's file, or a folder. A clip that has a transcript keeps it."""
    if path.is_dir():
        files = _files_in(path, events)
    elif len({event.uri for event in events}) > 1:
        raise UsageError(f"{path} can be only one clip's transcript; give --transcript a folder")
    else:
        files = [path] * len(events)
    return [
        event.model_copy(update={"transcript": read_transcript(file)})
        if file and not event.transcript
        else event
        for event, file in zip(events, files, strict=True)
    ]


def _files_in(folder: Path, events: Sequence[ClipEvent]) -> list[Path | None]:
    by_stem: dict[str, list[Path]] = defaultdict(list)
    for file in sorted(folder.rglob("*")):
        if file.suffix.lower() in _SUFFIXES and file.is_file():
            by_stem[_key(_ENGLISH.sub("", file.stem))].append(file)
    files = [_best(by_stem[_key(PurePosixPath(event.uri).stem)], event) for event in events]
    if missing := files.count(None):
        log.warning("%s has no transcript for %d of the %d clips", folder, missing, len(files))
    return files


def _best(namesakes: list[Path], event: ClipEvent) -> Path | None:
    if len({file.parent for file in namesakes}) > 1:
        own_folder = PurePosixPath(event.uri).parent.name
        namesakes = [file for file in namesakes if file.parent.name == own_folder] or namesakes
    if len({file.parent for file in namesakes}) > 1:
        raise UsageError(f"{namesakes[0]} and {namesakes[-1]} both fit {event.clip_id}; keep one")
    return min(namesakes, key=lambda file: _SUFFIXES.index(file.suffix.lower()), default=None)


def _key(stem: str) -> str:
    return unicodedata.normalize("NFC", stem)  # macOS keeps accents apart from their letters
