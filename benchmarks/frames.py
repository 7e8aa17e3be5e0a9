"""Whole frames of a short clip, for a judge or a vision-language model to look at."""

import math
from pathlib import Path

import av
import numpy as np
from PIL.Image import Image

Window = tuple[float, float]  # a start and an end, in seconds from the first frame


def spaced_frames(path: Path, count: int, window: Window | None = None) -> list[Image]:
    """From the middle of each of `count` equal parts."""
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
    start, end = window or (0, math.inf)
    times = np.array([frame.time or 0 for frame in frames])
    first, last = np.searchsorted(times - times[0], [start, end])
    places = first + (np.arange(count) + 0.5) * (last - first) / count
    return [frames[min(int(place), len(frames) - 1)].to_image() for place in places]
