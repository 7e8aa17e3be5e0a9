"""Late reranking: each sentence's scorers, in one weighted sum."""

import math
from collections.abc import Mapping
from operator import mul
from typing import NamedTuple

from reelcap.tagging.cache import Candidate, Draft

# benchmarks/fit_scores.py chooses these, and the first three weights, on validation clips.
_CONFIDENCE_WEIGHTS = (-3.49, 26.28, 0.14, 6.02)


class Weights(NamedTuple):
    consensus: float = 10.0
    likelihood: float = 0.01
    predicted_tags: float = 0.35
    outside_tags: float = 3.0  # one sure tag outweighs the usual spread of the others


_WEIGHTS = Weights()


def rerank(
    draft: Draft, outside_tags: Mapping[str, float], weights: Weights = _WEIGHTS
) -> list[tuple[float, Candidate]]:
    """Best first, with the sums."""

    def score(candidate: Candidate) -> float:
        return (
            weights.consensus * candidate.consensus
            + weights.likelihood * candidate.log_probability
            + weights.predicted_tags * tag_match(candidate.sentence, draft.tags)
            + weights.outside_tags * tag_match(candidate.sentence, outside_tags)
        )

    scored = [(score(candidate), candidate) for candidate in draft.candidates]
    return sorted(scored, key=lambda pair: -pair[0])


def confidence(draft: Draft, chosen: Candidate) -> float:
    """The fitted chance that a caption scores above the median on validation clips."""
    evidence = (1, *confidence_inputs(draft, chosen))
    return 1 / (1 + math.exp(-sum(map(mul, _CONFIDENCE_WEIGHTS, evidence))))


def confidence_inputs(draft: Draft, chosen: Candidate) -> tuple[float, ...]:
    return chosen.consensus, chosen.log_probability, draft.familiarity


def tag_match(sentence: str, tags: Mapping[str, float]) -> float:
    """The summed scores of the tags that a sentence holds, as they are or with a plural s."""
    words = f" {sentence} "
    return sum(score for tag, score in tags.items() if f" {tag} " in words or f" {tag}s " in words)
