"""Turns the detector's scores into probabilities of truth, by a judge's verdicts."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from reelcap.bundles.captioner_bundle import Confidence
from reelcap.bundles.lexicon import Lexicon
from reelcap.captioning.concepts import probability_true
from reelcap.captioning.labels import label_signals
from reelcap.errors import UsageError
from reelcap.training.concepts.tables import Judgement
from reelcap.util.arrays import Arrays, logit

UNFITTED_CONFIDENCE = Confidence(weights={"truth": 1}, offset=2)
_OFFSET_SPREAD = 0.75  # It is how far one tag's odds are expected to lie from the others'.
_LABEL_PAIRS = 300_000


def unfitted_truth(tag_count: int) -> Arrays:
    return {"slope": np.ones(1, np.float32), "offsets": np.zeros(tag_count, np.float32)}


def fit_truth(
    judgements: Sequence[Judgement],
    detected: Mapping[str, np.ndarray],
    frequencies: np.ndarray,
    lexicon: Lexicon,
) -> tuple[Arrays, Confidence]:
    """`detected` has each clip's (tags,) probabilities, by a probe that has not seen the clip."""

    def tag_ids(text: str) -> list[int]:
        return sorted({lexicon.tag_ids[tag] for tag in lexicon.tags_in(text)})

    judged = [each for each in judgements if each.clip_id in detected]
    verdicts = {(j.clip_id, tag): True for j in judged for tag in tag_ids(j.text)}
    verdicts |= {(j.clip_id, tag): False for j in judged for tag in tag_ids(j.false_words)}
    sentences = [each for each in judged if each.is_sentence]
    if len({each.is_false for each in sentences}) < 2 or all(verdicts.values()):
        raise UsageError("the judgements need true and false captions of the training clips")

    tags = np.array([tag for _, tag in verdicts])
    log_frequencies = np.log(frequencies + 1e-4)
    named = logit(np.array([detected[clip_id][tag] for clip_id, tag in verdicts]))
    own = _OFFSET_SPREAD * sparse.eye(len(frequencies), format="csr")[tags]
    inputs = sparse.hstack([np.column_stack([named, log_frequencies[tags]]), own])
    fit = LogisticRegression(max_iter=1000).fit(inputs, list(verdicts.values()))
    slope, of_frequency, *own_offsets = fit.coef_[0]
    offsets = (
        fit.intercept_ + of_frequency * log_frequencies + _OFFSET_SPREAD * np.array(own_offsets)
    )
    truth = {"slope": np.array([slope], np.float32), "offsets": offsets.astype(np.float32)}

    scores = [
        [np.log(probability_true(detected[each.clip_id], truth)[tag_ids(each.text)]).sum()]
        for each in sentences
    ]
    fit = LogisticRegression().fit(scores, [not each.is_false for each in sentences])
    weight, offset = round(fit.coef_[0, 0], 3), round(fit.intercept_[0], 3)
    return truth, Confidence(weights={"truth": weight}, offset=offset)


def fit_label_scores(cosines: np.ndarray, true: np.ndarray, seed: int) -> np.ndarray:
    """Fits the score of a label that is no tag, with the tags' zero-shot cosines standing in.

    Both arrays are (clips, tags). Tags are drawn by how often they are true, since people choose
    labels that occur in their footage.
    """
    random, shares = np.random.default_rng(seed), np.sqrt(true.mean(0, np.float64))
    clips = random.integers(len(true), size=_LABEL_PAIRS)
    tags = random.choice(len(shares), _LABEL_PAIRS, p=shares / shares.sum())
    inputs = label_signals(cosines[clips, tags], cosines.max(1)[clips])
    fit = LogisticRegression(C=100, fit_intercept=False)
    return np.asarray(
        fit.fit(inputs, random.random(_LABEL_PAIRS) < true[clips, tags]).coef_[0], "f4"
    )
