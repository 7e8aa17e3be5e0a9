"""The videos in a folder, and what else was there."""

import os
from collections import defaultdict
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

_VIDEO = frozenset(
    ".mp4 .m4v .mov .mkv .webm .avi .wmv .flv .mpg .mpeg "
    ".ts .mts .m2ts .3gp .ogv .vob .mxf .gif".split()
)
_PICTURES = frozenset(".jpg .jpeg .png .bmp .tif .tiff .heic .heif .webp .avif".split())
_SOUND = frozenset(".mp3 .m4a .aac .wav .flac .opus".split())
_UNFINISHED = frozenset(".part .tmp .crdownload".split())
# Any other suffix, or none, may hide a video, and is left for the decoder to judge.
_DOCUMENTS = frozenset(
    ".csv .tsv .txt .md .json .jsonl .xml .yaml .yml .ini .log .db .nfo .pdf .html .py .zip "
    ".doc .docx .xls .xlsx .srt .vtt .ssa .ttml .dfxp .smi .sami .sbv "
    ".ass .sub .aae .xmp .thm .svg .dng".split()
)
# These hold thumbnails, previews, snapshots and deleted files. The names are in lower case.
_SYSTEM_FOLDERS = frozenset(
    (
        *("@eadir", "@tmp", "@sharesnap", "@synologydrive", "#recycle", "#snapshot"),  # Synology
        *("@recycle", "@recently-snapshot", "@transcode", "@__thumb"),  # QNAP
        *("~snapshot", "~snapshots"),  # NetApp and its like
        *("$recycle.bin", "recycler", "system volume information", "found.000"),  # Windows
        *("__macosx", "network trash folder", "temporary items"),  # macOS
        *("lost+found", "lost.dir"),  # Linux and Android
    )
)


class Reason(Enum):
    """Why something in a folder was passed over."""

    PICTURE = "pictures, animations and Motion Photos are captioned only if they are named"
    SOUND = "sound files have no picture"
    UNFINISHED = "the suffix marks an unfinished file"
    HIDDEN = "hidden files and folders are read only if they are named"
    SYSTEM = "a NAS or an operating system keeps such folders for itself"


@dataclass(frozen=True)
class Listing:
    videos: list[Path]
    passed_over: dict[Reason, list[Path]]  # It leaves out what nobody would take for a video.


def is_named_as_video(name: str) -> bool:
    return Path(name).suffix.lower() in _VIDEO


def video_files(folder: Path) -> list[Path]:
    return list_folder(folder).videos


def list_folder(folder: Path) -> Listing:
    """Lists files at any depth, in name order.

    A folder that cannot be listed counts as a video, so that it is not lost without a word.
    """
    videos: list[Path] = []
    passed_over: dict[Reason, list[Path]] = defaultdict(list)
    visited: set[str] = set()
    walk = os.walk(folder, onerror=lambda e: videos.append(Path(e.filename)), followlinks=True)
    for parent, folders, names in walk:
        if (real := os.path.realpath(parent)) in visited:  # by another link
            folders.clear()
            continue
        visited.add(real)
        folders.sort()
        for name in list(folders):
            if reason := _against_folder(name):
                folders.remove(name)
                passed_over[reason].append(Path(parent, name))
        for path in (Path(parent, name) for name in names if not _is_clutter(name)):
            reason = _against_file(path)
            (passed_over[reason] if reason else videos).append(path)
    return Listing(sorted(videos), {why: sorted(paths) for why, paths in passed_over.items()})


def _against_folder(name: str) -> Reason | None:
    if name.lower() in _SYSTEM_FOLDERS:
        return Reason.SYSTEM
    return Reason.HIDDEN if name.startswith(".") else None


def _is_clutter(name: str) -> bool:
    if name.startswith("."):  # macOS keeps the attributes of a.mp4 in ._a.mp4.
        return name.startswith("._") or not is_named_as_video(name)
    return Path(name).suffix.lower() in _DOCUMENTS


def _against_file(path: Path) -> Reason | None:
    if path.name.startswith("."):
        return Reason.HIDDEN
    kinds = {Reason.PICTURE: _PICTURES, Reason.SOUND: _SOUND, Reason.UNFINISHED: _UNFINISHED}
    return next((why for why, suffixes in kinds.items() if path.suffix.lower() in suffixes), None)
