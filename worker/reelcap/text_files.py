"""Text files and tables that users write."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from reelcap.errors import UsageError

_DELIMITERS = ",;\t|"
_TITLE_LINES = 20  # that may stand above the header


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8; save it as UTF-8") from None


def read_table(path: Path, columns: list[str]) -> list[tuple[int, list[str]]]:
    """The named columns of each row with its line number. The header decides the delimiter."""
    lines = io.StringIO(read_text(path)).readlines()
    for delimiter in _DELIMITERS:
        for index, line in enumerate(lines[:_TITLE_LINES]):
            header = [
                cell.strip('" \n').lower().replace(" ", "_") for cell in line.split(delimiter)
            ]
            if set(columns) <= set(header):
                rows = _rows(path, lines, index + 1, delimiter)
                return [(line, _pick(path, line, row, header, columns)) for line, row in rows]
    raise UsageError(f"{path} has no header row with the columns {', '.join(columns)}")


def _rows(
    path: Path, lines: list[str], start: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    # Strict, so that a quote left open is an error and does not swallow the rows after it.
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{path}, line {line}: {error}; check its quotes") from None


def _pick(path: Path, line: int, row: list[str], header: list[str], names: list[str]) -> list[str]:
    if any(row[len(header) :]):
        raise UsageError(f"{path}, line {line}: more cells than the header; quote the text")
    cells = dict(zip(header, row, strict=False))
    return [cells.get(name, "") for name in names]
