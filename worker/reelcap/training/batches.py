"""What the networks train on: features varied afresh each time, and batches of captions."""

from dataclasses import replace

import numpy as np

from reelcap.bundles.vocabulary import PAD
from reelcap.captioning.features import Features
from reelcap.training.corpus import Corpus
from reelcap.training.neighbour_keys import trust_in_text
from reelcap.util.arrays import unit

_FRAME_KEEP_PROBABILITY = 0.75
_MAX_TEXT_PREDICTED_PROBABILITY = 0.4  # These replace some real clips, against overfitting.
_BATCHES_SORTED_TOGETHER = 8  # like lengths waste less on padding; more would bias each step


class FeatureAugmenter:
    """Without `text_predicted` features, (videos, feature), every clip is left as it is."""

    def __init__(self, corpus: Corpus, mean: np.ndarray, text_predicted: np.ndarray | None) -> None:
        self._corpus, self._mean, self._text_predicted = corpus, mean, text_predicted
        trust = trust_in_text(len(corpus.frames))
        self._text_predicted_probability = _MAX_TEXT_PREDICTED_PROBABILITY * trust

    def of(self, videos: np.ndarray, random: np.random.Generator) -> Features:
        real = self._corpus.centred
        if self._text_predicted is None:
            return real[videos]
        first = np.stack([self._vary(video, self._text_predicted, random) for video in videos])
        has_clips = real.second is not None and len(real) == len(self._text_predicted)
        return Features(first, real[videos].second if has_clips else None)

    def _vary(
        self, video: int, text_predicted: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        clips = self._corpus.frames
        if video < len(clips) and random.random() >= self._text_predicted_probability:
            frames = clips[video]
            is_kept = random.random(len(frames.weights)) < _FRAME_KEEP_PROBABILITY
            weights = frames.weights * is_kept if is_kept.any() else frames.weights
            return unit(unit(replace(frames, weights=weights).weighted_sum()) - self._mean)
        # Borrow from a real clip what its captions did not predict.
        other = random.integers(len(clips))
        real = self._corpus.centred.first[other]
        return unit(text_predicted[video] + real - text_predicted[other])


class CaptionBatches:
    """Any step's batch can be had on its own, so that training can resume anywhere."""

    def __init__(self, sentences: list[np.ndarray], seed: int) -> None:
        self._sentences, self._seed = np.concatenate(sentences), seed
        self._videos = np.repeat(np.arange(len(sentences)), list(map(len, sentences)))
        self._lengths = np.count_nonzero(self._sentences != PAD, axis=1)
        # A small set needs small batches to make enough steps.
        self._size = int(np.clip(0.6 * len(self._sentences) ** 0.5, 8, 256))
        self.per_epoch = -(-len(self._sentences) // self._size)
        self._epoch, self._batches = -1, list[np.ndarray]()

    def __getitem__(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """-> (captions,) videos, and (captions, words) ids."""
        epoch, index = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            self._epoch, self._batches = epoch, self._shuffled(epoch)
        rows = self._batches[index]
        return self._videos[rows], self._sentences[rows, : self._lengths[rows].max()]

    def _shuffled(self, epoch: int) -> list[np.ndarray]:
        random = np.random.default_rng([self._seed, epoch])
        rows = random.permutation(len(self._sentences))
        groups = np.arange(len(rows)) // (self._size * _BATCHES_SORTED_TOGETHER)
        batches = np.array_split(rows[np.lexsort((self._lengths[rows], groups))], self.per_epoch)
        return [batches[index] for index in random.permutation(len(batches))]
