"""Folds a clip's samples into shots, and each shot into bounded chunks. Runs in a decoder."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby, islice

import numpy as np

from reelcap.bundles.encoders import MAX_CHUNK_FRAMES
from reelcap.video.close_ups import clearest, zoom_for
from reelcap.video.cuts import Change
from reelcap.video.events import marked_moments
from reelcap.video.foreground import changed_cells
from reelcap.video.frame_selection import select_frames, thin_evenly
from reelcap.video.moments import Moment
from reelcap.video.protocol import FrameChunk, Shot
from reelcap.video.sampling import Sample, Sampler

SHORT_CLIP_SECONDS = 30  # Only a sure cut or an event divides a shorter clip.
_SHORTEST_SHOT_SECONDS = 0.6
_LONGEST_SHOT_SECONDS, _LONGEST_EVENT_SHOT_SECONDS = 30, 60  # A quiet shot has no limit.
_REARRANGED_SHARE = 0.03  # of a still camera's picture
_USUAL_SCENE_SECONDS = 15
_QUIET_IMPORTANCE = 0.02
_CLOSE_UP_WEIGHT = 3  # against 1 for the whole picture

_Step = tuple[Moment, Sample]


class _Cutter:
    """Gives each sample, in order, its shot."""

    def __init__(self, is_long: bool, bound_seconds: float) -> None:
        self.is_long, self._bound_seconds = is_long, bound_seconds
        self.shots = self._views = 0
        self._shot, self._is_still = Shot(-math.inf), False
        self._due_seconds = self._previous_seconds = -math.inf
        self._first_picture: np.ndarray | None = None
        self._background: np.ndarray | None = None

    def __call__(self, step: _Step) -> Shot:
        moment, sample = step
        was_still, self._is_still = self._is_still, moment.background is not None
        is_cut = moment.starts_view and sample is moment.samples[0]
        self._views += is_cut or self._is_still != was_still
        if (start := self._next_start(moment, sample)) is not None:
            self._shot = Shot(start, self._views, moment.is_event)
            self._first_picture, self._background = sample.picture, moment.background
            longest = _LONGEST_EVENT_SHOT_SECONDS if moment.is_event else _LONGEST_SHOT_SECONDS
            self._due_seconds = start + longest
            self.shots += 1
        self._previous_seconds = sample.time_seconds
        return self._shot

    def _next_start(self, moment: Moment, sample: Sample) -> float | None:
        seconds, start = sample.time_seconds, self._shot.start_seconds
        if not self.shots or moment.is_event != self._shot.is_event:
            return seconds
        if sample.picture is self._first_picture:  # A held frame is encoded once, however long.
            return None
        is_first = sample is moment.samples[0]
        if is_first and seconds - start >= _SHORTEST_SHOT_SECONDS and self._is_cut(moment):
            return seconds
        if seconds >= (bound := start + self._bound_seconds):
            return bound if self._previous_seconds < bound else seconds
        if seconds >= self._due_seconds:
            self.is_long = True  # whatever the header said
            if not self._is_quiet(moment):
                return seconds
            self._due_seconds = seconds + _LONGEST_SHOT_SECONDS
        return None

    def _is_cut(self, moment: Moment) -> bool:
        if moment.starts_view or moment.is_event:
            return moment.starts_view
        # In a long clip a false cut costs little, since shots are joined into scenes later.
        is_sudden = moment.change is Change.CUT or (moment.change is Change.SUDDEN and self.is_long)
        return is_sudden and not self._is_quiet(moment)

    def _is_quiet(self, moment: Moment) -> bool:
        """Tells whether a still camera sees what it saw when the shot began."""
        if moment.is_event or moment.background is None or self._background is None:
            return False
        return bool(changed_cells(moment, self._background).mean() < _REARRANGED_SHARE)


def chunks(sampler: Sampler, every_sample: bool) -> Iterator[FrameChunk]:
    cutter = _Cutter(sampler.lasts(SHORT_CLIP_SECONDS), sampler.sampling.max_shot_seconds)
    marked = marked_moments(sampler.samples(), sampler.sampling.side, cutter.is_long)
    steps = ((moment, sample) for moment in marked for sample in moment.samples)
    for shot, its_steps in groupby(steps, cutter):
        seen = _Seen()
        samples = seen.noting(its_steps)
        if every_sample:
            while batch := [sample.picture for sample in islice(samples, MAX_CHUNK_FRAMES)]:
                yield FrameChunk(shot, np.stack(batch), np.ones(len(batch), np.float32))
        else:
            candidates = thin_evenly(samples)
            importance = 1 if _is_whole_clip(cutter) else seen.importance(shot)
            chosen = select_frames(*candidates, importance * sampler.sampling.detail)
            yield FrameChunk(shot, *chosen)
        if seen.clearest and (seen.is_mover_small or not _is_whole_clip(cutter)):
            pictures = np.stack([m.close_up for m in seen.clearest if m.close_up is not None])
            weight = _CLOSE_UP_WEIGHT * seen.samples / len(pictures)
            yield FrameChunk(shot, pictures, np.full(len(pictures), weight, np.float32))


def _is_whole_clip(cutter: _Cutter) -> bool:
    return cutter.shots == 1 and not cutter.is_long


class _Seen:
    """Notes what a shot's samples held, as they pass."""

    def __init__(self) -> None:
        self.samples = 0
        self.clearest: list[Moment] = []
        self._first_seconds, self._last_seconds = math.inf, 0.0

    def noting(self, steps: Iterable[_Step]) -> Iterator[Sample]:
        for moment, sample in steps:
            self.samples += 1
            self._first_seconds = min(self._first_seconds, sample.time_seconds)
            self._last_seconds = sample.time_seconds
            if moment.close_up is not None and sample is moment.samples[0]:
                self.clearest = clearest([*self.clearest, moment])
            yield sample

    @property
    def is_mover_small(self) -> bool:
        return all(moment.mover and zoom_for(moment.mover) > 1 for moment in self.clearest)

    def importance(self, shot: Shot) -> float:
        """A brief shot is a small part of its scene, and only a quiet one outlasts the limit."""
        seconds = self._last_seconds - self._first_seconds
        if seconds > _LONGEST_SHOT_SECONDS and not shot.is_event:
            return _QUIET_IMPORTANCE
        return min(1, seconds / _USUAL_SCENE_SECONDS)
