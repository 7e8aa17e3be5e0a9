"""One partition's pending records: which may start, and which may be committed.

Records of one key may run side by side, but commit in order. Those of different keys are
independent. With `is_ordered`, the whole partition counts as one key.
"""

import time
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Hashable, Iterable
from itertools import takewhile
from operator import attrgetter

from reelcap.stream.attempts import Attempts
from reelcap.stream.checkpoints import Checkpoint, done_text
from reelcap.stream.pending import PendingRecord, State
from reelcap.stream.records import Message, Record
from reelcap.util import ranges
from reelcap.util.ranges import Ranges

_offset = attrgetter("offset")


class PartitionState:
    def __init__(self, committed: Checkpoint, window: int, is_ordered: bool) -> None:
        self.committed, self._window, self._is_ordered = committed, window, is_ordered
        self.pending: dict[int, PendingRecord] = {}  # In the order of their offsets.
        self.ready: list[PendingRecord] = []  # Likewise.
        self.states = Counter[State]()
        self.size_bytes = self.reply_bytes = 0
        self.read_until = committed.offset
        self.left_out = 0  # Results that the last commit's metadata had no room for.
        self.watched_since: float | None = None
        self._gap_start = committed.offset  # No pending record stands for this or a later offset.
        self._by_key: dict[Hashable, list[PendingRecord]] = {}
        self._finished: set[PendingRecord] = set()

    @property
    def attempts(self) -> Attempts:
        return self.committed.attempts

    @property
    def next_offset(self) -> int | None:
        """Returns the offset to fetch next, or None for the partition's start."""
        if self.read_until is None:
            return None
        return ranges.first_outside(self.committed.done, self.read_until)

    @property
    def last_finished(self) -> int:
        return max(map(_offset, self._finished), default=-1)

    def add(self, record: Record, now: float) -> None:
        self.advance(record.offset)
        self.read_until = record.offset + 1
        if ranges.contains(self.committed.done, record.offset):
            return
        assert self._gap_start is not None
        offsets, self._gap_start = (self._gap_start, self.read_until), self.read_until
        age = max(0, time.time() - record.timestamp_ms / 1000) if record.timestamp_ms > 0 else 0
        entry = PendingRecord(record, self._key_of(record), offsets, now, now - age)
        self.pending[record.offset] = entry
        self.states[entry.state] += 1
        self.size_bytes += entry.size_bytes
        self._queue(entry)

    def advance(self, position: int) -> None:
        """All records before the position have been added."""
        if self.read_until is None:
            self._gap_start = position
        self.read_until = max(position, self.read_until or 0)

    def set_state(self, entry: PendingRecord, state: State) -> None:
        if entry.state is State.READY:
            del self.ready[bisect_left(self.ready, entry.offset, key=_offset)]
        if state is State.READY:
            insort(self.ready, entry, key=_offset)
        self.states[entry.state] -= 1
        self.states[state] += 1
        entry.state = state

    def is_next_of_key(self, entry: PendingRecord) -> bool:
        return entry is next(e for e in self._by_key[entry.key] if e.state is not State.FINISHED)

    def finish(self, entry: PendingRecord, replies: list[Message]) -> None:
        entry.replies = replies
        self.reply_bytes += entry.reply_bytes
        self._finished.add(entry)
        self.set_state(entry, State.FINISHED)
        self._unblock(entry.key)

    def to_commit(self, max_characters: int) -> tuple[list[PendingRecord], Ranges]:
        """Returns the results that can go out now, and all the offsets that are done after that."""
        keys = {entry.key for entry in self._finished}
        heads = (takewhile(self._finished.__contains__, self._by_key[key]) for key in keys)
        entries = sorted((entry for head in heads for entry in head), key=_offset)
        chosen, done = entries, self._done_with(entries)
        # Where there is no room for new ranges, old ones may still grow, and the first always may.
        for growing in (self._done_with([]), self._done_with([])[:1]):
            if not chosen or len(done_text(done)) <= max_characters:
                break
            chosen = _adjoining(entries, growing)
            done = self._done_with(chosen)
        self.left_out = len(entries) - len(chosen)
        return chosen, done

    def confirm(self, committed: Checkpoint, published: Iterable[PendingRecord]) -> None:
        self.committed = committed
        for entry in published:
            self._drop(entry)
            self._unblock(entry.key)

    def move_to(self, committed: Checkpoint, is_ordered: bool) -> None:
        """Follows the broker, where another replica may have worked, or an operator rewound."""
        if ranges.merged([*self.committed.done, *committed.done]) != committed.done:
            self.abandon()
            self.read_until = self._gap_start = committed.offset
        elif committed.offset is not None:
            self.advance(committed.offset)
        done = [e for e in self.pending.values() if ranges.contains(committed.done, e.offset)]
        self.confirm(committed, done)
        if is_ordered != self._is_ordered:
            self._is_ordered, self._by_key = is_ordered, {}
            for entry in self.pending.values():
                entry.key = self._key_of(entry.record)
                self._queue(entry)

    def abandon(self) -> None:
        for entry in list(self.pending.values()):
            self._drop(entry)

    def _key_of(self, record: Record) -> Hashable:
        return None if self._is_ordered else record.output_key

    def _done_with(self, entries: list[PendingRecord]) -> Ranges:
        if self.read_until is None:
            return ()
        left = set(entries)
        oldest = next((entry for entry in self.pending.values() if entry not in left), None)
        start = (0, oldest.offset if oldest else self.read_until)
        return ranges.merged([start, *self.committed.done, *(entry.offsets for entry in entries)])

    def _queue(self, entry: PendingRecord) -> None:
        queue = self._by_key.setdefault(entry.key, [])
        queue.append(entry)
        if len(queue) <= self._window:
            self._unblock(entry.key)

    def _unblock(self, key: Hashable) -> None:
        """A deletion runs apart from its key's other records, and none starts behind a retry."""
        is_first = True
        for entry in self._by_key.get(key, [])[: self._window]:
            if entry.state is State.FINISHED:
                continue
            if entry.state is State.BLOCKED and (is_first or not entry.record.is_deletion):
                self.set_state(entry, State.READY)
            if entry.record.is_deletion or entry.was_tried:
                return
            is_first = False

    def _drop(self, entry: PendingRecord) -> None:
        del self.pending[entry.offset]
        self._by_key[entry.key].remove(entry)
        if not self._by_key[entry.key]:
            del self._by_key[entry.key]
        self._finished.discard(entry)
        self.size_bytes -= entry.size_bytes
        self.reply_bytes -= entry.reply_bytes
        self.set_state(entry, State.DROPPED)
        if entry.job:
            entry.job.cancel()


def _adjoining(entries: list[PendingRecord], done: Ranges) -> list[PendingRecord]:
    """Keeps the entries that extend a range, unless an earlier one of their key is left out."""
    ends, keys_left_out, chosen = {end for _, end in done}, set(), []
    for entry in entries:
        start, end = entry.offsets
        if entry.key not in keys_left_out and (start in ends or entry.offset in ends):
            chosen.append(entry)
            ends.add(end)
        else:
            keys_left_out.add(entry.key)
    return chosen
