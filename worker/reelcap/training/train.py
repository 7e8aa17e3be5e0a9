"""From a data set to a bundle."""

from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from reelcap.arrays import unit, weighted_feature_sum
from reelcap.bundle import Manifest, nest, save_bundle
from reelcap.errors import UsageError
from reelcap.inference.torch_runtime import checked_device
from reelcap.models.lstm import SentenceModel
from reelcap.progress import progress_bar
from reelcap.settings import TrainSettings
from reelcap.tagging.neighbours import NeighbourTagger
from reelcap.training import tables
from reelcap.training.dataset import Dataset
from reelcap.training.examples import Examples
from reelcap.training.features import clip_features, text_vectors
from reelcap.words import END, MAX_SENTENCE_WORDS, PAD, Vocabulary, pad_sentences, split_words

_DROPOUT = 0.25
_PEAK_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.05


def train(dataset: Dataset, out: Path, epochs: int, seed: int, settings: TrainSettings) -> int:
    """Returns the number of clips that could not be read."""
    found = clip_features(dataset.clips, settings)
    if len(found) < 2:
        raise UsageError("training needs at least two readable clips with captions")
    frames = {row: found[name] for row, name in enumerate(dataset.captions) if name in found}
    seen = np.array(list(frames))
    pooled = unit(np.stack([weighted_feature_sum(f.features, f.weights) for f in frames.values()]))
    centred = unit(pooled - pooled.mean(0))
    texts = text_vectors(dataset.captions, settings)
    texts = unit(texts - texts.mean(0))
    imagined = tables.imagine_features(texts, seen, centred)

    captions = [list(map(split_words, video)) for video in dataset.captions.values()]
    vocabulary = Vocabulary(words := tables.common_words(captions))
    tags = tables.tag_words(words)
    neighbours = {
        "feature_mean": pooled.mean(0),
        **tables.neighbour_keys(texts, imagined),
        **nest({"tags": vars(tables.tag_shares(captions, tags))}),
    }
    sentences = [pad_sentences(list(map(vocabulary.ids, _short(video)))) for video in captions]

    tagger = NeighbourTagger(neighbours, len(tags))
    examples = Examples(sentences, frames, imagined, centred - imagined[seen], tagger)
    lstm = _fit_lstm(examples, len(words), epochs, seed, checked_device(settings.device))

    how = {"videos": len(captions), "clips": len(frames), "epochs": epochs, "seed": seed}
    parts = {"neighbours": neighbours, "consensus": tables.phrase_statistics(sentences)}
    manifest = Manifest(training=how, words=words, tags=tags)
    save_bundle(out, manifest, {**parts, "lstm": lstm.to_arrays()})
    return len(dataset.clips) - len(found)


def _short(captions: list[list[str]]) -> list[list[str]]:
    """A cut caption would teach the LSTM to stop midway, so use one only for want of others."""
    return [words for words in captions if len(words) <= MAX_SENTENCE_WORDS] or captions


def _fit_lstm(
    examples: Examples, vocabulary_size: int, epochs: int, seed: int, device: torch.device
) -> SentenceModel:
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)  # the softmax's tiny gradients are slow on a CPU otherwise
    random = np.random.default_rng(seed)
    model = SentenceModel(examples.context_width, vocabulary_size, _DROPOUT).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, _PEAK_LEARNING_RATE, total_steps=epochs * examples.batch_count, pct_start=0.15
    )
    for epoch in range(1, epochs + 1):
        progress = progress_bar(
            f"Epoch {epoch}/{epochs}", examples.batch_count, examples.epoch(random)
        )
        loss_sum = 0.0
        for step, batch in enumerate(progress, 1):
            loss = _loss(model, *(torch.from_numpy(array).to(device) for array in batch))
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            schedule.step()
            loss_sum += loss.item()
            progress.set_postfix(loss=f"{loss_sum / step:.3f}", refresh=False)
    return model


def _loss(model: SentenceModel, contexts: torch.Tensor, sentences: torch.Tensor) -> torch.Tensor:
    previous_words = functional.pad(sentences.long(), (1, 0), value=END)
    next_words = functional.pad(sentences.long(), (0, 1), value=PAD)
    is_said = previous_words != PAD
    targets = next_words.masked_fill(next_words == PAD, END)[is_said]
    return functional.cross_entropy(model.logits(model(contexts, previous_words)[is_said]), targets)
