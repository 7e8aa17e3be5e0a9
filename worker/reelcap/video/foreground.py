"""Finds the blobs that stand out from a fixed camera's background.

Each cell has a threshold from its own usual deviation, which blinds it to noise, leaves, water and
a burnt-in clock.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import takewhile
from statistics import median

import numpy as np

from reelcap.video.blobs import Blob, find_blobs
from reelcap.video.comparison import deviation, dilated, unshifted_shares
from reelcap.video.moments import Moment, windows

# These are in moments.
_HISTORY, _LOOKAHEAD, _REFRESH = 120, 12, 8  # for a cell's usual deviation
_LEAST_HISTORY = _CLUTTER_HISTORY = 16

_USUAL_QUANTILE = 0.7
_TIMES_USUAL = 3
_LEAST_LEVELS_BY_BRIGHTNESS = (40, 120), (2.5, 4)  # Figures are faint at night.
_SWAY_SHARE = 0.35  # of a blob that no shift explains, below which it is the background swaying
_FEW_BLOBS, _TIMES_CLUTTER = 4, 1.6

_CHANGING_LEVELS = 8
# A view is quiet after this many moments in which no more than this share of it changes.
_CALM_MOMENTS, _CALM_SHARE = 4, 0.02
_RESTLESS_MOMENTS, _RESTLESS_SHARE = 30, 0.25  # This allows for wind and rain, in a long clip.


def with_foreground(moments: Iterable[Moment], is_long: bool) -> Iterator[Moment]:
    return _without_clutter(_with_blobs(_with_quiet(moments, is_long)))


def changed_cells(moment: Moment, earlier_view: np.ndarray) -> np.ndarray:
    """-> (cells, cells): where a still camera now sees something else than it did."""
    assert moment.thresholds is not None
    return deviation(moment.grey, earlier_view) > moment.thresholds


def _with_quiet(moments: Iterable[Moment], is_long: bool) -> Iterator[Moment]:
    """An event needs quiet to stand out from, which a talk or a match on a tripod never has."""
    calm = restless = 0
    for moment in moments:
        if moment.starts_view or moment.background is None:
            calm = restless = 0
        elif moment.recent_change is not None:
            share = float(np.mean(moment.recent_change > _CHANGING_LEVELS))
            calm += share <= _CALM_SHARE
            restless += share <= _RESTLESS_SHARE and moment.is_steady and is_long
        moment.knows_quiet = calm >= _CALM_MOMENTS or restless >= _RESTLESS_MOMENTS
        yield moment


def _with_blobs(moments: Iterable[Moment]) -> Iterator[Moment]:
    history: deque[Moment] = deque(maxlen=_HISTORY)
    usual, age = np.zeros(0), 0
    for (moment, *later), _ in windows(moments, 0, _LOOKAHEAD):
        if moment.starts_view or moment.deviation is None:
            history.clear()
        if moment.deviation is not None:
            coming = list(takewhile(lambda each: not each.starts_view, later))
            moment.knows_quiet |= any(each.knows_quiet for each in coming)
            if not history or age == _REFRESH:
                usual, age = _usual_deviation(history, [moment, *coming]), 0
            history.append(moment)
            age += 1
            # A shower or a coarse key frame raises the deviation everywhere at once.
            everywhere = _quantile(moment.deviation.ravel())
            least = np.interp(moment.grey[::8, ::8].mean(), *_LEAST_LEVELS_BY_BRIGHTNESS)
            moment.thresholds = float(least) + _TIMES_USUAL * np.maximum(usual, everywhere)
            blobs = find_blobs(moment.deviation / moment.thresholds)
            moment.blobs = _without_sway(moment, blobs) if moment.knows_quiet else blobs
        yield moment


def _usual_deviation(past: Iterable[Moment], coming: list[Moment]) -> np.ndarray:
    """It leaves out the past events where it can, or a long one would hide its own end."""
    quiet = [moment for moment in past if not moment.is_event]
    known = [*(quiet if len(quiet) >= _LEAST_HISTORY else past), *coming]
    return dilated(_quantile([each.deviation for each in known if each.deviation is not None]))


def _without_sway(moment: Moment, blobs: list[Blob]) -> list[Blob]:
    assert moment.background is not None
    shares = unshifted_shares(moment.grey, moment.background, [blob.cells for blob in blobs])
    judged = (replace(blob, novelty=share) for blob, share in zip(blobs, shares, strict=True))
    return [blob for blob in judged if blob.novelty > _SWAY_SHARE]


def _without_clutter(moments: Iterable[Moment]) -> Iterator[Moment]:
    """Rain and snow are seldom in any one cell, but always in several. A blob must outdo them."""
    recent: deque[float] = deque(maxlen=_CLUTTER_HISTORY)
    for moment in moments:
        strengths = sorted((blob.strength for blob in moment.blobs), reverse=True)
        recent.append(max(strengths[_FEW_BLOBS:], default=0))
        if (clutter := _TIMES_CLUTTER * median(recent)) > 1:
            above = (blob for blob in moment.blobs if blob.strength > clutter)
            moment.blobs = [replace(blob, strength=blob.strength / clutter) for blob in above]
        yield moment


def _quantile(values: np.ndarray | list[np.ndarray]) -> np.ndarray:
    """Works along the first axis."""
    ordered = np.sort(np.ascontiguousarray(np.moveaxis(np.asarray(values), 0, -1)))
    return ordered[..., int(_USUAL_QUANTILE * len(values))]
