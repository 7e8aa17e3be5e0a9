"""Measures the ConvNet's activations on training clips, for models/int8.py.

python -m scripts.calibrate_int8 msrvtt/train/clips
"""

import random
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from reelcap.models.clip import ConvNet
from reelcap.models.int8 import CALIBRATION_FILE, calibrate
from reelcap.video.chunks import Sampling
from reelcap.video.sampling import Sampler

CLIPS = 160


def first_picture(path: Path) -> np.ndarray:
    with path.open("rb") as file, closing(Sampler(file, Sampling(), 3600, id)) as sampler:
        return next(sampler.samples()).picture


if __name__ == "__main__":
    clips = random.Random(0).sample(sorted(Path(sys.argv[1]).iterdir()), CLIPS)
    frames = torch.tensor(np.stack([first_picture(path) for path in clips]))
    safetensors.torch.save_file(calibrate(ConvNet().eval(), frames), CALIBRATION_FILE)
