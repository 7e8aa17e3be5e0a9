"""A coarse summary of a square picture, by which pictures are compared."""

import numpy as np

_GRID_SIDE = 8


def colour_grid(picture: np.ndarray) -> np.ndarray:
    """Mean colours on a coarse grid, which small movements hardly change."""
    cell = len(picture) // 4 // _GRID_SIDE
    every_fourth = slice(2, 4 * cell * _GRID_SIDE, 4)
    pixels = picture[every_fourth].reshape(_GRID_SIDE, cell, -1, 3).sum(1, np.uint16)
    cells = pixels[:, every_fourth].reshape(_GRID_SIDE, _GRID_SIDE, cell, 3).astype(np.float32)
    colours: np.ndarray = np.einsum("ijkl->ijl", cells).ravel() / cell**2
    return colours
