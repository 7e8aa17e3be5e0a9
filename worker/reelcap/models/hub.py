"""Fetches pretrained files from Hugging Face, and accepts only the bytes that were pinned."""

import hashlib
from pathlib import Path

from huggingface_hub import hf_hub_download

from reelcap.bundles.encoders import HubFile
from reelcap.errors import DeploymentFault


def fetch(file: HubFile) -> Path:
    """Tries the main branch first, since mirrors of the hub often hold no other revision."""
    problem = f"cannot fetch {file.repository} from huggingface.co; the first run needs the network"
    for revision in ("main", file.revision):
        try:
            path = Path(hf_hub_download(file.repository, file.name, revision=revision))
        except OSError:
            continue
        with path.open("rb") as stored:
            if hashlib.file_digest(stored, "sha256").hexdigest() == file.sha256:
                return path
        problem = f"{path} is not the file that this release pins; delete it, and try again"
    raise DeploymentFault(problem)
