"""Fetches pretrained files from Hugging Face, and accepts only the bytes that were pinned."""

import hashlib
from itertools import product
from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub.utils.sha import git_hash

from reelcap.bundles.encoders import HubFile
from reelcap.errors import DeploymentFault


def fetch(file: HubFile) -> Path:
    """Asks the hub only if no intact copy is here."""
    for path in local_copies(file):
        if sha256_of(path) == file.sha256:
            return path
    problem = f"cannot fetch {file.repository} from huggingface.co; the first run needs the network"
    for force_download, revision in product((False, True), revisions(file)):
        try:
            name = hf_hub_download(
                file.repository, file.name, revision=revision, force_download=force_download
            )
        except (OSError, ValueError):  # The second is for a forced download with no network.
            continue
        if sha256_of(path := Path(name)) == file.sha256:
            return path
        problem = f"{path} is not the file that this release pins, and no download has mended it"
    raise DeploymentFault(problem)


def revisions(file: HubFile) -> tuple[str, str]:
    """The main branch comes first, since mirrors of the hub often hold no other revision."""
    return "main", file.revision


def local_copies(file: HubFile) -> list[Path]:
    """Returns what the hub's cache holds of this file, unchecked."""
    found = (
        try_to_load_from_cache(file.repository, file.name, revision=r) for r in revisions(file)
    )
    return [Path(name) for name in dict.fromkeys(found) if isinstance(name, str)]


def fetch_snapshot(repository: str, patterns: list[str]) -> Path:
    """Fetches a model that is not pinned, and again any file of it that is damaged."""
    folder = Path(snapshot_download(repository, allow_patterns=patterns))
    for path in filter(_is_damaged, sorted(folder.iterdir())):
        hf_hub_download(repository, path.name, force_download=True)
    return folder


def _is_damaged(path: Path) -> bool:
    """The hub's cache links to a blob named for its SHA-256, or if it is small for its git id."""
    if not path.is_symlink() or (blob := path.readlink().name) == sha256_of(path):
        return False
    return blob != git_hash(path.read_bytes())


def sha256_of(path: Path) -> str:
    with path.open("rb") as stored:
        return hashlib.file_digest(stored, "sha256").hexdigest()
