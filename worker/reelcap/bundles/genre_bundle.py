"""A trained genre model: its genres, its terms and its arrays."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field

from reelcap.bundles import storage
from reelcap.bundles.encoders import ENCODERS, MINILM, Encoder
from reelcap.errors import UsageError
from reelcap.util.arrays import Arrays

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
    encoder: Encoder = MINILM
    version: str = ""  # It is known once the bundle is loaded.

    @classmethod
    def load(cls, folder: Path) -> Self:
        command = "reelcap genres train"
        stored, weights, arrays = storage.read_bundle(folder, _Manifest, "genre", command)
        if hashlib.sha256(weights).hexdigest() != stored.weights_sha256:
            raise UsageError(f"{folder / storage.WEIGHTS_FILE} is damaged, or is another bundle's")
        if needs_embeddings(stored.method):
            storage.check_encoders(folder, stored.embedding_version)
        encoder = ENCODERS.get(stored.embedding_version, MINILM)
        version = storage.version_of(stored, b"\n")  # The manifest holds the weights' hash.
        return cls(stored.method, stored.genres, stored.terms, arrays, encoder, version)

    def save(self, folder: Path) -> None:
        weights = storage.pack(self.arrays)
        manifest = _Manifest(
            method=self.method,
            embedding_version=self.encoder.version,
            weights_sha256=hashlib.sha256(weights).hexdigest(),
            genres=self.genres,
            terms=self.terms,
        )
        storage.write_bundle(folder, manifest, weights)


def needs_embeddings(method: GenreMethod) -> bool:
    return method == "fused"
