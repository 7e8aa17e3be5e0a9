"""Text files and tables that users write."""

import csv
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from reelcap.errors import UsageError

_DELIMITERS = ",;\t|"
_TITLE_LINES = 20  # that may stand above the header
_MAX_CELL_CHARACTERS = 2**31 - 1  # csv's own limit is less than a long transcript


def read_text(path: Path) -> str:
    return "".join(read_lines(path))


def read_lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from file
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8; save it as UTF-8") from None


def read_table(path: Path, required: Collection[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number, and its filled cells by column. The header decides the delimiter."""
    lines = list(read_lines(path))
    if not (found := find_header(lines, required)):
        raise UsageError(f"{path} has no header row with the columns {', '.join(required)}")
    header_line, delimiter, header = found
    if repeated := [name for name in required if header.count(name) > 1]:
        raise UsageError(f"{path}, line {header_line}: two columns are named {repeated[0]}")
    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    # Strict, so that a quote left open is an error and does not swallow the rows after it.
    body = lines[header_line:]
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise UsageError(f"{path}, line {line}: more cells than the header; quote the text")
            if any(cells) and list(map(_column_name, cells[: len(header)])) != header:
                yield line, {name: cell for name, cell in zip(header, cells, strict=False) if cell}
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{path}, line {line}: {error}; check its quotes") from None


def find_header(lines: list[str], required: Collection[str]) -> tuple[int, str, list[str]] | None:
    """Returns the header's line number, delimiter and column names."""
    for number, line in enumerate(lines[:_TITLE_LINES], 1):
        for delimiter in _DELIMITERS:
            header = list(map(_column_name, line.rstrip(f"{delimiter} \n").split(delimiter)))
            if set(required) <= set(header):
                return number, delimiter, header
    return None


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.replace('"', "").strip().lower())
