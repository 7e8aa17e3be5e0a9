"""Compares two grey pictures block by block, so that a change of light counts for nothing."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

_SIDE, _CELL = 192, 3
CELLS = _SIDE // _CELL  # along each side of a picture
# These are likenesses. Unrelated pictures stay under 0.1.
SAME_VIEW, SAME_PICTURE = 0.25, 0.8
_LIKENESS_BLOCK_CELLS, _LIGHT_BLOCK_PIXELS = 8, 16
_FULL_TEXTURE = 15  # This is a block's standard deviation, in levels of 255.
_ALIKE_CORRELATION = 0.7
_MOST_GAIN = 3.0
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_PATCH, _LONGEST_SWAY_PIXELS = 2 * _CELL, 4
_SHAKE_SHARE = 0.25  # of the contrast around a pixel, which is what a shift of half a pixel makes


def grey(picture: np.ndarray) -> np.ndarray:
    """(side, side, 3) -> a square of a fixed size, uint8."""
    luma = (picture.reshape(-1, 3).astype(np.float32) @ _LUMA + 0.5).astype(np.uint8)
    luma = luma.reshape(picture.shape[:2])
    return luma if len(luma) == _SIDE else np.asarray(Image.fromarray(luma).resize((_SIDE, _SIDE)))


def structure(grey_picture: np.ndarray) -> np.ndarray:
    """-> (blocks, cells): each block less its mean, in cells so that noise averages out."""
    return _centred_blocks(_in_cells(grey_picture), _LIKENESS_BLOCK_CELLS)


def likeness(first: np.ndarray, second: np.ndarray, in_both: bool = False) -> float:
    """Takes two structures, and gives the share of their texture that lies in matching blocks.

    With `in_both`, a block that is flat in one counts for nothing, as when a car crosses a road.
    """
    energies = _dot(first, first), _dot(second, second)
    texture = np.minimum(*energies) if in_both else np.maximum(*energies)
    weights = np.minimum(texture / (_FULL_TEXTURE**2 * first.shape[1]), 1)
    is_alike = _dot(first, second) > _ALIKE_CORRELATION * np.sqrt(energies[0] * energies[1])
    return 1 - float(weights[~is_alike].sum() / (weights.sum() + 1))  # Flat pictures are alike.


def deviation(picture: np.ndarray, background: np.ndarray) -> np.ndarray:
    """-> (CELLS, CELLS): the levels of difference that neither light nor a tremor explains.

    Light is taken to be a gain and an offset in each block, which least squares finds.
    """
    side = _LIGHT_BLOCK_PIXELS
    seen, expected = _centred_blocks(picture, side), _centred_blocks(background, side)
    prior = side**2  # It holds the gain of a flat block at 1.
    gains = (_dot(seen, expected) + prior) / (_dot(expected, expected) + prior)
    residual = np.abs(seen - gains.clip(1 / _MOST_GAIN, _MOST_GAIN)[:, None] * expected)
    count = _SIDE // side
    residual = residual.reshape(count, count, side, side).swapaxes(1, 2).reshape(_SIDE, _SIDE)
    # A figure skews its block's fit, which must not count against the pixels beside it.
    residual = np.minimum(residual, _distance(picture, background))
    contrast = dilated(background) - ~dilated(~background)
    return _in_cells(np.maximum(residual - np.float32(_SHAKE_SHARE) * contrast, 0))


def unshifted_shares(
    picture: np.ndarray, background: np.ndarray, boxes: Sequence[tuple[slice, ...]]
) -> Iterator[float]:
    """Gives for each box of cells the share of its difference that no small shift explains.

    A leaf in the wind is a piece of the background out of place, and a newcomer is not. Each patch
    takes the shift that fits it best.
    """
    if not boxes:
        return
    sparse = np.s_[::8, ::8]
    gain = np.median((picture[sparse] + 1.0) / (background[sparse] + 1.0))
    lit = np.minimum(background * np.float32(gain), 255).astype(np.uint8)
    reach = _LONGEST_SWAY_PIXELS
    shifted = sliding_window_view(np.pad(lit, reach, "edge"), picture.shape)
    for box in boxes:
        rows, columns = (slice(s.start // 2 * _PATCH, (s.stop + 1) // 2 * _PATCH) for s in box)
        errors = _distance(shifted[..., rows, columns], picture[rows, columns])
        shifts = (2 * reach + 1) ** 2
        by_rows = errors.reshape(shifts, -1, _PATCH, errors.shape[-1]).sum(2, np.float32)
        by_patch = np.einsum("ijk->ij", by_rows.reshape(shifts, -1, _PATCH))
        in_place = by_patch[shifts // 2]
        # Each patch weighs as much as it differs, so that the noise of the others does not count.
        yield float(in_place @ by_patch.min(0) / (in_place @ in_place + 1))


def dilated(values: np.ndarray) -> np.ndarray:
    """Gives the greatest of each value and its eight neighbours."""
    for _ in range(2):
        spread = values.copy(order="K")
        np.maximum(spread[1:], values[:-1], out=spread[1:])
        np.maximum(spread[:-1], values[1:], out=spread[:-1])
        values = spread.T
    return values


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(first, second) - np.minimum(first, second))


def _in_cells(picture: np.ndarray) -> np.ndarray:
    """Gives each cell's mean. Adding slices is several times as quick as a sum along axes."""
    rows = np.add(picture[0::_CELL], picture[1::_CELL], dtype=np.float32) + picture[2::_CELL]
    return np.asarray((rows[:, 0::_CELL] + rows[:, 1::_CELL] + rows[:, 2::_CELL]) / _CELL**2)


def _centred_blocks(picture: np.ndarray, side: int) -> np.ndarray:
    count = len(picture) // side
    blocks = picture.reshape(count, side, count, side).swapaxes(1, 2).astype(np.float32, order="C")
    rows = blocks.reshape(count**2, side**2)
    rows -= np.einsum("ij->i", rows)[:, None] / side**2
    return rows


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij,ij->i", first, second))
