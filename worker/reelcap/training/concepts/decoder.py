"""Trains the LSTM to word detected concepts, and fine-tunes it without its forgetting."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from reelcap.bundles.lexicon import Lexicon
from reelcap.bundles.method import GIVEN
from reelcap.models.lstm import WORD_WIDTH, ConceptSentenceModel, SentenceModel
from reelcap.training.batches import CaptionBatches
from reelcap.training.lstm import likelihood_loss, next_word_logits
from reelcap.training.optimise import Schedule, optimise, start_from, to_arrays
from reelcap.util.arrays import Arrays, logit, sigmoid, unit

_DROPOUT = 0.3
_LOGIT_NOISE = 0.6  # It keeps the LSTM from knowing a clip by its exact probabilities.
_GIVEN_SHARE = 0.3  # This share of the captions comes with some of its tags given from outside.
_REPLAY_BATCH, _REPLAY_WEIGHT = 32, 2


@dataclass(frozen=True)
class Contexts:
    """The LSTM's inputs, varied afresh each time. Clips come first, then text-only items."""

    lexicon: Lexicon
    detected: np.ndarray  # (clips, tags), by probes that have not seen the clip
    named_in_text: np.ndarray  # (text-only items, tags), bool
    like_clips: np.ndarray  # (text-only items, some): the clips that each is most like

    def of(self, items: np.ndarray, sentences: np.ndarray, random: np.random.Generator) -> Tensor:
        contexts = np.stack([self._detections(item, random) for item in items])
        noise = _LOGIT_NOISE * random.standard_normal(contexts.shape, np.float32)
        contexts = sigmoid(logit(contexts) + noise)
        for context, says in zip(contexts, self.lexicon.tag_counts(sentences), strict=True):
            if says.any() and random.random() < _GIVEN_SHARE:
                context[random.choice(np.flatnonzero(says), random.integers(1, 3))] = GIVEN
        return torch.tensor(contexts)

    def _detections(self, item: int, random: np.random.Generator) -> np.ndarray:
        """Text has no picture, so its tags are laid over what was detected in a like clip."""
        if (text := item - len(self.detected)) < 0:
            return np.asarray(self.detected[item])
        context = self.detected[random.choice(self.like_clips[text])] * np.float32(
            0.8 * random.random()
        )
        tags = np.flatnonzero(self.named_in_text[text])
        context[tags] = np.maximum(context[tags], random.uniform(0.3, 1, len(tags)))
        return np.asarray(context)


@dataclass(frozen=True)
class Replay:
    """What the base would say of the footage that it was trained on."""

    lstm: Arrays
    contexts: np.ndarray  # (scenes, the base's tags)
    sentences: np.ndarray  # (scenes, beams, words) ids

    def loss(self, device: torch.device) -> Callable[[SentenceModel, np.random.Generator], Tensor]:
        base = SentenceModel.from_arrays(self.lstm).to(device)

        def drift(model: SentenceModel, random: np.random.Generator) -> Tensor:
            scenes, beams = random.integers(self.sentences.shape[:2], size=(_REPLAY_BATCH, 2)).T
            contexts = torch.tensor(self.contexts[scenes], device=device)
            sentences = torch.tensor(self.sentences[scenes, beams], device=device)
            expected = next_word_logits(base, contexts, sentences).softmax(1)
            wider = functional.pad(contexts, (0, model.context.in_features - contexts.shape[1]))
            logits = next_word_logits(model, wider, sentences)
            added_words = logits.shape[1] - expected.shape[1]
            return functional.cross_entropy(logits, functional.pad(expected, (0, added_words)))

        return drift


def fit_decoder(
    batches: CaptionBatches,
    contexts: Contexts,
    tag_vectors: np.ndarray,
    replay: Replay | None,
    schedule: Schedule,
    device: torch.device,
) -> Arrays:
    torch.manual_seed(schedule.seed)
    tag_of_word = torch.tensor(contexts.lexicon.tag_of_word)
    model = ConceptSentenceModel(len(tag_vectors), len(tag_of_word), _DROPOUT)
    # Like concepts start with like embeddings, so a rare word is used as its neighbours are.
    axes = np.linalg.eigh(tag_vectors.T @ tag_vectors)[1][:, -WORD_WIDTH:]
    has_tag = tag_of_word < len(tag_vectors)
    embeddings = torch.tensor(1.6 * unit(tag_vectors @ axes))[tag_of_word[has_tag]]
    model.state_dict()["words.weight"][has_tag, : axes.shape[1]] = embeddings
    start_from(model, replay.lstm if replay else {})
    model.tag_of_word.copy_(tag_of_word)
    model.to(device)
    drift = replay and replay.loss(device)

    def loss_at(step: int, random: np.random.Generator) -> Tensor:
        items, sentences = batches[step]
        inputs = contexts.of(items, sentences, random).to(device)
        loss = likelihood_loss(model, inputs, torch.tensor(sentences, device=device))
        return loss + _REPLAY_WEIGHT * drift(model, random) if drift else loss

    optimise(model, loss_at, schedule)
    return to_arrays(model)
