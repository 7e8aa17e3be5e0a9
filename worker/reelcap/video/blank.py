"""Frames with nothing to describe: one colour, noise, or a test pattern."""

from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy

from reelcap.arrays import unit
from reelcap.encoders import CONVNET

EXAMPLES_FILE = Path(__file__).with_name("blank_features.safetensors")
_LIKENESS = 0.88  # real training frames stay under 0.86, and unseen patterns are over 0.91


def is_blank(features: np.ndarray) -> np.ndarray:
    """(frames, feature) -> (frames,): whether the ConvNet sees one of the examples."""
    verdicts: np.ndarray = (unit(features) @ _examples().T).max(1) > _LIKENESS
    return verdicts


@cache
def _examples() -> np.ndarray:
    """Made by scripts/make_blank_features.py."""
    return safetensors.numpy.load_file(EXAMPLES_FILE)[CONVNET.version].astype(np.float32)
