"""Batches for the LSTM: captions, each with a freshly varied context for its video."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from reelcap.arrays import unit, weighted_feature_sum
from reelcap.tagging.neighbours import NeighbourTagger
from reelcap.training.features import FrameFeatures
from reelcap.words import PAD

_FRAME_KEEP_CHANCE = 0.75
_RESIDUAL_SCALE = 0.7
_BATCHES_SORTED_TOGETHER = 8  # like lengths waste less on padding; more would bias each step


class Examples:
    def __init__(
        self,
        sentences: Sequence[np.ndarray],  # per video, (captions, words) ids
        frames: Mapping[int, FrameFeatures],  # of the videos that have a clip
        imagined: np.ndarray,  # (videos, FEATURE_WIDTH)
        residuals: np.ndarray,  # (clips, FEATURE_WIDTH): real features less imagined ones
        tagger: NeighbourTagger,
    ) -> None:
        self._sentences = np.concatenate(sentences)
        self._videos = np.repeat(np.arange(len(sentences)), list(map(len, sentences)))
        self._lengths = np.count_nonzero(self._sentences != PAD, axis=1)
        self._frames, self._imagined, self._residuals = frames, imagined, residuals
        self._tagger = tagger
        # A small set needs small batches to make enough steps.
        self._batch_size = int(np.clip(len(self._sentences) // 50, 8, 256))
        self.batch_count = -(-len(self._sentences) // self._batch_size)
        self.context_width = tagger.context_width

    def epoch(self, random: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """-> (captions, context), (captions, words)."""
        shuffled = random.permutation(len(self._sentences))
        groups = np.arange(len(shuffled)) // (self._batch_size * _BATCHES_SORTED_TOGETHER)
        batches = np.array_split(
            shuffled[np.lexsort((self._lengths[shuffled], groups))], self.batch_count
        )
        for index in random.permutation(len(batches)):
            rows = batches[index]
            videos = self._videos[rows]
            centred = np.stack([self._varied_feature(video, random) for video in videos])
            contexts = self._tagger.find(centred, leave_out=videos).contexts
            yield contexts, self._sentences[rows, : self._lengths[rows].max()]

    def _varied_feature(self, video: int, random: np.random.Generator) -> np.ndarray:
        if frames := self._frames.get(video):
            is_kept = random.random(len(frames.weights)) < _FRAME_KEEP_CHANCE
            weights = frames.weights * is_kept if is_kept.any() else frames.weights
            return self._tagger.centre(unit(weighted_feature_sum(frames.features, weights)))
        # With text alone, borrow from a real clip what its captions did not predict.
        return unit(self._imagined[video] + _RESIDUAL_SCALE * random.choice(self._residuals))
