"""Writing files so that a kill, a full disk or a second writer leaves none half done."""

import secrets
import tempfile
from collections.abc import Mapping
from pathlib import Path

from reelcap.errors import UsageError


def check_writable(folder: Path) -> None:
    """Makes it if need be."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}; choose another") from None


def write_atomically(contents: Mapping[Path, bytes]) -> None:
    """No file is replaced before all have been written."""
    drafts = {
        path: path.with_name(f".reelcap-{secrets.token_hex(8)}.unfinished") for path in contents
    }
    try:
        for path, draft in drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(contents[path])
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
