"""From segments' features to their predicted tags and best sentences."""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.method import BeamSearch
from reelcap.captioning.concepts import ConceptTagger, TagScores, for_video
from reelcap.captioning.features import Features, SceneFeatures, mean_pool
from reelcap.captioning.rerankers import (
    Candidate,
    Rerankers,
    SceneCandidates,
    Sentences,
    confidences,
    weighted_sum,
)
from reelcap.captioning.tagger import Tagger, centre
from reelcap.captioning.vote import tags_claimed
from reelcap.captioning.wording import barred_keys, holds_any, read_blocked_phrases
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
        method, arrays = bundle.manifest.method, bundle.arrays
        self.tagger = ConceptTagger(arrays) if method.concepts else Tagger(method, arrays)
        self.rerankers = Rerankers(bundle)
        blocked = read_blocked_phrases(settings.blocked_words)
        blocked_tags = {tuple(bundle.lexicon.in_base_forms(" ".join(p)).split()) for p in blocked}
        self._is_tag_allowed = ~np.array([holds_any(t, blocked_tags) for t in bundle.lexicon.tags])
        self._barred = barred_keys(blocked, bundle.lexicon, settings.gender_neutral)
        choices = hashlib.sha256(self._barred.tobytes() + self._is_tag_allowed.tobytes())
        self.version = f"{bundle.version}-{choices.hexdigest()}-{sorted(self._weights.items())}"

    def place(
        self, outside: Mapping[str, float], scenes: Sequence[SceneFeatures]
    ) -> list[TagScores]:
        """Returns the outside tags to embed in each scene: those that it shows about best.

        A tag is known of the clip, and need not be true of all its scenes.
        """
        lexicon = self._bundle.lexicon
        scores = {
            lexicon.tag_ids[tag]: score for tag, score in tags_claimed(lexicon, outside).items()
        }
        tags = sorted(tag for tag in scores if self._is_tag_allowed[tag])
        if not (tags and scenes and isinstance(tagger := self.tagger, ConceptTagger)):
            return [{}] * len(scenes)
        each = (centre(mean_pool([scene]), self._means) for scene in scenes)
        detected = np.vstack([tagger.detector(centred)[:, tags] for centred in each])
        is_shown = detected >= detected.max(0) / 2
        return [{tag: scores[tag] for tag in compress(tags, row)} for row in is_shown]

    @timed("rerank")
    def generate(
        self, features: Features, outside: Sequence[TagScores] = ()
    ) -> list[SceneCandidates]:
        """Takes the features of at most MAX_BATCH_SEGMENTS segments."""
        return [
            SceneCandidates(tags=self._tags(sentences), candidates=self._candidates(sentences))
            for sentences in self.sentences(features, outside)
        ]

    def sentences(self, features: Features, outside: Sequence[TagScores] = ()) -> list[Sentences]:
        centred, tagger = centre(features, self._means), self.tagger
        tagged = (
            tagger.tag(centred, outside)
            if isinstance(tagger, ConceptTagger)
            else tagger.tag(centred)
        )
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
        scores = self.rerankers.scores(sentences, wanted)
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
        if isinstance(self.tagger, ConceptTagger):
            scores = for_video(scores)
        kept = np.flatnonzero(scores >= _LEAST_TAG_SCORE)
        best_first = kept[np.argsort(-scores[kept], kind="stable")]
        return {self._bundle.lexicon.tags[tag]: scores[tag] for tag in best_first}
