"""From segments' features to their predicted tags and candidate sentences."""

import hashlib

import numpy as np

from reelcap.bundle import Bundle
from reelcap.consensus import Consensus
from reelcap.inference import Inference
from reelcap.settings import PipelineSettings
from reelcap.tagging.cache import Candidate, Draft
from reelcap.tagging.neighbours import NeighbourTagger
from reelcap.wording import barred_keys, read_blocked_phrases
from reelcap.words import Vocabulary

MAX_BATCH_SEGMENTS = 16
_MAX_TAGS = 10
_LEAST_TAG_SCORE = 0.02


class Writer:
    def __init__(self, bundle: Bundle, inference: Inference, settings: PipelineSettings) -> None:
        self._inference = inference
        self._tags = bundle.manifest.tags
        self._vocabulary = Vocabulary(bundle.manifest.words)
        self._tagger = NeighbourTagger(bundle.part("neighbours"), len(self._tags))
        self.feature_mean = self._tagger.feature_mean
        self._consensus = Consensus(bundle.part("consensus"))
        blocked = read_blocked_phrases(settings.blocked_words)
        self._is_tag_allowed = np.array([(tag,) not in blocked for tag in self._tags])
        self._barred = barred_keys(blocked, self._vocabulary, settings.gender_neutral)
        self.version = f"{bundle.version}-{hashlib.sha256(self._barred.tobytes()).hexdigest()}"

    def draft(self, features: np.ndarray) -> list[Draft]:
        """(segments, FEATURE_WIDTH), at most MAX_BATCH_SEGMENTS of them."""
        near = self._tagger.find(self._tagger.centre(features))
        beams = self._inference.write_sentences(near.contexts, self._barred)
        drafts = []
        for segment, log_probabilities in enumerate(beams.log_probabilities):
            sentences = beams.words[segment]
            agreed = self._consensus.scores(sentences, near.videos[segment], near.weights[segment])
            candidates = [
                Candidate(
                    sentence=self._vocabulary.sentence(sentences[beam]),
                    log_probability=log_probabilities[beam],
                    consensus=agreed[beam],
                )
                for beam in np.flatnonzero(np.isfinite(log_probabilities))
            ]
            tags, familiarity = self._best(near.tag_scores[segment]), near.familiarity[segment]
            drafts.append(Draft(tags=tags, candidates=candidates, familiarity=familiarity))
        return drafts

    def _best(self, tag_scores: np.ndarray) -> dict[str, float]:
        scores = np.minimum(tag_scores * self._is_tag_allowed, 1)
        best = np.argsort(-scores, kind="stable")[:_MAX_TAGS]
        return {self._tags[tag]: scores[tag] for tag in best if scores[tag] >= _LEAST_TAG_SCORE}
