"""What clips that were kept out of training tell: a score, reranker weights and confidence."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression

from reelcap.bundles.captioner_bundle import Bundle, Confidence
from reelcap.bundles.method import Reranker
from reelcap.bundles.vocabulary import split_words
from reelcap.captioning.features import Features
from reelcap.captioning.rerankers import Scores, weighted_sum
from reelcap.training.caption_metrics import CiderD
from reelcap.training.corpus import sentence_ids
from reelcap.training.trials import default_generator, in_batches

LEAST_CLIPS_TO_FIT = 100

# In points of CIDEr-D. A fit starts from these, and a bundle with too few clips keeps them.
_USUAL_WEIGHTS: dict[Reranker, float] = {
    "consensus": 600,
    "agreement": 20,
    "tagmatch": 1,
    "tag-similarity": 7,
    "odd-length": -0.2,
    "repeats": -10,
}
# Added to the fit. Readers want captions truer and more specific than CIDEr-D does, and on
# validation clips these cost it next to nothing.
_TRUTH_WEIGHTS: dict[Reranker, float] = {
    "unseen-person": -14,
    "support": 2,
    "tagmatch": 22,
    "tag-similarity": 22,
    "repeats": -15,
}
_PULL_IN_CLIPS = 100  # how much evidence the usual weights count for
# Not fitted, since captions by people also name a narrator who is not in the picture.
_CONFIDENCE_IN_UNSEEN: dict[Reranker, float] = {"unseen-person": -1}
_CONFIDENCE_INPUTS: dict[Reranker, float] = {"support": 1.5, "consensus": 4}
USUAL_CONFIDENCE = Confidence(weights=_CONFIDENCE_INPUTS | _CONFIDENCE_IN_UNSEEN, offset=0.5)


def with_truth_weights(fitted: Mapping[Reranker, float] = _USUAL_WEIGHTS) -> dict[Reranker, float]:
    totals = {n: fitted.get(n, 0) + _TRUTH_WEIGHTS.get(n, 0) for n in {**fitted, **_TRUTH_WEIGHTS}}
    return {name: round(float(total), 3) for name, total in totals.items()}


@dataclass(frozen=True)
class _Trial:
    """One clip's sentences."""

    scores: Scores
    cider_d: np.ndarray  # (sentences,)
    is_borne_out: np.ndarray  # (sentences,): the clip's captions have all the tags that it says


class HeldBack:
    def __init__(
        self, bundle: Bundle, pooled: Features, captions: list[list[str]], device: str
    ) -> None:
        generator = default_generator(bundle, device)
        wanted = {*bundle.manifest.rerankers}
        if not bundle.manifest.method.concepts:  # These are the inputs of the fits below.
            wanted |= {*with_truth_weights(), *USUAL_CONFIDENCE.weights}
        references = [list(map(split_words, texts)) for texts in captions]
        cider_d, lexicon = CiderD(references), bundle.lexicon
        written = (each for batch in in_batches(pooled) for each in generator.sentences(batch))
        self._trials = []
        for sentences, texts, truth in zip(written, captions, references, strict=True):
            said = [lexicon.sentence(words).split() for words in sentences.words]
            is_unsaid = lexicon.seen_shares(sentence_ids(texts, lexicon)) == 0
            trial = _Trial(
                generator.rerankers.scores(sentences, wanted),
                100 * np.array(cider_d.of_each(said, truth)),
                lexicon.tag_counts(sentences.words) @ is_unsaid == 0,
            )
            self._trials.append(trial)

    def cider_d(self, weights: Mapping[Reranker, float]) -> float:
        chosen = [t.cider_d[weighted_sum(t.scores, weights).argmax()] for t in self._trials]
        return round(float(np.mean(chosen)), 1)

    def fit_rerankers(self) -> dict[Reranker, float]:
        """Ridge regression of how much better a sentence scores than its clip's others."""
        columns = [
            np.column_stack([*(trial.scores[name] for name in _USUAL_WEIGHTS), trial.cider_d])
            for trial in self._trials
        ]
        table = np.vstack([rows - rows.mean(0) for rows in columns])
        inputs, gains = table[:, :-1], table[:, -1]
        pull = np.diag((inputs**2).sum(0) * _PULL_IN_CLIPS / len(columns) + 1e-9)
        usual = np.array(list(_USUAL_WEIGHTS.values()))
        fitted = np.linalg.solve(inputs.T @ inputs + pull, inputs.T @ gains + pull @ usual)
        return with_truth_weights(dict(zip(_USUAL_WEIGHTS, fitted, strict=True)))

    def fit_confidence(self, weights: Mapping[Reranker, float]) -> Confidence:
        """Fits on each clip's five best sentences, any of which outside tags may choose."""
        names, rows, truths = list(_CONFIDENCE_INPUTS), [], []
        for trial in self._trials:
            best = np.argsort(-weighted_sum(trial.scores, weights))[:5]
            rows.append(np.column_stack([trial.scores[name][best] for name in names]))
            truths.append(trial.is_borne_out[best])
        inputs, outcomes = np.vstack(rows), np.concatenate(truths)
        if outcomes.all() or not outcomes.any():
            return USUAL_CONFIDENCE
        spreads = inputs.std(0) + 1e-6
        fit = LogisticRegression(C=0.1).fit(inputs / spreads, outcomes)
        fitted = dict(zip(names, (fit.coef_[0] / spreads).round(3).tolist(), strict=True))
        offset = round(fit.intercept_[0], 3)
        return Confidence(weights=fitted | _CONFIDENCE_IN_UNSEEN, offset=offset)
