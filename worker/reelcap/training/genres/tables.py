"""The CSV files of `reelcap genres`."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from reelcap.errors import UsageError
from reelcap.speech.transcripts import Transcript
from reelcap.util.text_files import read_table


class Table(NamedTuple):
    clip_ids: list[str]
    transcripts: list[Transcript]
    genres: list[str]  # empty unless labelled


def read_transcripts(path: Path, labelled: bool) -> Table:
    """A transcript may be empty, as that of a silent video is."""
    filled = ["clip_id", "genre"] if labelled else ["clip_id"]
    table = Table([], [], [])
    spellings: dict[str, str] = {}
    for line, row in read_table(path, [*filled, "transcript"]):
        if not row.keys() >= set(filled):
            raise UsageError(f"{path}, line {line}: a row needs a {' and a '.join(filled)}")
        table.clip_ids.append(row["clip_id"])
        table.transcripts.append(Transcript(row.get("transcript", "")))
        if labelled:
            genre = " ".join(row["genre"].split())
            if (first := spellings.setdefault(genre.casefold(), genre)) != genre:
                raise UsageError(f"{path}, line {line}: {genre!r} is spelt {first!r} above")
            table.genres.append(genre)
    if not table.clip_ids:
        raise UsageError(f"{path} has no transcripts")
    return table


def read_descriptions(path: Path, genres: Collection[str]) -> dict[str, list[str]]:
    """Each genre's phrases, one a row."""
    descriptions: dict[str, list[str]] = {}
    for line, row in read_table(path, ["genre", "description"]):
        if row.get("genre") not in genres or "description" not in row:
            raise UsageError(
                f"{path}, line {line}: a row needs a genre of the training file and a description"
            )
        descriptions.setdefault(row["genre"], []).append(row["description"])
    return descriptions
