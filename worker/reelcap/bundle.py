"""A trained captioner on disk: bundle.json and weights.safetensors. Needs numpy alone."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError

from reelcap.errors import UsageError
from reelcap.messages import explain

CONVNET = "timm/resnet50_clip.openai"
FRAME_SIDE = 192  # matches captions as well as CLIP's own 224, for three quarters of the work
MAX_CHUNK_FRAMES = 8  # sent to the ConvNet in one call
FEATURE_WIDTH = 1024
LSTM_UNITS = 512
FEATURE_VERSION = "clip-rn50-192-1"  # names the ConvNet and how frames are prepared for it

MANIFEST_FILE, WEIGHTS_FILE = "bundle.json", "weights.safetensors"

Arrays = Mapping[str, np.ndarray]


class Manifest(BaseModel):
    format_version: Literal[1] = 1
    feature_version: str = FEATURE_VERSION
    training: dict[str, int]  # how it was made; for people, not read back
    words: list[str]
    tags: list[str]


@dataclass(frozen=True)
class Bundle:
    folder: Path
    version: str  # a digest of both files
    manifest: Manifest
    arrays: Arrays

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            manifest_bytes = (folder / MANIFEST_FILE).read_bytes()
            manifest = Manifest.model_validate_json(manifest_bytes)
            weight_bytes = (folder / WEIGHTS_FILE).read_bytes()
            arrays = safetensors.numpy.load(weight_bytes)
        except ValidationError as error:
            raise UsageError(f"this release cannot read {folder}: {explain(error)}") from None
        except (OSError, SafetensorError) as error:
            raise UsageError(f"{folder} is not a whole model bundle: {error}") from None
        if manifest.feature_version != FEATURE_VERSION:
            raise UsageError(
                f"{folder} was trained on features {manifest.feature_version}, "
                f"but this release makes {FEATURE_VERSION}"
            )
        digest = hashlib.sha256(manifest.model_dump_json().encode())  # whatever the line ends
        digest.update(weight_bytes)
        return cls(folder, digest.hexdigest()[:12], manifest, arrays)

    @property
    def context_width(self) -> int:
        return int(self.arrays["lstm.context.weight"].shape[1])

    def part(self, name: str) -> Arrays:
        return subset(self.arrays, name)


def save_bundle(folder: Path, manifest: Manifest, parts: Mapping[str, Arrays]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    arrays = {name: np.ascontiguousarray(array) for name, array in nest(parts).items()}
    (folder / WEIGHTS_FILE).write_bytes(safetensors.numpy.save(arrays))
    (folder / MANIFEST_FILE).write_text(manifest.model_dump_json() + "\n", encoding="utf-8")


def nest(parts: Mapping[str, Arrays]) -> dict[str, np.ndarray]:
    return {f"{part}.{name}": parts[part][name] for part in parts for name in parts[part]}


def subset(arrays: Arrays, part: str) -> Arrays:
    """The reverse of `nest`."""
    prefix = f"{part}."
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
