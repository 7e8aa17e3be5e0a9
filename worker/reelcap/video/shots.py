"""Folds a clip's samples into shots, and each shot into bounded chunks. Runs in a decoder."""

import math
from collections.abc import Iterator
from itertools import groupby, islice

import numpy as np

from reelcap.bundles.encoders import MAX_CHUNK_FRAMES
from reelcap.video.cuts import Change, changes
from reelcap.video.frame_selection import select_frames, thin_evenly
from reelcap.video.protocol import FrameChunk
from reelcap.video.sampling import Sample, Sampler

SHORT_CLIP_SECONDS = 30  # Only a sure cut divides a shorter clip, and few shots are longer.
_SHORTEST_SHOT_SECONDS = 0.6
_USUAL_SCENE_SECONDS = 15


class _Cutter:
    """Gives each sample, in order, the start time of its shot."""

    def __init__(self, is_long: bool, longest_seconds: float) -> None:
        self._is_long = is_long
        self._longest_seconds = min(longest_seconds, SHORT_CLIP_SECONDS)
        self._shot_start = self._previous_seconds = -math.inf
        self._first_picture: np.ndarray | None = None
        self.shots = 0

    def __call__(self, step: tuple[Sample, Change]) -> float:
        sample, change = step
        previous_seconds, self._previous_seconds = self._previous_seconds, sample.time_seconds
        if sample.picture is self._first_picture:  # A held frame is encoded once, however long.
            return self._shot_start
        start, elapsed = sample.time_seconds, sample.time_seconds - self._shot_start
        # In a long clip a false cut costs little, since shots are joined into scenes later.
        is_cut = change is Change.CUT or (change is Change.SUDDEN and self._is_long)
        if not (is_cut and elapsed >= _SHORTEST_SHOT_SECONDS) and self.shots:
            if elapsed < self._longest_seconds:
                return self._shot_start
            if previous_seconds < (limit := self._shot_start + self._longest_seconds):
                start = limit
        self._is_long |= SHORT_CLIP_SECONDS <= elapsed < math.inf  # whatever the header said
        self._shot_start, self._first_picture = start, sample.picture
        self.shots += 1
        return start


def chunks(sampler: Sampler, every_sample: bool) -> Iterator[FrameChunk]:
    is_long = sampler.lasts(SHORT_CLIP_SECONDS)
    cutter = _Cutter(is_long, sampler.sampling.max_shot_seconds)
    for start_seconds, steps in groupby(changes(sampler.samples()), cutter):
        shot = (sample for sample, _ in steps)
        if every_sample:
            while batch := [sample.picture for sample in islice(shot, MAX_CHUNK_FRAMES)]:
                yield FrameChunk(start_seconds, np.stack(batch), np.ones(len(batch), np.float32))
        else:
            candidates, counts = thin_evenly(shot)
            # A brief shot is a small part of its scene, so it gets fewer frames.
            seconds = candidates[-1].time_seconds - candidates[0].time_seconds
            is_whole_clip = not is_long and cutter.shots == 1
            importance = 1 if is_whole_clip else min(1, seconds / _USUAL_SCENE_SECONDS)
            yield FrameChunk(start_seconds, *select_frames(candidates, counts, importance))
