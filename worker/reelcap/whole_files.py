"""Writing files so that a kill, a full disk or a second writer leaves none half done."""

import secrets
from collections.abc import Mapping
from pathlib import Path


def write_whole(contents: Mapping[Path, bytes]) -> None:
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
