"""Turns the detector's scores into probabilities of truth, by a judge's verdicts."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from reelcap.bundles.captioner_bundle import Confidence
from reelcap.bundles.lexicon import Lexicon
from reelcap.captioning.concepts import ambiguity
from reelcap.captioning.labels import label_signals
from reelcap.errors import UsageError
from reelcap.training.concepts.tables import Judgement
from reelcap.util.arrays import Arrays, logit

_OFFSET_SPREAD = 0.75  # It is how far one tag's log odds are expected to lie from the others'.
_RARE_FREQUENCY = 0.017
# The plain product is calibrated, but from 0.7 under nine captions in ten are true. Users filter
# there, so confidence errs low by this power.
_CAUTION = 1.35
_LABEL_PAIRS = 300_000


def fit_truth(
    judgements: Sequence[Judgement],
    detected: Mapping[str, np.ndarray],
    frequencies: np.ndarray,
    lexicon: Lexicon,
) -> Arrays:
    """`detected` has each clip's (tags,) probabilities, by a probe that has not seen the clip.

    With no judgements, a tag counts as true exactly as often as it is named.
    """
    is_rare, commonness = frequencies < _RARE_FREQUENCY, np.log(frequencies + 1e-4) / 3 + 1.5
    slopes, offsets, of_ambiguity = np.ones_like(frequencies), np.zeros_like(frequencies), 0.0
    if judgements:
        verdicts = _word_verdicts([j for j in judgements if j.clip_id in detected], lexicon)
        tags = np.array([tag for _, tag in verdicts])
        named = logit(np.array([detected[clip_id][tag] for clip_id, tag in verdicts]))
        scenes = [ambiguity(detected[clip_id], is_rare)[0] for clip_id, _ in verdicts]
        shared = np.column_stack([named, named * commonness[tags], commonness[tags], scenes])
        own = _OFFSET_SPREAD * sparse.eye(len(frequencies), format="csr")[tags]
        fit = LogisticRegression(max_iter=1000).fit(
            sparse.hstack([shared, own]), [*verdicts.values()]
        )
        slope, slope_of_common, of_common, of_ambiguity = fit.coef_[0, :4]
        slopes = slope + slope_of_common * commonness
        offsets = fit.intercept_ + of_common * commonness + _OFFSET_SPREAD * fit.coef_[0, 4:]
    floats = {"slopes": slopes, "offsets": offsets, "of_ambiguity": [of_ambiguity]}
    return {"is_rare": is_rare} | {name: np.array(floats[name], np.float32) for name in floats}


def fit_confidence(judgements: Sequence[Judgement], lexicon: Lexicon) -> Confidence:
    """A caption is true if all its words are, and if it does not put them together wrongly."""
    of_true_words = [j for j in judgements if j.is_sentence and not lexicon.tags_in(j.false_words)]
    share = (sum(not j.is_false for j in of_true_words) + 19) / (len(of_true_words) + 20)
    return Confidence(weights={"truth": _CAUTION}, offset=round(np.log(share), 3), link="log")


def _word_verdicts(judged: Sequence[Judgement], lexicon: Lexicon) -> dict[tuple[str, int], bool]:
    ids = lexicon.tag_ids
    verdicts = {(j.clip_id, ids[tag]): True for j in judged for tag in lexicon.tags_in(j.text)}
    verdicts |= {(j.clip_id, ids[t]): False for j in judged for t in lexicon.tags_in(j.false_words)}
    if len({*verdicts.values()}) < 2:
        raise UsageError("the judgements need both true and false words of the training clips")
    return verdicts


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
