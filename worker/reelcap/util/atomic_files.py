"""Writing files so that a kill, a full disk or a second writer leaves none half done."""

import secrets
import tempfile
from collections.abc import Mapping
from pathlib import Path

from reelcap.errors import UsageError


def check_writable(folder: Path) -> None:
    """Creates the folder if need be, and raises if no file can be made in it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}; choose another") from None


def write_atomically(contents: Mapping[Path, bytes]) -> None:
    """No file is replaced before all have been written."""
    staged = {p: p.with_name(f".reelcap-{secrets.token_hex(8)}.unfinished") for p in contents}
    try:
        for path, temporary in staged.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary.write_bytes(contents[path])
        for path, temporary in staged.items():
            temporary.replace(path)
    finally:
        for temporary in staged.values():
            temporary.unlink(missing_ok=True)
