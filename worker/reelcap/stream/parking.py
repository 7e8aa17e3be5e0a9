"""Records that wait to be tried again. They hold no slot and no thread."""

import heapq
import itertools
import random
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from reelcap.errors import Postponed, ReelcapError, ServiceDown
from reelcap.stream.health import Waits
from reelcap.stream.pending import PendingRecord, State
from reelcap.util.outages import backoff_seconds

_RELEASE_SECONDS, _PROBE_SECONDS = 0.1, 1.0
_WAKINGS_PER_SECOND = 100  # Many sleepers sleep for longer, or their retries would fill the cores.


@dataclass(eq=False)
class _Queue:
    """Holds records that met the same obstacle. One at a time goes to see if it is still there."""

    error: Postponed | ServiceDown
    entries: deque[PendingRecord] = field(default_factory=deque)
    refusals: int = 0  # In a row; with none, the obstacle seems to have gone.
    due_at: float = 0.0
    credit: int = 0  # Records that may go at once. Each success earns two.


class Parking:
    def __init__(self) -> None:
        self._sleepers: list[tuple[float, int, PendingRecord, ReelcapError]] = []  # A heap.
        self._tickets = itertools.count()
        self._queues: dict[str, _Queue] = {}
        self._released: dict[PendingRecord, _Queue] = {}

    def sleep(self, entry: PendingRecord, error: ReelcapError, until: float) -> None:
        self.note_passed(entry)
        error.__traceback__ = error.__context__ = error.__cause__ = None  # They hold whole blocks.
        until += random.uniform(0, len(self._sleepers) / _WAKINGS_PER_SECOND)
        heapq.heappush(self._sleepers, (until, next(self._tickets), entry, error))

    def enqueue(self, entry: PendingRecord, error: Postponed | ServiceDown, now: float) -> None:
        """A record that is refused again goes to the back, since the next may need less room."""
        queue = self._queues.setdefault(str(error), _Queue(error))
        queue.entries.append(entry)
        if self._released.pop(entry, None) is queue or not queue.refusals:
            queue.refusals, queue.credit = queue.refusals + 1, 0
            longest_seconds = 5 if isinstance(error, ServiceDown) else _PROBE_SECONDS
            queue.due_at = now + backoff_seconds(queue.refusals, longest_seconds)

    def note_passed(self, entry: PendingRecord) -> None:
        """The record has got past whatever it was queued for."""
        if queue := self._released.pop(entry, None):
            queue.refusals, queue.due_at, queue.credit = 0, 0.0, queue.credit + 2

    def due(self, now: float) -> Iterator[PendingRecord]:
        while self._sleepers and self._sleepers[0][0] <= now:
            if (entry := heapq.heappop(self._sleepers)[2]).state is State.PARKED:
                yield entry
        self._released = {e: q for e, q in self._released.items() if e.state is not State.DROPPED}
        for message, queue in list(self._queues.items()):
            if now >= queue.due_at:
                queue.credit = max(1, queue.credit)
            yield from self._release(queue, now)
            if not queue.entries and queue not in self._released.values():
                del self._queues[message]

    def pauses(self) -> list[ServiceDown]:
        errors = [queue.error for queue in self._queues.values() if queue.refusals]
        sleeping = [error for *_, entry, error in self._sleepers if entry.state is State.PARKED]
        return [error for error in [*errors, *sleeping] if isinstance(error, ServiceDown)]

    def count(self, waits: Waits) -> None:
        for queue in self._queues.values():
            waits.add(_cause_of(queue.error), str(queue.error), len(queue.entries))
        sleeping = (error for *_, entry, error in self._sleepers if entry.state is State.PARKED)
        for (cause, reason), count in Counter((_cause_of(e), str(e)) for e in sleeping).items():
            waits.add(cause, reason, count)

    def _release(self, queue: _Queue, now: float) -> Iterator[PendingRecord]:
        while queue.entries and (queue.credit or queue.entries[0].state is State.DROPPED):
            if (entry := queue.entries.popleft()).state is State.PARKED:
                queue.credit -= 1
                queue.due_at = now + (_PROBE_SECONDS if queue.refusals else _RELEASE_SECONDS)
                self._released[entry] = queue
                yield entry


def _cause_of(error: ReelcapError) -> str:
    if isinstance(error, Postponed):
        return error.resource
    return "service" if isinstance(error, ServiceDown) else "source"
