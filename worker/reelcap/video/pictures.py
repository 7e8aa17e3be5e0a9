"""A decoded frame as the ConvNet sees it: upright, without black bars, square and small.

Training uses this code too. A change to its output needs a new FEATURE_VERSION.
"""

import numpy as np
from av import VideoFrame
from av.video.reformatter import VideoReformatter

from reelcap.bundle import FRAME_SIDE

_BLACK_LEVEL = 24  # of 255; compression leaves bars a little above zero
_THINNEST_BAR = FRAME_SIDE // 40
_WIDEST_BAR = FRAME_SIDE * 3 // 8  # a phone video inside a cinema frame
_BAR_MISMATCH = FRAME_SIDE // 32


class PictureMaker:
    """Keeps FFmpeg's scalers, whose set-up costs more than a frame, for a whole clip."""

    def __init__(self) -> None:
        self._whole, self._enlarged = VideoReformatter(), VideoReformatter()

    def picture(self, frame: VideoFrame) -> np.ndarray:
        """-> (side, side, 3), uint8."""
        picture = _scale(self._whole, frame, FRAME_SIDE, FRAME_SIDE)
        lit = picture[..., 1] > _BLACK_LEVEL  # green carries most of the brightness
        bar_rows, bar_columns = _bar_width(lit), _bar_width(lit.T)
        if bar_rows or bar_columns:
            # Scale again so that the content alone has the right size, and lose no detail.
            top, left = _enlarged_bar(bar_rows), _enlarged_bar(bar_columns)
            picture = _scale(self._enlarged, frame, FRAME_SIDE + 2 * left, FRAME_SIDE + 2 * top)
            picture = picture[top : top + FRAME_SIDE, left : left + FRAME_SIDE]
        return np.ascontiguousarray(np.rot90(picture, quarter_turns(frame)))


def quarter_turns(frame: VideoFrame) -> int:
    """Anticlockwise, to show the frame upright."""
    return round(frame.rotation / 90) % 4


def _scale(scaler: VideoReformatter, frame: VideoFrame, width: int, height: int) -> np.ndarray:
    scaled = scaler.reformat(frame, width, height, "rgb24", interpolation="BICUBIC", threads=1)
    return scaled.to_ndarray()


def _bar_width(lit: np.ndarray) -> int:
    """Rows of black bar at each end. Bars match, and end in a straight edge; shadows do not."""
    lit_share = np.count_nonzero(lit, axis=1) / lit.shape[1]
    content = np.flatnonzero(lit_share > 0.02)
    if not len(content):
        return 0
    first, last = int(content[0]), int(content[-1])
    bar, other_bar = sorted([first, len(lit) - 1 - last])
    if not _THINNEST_BAR <= bar <= _WIDEST_BAR or other_bar - bar > _BAR_MISMATCH:
        return 0
    return bar if max(lit_share[first + 1], lit_share[last - 1]) > 0.4 else 0


def _enlarged_bar(bar: int) -> int:
    return round(bar * FRAME_SIDE / (FRAME_SIDE - 2 * bar))
