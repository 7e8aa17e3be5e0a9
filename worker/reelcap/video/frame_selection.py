"""Picks the few frames of a shot that add something. Runs in a decoder.

The aim is the mean feature of all samples. How alike two frames' features are can be foretold
from their colours and the time between them. So each frame in turn is the one that says most
about what is still unknown of that mean, as in a Gaussian process.
"""

from collections.abc import Iterable

import numpy as np

from reelcap.bundles.encoders import MAX_CHUNK_FRAMES
from reelcap.util.pictures import colour_grid
from reelcap.video.sampling import Sample

_MAX_CANDIDATES = 96
# Features grow apart at these rates, per level (of 255) of colour difference and per second.
_PER_LEVEL, _PER_SECOND = 0.015, 0.01
_MOST_FOR_TIME_PER_LEVEL = 0.05  # time changes nothing in a picture that stands still
_LEAST_VARIANCE = 0.01  # a frame that is better known than this is all but a copy
_LEAST_GAIN = 0.0022  # of the mean's variance, where one unknown frame has 1


def select_frames(
    candidates: list[Sample], counts: np.ndarray, importance: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a few pictures, and for each the number of samples that it stands for.

    It takes what `thin_evenly` gives. A shot of less importance than a whole clip gets fewer.
    """
    similarity, shares = _similarity(candidates), counts / counts.sum()
    chosen = _most_informative(similarity, shares, importance)
    among_chosen = similarity[np.ix_(chosen, chosen)]
    weights = np.linalg.solve(among_chosen, similarity[chosen] @ shares).clip(0)
    pictures = np.stack([candidates[index].picture for index in chosen])
    return pictures, (weights * counts.sum() / weights.sum()).astype(np.float32)


def thin_evenly(samples: Iterable[Sample]) -> tuple[list[Sample], np.ndarray]:
    """Bounds memory at any frame rate, by halving what is kept whenever it is full."""
    kept: list[Sample] = []
    step, total = 1, 0
    for total, sample in enumerate(samples, 1):
        if (total - 1) % step == 0:
            if len(kept) == _MAX_CANDIDATES:
                kept, step = kept[::2], step * 2
            kept.append(sample)
    return kept, np.diff(np.arange(len(kept)) * step, append=total)


def _similarity(samples: list[Sample]) -> np.ndarray:
    """-> (samples, samples): the expected correlation of their features."""
    grids = np.stack([colour_grid(sample.picture) for sample in samples])
    levels = np.stack([np.abs(grids - other).mean(1) for other in grids]).astype(np.float64)
    # Each step between neighbours adds to the drift, so it is a distance like any other.
    seconds = np.diff([sample.time_seconds for sample in samples])
    steps = np.minimum(_PER_SECOND * seconds, _MOST_FOR_TIME_PER_LEVEL * levels.diagonal(1))
    drifted = np.append(0, steps.cumsum())
    drift = np.abs(drifted[:, None] - drifted)
    noise = 1e-3 * np.eye(len(samples))  # keeps the matrix well conditioned
    return np.asarray(np.exp(-_PER_LEVEL * levels - drift) + noise)


def _most_informative(similarity: np.ndarray, shares: np.ndarray, importance: float) -> list[int]:
    chosen: list[int] = []
    unknown = similarity  # the covariance that the chosen frames leave
    while len(chosen) < MAX_CHUNK_FRAMES:
        gains = (unknown @ shares) ** 2 / np.maximum(unknown.diagonal(), _LEAST_VARIANCE)
        best = int(gains.argmax())
        if chosen and importance * gains[best] < _LEAST_GAIN:
            break
        chosen.append(best)
        unknown = unknown - np.outer(unknown[best], unknown[best]) / unknown[best, best]
    return sorted(chosen)
