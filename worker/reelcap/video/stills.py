"""Takes pictures at given times, and decodes only what those need. Runs in a decoder."""

from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np

from reelcap.video.pictures import PictureMaker
from reelcap.video.protocol import Sampling, StillsRequest
from reelcap.video.sampling import Sampler

_SEEK_SECONDS = 20  # To a nearer time, reading on without decoding is quicker.


def stills(
    open_sampler: Callable[[Sampling], Sampler], request: StillsRequest
) -> Iterator[np.ndarray]:
    """Yields a picture for each time, unless nothing can be decoded there."""
    maker, times = PictureMaker(request.side, crop_bars=False), np.array(request.times_seconds)
    for run in np.split(times, 1 + np.flatnonzero(np.diff(times) > _SEEK_SECONDS)):
        if len(run):
            sampling = Sampling(request.side, float(run[0]), keyframes_only=True)
            with closing(open_sampler(sampling)) as sampler:
                for _, frame in sampler.frames_at(run.tolist(), request.slack_seconds):
                    yield maker.picture(frame)
