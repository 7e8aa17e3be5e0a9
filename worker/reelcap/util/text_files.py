"""Text files and tables that users write."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

import webencodings

from reelcap.errors import UsageError

MAX_CELL_CHARACTERS = 2**31 - 1  # csv's own limit is less than a long transcript
_DELIMITERS = ",;\t|"
_TITLE_LINES = 20  # that may stand above the header
_BLOCK_BYTES = 2**20
_OPENING_CHARACTERS = 8  # UTF-16 with no BOM is valid UTF-8, but has a NUL among these.
# Marks that are there already count too, so that adding one can always be undone.
_FORMULA = re.compile(r"'*\s*[=+\-@]")


def read_text(path: Path) -> str:
    return _with_line_feeds("".join(read_lines(path)))


def read_lines(path: Path, errors: str = "strict") -> Iterator[str]:
    """Yields each line with its own ending. A file is UTF-8, unless its BOM says UTF-16."""
    not_text = UsageError(f"{path} is not UTF-8; save it as UTF-8")
    last = ""
    try:
        with path.open("rb") as file:
            blocks = iter(partial(file.read, _BLOCK_BYTES), b"")
            for text in webencodings.iter_decode(blocks, webencodings.UTF8, errors)[0]:
                if not last and "\0" in text[:_OPENING_CHARACTERS]:
                    raise not_text
                *lines, last = io.StringIO(last + text, newline="")
                yield from lines
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise not_text from None
    if last:
        yield last


def escape_formula(cell: str) -> str:
    """Marks a cell as text, if a spreadsheet would run it as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unescape_formula(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def read_table(path: Path, required: Collection[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number, and its filled cells by column. The header decides the delimiter."""
    lines = list(map(_with_line_feeds, read_lines(path)))
    if not (found := find_header(lines, required)):
        raise UsageError(f"{path} has no header row with the columns {', '.join(required)}")
    header_line, delimiter, header = found
    if repeated := [name for name in required if header.count(name) > 1]:
        raise UsageError(f"{path}, line {header_line}: two columns are named {repeated[0]}")
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    # Strict, so that a quote left open is an error and does not swallow the rows after it.
    body = lines[header_line:]
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for row in reader:
            cells = [unescape_formula(cell.strip()) for cell in row]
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
            header = list(map(_column_name, line.rstrip(f"{delimiter} \r\n").split(delimiter)))
            if set(required) <= set(header):
                return number, delimiter, header
    return None


def _with_line_feeds(text: str) -> str:
    return io.StringIO(text, newline=None).read()


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.replace('"', "").strip().lower())
