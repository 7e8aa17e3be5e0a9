"""Checksums that tell when something stored has been damaged. They are no defence against fraud."""

import hashlib
import logging
from pathlib import Path

from xxhash import xxh3_64, xxh3_64_digest

log = logging.getLogger(__name__)

_CHECKSUM_BYTES = xxh3_64().digest_size


def with_checksum(body: bytes) -> bytes:
    return xxh3_64_digest(body) + body


def if_intact(stored: bytes) -> bytes | None:
    """Returns what `with_checksum` was given, or None if any of it has changed."""
    body = stored[_CHECKSUM_BYTES:]
    return body if stored[:_CHECKSUM_BYTES] == xxh3_64_digest(body) else None


def read_if_intact(path: Path) -> bytes | None:
    """Reads a file that holds what `with_checksum` made. One that is damaged counts as missing."""
    try:
        body = if_intact(path.read_bytes())
    except FileNotFoundError:
        return None
    except OSError:
        body = None
    if body is None:
        log.warning("%s is damaged, and will be made again", path)
    return body


def file_checksum(path: Path) -> str:
    """XXH3 keeps up with memory, so a network's weights can be checked at every load."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_64).hexdigest()
