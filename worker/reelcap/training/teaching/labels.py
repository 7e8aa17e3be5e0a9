"""The table of labelled scenes. People correct it, so rows are only ever added to its end."""

import csv
import io
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import webencodings

from reelcap.bundles.vocabulary import split_words
from reelcap.errors import UsageError
from reelcap.util.atomic_files import write_atomically
from reelcap.util.text_files import escape_formula, find_header, read_lines, read_table

COLUMNS = ("video", "start_seconds", "end_seconds", "caption", "teacher_caption")
_REQUIRED = COLUMNS[:4]


@dataclass(frozen=True, order=True)
class Span:
    """A stretch of a video, which is named by its path within the folder."""

    video: str
    start_seconds: float
    end_seconds: float


@dataclass(frozen=True)
class Label:
    span: Span
    caption: str  # It is empty if a person has struck it out.
    is_corrected: bool  # A person wrote it, and not the teacher.
    line: int


def read_labels(path: Path) -> list[Label]:
    labels = []
    for line, row in read_table(path, _REQUIRED):
        try:
            span = _span(row)
        except ValueError as error:
            raise UsageError(f"{path}, line {line}: {error}") from None
        words, teachers = (split_words(row.get(column, "")) for column in COLUMNS[3:])
        labels.append(Label(span, " ".join(words), words != teachers, line))
    return labels


def append_labels(path: Path, captions: Mapping[Span, str]) -> None:
    """Follows the encoding, delimiter and order of columns that the file was last saved with."""
    if not path.exists():  # The BOM tells Excel the encoding.
        write_atomically({path: f"{','.join(COLUMNS)}\r\n".encode("utf-8-sig")})
    listed = {label.span for label in read_labels(path)}
    if not (spans := sorted(captions.keys() - listed)):
        return
    stored, lines = path.read_bytes(), list(read_lines(path))
    found = find_header(lines, _REQUIRED)
    assert found
    _, delimiter, header = found
    added = io.StringIO()
    added.write("" if lines[-1].endswith(("\r", "\n")) else "\r\n")
    table = csv.DictWriter(added, header, extrasaction="ignore", delimiter=delimiter)
    for span in spans:
        times = (f"{span.start_seconds:.2f}", f"{span.end_seconds:.2f}")
        cells = (span.video, *times, captions[span], captions[span])
        table.writerow(dict(zip(COLUMNS, map(escape_formula, cells), strict=True)))
    encoding = webencodings.decode(stored, webencodings.UTF8)[1].name
    write_atomically({path.resolve(): stored + added.getvalue().encode(encoding)})


def _span(row: Mapping[str, str]) -> Span:
    """A row with no times stands for its whole video."""
    if "video" not in row:
        raise ValueError("a row needs a video")
    start, end = _seconds(row, "start_seconds", 0), _seconds(row, "end_seconds", math.inf)
    if not 0 <= start < end:
        raise ValueError("start_seconds must be 0 or more, and less than end_seconds")
    return Span(row["video"], start, end)


def _seconds(row: Mapping[str, str], column: str, default: float) -> float:
    try:
        return float(row[column].replace(",", ".")) if column in row else default
    except ValueError:
        raise ValueError(f"{column} is {row[column]!r}; give seconds, such as 12.5") from None
