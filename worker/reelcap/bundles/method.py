"""The selectable parts of the method. Training fixes them in a bundle, all but the rerankers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

Channel = Literal["objects", "actions", "categories", "neighbours", "second-neighbours", "learnt"]
Embedding = Literal["words", "word2visualvec", "none"]
Reranker = Literal[
    "likelihood",
    "tagmatch",
    "tagmatch-mean",
    "similarity",
    "second-similarity",
    "consensus",
    "agreement",
    "tag-similarity",
    "support",
    "unseen-person",
    "repeats",
    "odd-length",
    "truth",
    "detail",
    "unseen-phrases",
]

PAPER_CHANNELS = ("objects", "actions", "categories", "neighbours", "second-neighbours")

# A concept captioner's context has each tag's probability, or this for a tag that it must say.
GIVEN = 2


class Method(BaseModel):
    model_config = ConfigDict(frozen=True)

    channels: tuple[Channel, ...] = Field(default=("neighbours", "learnt"), min_length=1)
    embedding: Embedding = "words"
    as_published: bool = False  # three tags, and none of reelcap's additions
    concepts: bool = False  # The concept detector then takes the place of all the above.

    @property
    def tags_need_second_feature(self) -> bool:
        return self.concepts or "second-neighbours" in self.channels


class Search(BaseModel):
    """How the beam search runs."""

    beams: int = Field(default=20, ge=1, le=256)
    word_bonus: float = 0.0  # Each word gains this log probability, or sentences stay short.


@dataclass(frozen=True)
class Beams:
    """The sentences that the beam search found for each segment."""

    words: np.ndarray  # (segments, beams, MAX_SENTENCE_WORDS) ids, padded
    log_probabilities: np.ndarray  # (segments, beams); -inf where there are fewer sentences


BeamSearch = Callable[[np.ndarray, np.ndarray], Beams]  # See `Inference.beam_search`.
