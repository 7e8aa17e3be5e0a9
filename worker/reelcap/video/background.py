"""Tells when the camera stands still, and estimates what it would see with nothing passing.

The background is a running median, centred in time. It follows a step or a ramp at once, so a
lamp, a key frame or a nudge of the camera leaves nothing behind.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from reelcap.video.comparison import SAME_VIEW, deviation, dilated, likeness, structure
from reelcap.video.cuts import Change
from reelcap.video.moments import Moment, windows

# These are in moments.
_TAP = 8  # The median takes five, this far apart.
_NEAR = 3

_STEADY_LIKENESS, _RETURN_LIKENESS = 0.6, 0.35
_LEAST_STEADY_SHARE = 0.25  # of the moments around, since a large figure hides the view at times


def with_backgrounds(moments: Iterable[Moment]) -> Iterator[Moment]:
    for window, place in windows(_with_steadiness(moments), 2 * _TAP, 2 * _TAP):
        moment = window[place]
        if sum(each.is_steady for each in window) >= _LEAST_STEADY_SHARE * len(window):
            taps = np.clip(place + _TAP * np.arange(-2, 3), 0, len(window) - 1)
            moment.background = _median_of_five(*(window[tap].grey for tap in taps))
            # Where figures linger the median holds ghosts, which differ from it but never change.
            later = min(place + _NEAR, len(window) - 1)
            changing = np.minimum(_recent_change(window, place), _recent_change(window, later))
            moment.deviation = np.minimum(deviation(moment.grey, moment.background), changing)
            moment.deviation[[0, -1]] = moment.deviation[:, [0, -1]] = (
                0  # A tremor shows new edges.
            )
            if likeness(moment.structure, structure(moment.background), in_both=True) < SAME_VIEW:
                moment.deviation[:] = 0  # The camera itself has begun to move.
        else:
            moment.frame = None
        if moment.background is None:
            moment.starts_view = moment.change is Change.CUT
        elif moment.change is not Change.NONE:
            moment.starts_view = not _view_returns(window, place)
        yield moment


def _view_returns(window: list[Moment], place: int) -> bool:
    """A large figure can look like a cut, but what was seen before it is seen after it too."""
    before, after = window[:place][::-_NEAR], window[place::_NEAR]
    return any(
        likeness(a.structure, b.structure) >= _RETURN_LIKENESS for a in before for b in after
    )


def _with_steadiness(moments: Iterable[Moment]) -> Iterator[Moment]:
    for window, place in windows(moments, _TAP, 0):
        moment = window[place]
        alike = likeness(window[0].structure, moment.structure, in_both=True)
        moment.is_steady = alike >= _STEADY_LIKENESS and place > _NEAR
        yield moment


def _recent_change(window: list[Moment], place: int) -> np.ndarray:
    moment = window[place]
    if moment.recent_change is None:
        moment.recent_change = dilated(deviation(moment.grey, window[max(0, place - _NEAR)].grey))
    return moment.recent_change


def _median_of_five(*pictures: np.ndarray) -> np.ndarray:
    """This network of comparisons is far quicker than a sort."""
    a, b, c, d, e = pictures
    low = np.maximum(np.minimum(a, b), np.minimum(c, d))
    high = np.minimum(np.maximum(a, b), np.maximum(c, d))
    return np.asarray(np.maximum(np.minimum(low, high), np.minimum(np.maximum(low, high), e)))
