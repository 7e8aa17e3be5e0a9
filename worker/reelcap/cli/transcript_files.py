"""Finds the transcript file of each clip that a command is given."""

import logging
import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath

from pydantic import Field

from reelcap.errors import UsageError
from reelcap.messages import ClipEvent, SpeechSegment
from reelcap.sources.uris import path_of
from reelcap.speech.subtitles import SUFFIXES, read_transcript
from reelcap.speech.transcripts import Transcript
from reelcap.util.display import printable

log = logging.getLogger(__name__)

# Media servers allow these between a video's name and the suffix, as in talk.en-US.sdh.srt.
# Anything may follow the language. Before it, another word could be part of another video's name.
_TAGS = re.compile(
    r"(\.(default|forced|foreign|sdh|cc))*(\.(en|eng|english)([-_ (\[][^.]*)?(\..*)?)?",
    re.IGNORECASE | re.DOTALL,
)
_PARTIAL = re.compile("forced|foreign|signs|commentary", re.IGNORECASE)  # not all that is said

_Endings = dict[tuple[str, ...], list[PurePath]]  # folders, by their last 0, 1, 2... names
_Match = Path | UsageError  # a clip's file, or why it is unclear which that is
_Ranks = dict[Path, tuple[bool, bool, int, int]]  # Of one clip's files, the lowest wins.


class SubtitledEvent(ClipEvent):
    """A message carries only the words, so the command keeps their times for the result."""

    cues: list[SpeechSegment] = Field(exclude=True)


def cues_of(event: ClipEvent) -> list[SpeechSegment]:
    return event.cues if isinstance(event, SubtitledEvent) else []


def with_transcripts(
    events: Sequence[ClipEvent], path: Path
) -> tuple[list[ClipEvent], dict[str, str]]:
    """`path` is one clip's file, or a folder. A clip that has a transcript keeps it.

    It also returns, by URI, why a clip could not be given its file from the folder.
    """
    if not path.is_dir():
        if len({event.uri for event in events}) > 1:
            problem = "can be only one clip's transcript; give --transcript a folder"
            raise UsageError(f"{path} {problem}")
        said = read_transcript(path)
        return [event if event.transcript else _with(event, said) for event in events], {}
    completed, problems = list(events), {}
    for place, (event, match) in enumerate(zip(events, _matches(path, events), strict=True)):
        if match and not event.transcript:
            try:
                if isinstance(match, UsageError):
                    raise match
                completed[place] = _with(event, read_transcript(match))
            except UsageError as error:
                problems[event.uri] = f"its transcript was left out: {_as_utf8(str(error))}"
                log.error("%s", printable(f"{event.clip_id}: {problems[event.uri]}"))
    return completed, problems


def _with(event: ClipEvent, said: Transcript) -> ClipEvent:
    start, end = event.start_seconds or 0, event.end_seconds or math.inf
    cues = [cue for cue in said.segments if cue.end_seconds > start and cue.start_seconds < end]
    return SubtitledEvent.model_validate(dict(event) | {"transcript": said.text, "cues": cues})


def _matches(folder: Path, events: Sequence[ClipEvent]) -> list[_Match | None]:
    paths = [path_of(event.uri) for event in events]
    clip_folders: dict[str, set[PurePath]] = defaultdict(set)
    for path in paths:
        clip_folders[_key(path.stem)].add(path.parent)
    by_name = _files_by_clip_name(folder, {_key(path.name) for path in paths})
    owners = {
        name: _by_owner(files, clip_folders[PurePath(name).stem]) for name, files in by_name.items()
    }
    matches = [
        owners.get(_key(path.name), {}).get(path.parent) or _named_after_id(folder, event, path)
        for event, path in zip(events, paths, strict=True)
    ]
    if missing := matches.count(None):
        log.warning("%s has no transcript for %d of the %d clips", folder, missing, len(matches))
    return matches


def _files_by_clip_name(folder: Path, clip_names: Iterable[str]) -> dict[str, _Ranks]:
    """A file goes to the clips with the longest name that fits, and in its own case if any does."""
    exact: dict[str, set[str]] = defaultdict(set)
    caseless: dict[str, set[str]] = defaultdict(set)
    for name in clip_names:
        for start in (name, PurePath(name).stem):
            exact[start].add(name)
            caseless[start.casefold()].add(name)
    by_name: dict[str, _Ranks] = defaultdict(dict)
    for file in sorted(folder.rglob("*")):
        if (suffix := file.suffix.lower()) not in SUFFIXES or not os.path.isfile(file):
            continue
        for start, tags in _readings(_key(file.stem)):
            if names := exact.get(start) or caseless.get(start.casefold()):
                for name in names:
                    is_partial, is_inexact = bool(_PARTIAL.search(tags)), start not in exact
                    by_name[name][file] = is_partial, is_inexact, SUFFIXES.index(suffix), len(tags)
                break
    return by_name


def _readings(stem: str) -> Iterator[tuple[str, str]]:
    """Yields each way to split a stem into a video's name and tags, the longest name first."""
    cuts = [len(stem), *(place for place in reversed(range(len(stem))) if stem[place] == ".")]
    return ((stem[:cut], stem[cut:]) for cut in cuts if _TAGS.fullmatch(stem, cut))


def _named_after_id(folder: Path, event: ClipEvent, clip: PurePath) -> Path | None:
    """`--format srt` names its files after the clips' ids, which may not be the videos' names."""
    name = PurePath(event.clip_id)
    if event.clip_id == clip.stem or name.is_absolute() or ".." in name.parts:
        return None
    files = (folder / f"{event.clip_id}{suffix}" for suffix in SUFFIXES)
    return next(filter(os.path.isfile, files), None)


def _by_owner(files: _Ranks, clip_folders: set[PurePath]) -> dict[PurePath, _Match]:
    """Matches transcripts to clips of the same name by how many of their last folders agree."""
    clips = _by_ending(clip_folders)
    own: dict[PurePath, _Ranks] = defaultdict(dict)
    unclear: dict[PurePath, _Match] = {}
    for file, rank in files.items():
        if len(fits := _nearest(file.parent, clips)) == 1:
            own[fits[0]][file] = rank
        else:
            problem = f"{file} fits several clips; put it in a folder named as its clip's"
            unclear |= dict.fromkeys(fits, UsageError(problem))
    return unclear | {folder: _best(own_files, folder) for folder, own_files in own.items()}


def _best(files: _Ranks, clip_folder: PurePath) -> _Match:
    folder, *others = _nearest(clip_folder, _by_ending({file.parent for file in files}))
    if others:
        return UsageError(f"{folder} and {others[0]} both hold a transcript of it; keep one")
    return min((file for file in files if file.parent == folder), key=files.__getitem__)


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


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", _as_utf8(name))  # macOS keeps accents apart from letters


def _as_utf8(name: str) -> str:
    return name.encode(errors="surrogateescape").decode(errors="replace")
