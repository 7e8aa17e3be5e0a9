"""Late reranking: each sentence's scorers, in one weighted sum."""

import math
from collections.abc import Mapping
from operator import mul

from reelcap.tagging.cache import Candidate, Draft

# The first three were chosen on MSR-VTT's validation clips. The last lets one sure outside tag
# outweigh the usual spread of the others.
_CONSENSUS_WEIGHT = 10.0
_LIKELIHOOD_WEIGHT = 0.0
_PREDICTED_TAG_WEIGHT = 0.0
_OUTSIDE_TAG_WEIGHT = 3.0
_CONFIDENCE_WEIGHTS = (-2.0, 15.0, 0.0, 0.0)


def rerank(draft: Draft, outside_tags: Mapping[str, float]) -> list[tuple[float, Candidate]]:
    """Best first, with the sums."""

    def score(candidate: Candidate) -> float:
        return (
            _CONSENSUS_WEIGHT * candidate.consensus
            + _LIKELIHOOD_WEIGHT * candidate.log_probability
            + _PREDICTED_TAG_WEIGHT * tag_match(candidate.sentence, draft.tags)
            + _OUTSIDE_TAG_WEIGHT * tag_match(candidate.sentence, outside_tags)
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
