"""A trained captioner: its manifest, its arrays and the encoders that it names."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field

from reelcap.bundles.encoders import CLIP_RESNET, CLIP_VIT, ENCODERS, Encoder
from reelcap.bundles.lexicon import Lexicon
from reelcap.bundles.method import Method, Reranker, Search
from reelcap.bundles.storage import check_encoders, pack, read_bundle, version_of, write_bundle
from reelcap.errors import UsageError
from reelcap.util.arrays import Arrays, subset

LSTM_UNITS = 512
WORDS_PER_BEAM = 24  # The search chooses among this many next words.
# For some rerankers, the part of a bundle that they read, and which bundles have it.
_WITH_NEIGHBOURS = "a bundle with neighbours, such as the model msrvtt"
_NEEDS: dict[Reranker, tuple[str, str]] = {
    "consensus": ("consensus", _WITH_NEIGHBOURS),
    "agreement": ("consensus", _WITH_NEIGHBOURS),
    "similarity": ("similarity", _WITH_NEIGHBOURS),
    "second-similarity": (
        "second-similarity",
        "a bundle trained with --second-feature, as msrvtt is",
    ),
    "unseen-phrases": ("phrases", "a bundle with concepts, such as the model general"),
}


class Confidence(BaseModel):
    """A fit over some of the rerankers."""

    weights: dict[Reranker, float] = Field(min_length=1)
    offset: float
    link: Literal["logit", "log"] = "logit"  # The weighted sum is this function of the probability.


class Manifest(BaseModel):
    format_version: Literal[1, 2] = 1  # Version 2 has a concept detector, and no neighbours.
    feature_version: str = CLIP_RESNET.version
    second_feature_version: str = CLIP_VIT.version
    method: Method
    search: Search
    rerankers: dict[Reranker, float] = Field(min_length=1)  # the default weights
    confidence: Confidence
    training: dict[str, int | float | str]  # how it was made; for people, not read back
    words: list[str]
    base_forms: dict[str, str]  # It lists only the words that differ from their base form.
    tags: list[str]


@dataclass(frozen=True)
class Bundle:
    folder: Path
    version: str  # a digest of both files
    manifest: Manifest
    arrays: Arrays

    @classmethod
    def load(cls, folder: Path) -> Self:
        manifest, weight_bytes, arrays = read_bundle(folder, Manifest, "model", "reelcap train")
        check_encoders(folder, manifest.feature_version, manifest.second_feature_version)
        return cls(folder, version_of(manifest, weight_bytes), manifest, arrays)

    @property
    def convnet(self) -> Encoder:
        return ENCODERS[self.manifest.feature_version]

    @property
    def second_network(self) -> Encoder:
        return ENCODERS[self.manifest.second_feature_version]

    @property
    def label_tower(self) -> Encoder:
        """The text tower that scores users' labels."""
        uses_second = self.manifest.method.concepts
        return (self.second_network if uses_second else self.convnet).require_text_tower()

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self.manifest.words, self.manifest.base_forms, self.manifest.tags)

    def reranker_weights(self, chosen: Mapping[Reranker, float]) -> Mapping[Reranker, float]:
        """Returns the chosen weights, or the bundle's own if none were chosen."""
        for name in sorted(chosen.keys() & _NEEDS.keys()):
            part, remedy = _NEEDS[name]
            if not self.part(part):
                raise UsageError(f"the reranker {name} needs {remedy}; {self.folder} is not one")
        return chosen or self.manifest.rerankers

    def encoders(self, rerankers: Mapping[Reranker, float]) -> list[Encoder]:
        """The networks that must see the frames, if these rerankers are chosen."""
        rerankers = self.reranker_weights(rerankers)
        if self.manifest.method.tags_need_second_feature or "second-similarity" in rerankers:
            return [self.convnet, self.second_network]
        return [self.convnet]

    @property
    def context_width(self) -> int:
        return int(self.arrays["lstm.context.weight"].shape[1])

    def part(self, name: str) -> Arrays:
        return subset(self.arrays, name)


def save_bundle(folder: Path, manifest: Manifest, arrays: Arrays) -> None:
    write_bundle(folder, manifest, pack(arrays))
