"""From segments' features to their predicted tags and best sentences."""

import hashlib

import numpy as np

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.method import BeamSearch
from reelcap.captioning.features import Features
from reelcap.captioning.rerankers import (
    Candidate,
    SceneCandidates,
    Scorers,
    Sentences,
    confidences,
    weighted_sum,
)
from reelcap.captioning.tagger import Tagger, centre
from reelcap.captioning.wording import barred_keys, read_blocked_phrases
from reelcap.metrics import timed
from reelcap.settings import GenerationSettings

MAX_BATCH_SEGMENTS = 16
_CANDIDATES = 20
_LEAST_TAG_SCORE = 0.05


class SentenceGenerator:
    def __init__(self, bundle: Bundle, search: BeamSearch, settings: GenerationSettings) -> None:
        self._bundle, self._search = bundle, search
        self._weights = bundle.reranker_weights(settings.rerankers)
        self._means = bundle.part("means")
        self._tagger = Tagger(bundle.manifest.method, bundle.arrays)
        self.scorers = Scorers(bundle)
        blocked = read_blocked_phrases(settings.blocked_words)
        blocked_tags = {bundle.lexicon.in_base_forms(" ".join(phrase)) for phrase in blocked}
        self._is_tag_allowed = np.array([tag not in blocked_tags for tag in bundle.lexicon.tags])
        self._barred = barred_keys(blocked, bundle.lexicon, settings.gender_neutral)
        choices = hashlib.sha256(self._barred.tobytes() + self._is_tag_allowed.tobytes())
        self.version = f"{bundle.version}-{choices.hexdigest()}-{sorted(self._weights.items())}"

    @timed("rerank")
    def generate(self, features: Features) -> list[SceneCandidates]:
        """Takes the features of at most MAX_BATCH_SEGMENTS segments."""
        return [
            SceneCandidates(tags=self._tags(sentences), candidates=self._candidates(sentences))
            for sentences in self.sentences(features)
        ]

    def sentences(self, features: Features) -> list[Sentences]:
        tagged = self._tagger.tag(centre(features, self._means))
        with timed("lstm"):
            beams = self._search(tagged.contexts, self._barred)
        return [
            Sentences(beams.words[row, found], beams.log_probabilities[row, found], tagged, row)
            for row, found in enumerate(np.isfinite(beams.log_probabilities))
        ]

    def _candidates(self, sentences: Sentences) -> list[Candidate]:
        if not len(sentences.words):
            return []
        wanted = {*self._weights, *self._bundle.manifest.confidence.weights}
        scores = self.scorers.scores(sentences, wanted)
        totals = weighted_sum(scores, self._weights)
        probabilities = confidences(scores, self._bundle)
        return [
            Candidate(
                sentence=self._bundle.lexicon.sentence(sentences.words[beam]),
                score=totals[beam],
                confidence=probabilities[beam],
            )
            for beam in np.argsort(-totals, kind="stable")[:_CANDIDATES]  # ties: the likelier
        ]

    def _tags(self, sentences: Sentences) -> dict[str, float]:
        scores = np.minimum(sentences.tagged.voted[sentences.segment] * self._is_tag_allowed, 1)
        kept = np.flatnonzero(scores >= _LEAST_TAG_SCORE)
        best_first = kept[np.argsort(-scores[kept], kind="stable")]
        return {self._bundle.lexicon.tags[tag]: scores[tag] for tag in best_first}
