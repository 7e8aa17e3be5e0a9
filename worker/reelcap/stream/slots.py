"""The jobs at work, and how they share the replica's slots and cores."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from reelcap.pipeline.scheduler import TEACHER
from reelcap.stream.health import Waits
from reelcap.stream.pending import PendingRecord, State

_JOBS_PER_SLOT = 16  # This bounds the threads of jobs that hold no slot.
_BRIEF_WAIT_SECONDS = 0.1  # A job keeps its slot through a download as quick as this.
_SLOW_SECONDS = 10  # A video that is read for so long is a long one, whatever its header says.
_HELD_SECONDS, _FREE_SECONDS = 3, 1  # Long videos get this share of a replica that is never idle.


@dataclass
class _Progress:
    steps: int = 0
    reading_since: float = math.inf


class Slots:
    """A job that waits, or works on a long video, gives up its slot."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._active: dict[PendingRecord, _Progress] = {}
        self._held_since = math.inf

    def __iter__(self) -> Iterator[PendingRecord]:
        return iter([entry for entry in self._active if entry.state is State.ACTIVE])

    def add(self, entry: PendingRecord) -> None:
        self._active[entry] = _Progress()

    def refresh(self, now: float) -> bool:
        """Forgets the jobs that have ended, and tells whether any other has made progress."""
        self._active = {entry: self._active[entry] for entry in self}
        has_moved = False
        for entry, progress in self._active.items():
            if job := entry.job:
                has_moved, progress.steps = has_moved or job.steps != progress.steps, job.steps
                if job.position_seconds:
                    progress.reading_since = min(progress.reading_since, now)
        return has_moved

    def room(self, now: float) -> int:
        # The teacher's queue has a bound of its own, and must not crowd other clips out.
        threads = _JOBS_PER_SLOT * self._size - sum(not _is_with_teacher(each) for each in self)
        return min(self._size - self._taken(now), threads)

    def share_cores(self, now: float, hold_all_but: PendingRecord | None) -> None:
        """Holds long videos while short clips run, or every job while a suspect does."""
        if not self._taken(now) or now > self._held_since + _HELD_SECONDS + _FREE_SECONDS:
            self._held_since = math.inf
        else:
            self._held_since = min(self._held_since, now)
        holds_long = self._held_since <= now < self._held_since + _HELD_SECONDS
        for entry in self:
            if job := entry.job:
                is_held = entry is not hold_all_but if hold_all_but else holds_long and job.is_long
                job.may_run.clear() if is_held else job.may_run.set()

    def count(self, waits: Waits, now: float) -> None:
        for entry in self:
            if entry.job and (wait := entry.job.wait) and now > wait.since + _BRIEF_WAIT_SECONDS:
                waits.add(wait.cause, wait.reason, 1)

    def _taken(self, now: float) -> int:
        return sum(self._holds_slot(entry, now) for entry in self)

    def _holds_slot(self, entry: PendingRecord, now: float) -> bool:
        if (job := entry.job) is None:
            return True
        if (wait := job.wait) and now > wait.since + _BRIEF_WAIT_SECONDS:
            return False
        return not job.is_long and now < self._active[entry].reading_since + _SLOW_SECONDS


def _is_with_teacher(entry: PendingRecord) -> bool:
    return bool(entry.job and (wait := entry.job.wait) and wait.cause == TEACHER)
