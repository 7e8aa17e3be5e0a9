"""Late reranking: the rerankers of a segment's sentences. Callers sum them with weights."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
from pydantic import BaseModel

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.lexicon import Lexicon
from reelcap.bundles.method import Reranker
from reelcap.bundles.vocabulary import PAD, long_phrase_keys
from reelcap.captioning.consensus import Consensus
from reelcap.captioning.tagger import Tagged, Word2VisualVec
from reelcap.util.arrays import sigmoid, unit

# If a tag is expected in a share s of captions, none says it with probability exp(-12 s).
_EVIDENCE_PER_SHARE = 12
_SHARE_OF_EVEN_ODDS = 0.27  # that a man or woman is in view; fitted to model-labelled clips
_AGREEMENT_TEMPERATURE = 3  # so that more than the few likeliest sentences have a say

Scores = dict[Reranker, np.ndarray]  # each (sentences,)


@dataclass(frozen=True)
class Sentences:
    """What the beam search wrote for one segment."""

    words: np.ndarray  # (sentences, words) ids
    log_probabilities: np.ndarray  # (sentences,)
    tagged: Tagged
    segment: int  # its row in `tagged`


class Candidate(BaseModel):
    sentence: str
    score: float  # the rerankers' weighted sum
    confidence: float


class SceneCandidates(BaseModel):
    """Holds one scene's tags and sentences, before outside tags reorder them."""

    tags: dict[str, float]  # predicted, best first
    candidates: list[Candidate]  # best first


class Rerankers:
    def __init__(self, bundle: Bundle) -> None:
        self._lexicon = bundle.lexicon
        self._consensus = cache(lambda: Consensus(bundle.part("consensus")))
        self._idf = bundle.arrays["means.tag_rarity"]
        self._known_phrases = bundle.arrays.get("phrases.keys", np.zeros(0))
        self._usual_length = bundle.arrays["means.length"].item()
        self._word2visualvec = cache(lambda name: Word2VisualVec(bundle.part(name)))

    def scores(self, sentences: Sentences, wanted: Iterable[Reranker]) -> Scores:
        """Only the wanted ones are computed."""
        words, tagged, segment = sentences.words, sentences.tagged, sentences.segment
        counts = self._lexicon.tag_counts(words)
        says = np.minimum(counts, 1)
        shares, voted = tagged.shares[segment], tagged.voted[segment]
        doubts = np.exp(-_EVIDENCE_PER_SHARE * shares - 0.01)

        def similarity(name: Reranker, features: np.ndarray | None) -> np.ndarray:
            assert features is not None
            return np.asarray(self._word2visualvec(name)(counts) @ features[segment])

        def consensus() -> np.ndarray:
            near = tagged.near
            assert near
            return self._consensus().scores(words, near.videos[segment], near.weights[segment])

        rerankers: dict[Reranker, Callable[[], np.ndarray]] = {
            "likelihood": lambda: sentences.log_probabilities,
            "tagmatch": lambda: says @ voted,
            "tagmatch-mean": lambda: says @ voted / np.maximum(says @ (voted > 0), 1),
            "similarity": lambda: similarity("similarity", tagged.centred.first),
            "second-similarity": lambda: similarity("second-similarity", tagged.centred.second),
            "consensus": consensus,
            "agreement": lambda: self._agreement(sentences),
            "tag-similarity": lambda: unit(says * self._idf) @ (shares * self._idf),
            "support": lambda: says @ np.log1p(-doubts),
            "unseen-person": lambda: self._unseen_person(words, says, shares),
            "repeats": lambda: self._repeats(words, counts),
            "odd-length": lambda: ((words != PAD).sum(1) - self._usual_length) ** 2,
            "truth": lambda: says @ np.log(tagged.true[segment] + 1e-6),
            "unseen-phrases": lambda: self._unseen_phrases(words),
            "detail": lambda: np.sqrt(says @ (shares * self._idf.clip(0))),
        }
        return {name: rerankers[name]() for name in wanted}

    def _agreement(self, sentences: Sentences) -> np.ndarray:
        """Scores consensus with the LSTM's other sentences, not with the neighbours' captions."""
        relative = sentences.log_probabilities - sentences.log_probabilities.max()
        weights = np.exp(relative / _AGREEMENT_TEMPERATURE)
        return self._consensus().among(sentences.words, weights / weights.sum())

    def _unseen_person(self, words: np.ndarray, says: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The summed doubts that a sentence's man, woman and speaker are in the picture."""

        def doubt(is_of_kind: np.ndarray) -> np.ndarray:
            return np.asarray(1 / (1 + (is_of_kind @ shares / _SHARE_OF_EVEN_ODDS) ** 2.5))

        lexicon = self._lexicon
        names_gender = says @ lexicon.is_gendered.T > 0  # (sentences, 2)
        of_gender = names_gender @ doubt(lexicon.is_gendered)
        of_speaker = np.where(names_gender.any(1), of_gender, doubt(lexicon.is_person))
        return np.asarray(of_gender + of_speaker * lexicon.tell_of_speech(words))

    def _unseen_phrases(self, words: np.ndarray) -> np.ndarray:
        """Counts the phrases that no training caption has. Nearly all odd sentences have some."""
        keys, known = long_phrase_keys(words), self._known_phrases
        return np.asarray(
            ((known[np.searchsorted(known, keys) % len(known)] != keys) & (keys > 0)).sum(1)
        )

    def _repeats(self, words: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Counts repeats, as in "playing soccer in a soccer game" or "there is a man is here"."""
        every_count = np.column_stack([counts, self._lexicon.clause_counts(words)])
        return np.asarray(np.maximum(every_count - 1, 0).sum(1))


def weighted_sum(scores: Scores, weights: Mapping[Reranker, float]) -> np.ndarray:
    return np.asarray(sum(weight * scores[name] for name, weight in weights.items()))


def by_outside_tags(
    candidates: list[Candidate], tags: Mapping[str, float], lexicon: Lexicon
) -> list[tuple[float, Candidate]]:
    """Adds TagMatch, in which another form of a tag counts half. Best first.

    Half of one sure tag outweighs all the other rerankers.
    """
    if not (tags and candidates):
        return [(candidate.score, candidate) for candidate in candidates]
    half = 1 + candidates[0].score - candidates[-1].score
    base_forms = {tag: lexicon.in_base_forms(tag) for tag in tags}

    def total(candidate: Candidate) -> float:
        said, in_base = f" {candidate.sentence} ", f" {lexicon.in_base_forms(candidate.sentence)} "
        halves = {tag: (f" {tag} " in said) + (f" {base_forms[tag]} " in in_base) for tag in tags}
        return candidate.score + half * sum(tags[tag] * halves[tag] for tag in tags)

    return sorted(((total(each), each) for each in candidates), key=lambda pair: -pair[0])


def confidences(scores: Scores, bundle: Bundle) -> np.ndarray:
    """Returns the probability that each sentence claims nothing false."""
    fit = bundle.manifest.confidence
    totals = weighted_sum(scores, fit.weights) + fit.offset
    return sigmoid(totals) if fit.link == "logit" else np.exp(np.minimum(totals, 0))
