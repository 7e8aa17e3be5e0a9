"""Reads one network's tensors from a pinned file, and fetches no more of the file than that.

A part is kept as the file's header followed by the part's bytes, among the hub's cached assets.
"""

import hashlib
import json
import logging
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
from filelock import FileLock
from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from reelcap.bundles.encoders import FilePart, HubFile
from reelcap.models import hub
from reelcap.util.arrays import Arrays

log = logging.getLogger(__name__)

_LENGTH_BYTES = 8  # A safetensors file opens with the length of its JSON header.
_BLOCK_BYTES = 2**20


def fetch_tensors(file: HubFile) -> Arrays:
    """Returns the float tensors, mapped from the disk so that they take little memory."""
    if not (part := file.part):
        return _mapped(hub.fetch(file))
    path = Path(constants.HF_ASSETS_CACHE, "reelcap", part.sha256)
    if _is_intact(path, part):
        return _mapped(path, part, part.header_bytes)
    for whole in hub.local_copies(file):
        if _sha256_within(whole, part) == part.sha256:
            return _mapped(whole, part, part.start)
    if _download(file, part, path):
        return _mapped(path, part, part.header_bytes)
    return _mapped(hub.fetch(file), part, part.start)


def _is_intact(path: Path, part: FilePart) -> bool:
    return path.is_file() and hub.sha256_of(path) == part.sha256


def _sha256_within(whole: Path, part: FilePart) -> str:
    with whole.open("rb") as stored:
        digest = hashlib.sha256(stored.read(part.header_bytes))
        stored.seek(part.start)
        while block := stored.read(min(_BLOCK_BYTES, part.stop - stored.tell())):
            digest.update(block)
    return digest.hexdigest()


def _download(file: HubFile, part: FilePart, path: Path) -> bool:
    """Returns False if the part cannot be had alone, as from a mirror that ignores ranges."""
    for revision in hub.revisions(file):
        url = hf_hub_url(file.repository, file.name, revision=revision)
        try:
            get_hf_file_metadata(url)  # Unlike a download, this fails at once with no network.
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{path}.lock"):
                if _is_intact(path, part) or _store(url, part, path):
                    return True
        except Exception as error:  # Each release of the hub's client has other network errors.
            log.debug("cannot fetch a part of %s: %s", file.repository, type(error).__name__)
    return False


def _store(url: str, part: FilePart, path: Path) -> bool:
    unfinished = path.with_suffix(".unfinished")
    try:
        with unfinished.open("wb") as stored:
            for start, stop in ((0, part.header_bytes), (part.start, part.stop)):
                headers = build_hf_headers() | {"Range": f"bytes={start}-{stop - 1}"}
                bounded = cast(BinaryIO, _Bounded(stored, stop - start))
                http_get(url, bounded, headers=headers, expected_size=stop - start)
        if is_intact := _is_intact(unfinished, part):
            unfinished.replace(path)
        return is_intact
    finally:
        unfinished.unlink(missing_ok=True)


class _Bounded:
    """Ends a download as soon as the server sends more than was asked for."""

    def __init__(self, file: BinaryIO, max_bytes: int) -> None:
        self._file, self._max_bytes, self._written = file, max_bytes, 0

    def write(self, block: bytes) -> None:
        self._written += len(block)
        if self._written > self._max_bytes:
            raise OSError("the server ignores ranges")
        self._file.write(block)

    def tell(self) -> int:
        return self._written


def _mapped(path: Path, part: FilePart | None = None, position: int = 0) -> Arrays:
    """`position` is where the part begins in this file. The library reads only whole files."""
    stored = np.memmap(path, np.uint8, "c").view(np.ndarray)
    header_bytes = _LENGTH_BYTES + int.from_bytes(stored[:_LENGTH_BYTES].tobytes(), "little")
    header = json.loads(stored[_LENGTH_BYTES:header_bytes].tobytes())
    first, last = (part.start, part.stop) if part else (0, len(stored))
    tensors = {}
    for name, entry in header.items():
        if entry.get("dtype") == "F32":
            start, stop = (header_bytes + offset for offset in entry["data_offsets"])
            if first <= start and stop <= last:
                own_bytes = stored[position + start - first : position + stop - first]
                tensors[name] = own_bytes.view(np.float32).reshape(entry["shape"])
    return tensors
