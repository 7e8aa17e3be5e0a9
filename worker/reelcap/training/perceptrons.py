"""Trains the two small networks that numpy serves: the learnt tagger and Word2VisualVec."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from reelcap.bundles.lexicon import Lexicon
from reelcap.captioning.neighbours import Neighbours
from reelcap.captioning.tagger import as_shares
from reelcap.training.batches import CaptionBatches, FeatureAugmenter
from reelcap.training.corpus import Corpus
from reelcap.training.optimise import Schedule, optimise, start_from, to_arrays
from reelcap.util.arrays import Arrays

_TAGGER_UNITS, _TAGGER_BATCH, _TAGGER_EPOCHS = 768, 256, 36
_WORD_VECTOR_WIDTH, _WORD2VISUALVEC_UNITS, _WORD2VISUALVEC_EPOCHS = 500, 100, 3
_LEAST_STEPS = 150
_PEAK_LEARNING_RATE = 3e-3
# Unit vectors and shares are small; scaled up, they suit the layers' usual starting weights.
_INPUT_SCALE = 20


def fit_learnt_tagger(
    corpus: Corpus,
    augmenter: FeatureAugmenter,
    neighbours: Neighbours,
    usual_shares: np.ndarray,
    base: Arrays,
    seed: int,
) -> Arrays:
    torch.manual_seed(seed)
    query_width = neighbours.queries(corpus.centred.first[:1]).shape[1]
    widths = (query_width, _TAGGER_UNITS, corpus.tag_count)
    layers = nn.ModuleList(nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths))
    layers[1].state_dict()["bias"][:] = torch.tensor(usual_shares).logit(1e-4)
    if base:
        known = {name: array for name, array in base.items() if name != "tags"}
        start_from(layers, known | {"0.weight": base["0.weight"] / _INPUT_SCALE})

    def loss_at(_: int, random: np.random.Generator) -> Tensor:
        videos = random.integers(len(corpus.names), size=min(_TAGGER_BATCH, 2 * len(corpus.names)))
        queries = torch.tensor(neighbours.queries(augmenter.of(videos, random).first))
        hidden = layers[0](functional.dropout(_INPUT_SCALE * queries, 0.1)).relu()
        logits = layers[1](functional.dropout(hidden, 0.3))
        shares = torch.tensor(corpus.dense_shares(videos))
        return corpus.tag_count * functional.binary_cross_entropy_with_logits(logits, shares)

    steps = max(_LEAST_STEPS, _TAGGER_EPOCHS * len(corpus.names) // _TAGGER_BATCH)
    rate = _PEAK_LEARNING_RATE / (10 if base else 1)
    optimise(layers, loss_at, Schedule("Learning tags", steps, rate, seed))
    layers[0].state_dict()["weight"].mul_(_INPUT_SCALE)
    return to_arrays(layers) | {"tags": np.arange(corpus.tag_count)}


def fit_word2visualvec(corpus: Corpus, features: np.ndarray, lexicon: Lexicon, seed: int) -> Arrays:
    """Learns word vectors, and from their mean over a caption, its clip's row of `features`."""
    torch.manual_seed(seed)
    words = nn.Linear(corpus.tag_count, _WORD_VECTOR_WIDTH, bias=False)
    hidden = nn.Linear(_WORD_VECTOR_WIDTH, _WORD2VISUALVEC_UNITS)
    output = nn.Linear(_WORD2VISUALVEC_UNITS, features.shape[1])
    batches = CaptionBatches(corpus.sentences[: len(features)], seed)

    def loss_at(step: int, _: np.random.Generator) -> Tensor:
        videos, sentences = batches[step]
        bags = torch.tensor(as_shares(lexicon.tag_counts(sentences)))
        predicted = output(hidden(words(_INPUT_SCALE * bags)).relu())
        return functional.mse_loss(predicted, _INPUT_SCALE * torch.tensor(features[videos]))

    steps = max(_LEAST_STEPS, _WORD2VISUALVEC_EPOCHS * batches.per_epoch)
    schedule = Schedule("Learning Word2VisualVec", steps, _PEAK_LEARNING_RATE, seed)
    optimise(nn.ModuleList([words, hidden, output]), loss_at, schedule)
    hidden.weight = nn.Parameter(_INPUT_SCALE * hidden.weight @ words.weight, requires_grad=False)
    return to_arrays(nn.ModuleList([hidden, output]))


def with_more_tags(word2visualvec: Arrays, tag_count: int) -> Arrays:
    """Widens the first layer with zeros, so that the added tags are ignored."""
    first = word2visualvec["0.weight"]
    return {**word2visualvec, "0.weight": np.pad(first, [(0, 0), (0, tag_count - first.shape[1])])}
