"""Folds samples into segments, and picks the frames of each that add something."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice

import numpy as np

from reelcap.bundle import FRAME_SIDE, MAX_CHUNK_FRAMES
from reelcap.video.chunks import FrameChunk
from reelcap.video.sampling import Sample

SEGMENT_SECONDS = 30
_MAX_CANDIDATES = 96
_SKETCH_SIDE = 8
# Distances are mean differences between sketches, in levels of 255.
_DRIFT = 20.0  # added from a segment's start to its end, for change that a sketch cannot see
_LEAST_GAIN = 1.8


def chunks(samples: Iterable[Sample], every_sample: bool) -> Iterator[FrameChunk]:
    segment_start: float | None = None

    def segment_of(sample: Sample) -> float:
        nonlocal segment_start
        if segment_start is None or sample.time_seconds >= segment_start + SEGMENT_SECONDS:
            segment_start = sample.time_seconds
        return segment_start

    for start_seconds, segment in groupby(samples, segment_of):
        pictures = (sample.picture for sample in segment)
        if every_sample:
            while batch := list(islice(pictures, MAX_CHUNK_FRAMES)):
                yield FrameChunk(start_seconds, np.stack(batch), np.ones(len(batch), np.float32))
        else:
            yield FrameChunk(start_seconds, *informative_frames(pictures))


def informative_frames(pictures: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A few pictures, and for each the number of samples that look most like it."""
    candidates, counts = _thin_evenly(pictures)
    sketches = np.stack([_sketch(picture) for picture in candidates])
    moments = np.arange(len(candidates)) / len(candidates)
    distances = np.stack([np.abs(sketches - sketch).mean(1) for sketch in sketches])
    distances = distances + _DRIFT * np.abs(moments[:, None] - moments)
    chosen = _medoids(distances, counts / counts.sum())
    weights = np.bincount(distances[chosen].argmin(0), counts, minlength=len(chosen))
    return np.stack([candidates[index] for index in chosen]), weights.astype(np.float32)


def _thin_evenly(pictures: Iterable[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """Bounds memory at any frame rate, by halving what is kept whenever it is full."""
    kept: list[np.ndarray] = []
    step, total = 1, 0
    for total, picture in enumerate(pictures, 1):
        if (total - 1) % step == 0:
            if len(kept) == _MAX_CANDIDATES:
                kept, step = kept[::2], step * 2
            kept.append(picture)
    return kept, np.diff(np.arange(len(kept)) * step, append=total)


def _sketch(picture: np.ndarray) -> np.ndarray:
    """Mean colours on a coarse grid, which small movements hardly change."""
    cell = FRAME_SIDE // 4 // _SKETCH_SIDE
    cells = picture[2::4, 2::4].reshape(_SKETCH_SIDE, cell, _SKETCH_SIDE, cell, 3)
    sketch: np.ndarray = cells.mean((1, 3), dtype=np.float32).ravel()
    return sketch


def _medoids(distances: np.ndarray, shares: np.ndarray) -> list[int]:
    """Greedily add the frame that brings the samples closest to a chosen one, while it pays."""
    chosen = [int((distances * shares).sum(1).argmin())]
    while len(chosen) < MAX_CHUNK_FRAMES:
        gains = (np.maximum(distances[chosen].min(0) - distances, 0) * shares).sum(1)
        if gains.max() < _LEAST_GAIN:
            break
        chosen.append(int(gains.argmax()))
    return sorted(chosen)
