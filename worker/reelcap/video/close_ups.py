"""Cuts what moves out of the whole frame, so that the networks see a small figure large."""

import math
from collections.abc import Iterable

import numpy as np
from av import VideoFrame
from PIL import Image

from reelcap.video.blobs import Blob
from reelcap.video.comparison import CELLS
from reelcap.video.moments import Moment
from reelcap.video.pictures import PictureMaker, orientation

_MARGIN = 1.7  # A close-up is this many times its mover's size, since the surroundings tell too.
_MAX_ZOOM = 6
_LEAST_ZOOM = 1.6  # Below this, the whole picture does as well.
_PER_SHOT = 3
_MOST_STRENGTH = 10  # A stronger blob is no clearer.
_PAUSE_SECONDS = 2  # After a close-up, only a clearer view of the mover is worth one so soon.


def zoom_for(mover: Blob) -> float:
    zoom = min(_MAX_ZOOM, 1 / (_MARGIN * mover.size))
    return zoom if zoom >= _LEAST_ZOOM else 1


def clearness(mover: Blob | None) -> float:
    """A mover is seen best when it is large, distinct, and not cut off by the picture's edge."""
    if mover is None:
        return 0
    distinctness = mover.novelty**2 * min(mover.strength, _MOST_STRENGTH)
    return (
        mover.area * distinctness * (1 if min(*mover.low, *(1 - mover.high)) > 1 / CELLS else 0.3)
    )


def clearest(moments: Iterable[Moment]) -> list[Moment]:
    with_close_up = (moment for moment in moments if moment.close_up is not None)
    return sorted(with_close_up, key=lambda moment: -clearness(moment.mover))[:_PER_SHOT]


class CloseUpMaker:
    def __init__(self, side: int) -> None:
        self._side, self._maker = side, PictureMaker(side)
        self._last_seconds, self._last_clearness = -math.inf, 0.0

    def take(self, moment: Moment) -> None:
        """Gives the moment a close-up if it is worth one, and lets go of its frame."""
        frame, mover, moment.frame = moment.frame, moment.mover, None
        if mover is None:
            return
        if (zoom := zoom_for(mover)) == 1:
            moment.close_up = moment.samples[0].picture
            return
        is_due = moment.seconds >= self._last_seconds + _PAUSE_SECONDS
        if frame and (is_due or clearness(mover) > self._last_clearness):
            self._last_seconds, self._last_clearness = moment.seconds, clearness(mover)
            large = self._maker.picture(frame, math.ceil(zoom))
            box = _square_around(mover, frame) * len(large)
            size = (self._side, self._side)
            moment.close_up = np.asarray(Image.fromarray(large).resize(size, box=tuple(box)))


def _square_around(mover: Blob, frame: VideoFrame) -> np.ndarray:
    """-> (left, top, right, bottom), as shares. It is square in the frame itself."""
    pixels = np.array([frame.height, frame.width])[:: -1 if orientation(frame)[0] else 1]
    side = max(_MARGIN * ((mover.high - mover.low) * pixels).max(), pixels.min() / _MAX_ZOOM)
    sides = np.minimum(side / pixels, 1)
    corner = ((mover.low + mover.high - sides) / 2).clip(0, 1 - sides)
    return np.concatenate([corner[::-1], (corner + sides)[::-1]]).clip(0, 1)
