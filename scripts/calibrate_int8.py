"""Measures an encoder's activations on training clips, for models/int8.py.

python -m scripts.calibrate_int8 clip-rn50-192-1 msrvtt/train/clips
"""

import random
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from reelcap.bundles.encoders import ENCODERS
from reelcap.models.int8 import calibrate
from reelcap.models.loading import load_encoder
from reelcap.video.protocol import Sampling
from reelcap.video.sampling import Sampler

CLIPS = 160


def first_picture(path: Path, side: int) -> np.ndarray:
    with path.open("rb") as file, closing(Sampler(file, Sampling(side), 3600, id)) as sampler:
        return next(sampler.samples()).picture


if __name__ == "__main__":
    encoder = ENCODERS[sys.argv[1]]
    clips = random.Random(0).sample(sorted(Path(sys.argv[2]).iterdir()), CLIPS)
    frames = torch.tensor(np.stack([first_picture(path, encoder.side) for path in clips]))
    safetensors.torch.save_file(calibrate(load_encoder(encoder), frames), encoder.int8_calibration)
