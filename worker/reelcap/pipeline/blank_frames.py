"""Finds frames with nothing to describe: one colour, noise or a test pattern.

A frame is blank only if its feature and its pixels both say so. The ConvNet alone takes a line of
text on an empty screen for the empty screen, and pixels alone cannot tell noise from gravel.
"""

from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy

from reelcap.bundles.encoders import Encoder
from reelcap.util.arrays import unit
from reelcap.util.pictures import colour_grid

_BLANK_SIMILARITY = 0.88  # Photographs stay under 0.86, and unseen patterns are over 0.91.
# These are in levels of 255.
_FLAT_LEVELS = 2
_PATTERN_LEVELS = 35  # A pattern at another size is within 30, and a chart is beyond 60.
_FAINTEST_MARK_LEVELS = 14  # Compression leaves up to 13, and dim text on a 4K screen 18.
_FAINTEST_LINE_LEVELS = 0.5
_SHARE_OF_DARK_PATTERN = 0.6  # of its brightness, so that a black screen does not match it
# These are multiples of what the frame's noise would give.
_MARK_OVER_NOISE, _LINE_OVER_NOISE = 5, 4
_GRAIN_PIXELS = 3  # Noise that was scaled up differs only over this distance.


def is_blank(frames_rgb: np.ndarray, features: np.ndarray, encoder: Encoder) -> np.ndarray:
    """(frames, side, side, 3) and their (frames, feature) -> (frames,)."""
    if not encoder.blank_examples:
        return np.asarray(np.ptp(frames_rgb, axis=(1, 2)).max(1) <= _FLAT_LEVELS)
    examples = _examples(encoder.blank_examples)
    like_plain = unit(features) @ examples["plain"].T > _BLANK_SIMILARITY
    like_patterns = unit(features) @ examples["patterns"].T > _BLANK_SIMILARITY
    return np.array(
        [
            _is_pattern(picture, examples["pattern_colours"][patterns])
            or (plain.any() and not _has_marks(picture) and not _has_lines(picture))
            for picture, plain, patterns in zip(frames_rgb, like_plain, like_patterns, strict=True)
        ]
    )


def _is_pattern(picture: np.ndarray, colour_grids: np.ndarray) -> bool:
    distances = np.abs(colour_grids - colour_grid(picture)).mean(1)
    limits = np.minimum(_PATTERN_LEVELS, _SHARE_OF_DARK_PATTERN * colour_grids.mean(1))
    return bool((distances < limits).any())


def _has_marks(picture: np.ndarray) -> bool:
    """Tells whether anything stands out from the background by more than noise would."""
    pixels = picture.astype(np.float32)
    # This takes away the background, with any bars and gradients.
    pixels -= np.median(pixels, axis=0)
    pixels -= np.median(pixels, axis=1, keepdims=True)
    grain = np.abs(pixels[:, _GRAIN_PIXELS:] - pixels[:, :-_GRAIN_PIXELS]).max(2)
    limit = _FAINTEST_MARK_LEVELS + _MARK_OVER_NOISE * np.percentile(grain, 75)
    return bool(np.abs(pixels).max() > limit)


def _has_lines(picture: np.ndarray) -> bool:
    """A screen full of small text is as grainy as noise, but its rows do not average out."""
    bends = np.diff(picture.astype(np.float32), n=2, axis=0)  # A gradient has none.
    by_chance = np.median(bends.std(1), axis=0) / np.sqrt(picture.shape[1])
    of_rows = np.median(np.abs(bends.mean(1)), axis=0)
    return bool((of_rows > _FAINTEST_LINE_LEVELS + _LINE_OVER_NOISE * by_chance).any())


@cache
def _examples(path: Path) -> dict[str, np.ndarray]:
    stored = safetensors.numpy.load_file(path)
    return {name: rows.astype(np.float32) for name, rows in stored.items()}
