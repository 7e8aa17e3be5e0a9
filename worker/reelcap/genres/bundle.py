"""A trained genre model on disk: bundle.json and weights.safetensors. Needs numpy alone."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import safetensors.numpy
from pydantic import BaseModel, Field, ValidationError

from reelcap.bundle import MANIFEST_FILE, WEIGHTS_FILE, Arrays, pack
from reelcap.display import explain
from reelcap.encoders import SENTENCE_NETWORK
from reelcap.errors import UsageError
from reelcap.whole_files import write_whole

GenreMethod = Literal["fused", "svm", "dbn", "crf", "crf-confusion"]


class _Manifest(BaseModel):
    format_version: Literal[1] = 1
    method: GenreMethod
    embedding_version: str
    weights_sha256: str
    genres: list[str] = Field(min_length=2)
    terms: list[str]


@dataclass(frozen=True)
class GenreBundle:
    method: GenreMethod
    genres: list[str]
    terms: list[str]  # the words, or phrases, that it knows
    arrays: Arrays

    @property
    def version(self) -> str:
        """A digest of both files."""
        return hashlib.sha256(self._files()[MANIFEST_FILE]).hexdigest()[:12]

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            manifest = _Manifest.model_validate_json((folder / MANIFEST_FILE).read_bytes())
            weight_bytes = (folder / WEIGHTS_FILE).read_bytes()
        except ValidationError as error:
            raise UsageError(
                f"{folder} is no genre bundle that this release reads: {explain(error)}"
            ) from None
        except OSError as error:
            raise UsageError(
                f"{folder} is not a whole genre bundle ({error}); "
                "give a folder made by `reelcap genres train`"
            ) from None
        if hashlib.sha256(weight_bytes).hexdigest() != manifest.weights_sha256:
            raise UsageError(f"{folder / WEIGHTS_FILE} is damaged, or is another bundle's")
        if needs_embeddings(manifest.method) and (
            manifest.embedding_version != SENTENCE_NETWORK.version
        ):
            raise UsageError(
                f"{folder} was trained on embeddings {manifest.embedding_version}, "
                f"but this release makes {SENTENCE_NETWORK.version}"
            )
        arrays = safetensors.numpy.load(weight_bytes)
        return cls(manifest.method, manifest.genres, manifest.terms, arrays)

    def save(self, folder: Path) -> None:
        write_whole({folder / name: content for name, content in self._files().items()})

    def _files(self) -> dict[str, bytes]:
        weight_bytes = pack(self.arrays)
        manifest = _Manifest(
            method=self.method,
            embedding_version=SENTENCE_NETWORK.version,
            weights_sha256=hashlib.sha256(weight_bytes).hexdigest(),
            genres=self.genres,
            terms=self.terms,
        )
        return {
            WEIGHTS_FILE: weight_bytes,
            MANIFEST_FILE: f"{manifest.model_dump_json()}\n".encode(),
        }


def needs_embeddings(method: GenreMethod) -> bool:
    return method == "fused"
