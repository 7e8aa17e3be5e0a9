"""Groups samples into moments, at most about three a second, in which activity is looked for."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice, repeat

import numpy as np
from av import VideoFrame

from reelcap.video.blobs import Blob
from reelcap.video.comparison import grey, structure
from reelcap.video.cuts import Change, changes
from reelcap.video.sampling import Sample

_LEAST_SECONDS = 0.3
_MAX_PICTURES = 10  # in a moment, which bounds memory at any frame rate
_SHARE_OF_HOLD = 1 / 30  # Moments lengthen while a frame is held, so that hours of it cost little.
_KEPT_PIXELS_PER_SECOND = 1920 * 1080 / 0.7  # of the whole frames that wait for a close-up
_LEAST_KEPT_SECONDS = 0.7


@dataclass(eq=False)
class Moment:
    """Its first sample stands for it. Each stage fills in its own fields."""

    samples: list[Sample]
    change: Change  # from the moment before
    grey: np.ndarray
    structure: np.ndarray
    frame: VideoFrame | None  # Only some moments keep theirs, and not for long.

    # background.py sets these.
    is_steady: bool = False  # It looks as it did a few seconds before.
    starts_view: bool = False
    background: np.ndarray | None = None  # There is none unless the camera stands still.
    recent_change: np.ndarray | None = None
    deviation: np.ndarray | None = None

    # foreground.py sets these.
    knows_quiet: bool = False  # Its view has been quiet, or soon will be.
    thresholds: np.ndarray | None = None  # A cell's deviation stands out above this.
    blobs: list[Blob] = field(default_factory=list)

    # events.py sets these.
    is_event: bool = False
    mover: Blob | None = None
    close_up: np.ndarray | None = None

    @property
    def seconds(self) -> float:
        return self.samples[0].time_seconds


def moments(samples: Iterable[Sample]) -> Iterator[Moment]:
    moment, picture = None, None
    shown_since, next_kept_seconds = 0.0, -math.inf
    for sample, change in changes(samples):
        seconds, frame, bare = sample.time_seconds, sample.frame, replace(sample, frame=None)
        is_held, picture = sample.picture is picture, sample.picture
        shown_since = shown_since if is_held else seconds
        if moment:
            least_seconds = max(_LEAST_SECONDS, _SHARE_OF_HOLD * (seconds - shown_since))
            has_room = is_held or (change is Change.NONE and len(moment.samples) < _MAX_PICTURES)
            if has_room and seconds - moment.seconds < least_seconds:
                moment.samples.append(bare)
                continue
            yield moment
        if frame and seconds >= next_kept_seconds:
            pause_seconds = frame.width * frame.height / _KEPT_PIXELS_PER_SECOND
            next_kept_seconds = seconds + max(_LEAST_KEPT_SECONDS, pause_seconds)
        else:
            frame = None
        in_grey = grey(picture)
        moment = Moment([bare], change, in_grey, structure(in_grey), frame)
    if moment:
        yield moment


def windows(
    moments: Iterable[Moment], before: int, after: int
) -> Iterator[tuple[list[Moment], int]]:
    """Gives each moment's neighbours, and its own place among them."""
    window: deque[Moment | None] = deque([None] * (before + after), before + 1 + after)
    for moment in chain(moments, repeat(None, after)):
        window.append(moment)
        if window[before]:
            yield [each for each in window if each], sum(map(bool, islice(window, before)))
