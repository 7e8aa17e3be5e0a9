"""Picks the few frames of a shot that add something. Runs in a decoder."""

from collections.abc import Iterable

import numpy as np

from reelcap.encoders import FRAME_SIDE, MAX_CHUNK_FRAMES
from reelcap.video.sampling import Sample

_USUAL_SCENE_SECONDS = 15
_MAX_CANDIDATES = 96
_SKETCH_SIDE = 8
# Distances are mean differences between sketches, in levels of 255.
_DRIFT = 20.0  # added from a shot's start to its end, for change that a sketch cannot see
_LEAST_GAIN = 1.8


def informative_frames(
    samples: Iterable[Sample], is_whole_clip: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """A few pictures, and for each the number of samples that look most like it."""
    candidates, counts = _thin_evenly(samples)
    sketches = np.stack([sketch(sample.picture) for sample in candidates])
    moments = np.arange(len(candidates)) / len(candidates)
    distances = np.stack([np.abs(sketches - other).mean(1) for other in sketches])
    distances = distances + _DRIFT * np.abs(moments[:, None] - moments)
    # A brief shot is a small part of its scene, so it gets fewer frames than a clip as brief.
    seconds = candidates[-1].time_seconds - candidates[0].time_seconds
    importance = 1 if is_whole_clip else min(1, seconds / _USUAL_SCENE_SECONDS)
    chosen = _medoids(distances, (importance + 1e-6) * counts / counts.sum())
    weights = np.bincount(distances[chosen].argmin(0), counts, minlength=len(chosen))
    return np.stack([candidates[index].picture for index in chosen]), weights.astype(np.float32)


def _thin_evenly(samples: Iterable[Sample]) -> tuple[list[Sample], np.ndarray]:
    """Bounds memory at any frame rate, by halving what is kept whenever it is full."""
    kept: list[Sample] = []
    step, total = 1, 0
    for total, sample in enumerate(samples, 1):
        if (total - 1) % step == 0:
            if len(kept) == _MAX_CANDIDATES:
                kept, step = kept[::2], step * 2
            kept.append(sample)
    return kept, np.diff(np.arange(len(kept)) * step, append=total)


def sketch(picture: np.ndarray) -> np.ndarray:
    """Mean colours on a coarse grid, which small movements hardly change."""
    cell = FRAME_SIDE // 4 // _SKETCH_SIDE
    cells = picture[2::4, 2::4].reshape(_SKETCH_SIDE, cell, _SKETCH_SIDE, cell, 3)
    colours: np.ndarray = cells.mean((1, 3), dtype=np.float32).ravel()
    return colours


def _medoids(distances: np.ndarray, shares: np.ndarray) -> list[int]:
    """Greedily add the frame that brings the samples closest to a chosen one, while it pays."""
    chosen = [int((distances * shares).sum(1).argmin())]
    while len(chosen) < MAX_CHUNK_FRAMES:
        gains = (np.maximum(distances[chosen].min(0) - distances, 0) * shares).sum(1)
        if gains.max() < _LEAST_GAIN:
            break
        chosen.append(int(gains.argmax()))
    return sorted(chosen)
