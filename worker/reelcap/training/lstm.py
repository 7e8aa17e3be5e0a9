"""Trains the LSTM for the likelihood of the captions."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from reelcap.bundles.vocabulary import END, PAD
from reelcap.captioning.tagger import Tagger
from reelcap.models.lstm import SentenceModel
from reelcap.training.batches import CaptionBatches, FeatureAugmenter
from reelcap.training.optimise import Schedule, optimise, start_from, to_arrays
from reelcap.util.arrays import Arrays

_DROPOUT = 0.25


class LstmTrainer:
    def __init__(
        self, batches: CaptionBatches, augmenter: FeatureAugmenter, tagger: Tagger, first_row: int
    ) -> None:
        """`first_row` is where the corpus starts in the bundle's tables."""
        self._batches, self._augmenter = batches, augmenter
        self._tagger, self._first_row = tagger, first_row

    def fit(
        self, word_count: int, base: Arrays, schedule: Schedule, device: torch.device
    ) -> Arrays:
        torch.manual_seed(schedule.seed)
        context_width = self._batch(0, np.random.default_rng(0))[0].shape[1]
        model = SentenceModel(context_width, word_count, _DROPOUT)
        start_from(model, base)
        model.to(device)

        def loss_at(step: int, random: np.random.Generator) -> Tensor:
            return _loss(
                model, *(torch.from_numpy(a).to(device) for a in self._batch(step, random))
            )

        optimise(model, loss_at, schedule)
        return to_arrays(model)

    def _batch(self, step: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        videos, sentences = self._batches[step]
        centred = self._augmenter.of(videos, random)
        return self._tagger.tag(centred, leave_out=self._first_row + videos).contexts, sentences


def _loss(model: SentenceModel, contexts: Tensor, sentences: Tensor) -> Tensor:
    previous_words = functional.pad(sentences.long(), (1, 0), value=END)
    next_words = functional.pad(sentences.long(), (0, 1), value=PAD)
    is_said = previous_words != PAD
    targets = next_words.masked_fill(next_words == PAD, END)[is_said]
    return functional.cross_entropy(model.logits(model(contexts, previous_words)[is_said]), targets)
