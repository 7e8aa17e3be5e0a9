"""Compares two grey pictures block by block, so that a change of light counts for nothing."""

import numpy as np
from PIL import Image

SIDE = 192
# These are likenesses. Unrelated pictures stay under 0.1.
SAME_VIEW, SAME_PICTURE = 0.25, 0.8
_BLOCK = 16
_LEAST_TEXTURE = 3.0  # This is a block's standard deviation, in levels of 255.
_ALIKE_CORRELATION = 0.7


def grey(picture: np.ndarray) -> np.ndarray:
    """(side, side, 3) -> (SIDE, SIDE), uint8."""
    return np.asarray(Image.fromarray(picture).convert("L").resize((SIDE, SIDE)))


def structure(grey_picture: np.ndarray) -> np.ndarray:
    """-> (blocks, pixels): each block less its mean, at a third of the size to lose the noise."""
    small = np.asarray(Image.fromarray(grey_picture).reduce(3))
    return _centred_blocks(small, _BLOCK // 2)


def likeness(first: np.ndarray, second: np.ndarray) -> float:
    """Takes two structures, and gives the share of their textured blocks that match."""
    energies = _dot(first, first), _dot(second, second)
    is_textured = np.maximum(*energies) > _LEAST_TEXTURE**2 * first.shape[1]
    is_alike = _dot(first, second) > _ALIKE_CORRELATION * np.sqrt(energies[0] * energies[1])
    return float(is_alike[is_textured].mean()) if is_textured.any() else 1.0


def _centred_blocks(picture: np.ndarray, side: int) -> np.ndarray:
    count = len(picture) // side
    blocks = picture.reshape(count, side, count, side).swapaxes(1, 2).astype(np.float32, order="C")
    rows = blocks.reshape(count**2, side**2)
    return np.asarray(rows - rows.mean(1, keepdims=True))


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij,ij->i", first, second))
