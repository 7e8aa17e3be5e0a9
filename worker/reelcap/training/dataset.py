"""A folder with clips/ and captions.csv."""

import hashlib
import logging
import os
from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from reelcap.bundles.vocabulary import split_words
from reelcap.errors import UsageError
from reelcap.sources.folders import Reason, list_folder
from reelcap.util.text_files import read_table

log = logging.getLogger(__name__)

Captions = dict[str, list[str]]  # by clip id
_LEAST_HELD_BACK, _MOST_HELD_BACK = 5, 300
_LAYOUT = (
    "a data set is a folder with the videos in clips/, and a captions.csv whose columns are "
    "clip_id (a video's name without its suffix) and caption; for videos with no captions, add "
    "--from general --teacher-model NAME"
)


@dataclass(frozen=True)
class Dataset:
    captions: Captions
    clips: dict[str, Path]  # of the ids above that have a file

    @classmethod
    def load(cls, folder: Path) -> Self:
        captions = read_captions(_part(folder, "captions.csv"))
        clips: dict[str, Path] = {}
        listing = list_folder(_part(folder, "clips"))
        # A picture with a video's name is its thumbnail.
        names = {path.stem for path in listing.videos}
        pictures = listing.passed_over.get(Reason.PICTURE, [])
        files = listing.videos + [path for path in pictures if path.stem not in names]
        for path in files:
            if path.stem in captions and clips.setdefault(path.stem, path) != path:
                raise UsageError(f"{clips[path.stem]} and {path} have the same clip_id")
        if not clips:
            problem = f"no video in {folder / 'clips'} is named after a clip_id in captions.csv"
            raise UsageError(f"{problem}; {_LAYOUT}")
        if len(files) > len(clips):
            log.warning("left out %d clips that have no caption", len(files) - len(clips))
        return cls(captions, clips)

    def split(self, is_fine_tuning: bool = False) -> tuple["Dataset", "Dataset | None"]:
        """Splits into a training set and a held-back set. The choice depends on the ids alone."""
        count = min(_MOST_HELD_BACK, len(self.clips) // 10)
        if is_fine_tuning and len(self.clips) >= 5 * _LEAST_HELD_BACK:  # It may do harm unseen.
            count = max(count, _LEAST_HELD_BACK)
        if count < _LEAST_HELD_BACK:
            return self, None
        shuffled = sorted(self.clips, key=lambda name: hashlib.sha256(name.encode()).digest())
        held_back = set(shuffled[:count])
        return self.only(self.captions.keys() - held_back), self.only(held_back)

    def in_common(self, other: "Dataset") -> set[str]:
        """Finds shared clips. A caption must match too, since two sets may use the same ids."""
        ours, theirs = self.captions, other.captions
        return {name for name in other.clips if {*theirs[name]} & {*ours.get(name, [])}}

    def only(self, clip_ids: Set[str]) -> "Dataset":
        return Dataset(
            {name: texts for name, texts in self.captions.items() if name in clip_ids},
            {name: path for name, path in self.clips.items() if name in clip_ids},
        )


def _part(folder: Path, name: str) -> Path:
    if not os.path.isdir(folder):
        raise UsageError(f"{folder} is not a folder; {_LAYOUT}")
    if not os.path.lexists(folder / name) and os.access(folder, os.X_OK):
        raise UsageError(f"{folder} has no {name}; {_LAYOUT}")
    return folder / name


def read_captions(path: Path, may_be_empty: bool = False) -> dict[str, list[str]]:
    captions: dict[str, list[str]] = {}
    for line, row in read_table(path, ["clip_id", "caption"]):
        clip_id, caption = row.get("clip_id"), row.get("caption", "")
        if not clip_id or not (may_be_empty or split_words(caption)):
            raise UsageError(f"{path}, line {line}: a row needs a clip_id and a caption")
        captions.setdefault(clip_id, []).append(caption)
    if not captions:
        raise UsageError(f"{path} has no captions")
    return captions


def read_categories(path: Path) -> dict[str, str]:
    categories: dict[str, str] = {}
    for line, row in read_table(path, ["clip_id", "category"]):
        if "clip_id" not in row or "category" not in row:
            raise UsageError(f"{path}, line {line}: a row needs a clip_id and a category")
        if categories.setdefault(row["clip_id"], row["category"]) != row["category"]:
            raise UsageError(f"{path}, line {line}: {row['clip_id']!r} has another category above")
    return categories
