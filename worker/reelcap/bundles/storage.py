"""The two files that every kind of bundle has: bundle.json and weights.safetensors."""

import hashlib
from pathlib import Path
from typing import TypeVar

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError

from reelcap.bundles.encoders import ENCODERS
from reelcap.errors import UsageError
from reelcap.util.arrays import Arrays
from reelcap.util.atomic_files import check_writable, write_atomically
from reelcap.util.display import explain

MANIFEST_FILE, WEIGHTS_FILE = "bundle.json", "weights.safetensors"

M = TypeVar("M", bound=BaseModel)


def read_bundle(folder: Path, schema: type[M], kind: str, command: str) -> tuple[M, bytes, Arrays]:
    """Returns the manifest, the weights' bytes and their arrays. `command` makes such bundles."""
    try:
        manifest = schema.model_validate_json((folder / MANIFEST_FILE).read_bytes())
        weight_bytes = (folder / WEIGHTS_FILE).read_bytes()
        return manifest, weight_bytes, safetensors.numpy.load(weight_bytes)
    except ValidationError as error:
        problem = f"is no {kind} bundle that this release reads: {explain(error)}"
    except (OSError, SafetensorError) as error:
        problem = f"is not a whole {kind} bundle, or is damaged ({error}); `{command}` makes one"
    raise UsageError(f"{folder} {problem}")


def write_bundle(folder: Path, manifest: BaseModel, weight_bytes: bytes) -> None:
    manifest_bytes = f"{manifest.model_dump_json()}\n".encode()
    write_atomically({folder / WEIGHTS_FILE: weight_bytes, folder / MANIFEST_FILE: manifest_bytes})


def version_of(manifest: BaseModel, suffix: bytes) -> str:
    """Digests only the fields that were stored, so that a field added later changes no version."""
    digest = hashlib.sha256(manifest.model_dump_json(exclude_unset=True).encode())
    digest.update(suffix)
    return digest.hexdigest()[:12]


def pack(arrays: Arrays) -> bytes:
    return safetensors.numpy.save({name: np.ascontiguousarray(arrays[name]) for name in arrays})


def check_encoders(folder: Path, *versions: str) -> None:
    if unknown := [version for version in versions if version not in ENCODERS]:
        raise UsageError(f"{folder} was trained on features {unknown[0]}, which this release lacks")


def check_room_for_bundle(out: Path, overwrite: bool) -> None:
    """Call it before training, so that an unusable folder wastes no work."""
    if (out / MANIFEST_FILE).exists() and not overwrite:
        raise UsageError(f"{out} already holds a bundle; choose another, or add --overwrite")
    check_writable(out)
