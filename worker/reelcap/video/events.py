"""Marks the moments in which something moves before a fixed camera. Runs in a decoder."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from reelcap.video.background import with_backgrounds
from reelcap.video.close_ups import CloseUpMaker, clearness
from reelcap.video.foreground import with_foreground
from reelcap.video.moments import Moment, moments
from reelcap.video.sampling import Sample
from reelcap.video.tracks import LONGEST_REST_SECONDS, Track

_BRIEF_QUIET_SECONDS = 1.9  # Quiet that is no longer than this joins the event beside it.
_PENDING_SECONDS = LONGEST_REST_SECONDS + _BRIEF_QUIET_SECONDS
_MAX_PENDING = 128
_CLOSE_UP_DELAY = 6  # In this many moments, most movers are known to be movers.


def marked_moments(samples: Iterable[Sample], side: int, is_long: bool) -> Iterator[Moment]:
    """Each moment is held back for as long as a later one may make it part of an event."""
    pending: deque[Moment] = deque()
    tracks: list[Track] = []
    close_ups = CloseUpMaker(side)
    for moment in with_foreground(with_backgrounds(moments(samples)), is_long):
        pending.append(moment)
        if moment.starts_view:
            _extend_to_end(pending, len(pending) - 1, moment.seconds)
        is_broken = moment.starts_view or moment.background is None
        tracks = _followed([] if is_broken else tracks, pending)
        if len(pending) > _CLOSE_UP_DELAY:
            close_ups.take(pending[-1 - _CLOSE_UP_DELAY])
        while len(pending) > _CLOSE_UP_DELAY and (
            len(pending) > _MAX_PENDING or pending[1].seconds < moment.seconds - _PENDING_SECONDS
        ):
            yield pending.popleft()
    if pending:
        _extend_to_end(pending, len(pending), pending[-1].seconds)
    for moment in pending:
        close_ups.take(moment)
        yield moment


def _followed(tracks: list[Track], pending: deque[Moment]) -> list[Track]:
    """Takes the tracks on to the latest moment. Each blob that is left over starts one."""
    moment = pending[-1]
    tracks, blobs = [track for track in tracks if track.is_alive(moment, pending[-2])], moment.blobs
    for track in sorted(tracks, key=lambda track: not track.is_mover):  # Movers choose first.
        blobs = track.follow(moment, blobs)
        if track.is_moving:
            _mark(pending, track)
    return tracks + [Track(moment, blob, _empty_view(pending)) for blob in blobs]


def _empty_view(pending: deque[Moment]) -> np.ndarray:
    earlier = list(pending)[-3::-1]  # The moment just before may already show a part of the mover.
    return next((m for m in earlier if not (m.is_event or m.blobs)), pending[0]).grey


def _mark(pending: deque[Moment], track: Track) -> None:
    first = next(n for n, moment in enumerate(pending) if moment.seconds >= track.since_seconds)
    quiet = _quiet_before(pending, first)
    is_brief = pending[first].seconds - pending[quiet].seconds <= _BRIEF_QUIET_SECONDS
    _fill(pending, quiet if is_brief else first, len(pending))
    while track.unmarked:
        moment, blob = track.unmarked.pop()
        if clearness(blob) > clearness(moment.mover):
            moment.mover = blob
    track.since_seconds = pending[-1].seconds


def _extend_to_end(pending: deque[Moment], end: int, end_seconds: float) -> None:
    """Lets an event that ends shortly before its view does last to the end."""
    quiet = _quiet_before(pending, end - 1)
    follows_event = quiet > 0 and not pending[quiet].starts_view
    if follows_event and end_seconds - pending[quiet].seconds <= _BRIEF_QUIET_SECONDS:
        _fill(pending, quiet, end)


def _quiet_before(pending: deque[Moment], place: int) -> int:
    """Goes back from that place to the end of an event, or the start of the view."""
    while place > 0 and not (pending[place].starts_view or pending[place - 1].is_event):
        place -= 1
    return place


def _fill(pending: deque[Moment], start: int, end: int) -> None:
    for place in range(start, end):
        pending[place].is_event = True
