"""The paper's three classifier channels. Its own networks cannot be had, so these stand in."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from reelcap.bundles.lexicon import Lexicon
from reelcap.bundles.vocabulary import split_words
from reelcap.errors import UsageError
from reelcap.training.corpus import Corpus
from reelcap.util.arrays import Arrays

log = logging.getLogger(__name__)

SPORTS = """archery badminton baseball basketball bowling boxing cricket cycling football golf
gymnastics hockey karate marathon rugby skateboard ski soccer softball surf swim tennis volleyball
wrestling yoga""".split()

_SVM_TAGS = 100
_SVM_C = 0.1  # low, since the LSTM trains on the clips that the SVMs were fitted to
_PRESENT_SHARE = 0.1  # of a clip's captions, to count as an example of a tag
_CALIBRATION_PAIRS = 200_000


def svm_channel(corpus: Corpus, lexicon: Lexicon, categories: Mapping[str, str]) -> Arrays:
    """One SVM for each word in the categories' names, and for each of the commonest tags."""
    clips = np.arange(len(corpus.frames))
    shares = corpus.dense_shares(clips)
    examples = dict(enumerate(shares[:, :_SVM_TAGS].T >= _PRESENT_SHARE))
    named = [
        lexicon.in_base_forms(" ".join(split_words(categories.get(corpus.names[clip], "")))).split()
        for clip in clips
    ]
    for word in sorted({word for words in named for word in words} & set(lexicon.tags)):
        examples[lexicon.tag_ids[word]] = np.array([word in words for words in named])
    if unused := {
        categories[name]
        for name, words in zip(corpus.names, named, strict=False)
        if name in categories and not lexicon.tag_ids.keys() & words
    }:
        log.warning("these categories are named with no tag, so have no SVM: %s", sorted(unused))
    svm = partial(LinearSVC, C=_SVM_C, class_weight="balanced", dual=True, random_state=0)
    tags = [tag for tag, is_example in examples.items() if 0 < is_example.sum() < len(clips)]
    weights = np.array([svm().fit(corpus.centred.first, examples[tag]).coef_[0] for tag in tags])
    return calibrated_channel("categories", tags, weights, corpus)


def calibrated_channel(
    name: str, tags: Sequence[int], weights: np.ndarray, corpus: Corpus
) -> Arrays:
    """Scales and shifts (tags, feature) `weights` to give shares, as every channel does."""
    if not tags:
        raise UsageError(f"the captions give the channel {name} no tags; leave it out")
    shares = corpus.dense_shares(np.arange(len(corpus.frames)))[:, tags]
    log_usual = np.log(shares.mean(0) + 1e-4)
    margins = corpus.centred.first @ weights.T
    scale = 1 / (margins.std() + 1e-6)
    inputs = np.stack(np.broadcast_arrays(scale * margins, log_usual), -1).reshape(-1, 2)
    pairs = np.random.default_rng(0).permutation(len(inputs))[:_CALIBRATION_PAIRS]
    said = shares.ravel()[pairs]
    # A share is a soft label: each pair counts as a yes and as a no.
    fit = LogisticRegression().fit(
        np.tile(inputs[pairs], (2, 1)), np.repeat([1, 0], len(pairs)), np.append(said, 1 - said)
    )
    (slope, of_usual), (offset,) = fit.coef_[0], fit.intercept_
    return {
        "0.weight": (slope * scale * weights).astype(np.float16),
        "0.bias": (of_usual * log_usual + offset).astype(np.float32),
        "tags": np.array(tags),
    }
