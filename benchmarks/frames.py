"""Whole frames of a short clip, for a judge or a vision-language model to look at."""

from pathlib import Path

import av
import numpy as np
from PIL.Image import Image


def spaced_frames(path: Path, count: int) -> list[Image]:
    """From the middle of each of `count` equal parts."""
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
    return [frames[int(at)].to_image() for at in (np.arange(count) + 0.5) * len(frames) / count]
