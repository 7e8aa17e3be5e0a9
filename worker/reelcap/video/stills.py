"""Pictures of a clip at given times, for people to look at. Runs in a decoder."""

from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np

from reelcap.video.protocol import Sampling, StillsRequest
from reelcap.video.sampling import Sampler

_SEEK_SECONDS = 10  # to a nearer time, decoding on is quicker


def stills(
    open_sampler: Callable[[Sampling], Sampler], request: StillsRequest
) -> Iterator[np.ndarray]:
    """The first sample from each time on, or the clip's last. Times ascend."""
    waiting = list(request.times_seconds)
    while waiting:
        # With an end, since the whole video may be past the limit on length.
        with closing(open_sampler(Sampling(request.side, waiting[0], waiting[-1] + 1))) as sampler:
            last = None
            for last in sampler.samples(crop_bars=False):
                while waiting and waiting[0] <= last.time_seconds:
                    del waiting[0]
                    yield last.picture
                if not waiting or waiting[0] > last.time_seconds + _SEEK_SECONDS:
                    break
            else:
                yield from [last.picture] * len(waiting) if last else []
                return
