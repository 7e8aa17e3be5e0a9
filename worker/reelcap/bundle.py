"""A trained captioner on disk: bundle.json and weights.safetensors. Needs numpy alone."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, Field, ValidationError
from safetensors import SafetensorError

from reelcap.display import explain
from reelcap.encoders import CONVNET, SECOND_NETWORK, Encoder
from reelcap.errors import UsageError
from reelcap.lexicon import Lexicon
from reelcap.method import Method, Scorer, Search
from reelcap.whole_files import check_writable, write_whole

LSTM_UNITS = 512

MANIFEST_FILE, WEIGHTS_FILE = "bundle.json", "weights.safetensors"

Arrays = Mapping[str, np.ndarray]


class Confidence(BaseModel):
    """A logistic fit over some of the scorers."""

    weights: dict[Scorer, float] = Field(min_length=1)
    offset: float


class Manifest(BaseModel):
    format_version: Literal[1] = 1
    feature_version: str = CONVNET.version
    method: Method
    search: Search
    rerankers: dict[Scorer, float] = Field(min_length=1)  # the default weights
    confidence: Confidence
    training: dict[str, int | float | str]  # how it was made; for people, not read back
    words: list[str]
    base_forms: dict[str, str]  # of the words that are not their own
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
            raise UsageError(
                f"{folder} is not a whole model bundle ({error}); "
                "give a folder made by `reelcap train`"
            ) from None
        if manifest.feature_version != CONVNET.version:
            raise UsageError(
                f"{folder} was trained on features {manifest.feature_version}, "
                f"but this release makes {CONVNET.version}"
            )
        digest = hashlib.sha256(manifest.model_dump_json().encode())  # whatever the line ends
        digest.update(weight_bytes)
        return cls(folder, digest.hexdigest()[:12], manifest, arrays)

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self.manifest.words, self.manifest.base_forms, self.manifest.tags)

    def reranker_weights(self, chosen: Mapping[Scorer, float]) -> Mapping[Scorer, float]:
        """The chosen ones, or else its own."""
        if "second-similarity" in chosen and not self.part("second-similarity"):
            raise UsageError(
                f"second-similarity needs a bundle trained with --second-feature; "
                f"{self.folder} was not"
            )
        return chosen or self.manifest.rerankers

    def encoders(self, rerankers: Mapping[Scorer, float]) -> list[Encoder]:
        """The networks that must see the frames, if these rerankers are chosen."""
        scorers = self.reranker_weights(rerankers)
        if self.manifest.method.tags_need_second_feature or "second-similarity" in scorers:
            return [CONVNET, SECOND_NETWORK]
        return [CONVNET]

    @property
    def context_width(self) -> int:
        return int(self.arrays["lstm.context.weight"].shape[1])

    def part(self, name: str) -> Arrays:
        return subset(self.arrays, name)


def save_bundle(folder: Path, manifest: Manifest, arrays: Arrays) -> None:
    write_whole(
        {
            folder / WEIGHTS_FILE: pack(arrays),
            folder / MANIFEST_FILE: f"{manifest.model_dump_json()}\n".encode(),
        }
    )


def pack(arrays: Arrays) -> bytes:
    return safetensors.numpy.save({name: np.ascontiguousarray(arrays[name]) for name in arrays})


def nest(parts: Mapping[str, Arrays]) -> dict[str, np.ndarray]:
    return {f"{part}.{name}": parts[part][name] for part in parts for name in parts[part]}


def subset(arrays: Arrays, part: str) -> Arrays:
    """The reverse of `nest`."""
    prefix = f"{part}."
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def check_room_for_bundle(out: Path, overwrite: bool) -> None:
    """Before the long work of training."""
    if (out / MANIFEST_FILE).exists() and not overwrite:
        raise UsageError(f"{out} already holds a bundle; choose another, or add --overwrite")
    check_writable(out)
