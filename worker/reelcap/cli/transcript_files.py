"""Finds the transcript file of each clip that a command is given."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

from reelcap.errors import UsageError
from reelcap.messages import ClipEvent
from reelcap.sources.uris import path_of
from reelcap.speech.subtitles import read_transcript

log = logging.getLogger(__name__)

_SUFFIXES = (".srt", ".vtt", ".txt")  # If a clip has several, the first of these wins.
_ENGLISH = re.compile(r"\.(en|eng)([-_]\w+)?$", re.IGNORECASE)  # as in talk.en-US.vtt

_Endings = dict[tuple[str, ...], list[PurePath]]  # folders, by their last 0, 1, 2... names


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
    paths = [path_of(event.uri) for event in events]
    clip_folders: dict[str, set[PurePath]] = defaultdict(set)
    for path in paths:
        clip_folders[_key(path.stem)].add(path.parent)
    owners = {stem: _by_owner(by_stem[stem], folders) for stem, folders in clip_folders.items()}
    files = [owners[_key(path.stem)].get(path.parent) for path in paths]
    if missing := files.count(None):
        log.warning("%s has no transcript for %d of the %d clips", folder, missing, len(files))
    return files


def _by_owner(files: list[Path], clip_folders: set[PurePath]) -> dict[PurePath, Path]:
    """Matches transcripts to clips of the same name by how many of their last folders agree."""
    clips = _by_ending(clip_folders)
    fits = {file: _nearest(file.parent, clips) for file in files}
    own: dict[PurePath, list[Path]] = defaultdict(list)
    for file in sorted(files, key=lambda file: len(fits[file])):  # the clear ones first
        if len(fits[file]) == 1:
            own[fits[file][0]].append(file)
        elif not all(folder in own for folder in fits[file]):
            raise UsageError(f"{file} fits several clips; put it in a folder named as its clip's")
    return {folder: _best(own_files, folder) for folder, own_files in own.items()}


def _best(files: list[Path], clip_folder: PurePath) -> Path:
    folder, *others = _nearest(clip_folder, _by_ending({file.parent for file in files}))
    if others:
        name = files[0].stem
        raise UsageError(f"{folder} and {others[0]} both hold a transcript of {name}; keep one")
    there = [file for file in files if file.parent == folder]
    return min(there, key=lambda file: _SUFFIXES.index(file.suffix.lower()))


def _by_ending(folders: Iterable[PurePath]) -> _Endings:
    endings: _Endings = defaultdict(list)
    for folder in sorted(folders):
        for ending in _endings(folder):
            endings[ending].append(folder)
    return endings


def _nearest(folder: PurePath, among: _Endings) -> list[PurePath]:
    return next(among[ending] for ending in _endings(folder) if ending in among)


def _endings(folder: PurePath) -> list[tuple[str, ...]]:
    """Returns every suffix of the folder's path, longest first."""
    parts = path_of(str(folder)).parts
    return [parts[first:] for first in range(len(parts) + 1)]


def _key(stem: str) -> str:
    return unicodedata.normalize("NFC", stem)  # macOS keeps accents apart from their letters
