"""A folder with clips/ and captions.csv."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from reelcap.errors import UsageError
from reelcap.text_files import read_table
from reelcap.video.folders import video_files
from reelcap.words import split_words

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    captions: dict[str, list[str]]  # by clip id
    clips: dict[str, Path]  # of the ids above that have a file

    @classmethod
    def load(cls, folder: Path) -> Self:
        captions = read_captions(folder / "captions.csv")
        clips: dict[str, Path] = {}
        files = video_files(folder / "clips")
        for path in files:
            if path.stem in captions and clips.setdefault(path.stem, path) != path:
                raise UsageError(f"{clips[path.stem]} and {path} have the same clip_id")
        if not clips:
            raise UsageError(
                f"no video in {folder / 'clips'} is named after a clip_id in captions.csv"
            )
        if len(files) > len(clips):
            log.warning("left out %d clips that have no caption", len(files) - len(clips))
        return cls(captions, clips)


def read_captions(path: Path) -> dict[str, list[str]]:
    captions: dict[str, list[str]] = {}
    for line, row in read_table(path, ["clip_id", "caption"]):
        clip_id, caption = row.get("clip_id"), row.get("caption", "")
        if not clip_id or not split_words(caption):
            raise UsageError(f"{path}, line {line}: a row needs a clip_id and a caption")
        captions.setdefault(clip_id, []).append(caption)
    return captions
