"""Frames with nothing to describe: one colour, noise, or a test pattern."""

from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy

from reelcap.bundles.encoders import Encoder
from reelcap.util.arrays import unit

_MIN_SIMILARITY = 0.88  # real training frames stay under 0.86, and unseen patterns are over 0.91


def is_blank(features: np.ndarray, encoder: Encoder) -> np.ndarray:
    """(frames, feature) -> (frames,): whether each looks like one of the encoder's examples."""
    if not encoder.blank_examples:
        return np.zeros(len(features), bool)
    return np.asarray(
        (unit(features) @ _examples(encoder.blank_examples).T).max(1) > _MIN_SIMILARITY
    )


@cache
def _examples(path: Path) -> np.ndarray:
    (examples,) = safetensors.numpy.load_file(path).values()
    return examples.astype(np.float32)
