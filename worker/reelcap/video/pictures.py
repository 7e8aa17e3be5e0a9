"""A decoded frame as the ConvNet sees it: upright, without black bars, square and small.

Training uses this code too. A change to its output needs new versions in bundles/encoders.py.
"""

from fractions import Fraction
from functools import cache

import numpy as np
from av import VideoFrame
from av.filter import Graph
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter

_HDR_CURVES = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
# These are H.273's numbers. The scaler knows RGB, BT.709, FCC, BT.601, SMPTE 240M and BT.2020.
_UNSPECIFIED_MATRIX, _BT2020_MATRIX = 2, 9
_SCALABLE_MATRICES = {0, 1, _UNSPECIFIED_MATRIX, 4, 5, 6, 7, _BT2020_MATRIX}
_BLACK_LEVEL = 24  # of 255; compression leaves bars a little above zero
_STRAY_SHARE = 0.02  # of a row of a bar may be lit
# These are shares of a picture's side.
_THINNEST_BAR = 1 / 48
_WIDEST_BAR = 3 / 8  # A phone video inside a cinema frame leaves bars this wide.
_BAR_MISMATCH = 1 / 32


class PictureMaker:
    """Keeps FFmpeg's scalers, whose set-up costs more than a frame, for a whole clip."""

    def __init__(self, side: int, crop_bars: bool = True) -> None:
        self._side, self._crop_bars = side, crop_bars
        self._whole, self._enlarged = VideoReformatter(), VideoReformatter()

    def picture(self, frame: VideoFrame, zoom: int = 1) -> np.ndarray:
        """-> (zoom * side, zoom * side, 3), uint8. It shows the same at any zoom."""
        side = self._side
        if frame.colorspace not in _SCALABLE_MATRICES:  # A player takes the usual one instead.
            is_wide = frame.color_primaries == ColorPrimaries.BT2020
            frame.colorspace = _BT2020_MATRIX if is_wide else _UNSPECIFIED_MATRIX
        picture = _scale(self._whole, frame, side, side)
        black = _BLACK_LEVEL << 8 * (picture.itemsize - 1)
        lit = picture[..., 1] > black  # green carries most of the brightness
        bars = (_bar_width(lit), _bar_width(lit.T)) if self._crop_bars else (0, 0)
        if any(bars) or zoom > 1:
            # Scale again so that the content alone has the right size, and lose no detail.
            top, left = (zoom * round(bar * side / (side - 2 * bar)) for bar in bars)
            side *= zoom
            picture = _scale(self._enlarged, frame, side + 2 * left, side + 2 * top)
            picture = picture[top : top + side, left : left + side]
        is_transposed, x_step, y_step = orientation(frame)
        picture = picture.transpose(1, 0, 2) if is_transposed else picture
        picture = np.ascontiguousarray(picture[::y_step, ::x_step])
        return _tone_mapped(picture, frame) if frame.color_trc in _HDR_CURVES else picture


def orientation(frame: VideoFrame) -> tuple[bool, int, int]:
    """How a player turns or mirrors it: whether to swap the axes, then each one's direction."""
    # `frame.side_data` would make a cycle, which keeps a large frame until the collector runs.
    side_data = SideDataContainer(_without_profile(frame))  # type: ignore[call-arg]
    if (matrix := side_data.get("DISPLAYMATRIX")) is None:
        return False, 1, 1
    x_to_x, x_to_y, _, y_to_x, y_to_y = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    is_transposed = abs(x_to_y) > abs(x_to_x)
    to_x, to_y = (y_to_x, x_to_y) if is_transposed else (x_to_x, y_to_y)
    return is_transposed, -1 if to_x < 0 else 1, -1 if to_y < 0 else 1


def _without_profile(frame: VideoFrame) -> VideoFrame:
    """PyAV frees the name of a PNG's ICC profile twice, and crashes, if `side_data` is read."""
    if frame.format.name.startswith(("yuv", "nv")):  # It comes from no PNG.
        return frame
    graph = Graph()
    graph.threads = 1
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)
    )
    remover = graph.add("sidedata", "mode=delete:type=ICC_PROFILE")
    graph.link_nodes(source, remover, graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull()


def _tone_mapped(picture: np.ndarray, frame: VideoFrame) -> np.ndarray:
    small = VideoFrame.from_ndarray(picture, "rgb48le")
    small.color_trc, small.color_primaries = frame.color_trc, frame.color_primaries
    mapped = _tone_mapper(frame.color_trc, frame.color_primaries).reformat(
        small,
        format="rgb24",
        dst_color_trc=ColorTrc.BT709,
        dst_color_primaries=ColorPrimaries.BT709,
        threads=1,
    )
    return mapped.to_ndarray()


@cache
def _tone_mapper(curve: int, primaries: int) -> VideoReformatter:
    """Keeps one mapper for each kind of HDR, since its table takes seconds to build."""
    return VideoReformatter()


def _scale(scaler: VideoReformatter, frame: VideoFrame, width: int, height: int) -> np.ndarray:
    """-> (height, width, 3): uint16 for HDR, which tone mapping would band, else uint8."""
    has_alpha = frame.format.has_palette or any(c.is_alpha for c in frame.format.components)
    layout = "rgb48le" if frame.color_trc in _HDR_CURVES else "rgba" if has_alpha else "rgb24"
    fields = 2 if frame.interlaced_frame else 1  # FFmpeg scales them apart, keeping the comb
    scaled = scaler.reformat(
        frame, width, height * fields, layout, interpolation="BICUBIC", threads=1
    )
    pixels: np.ndarray = scaled.to_ndarray()
    if fields == 2:
        pixels = pixels[0::2] // 2 + pixels[1::2] // 2
    if layout == "rgba":  # a player shows black where it is transparent, whatever is stored there
        pixels = (pixels[..., :3] * (pixels[..., 3:] / 255)).astype(np.uint8)
    return pixels


def _bar_width(lit: np.ndarray) -> int:
    """Counts the rows of a black bar. Unlike shadows, bars match and end in a straight edge."""
    if np.count_nonzero(lit[0]) > _STRAY_SHARE * lit.shape[1]:  # as in most frames
        return 0
    lit_share = np.count_nonzero(lit, axis=1) / lit.shape[1]
    content = np.flatnonzero(lit_share > _STRAY_SHARE)
    if not len(content):
        return 0
    first, last = int(content[0]), int(content[-1])
    bar, other_bar = sorted([first, len(lit) - 1 - last])
    is_mismatched = (other_bar - bar) / len(lit) > _BAR_MISMATCH
    if is_mismatched or not _THINNEST_BAR <= bar / len(lit) <= _WIDEST_BAR:
        return 0
    return bar if max(lit_share[first + 1], lit_share[last - 1]) > 0.4 else 0
