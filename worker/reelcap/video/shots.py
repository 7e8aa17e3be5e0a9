"""Folds a clip's samples into shots, and each shot into bounded chunks. Runs in a decoder."""

import math
from collections.abc import Iterator
from itertools import groupby, islice

import numpy as np

from reelcap.bundles.encoders import MAX_CHUNK_FRAMES
from reelcap.util.pictures import colour_grid
from reelcap.video.frame_selection import select_frames
from reelcap.video.protocol import FrameChunk
from reelcap.video.sampling import Sample, Sampler

SHORT_CLIP_SECONDS = 30  # a shorter clip is one shot, and only a held frame's shot is longer
_SHORTEST_SHOT_SECONDS = 0.6
# These are mean differences between colour grids, in levels of 255. A false cut costs only a
# frame of work, since shots are joined into scenes later.
_SURE_CUT, _LEAST_CUT = 30, 8


class _Cutter:
    """Gives each sample, in order, the start time of its shot."""

    def __init__(self, is_long: bool) -> None:
        self.is_long = is_long
        self._shot_start = -math.inf
        self._first_picture: np.ndarray | None = None
        self._previous: np.ndarray | None = None
        self._previous_change = 0.0

    def __call__(self, sample: Sample) -> float:
        if sample.picture is self._first_picture:  # A held frame is encoded once, however long.
            self._previous_change = 0.0
            return self._shot_start
        elapsed = sample.time_seconds - self._shot_start
        is_cut = self.is_long and self._is_cut(sample) and elapsed >= _SHORTEST_SHOT_SECONDS
        if is_cut or elapsed >= SHORT_CLIP_SECONDS:
            self.is_long |= math.isfinite(elapsed)  # whatever the header said
            self._shot_start, self._first_picture = sample.time_seconds, sample.picture
        return self._shot_start

    def _is_cut(self, sample: Sample) -> bool:
        current = colour_grid(sample.picture)
        change = 0.0 if self._previous is None else float(np.abs(current - self._previous).mean())
        is_sudden = change > max(_LEAST_CUT, 2 * self._previous_change)
        self._previous, self._previous_change = current, change
        return is_sudden or change > _SURE_CUT


def chunks(sampler: Sampler, every_sample: bool) -> Iterator[FrameChunk]:
    is_long = sampler.lasts(SHORT_CLIP_SECONDS)
    for start_seconds, shot in groupby(sampler.samples(), _Cutter(is_long)):
        if every_sample:
            while batch := [sample.picture for sample in islice(shot, MAX_CHUNK_FRAMES)]:
                yield FrameChunk(start_seconds, np.stack(batch), np.ones(len(batch), np.float32))
        else:
            yield FrameChunk(start_seconds, *select_frames(shot, is_whole_clip=not is_long))
