"""The videos in a folder."""

import os
from pathlib import Path

# Any other suffix, or none, may hide a video, and is left for the decoder to judge.
_NOT_VIDEO = frozenset(
    ".csv .tsv .txt .md .json .jsonl .xml .yaml .yml .ini .log .db .nfo .pdf .html .py .zip "
    ".doc .docx .xls .xlsx .srt .vtt .ass .sub .aae .xmp .thm .part .tmp .crdownload "
    ".jpg .jpeg .png .bmp .tif .tiff .heic .svg .webp .avif .dng "
    ".mp3 .m4a .aac .wav .flac .opus".split()
)
_VIDEO = frozenset(
    ".mp4 .m4v .mov .mkv .webm .avi .wmv .flv .mpg .mpeg "
    ".ts .mts .m2ts .3gp .ogv .vob .mxf .gif".split()
)


def is_named_as_video(name: str) -> bool:
    return Path(name).suffix.lower() in _VIDEO


def video_files(folder: Path, with_pictures: bool = False) -> list[Path]:
    """Lists files at any depth in name order, except hidden ones and those plainly not video.

    A folder that cannot be listed is returned itself, so that it is not lost without a word.
    """
    found: list[Path] = []
    visited: set[str] = set()
    walk = os.walk(folder, onerror=lambda e: found.append(Path(e.filename)), followlinks=True)
    for parent, folders, names in walk:
        if (real := os.path.realpath(parent)) in visited:  # by another link
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    unwanted = _NOT_VIDEO - {".jpg", ".jpeg", ".png"} if with_pictures else _NOT_VIDEO
    return sorted(path for path in found if path.suffix.lower() not in unwanted)
