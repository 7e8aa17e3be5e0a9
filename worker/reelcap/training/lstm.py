"""Trains the LSTM for the likelihood of the captions."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from reelcap.bundles.vocabulary import END, PAD
from reelcap.models.lstm import SentenceModel
from reelcap.training.batches import CaptionBatches
from reelcap.training.optimise import Schedule, optimise, start_from, to_arrays
from reelcap.util.arrays import Arrays

_DROPOUT = 0.25


def fit_lstm(
    batches: CaptionBatches,
    contexts_of: Callable[[np.ndarray, np.random.Generator], np.ndarray],
    word_count: int,
    base: Arrays,
    schedule: Schedule,
    device: torch.device,
) -> Arrays:
    """`contexts_of` gives the LSTM's inputs for some videos, varied by the generator."""
    torch.manual_seed(schedule.seed)
    context_width = contexts_of(batches[0][0], np.random.default_rng(0)).shape[1]
    model = SentenceModel(context_width, word_count, _DROPOUT)
    start_from(model, base)
    model.to(device)

    def loss_at(step: int, random: np.random.Generator) -> Tensor:
        videos, sentences = batches[step]
        contexts = torch.from_numpy(contexts_of(videos, random))
        return likelihood_loss(model, contexts.to(device), torch.from_numpy(sentences).to(device))

    optimise(model, loss_at, schedule)
    return to_arrays(model)


def likelihood_loss(model: SentenceModel, contexts: Tensor, sentences: Tensor) -> Tensor:
    is_said = functional.pad(sentences, (1, 0), value=END) != PAD
    next_words = functional.pad(sentences.long(), (0, 1), value=PAD)
    targets = next_words.masked_fill(next_words == PAD, END)[is_said]
    return functional.cross_entropy(next_word_logits(model, contexts, sentences), targets)


def next_word_logits(model: SentenceModel, contexts: Tensor, sentences: Tensor) -> Tensor:
    """-> (predictions, vocabulary): one before each word of each sentence, and one at its end."""
    previous_words = functional.pad(sentences.long(), (1, 0), value=END)
    return model.logits(model(contexts, previous_words), contexts)[previous_words != PAD]
