"""A replica's partitions, and what to commit for them. It does no I/O of its own."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache

from reelcap.stream.attempts import Attempts
from reelcap.stream.checkpoints import MAX_DONE_CHARACTERS, Checkpoint
from reelcap.stream.dispatcher import Dispatcher, Handler
from reelcap.stream.health import Backlog, Status, Waits
from reelcap.stream.partitions import PartitionState
from reelcap.stream.pending import PendingRecord, State
from reelcap.stream.records import Message, Record
from reelcap.util import ranges

log = logging.getLogger(__name__)

_WATCH_SECONDS = 600
_SEEK_OFFSETS = 1000  # Fewer finished records than this are quicker to read past.


@dataclass(frozen=True)
class Limits:
    running: int  # Jobs that use the cores.
    window: int  # Records of one key that may begin before the first of them is committed.
    held_bytes: int


@dataclass
class Commit:
    """One transaction."""

    published: dict[int, list[PendingRecord]] = field(default_factory=dict)
    checkpoints: dict[int, Checkpoint] = field(default_factory=dict)
    is_urgent: bool = False  # Work is waiting for it.

    @property
    def messages(self) -> list[Message]:
        entries = (entry for each in self.published.values() for entry in each)
        return [reply for entry in entries for reply in entry.replies]


class InFlight:
    def __init__(
        self, handler: Handler, limits: Limits, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._limits, self._clock = limits, clock
        self._dispatcher = Dispatcher(handler, limits.running, limits.held_bytes // 2, clock)
        self._partitions: dict[int, PartitionState] = {}
        self._verified: dict[int, PartitionState] = {}  # Those known to agree with the broker.
        self.max_done_characters = MAX_DONE_CHARACTERS
        self._warn_once = cache(log.warning)

    def revoke_all_but(self, partitions: set[int]) -> None:
        """Cancels the work of all other partitions, since it can never be committed."""
        for number in self._partitions.keys() - partitions:
            self._partitions.pop(number).abandon()
            self._verified.pop(number, None)

    def invalidate_offsets(self) -> None:
        """Running jobs go on, but a partition takes, starts and commits nothing until `resume`."""
        self._verified.clear()

    def resume(self, number: int, committed: Checkpoint, is_ordered: bool) -> int | None:
        """Returns the offset from which to fetch."""
        fresh = PartitionState(committed, self._limits.window, is_ordered)
        partition = self._verified[number] = self._partitions.setdefault(number, fresh)
        partition.move_to(committed, is_ordered)
        return partition.next_offset

    def verified(self) -> set[int]:
        return set(self._verified)

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            partition = self._verified.get(record.partition)
            if partition and record.offset < (partition.read_until or 0):
                # The client fell back to the start. If the topic is new, so is its offset.
                self._warn_once("partition %d ends before its offset", record.partition)
                del self._verified[record.partition]
            elif partition:
                partition.add(record, self._clock())

    def advance(self, positions: Mapping[int, int]) -> dict[int, int]:
        """Takes how far each partition has been read, and returns offsets worth seeking to."""
        seeks = {}
        for number in positions.keys() & self._verified.keys():
            partition = self._verified[number]
            partition.advance(positions[number])
            if (offset := partition.next_offset or 0) > positions[number] + _SEEK_OFFSETS:
                seeks[number] = offset
        return seeks

    def count_unfinished(self, number: int, start: int, end: int) -> int:
        """An unverified partition counts none, since it will be fetched again."""
        partition = self._verified.get(number)
        return ranges.count_outside(partition.committed.done, start, end) if partition else 0

    def partitions_with_room(self) -> set[int]:
        """Each partition is sure of its share of the bytes, and may have any that others leave."""
        sizes = {n: each.size_bytes + each.reply_bytes for n, each in self._partitions.items()}
        limit = self._limits.held_bytes
        if sum(sizes.values()) >= limit:
            limit //= len(sizes)
        return {number for number in self._verified if sizes[number] < limit}

    def running(self) -> int:
        return sum(entry.job is not None for entry in self._dispatcher.slots)

    def collect(self) -> None:
        self._dispatcher.collect(self._partitions)

    def start_jobs(self, member: str, is_draining: bool = False) -> None:
        """Starts jobs only in partitions whose claim is committed, so that a crash is counted."""
        claimed = {n: each for n, each in self._verified.items() if each.attempts.member == member}
        self._dispatcher.start_jobs(claimed, is_draining)

    def next_commit(self, member: str, has_died: Callable[[str], bool], is_last: bool) -> Commit:
        """Gathers finished results, offsets and claims. The last commit gives the claims up."""
        commit = Commit()
        for number, partition in self._verified.items():
            published, done = partition.to_commit(self.max_done_characters)
            before = attempts = partition.attempts
            if before.member == member:
                attempts = before.released() if is_last else self._attempts_now(number)
            elif partition.pending and not is_last:
                attempts = before.claimed(member, bool(before.member) and has_died(before.member))
            attempts = attempts.without(_cleared(partition, done))
            if (checkpoint := Checkpoint(done, attempts)) != partition.committed:
                commit.published[number], commit.checkpoints[number] = published, checkpoint
                is_new = (attempts.member, attempts.alone) != (before.member, before.alone)
                commit.is_urgent |= is_new or not attempts.running <= before.running
        return commit

    def confirm(self, commit: Commit) -> None:
        for number, checkpoint in commit.checkpoints.items():
            self._verified[number].confirm(checkpoint, commit.published[number])

    def status(self) -> Status:
        dispatcher, partitions, waits = self._dispatcher, self._partitions.values(), Waits()
        dispatcher.parking.count(waits)
        dispatcher.slots.count(waits, self._clock())
        ready = sum(each.states[State.READY] for each in partitions)
        if isolation := dispatcher.isolation:
            record = isolation.suspect.record
            place = f"partition {record.partition}, offset {record.offset}"
            waits.add("suspect", f"{place} runs alone, to see if it causes crashes", max(1, ready))
        else:
            waits.add("slot", "every slot is taken", ready)
        left_out = sum(each.left_out for each in partitions)
        behind = sum(
            each.states[State.BLOCKED] + each.states[State.FINISHED] for each in partitions
        )
        waits.add("key", "an earlier record of the same key is unfinished", behind - left_out)
        waits.add("commit", "a commit's metadata cannot list more unfinished offsets", left_out)
        full = len(self._verified.keys() - self.partitions_with_room())
        waits.add("memory", "max_held_bytes is used up, so newer records are not yet read", full)
        held = sum(len(each.pending) for each in partitions)
        if held <= waits.counts["source"] + waits.counts["key"]:  # No replica could do any better.
            dispatcher.progress_at = self._clock()
        backlogs = {n: _backlog(each) for n, each in self._partitions.items() if each.pending}
        ahead = sum(end - start for each in partitions for start, end in each.committed.done[1:])
        return Status(dispatcher.parking.pauses(), backlogs, waits, ahead, dispatcher.progress_at)

    def _attempts_now(self, number: int) -> Attempts:
        partition, now = self._verified[number], self._clock()
        attempts, alone = partition.attempts, self._dispatcher.alone
        active = self._dispatcher.to_name(number)
        if partition.watched_since is None or not attempts.is_watched:
            partition.watched_since = now
        is_recent = now < partition.watched_since + _WATCH_SECONDS
        is_watched = attempts.is_watched and bool(is_recent or attempts.deaths)
        named = active if is_watched else attempts.running.intersection(active)
        state = {
            "is_watched": is_watched,
            "running": frozenset(named),
            "alone": alone.offset if alone and alone.record.partition == number else None,
        }
        return attempts.model_copy(update=state)


def _cleared(partition: PartitionState, done: ranges.Ranges) -> set[int]:
    return {
        offset
        for offset in [*partition.attempts.deaths, *partition.attempts.deaths_alone]
        if ranges.contains(done, offset)
        or (offset in partition.pending and partition.pending[offset].was_tried)
    }


def _backlog(partition: PartitionState) -> Backlog:
    oldest, held = next(iter(partition.pending.values())), len(partition.pending)
    return Backlog(held, partition.next_offset or 0, oldest.sent_at, oldest.fetched_at)
