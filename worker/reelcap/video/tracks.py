"""Follows blobs from moment to moment. What travels is a mover; what flickers in place is not."""

import math
from collections import deque
from itertools import compress

import numpy as np

from reelcap.video.blobs import Blob
from reelcap.video.comparison import unshifted_shares
from reelcap.video.foreground import changed_cells
from reelcap.video.moments import Moment

LONGEST_REST_SECONDS = 30
_HIDDEN_SECONDS, _EARLY_HIDDEN_SECONDS = 1.5, 0.7  # for a mover, and for what may become one
_DOUBTFUL_SECONDS = 3  # Faint or swaying blobs carry a track this long, but leaves would for ever.
_STRONG, _NOVEL, _NOVEL_TO_EMPTY_VIEW = 2, 0.55, 0.7
_LEAST_SHARE_OF_BODY, _SHRINKAGE = 0.3, 0.9
_LEAST_SHARE_AT_REST = 0.15  # of its body's box, that still differs from the empty view
_MAX_HITS = 40

_REACH_IN_SIZES = 1.5
_LEAST_REACH, _LEAST_TRAVEL = 0.04, 0.06  # These are shares of the picture's side.
_LEAST_EXPLAINED = 0.8  # of the variance of its places, by a straight and even course
# A small blob is more easily chance, so it must be seen more often.
_HITS_BY_LEAST_AREA = {0.03: 2, 0.004: 3, 0.002: 4, 0.0: 5}


class Track:
    def __init__(self, moment: Moment, blob: Blob, empty_view: np.ndarray) -> None:
        self._empty_view, self._last = empty_view, blob
        self._strong_hits: deque[tuple[float, Blob]] = deque(maxlen=_MAX_HITS)
        self._body = blob  # This is its last blob that was more than a stirring hand or a speck.
        self._body_area, self._sure_seconds = blob.area, moment.seconds
        self._rested_seconds = -math.inf
        self.is_mover = False
        self.unmarked: deque[tuple[Moment, Blob]] = deque(maxlen=_MAX_HITS)
        self.since_seconds = moment.seconds  # The moments from here on are not yet marked.
        self._add(moment, blob)

    @property
    def is_moving(self) -> bool:
        """Tells whether its unmarked moments are part of an event."""
        is_sure = self._last_seconds - self._sure_seconds < _DOUBTFUL_SECONDS / 2
        return self.is_mover and is_sure and bool(self.unmarked)

    def follow(self, moment: Moment, blobs: list[Blob]) -> list[Blob]:
        """Takes the largest blob within reach and the pieces beside it. Returns the others."""
        main = next((blob for blob in blobs if self._reaches(blob)), None)
        if main is None:
            return blobs
        is_piece = [main.gap_to(blob) <= _LEAST_REACH + main.size / 3 for blob in blobs]
        self._add(moment, Blob.union(list(compress(blobs, is_piece))))
        return [blob for blob, taken in zip(blobs, is_piece, strict=True) if not taken]

    def _reaches(self, blob: Blob) -> bool:
        """A mover's pace is known, so it need not reach as far as the leaves beside its way."""
        size = min(self._last.size, blob.size)
        reach = max(size, self._step) if self.is_mover else _REACH_IN_SIZES * size
        return self._last.gap_to(blob) <= _LEAST_REACH + reach

    def is_alive(self, moment: Moment, previous: Moment) -> bool:
        """A mover that stops melts into the background, so it is sought against the empty view."""
        patience = _HIDDEN_SECONDS if self.is_mover else _EARLY_HIDDEN_SECONDS
        is_seen = previous.seconds - self._last_seconds <= patience * bool(self._strong_hits)
        doubtful_seconds = previous.seconds - self._sure_seconds
        if is_seen and doubtful_seconds <= _DOUBTFUL_SECONDS:
            return True
        if not self.is_mover or doubtful_seconds > LONGEST_REST_SECONDS:
            return False
        changed = changed_cells(moment, self._empty_view)[self._body.cells]
        if changed.mean() >= _LEAST_SHARE_AT_REST:
            self._rested_seconds = moment.seconds
        return previous.seconds - self._rested_seconds <= _EARLY_HIDDEN_SECONDS  # It sets off.

    def _add(self, moment: Moment, blob: Blob) -> None:
        self._step = float(np.abs(blob.centre - self._last.centre).max())
        self._last, self._last_seconds = blob, moment.seconds
        self.unmarked.append((moment, blob))
        if blob.area >= _LEAST_SHARE_OF_BODY * self._body_area:
            self._body, self._body_area = blob, max(blob.area, _SHRINKAGE * self._body_area)
        if blob.strength < _STRONG:
            return
        self._strong_hits.append((moment.seconds, blob))
        is_sure = blob.novelty >= _NOVEL
        if not self.is_mover and moment.knows_quiet and self._travels():
            # One that comes to stay is soon in the background, but was not in the empty view.
            shares = unshifted_shares(moment.grey, self._empty_view, [blob.cells])
            self.is_mover = is_sure = is_sure or next(shares) >= _NOVEL_TO_EMPTY_VIEW
        if is_sure:
            self._sure_seconds = moment.seconds

    def _travels(self) -> bool:
        """Looks at the latest hits, and then at ever more of them, for the sake of a slow mover."""
        hits = list(self._strong_hits)
        area = max(blob.area for _, blob in hits[-2:])
        count = next(n for least, n in _HITS_BY_LEAST_AREA.items() if area >= least)
        while count <= len(hits):
            times = np.array([seconds for seconds, _ in hits[-count:]])
            places = np.array([blob.centre for _, blob in hits[-count:]])
            times, places = times - times.mean(), places - places.mean(0)
            speed = np.linalg.norm(times @ places) / max(times @ times, 1e-9)
            is_straight = speed**2 * (times @ times) >= _LEAST_EXPLAINED * np.square(places).sum()
            if is_straight and speed * np.ptp(times) >= _LEAST_TRAVEL:
                return True
            count *= 2
        return False
