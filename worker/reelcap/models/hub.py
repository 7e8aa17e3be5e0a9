"""Fetches pretrained files from Hugging Face, and accepts only the bytes that were pinned."""

import hashlib
from itertools import product
from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.utils.sha import git_hash

from reelcap.bundles.encoders import HubFile
from reelcap.errors import DeploymentFault


def fetch(file: HubFile) -> Path:
    """Tries the main branch first, since mirrors of the hub often hold no other revision."""
    problem = f"cannot fetch {file.repository} from huggingface.co; the first run needs the network"
    for force_download, revision in product((False, True), ("main", file.revision)):
        try:
            name = hf_hub_download(
                file.repository, file.name, revision=revision, force_download=force_download
            )
        except (OSError, ValueError):  # The second is for a forced download with no network.
            continue
        if _sha256(path := Path(name)) == file.sha256:
            return path
        problem = f"{path} is not the file that this release pins, and no download has mended it"
    raise DeploymentFault(problem)


def fetch_snapshot(repository: str, patterns: list[str]) -> Path:
    """Fetches a model that is not pinned, and again any file of it that is damaged."""
    folder = Path(snapshot_download(repository, allow_patterns=patterns))
    for path in filter(_is_damaged, sorted(folder.iterdir())):
        hf_hub_download(repository, path.name, force_download=True)
    return folder


def _is_damaged(path: Path) -> bool:
    """The hub's cache links to a blob named for its SHA-256, or if it is small for its git id."""
    if not path.is_symlink() or (blob := path.readlink().name) == _sha256(path):
        return False
    return blob != git_hash(path.read_bytes())


def _sha256(path: Path) -> str:
    with path.open("rb") as stored:
        return hashlib.file_digest(stored, "sha256").hexdigest()
