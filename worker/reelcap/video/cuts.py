"""Finds where the picture changes suddenly from one sample to the next. Runs in a decoder."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto

import numpy as np

from reelcap.util.pictures import colour_grid
from reelcap.video.comparison import SAME_PICTURE, SAME_VIEW, grey, likeness, structure
from reelcap.video.sampling import Sample

# These are mean differences between colour grids, in levels of 255.
_LEAST_LEVELS, _CUT_LEVELS, _SURE_LEVELS = 8, 20, 30
# These are Hellinger distances between colour histograms, which movement hardly changes.
_LEAST_DISTANCE, _SURE_DISTANCE = 0.25, 0.5


class Change(Enum):
    NONE = auto()
    SUDDEN = auto()  # It may be a new slide, a dissolve, or only a quick movement.
    CUT = auto()


def changes(samples: Iterable[Sample]) -> Iterator[tuple[Sample, Change]]:
    """Gives each sample with its change from the one before. A change of light is none."""
    previous = grid = histogram = None
    levels = distance = 0.0
    for sample in samples:
        picture, change = sample.picture, Change.NONE
        if picture is previous:  # A held frame may be sampled for hours.
            levels = distance = 0.0
            yield sample, change
            continue
        new_grid, new_histogram = colour_grid(picture), _root_histogram(picture)
        if previous is not None:
            last_levels, levels = levels, float(np.abs(new_grid - grid).mean())
            last_distance, distance = distance, float(np.linalg.norm(new_histogram - histogram))
            is_sudden = levels > min(_SURE_LEVELS, 2 * last_levels)
            is_cut = distance > min(_SURE_DISTANCE, max(_LEAST_DISTANCE, 2 * last_distance))
            is_cut |= levels > max(_CUT_LEVELS, 5 * last_levels)  # as between grey pictures
            if levels > _LEAST_LEVELS and (is_sudden or is_cut):
                alike = likeness(structure(grey(previous)), structure(grey(picture)))
                if alike < SAME_PICTURE:
                    change = Change.CUT if is_cut and alike < SAME_VIEW else Change.SUDDEN
        previous, grid, histogram = picture, new_grid, new_histogram
        yield sample, change


def _root_histogram(picture: np.ndarray) -> np.ndarray:
    """It is scaled so that the Euclidean distance between two is their Hellinger distance."""
    red, green, blue = (picture[1::3, 1::3, channel] >> 5 for channel in range(3))
    counts = np.bincount((red.astype(np.uint16) << 6 | green << 3 | blue).ravel(), minlength=512)
    return np.asarray(np.sqrt(counts / (2 * red.size)))
