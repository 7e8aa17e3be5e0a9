"""Which records run now, and what may be committed. It does no I/O of its own."""

import logging
import random
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Protocol

from reelcap.errors import BadClip, ErrorCode, ServiceCrashed, ServiceDown
from reelcap.jobs import Job
from reelcap.messages import Result
from reelcap.outages import Outage, backoff_seconds
from reelcap.stream.attempts import DEATHS_BEFORE_BLAME
from reelcap.stream.health import Backlog
from reelcap.stream.lanes import Checkpoint, Lane, Slot
from reelcap.stream.records import Message, Record, failure_of

log = logging.getLogger(__name__)

_CRASHES_BEFORE_SUSPICION = 2
_SUSPECT_SPREAD_SECONDS = 15


class Handler(Protocol):
    def start(self, record: Record) -> Job[Result] | Job[None]: ...

    def replies(self, record: Record, result: Result | None) -> list[Message]: ...


@dataclass(frozen=True)
class Limits:
    running: int  # jobs; beyond it, each partition still runs its oldest record
    window: int  # records held per partition
    held_bytes: int


@dataclass
class Commit:
    """One transaction."""

    messages: list[Message] = field(default_factory=list)
    checkpoints: dict[int, Checkpoint] = field(default_factory=dict)
    is_urgent: bool = False  # work is waiting for it


class InFlight:
    def __init__(
        self, handler: Handler, limits: Limits, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._handler, self._limits, self._clock = handler, limits, clock
        self._lanes: dict[int, Lane] = {}
        self._trusted: dict[int, Lane] = {}  # those known to agree with the broker
        self.poll_records = max(1, limits.window // 2)
        self._alone: Slot | None = None  # the suspect that runs, or is about to
        self._outage = Outage("going on again")
        self._warn_once = cache(log.warning)

    def keep_only(self, partitions: set[int]) -> None:
        """Cancels the work of all others; it can never be committed."""
        for partition in self._lanes.keys() - partitions:
            self._lanes.pop(partition).abandon()
            self._trusted.pop(partition, None)

    def doubt_all(self) -> None:
        """Running jobs go on, but a partition takes, starts and commits nothing until `resume`."""
        self._trusted.clear()

    def resume(self, partition: int, committed: Checkpoint) -> int | None:
        """Returns the offset from which to fetch."""
        lane = self._trusted[partition] = self._lanes.setdefault(partition, Lane(committed))
        lane.move_to(committed)
        return lane.next_offset

    def trusted(self) -> set[int]:
        return set(self._trusted)

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            lane = self._trusted.get(record.partition)
            if lane and record.offset < (lane.next_offset or 0):
                # The client fell back to the start. If the topic is new, so is its offset.
                self._warn_once("partition %d ends before its offset", record.partition)
                del self._trusted[record.partition]
            elif lane:
                lane.add(record)

    def with_room(self) -> set[int]:
        """The partitions that can take one more poll's records."""
        is_full = sum(lane.size_bytes for lane in self._lanes.values()) >= self._limits.held_bytes
        most = 0 if is_full else self._limits.window - self.poll_records
        return {partition for partition, lane in self._trusted.items() if len(lane.slots) <= most}

    def running(self) -> int:
        return sum(slot.job is not None for _, slot in self._slots())

    def backlogs(self) -> dict[int, Backlog]:
        return {partition: lane.backlog() for partition, lane in self._lanes.items() if lane.slots}

    def setbacks(self) -> list[ServiceDown]:
        """What records wait for. One whose retry is well into its video waits no more."""
        return [
            slot.last_setback
            for _, slot in self._slots()
            if slot.last_setback
            and slot.replies is None
            and not (slot.job and slot.job.position_seconds)
        ]

    def collect(self) -> None:
        """Takes the outcomes of jobs that have ended. A bug in one is raised here."""
        for lane, slot in self._slots():
            if (job := slot.job) and job.outcome.done():
                slot.job = None
                try:
                    lane.finish(slot, self._handler.replies(slot.record, job.outcome.result()))
                except ServiceDown as error:
                    self._set_back(lane, slot, error)
                if slot is self._alone:
                    self._alone = None
        if not any(slot.setbacks and slot.replies is None for _, slot in self._slots()):
            self._outage.end()

    def start_jobs(self, member: str) -> None:
        """Only in partitions whose claim is committed, so that a crash here is counted."""
        lanes = [
            lane for lane in self._trusted.values() if lane.committed.attempts.member == member
        ]
        for lane in lanes:
            if lane.committed.attempts.deaths_alone >= DEATHS_BEFORE_BLAME and lane.slots:
                self._blame(lane, lane.slots[0], "the worker", lane.committed.attempts.deaths_alone)
        if self._start_suspect(lanes):
            return
        queues = [(lane, list(self._ready(lane))) for lane in lanes]
        for lane, queue in queues:
            if queue and not any(slot.job for slot in lane.slots):
                self._start(queue.pop(0))
        # In turns, so that no partition takes all the room.
        by_turn = [(turn, slot) for _, queue in queues for turn, slot in enumerate(queue)]
        by_turn.sort(key=lambda pair: pair[0])
        for _, slot in by_turn[: max(0, self._limits.running - self.running())]:
            self._start(slot)

    def next_commit(self, member: str, has_died: Callable[[str], bool], is_last: bool) -> Commit:
        """Finished results with their offsets, and claims. The last commit gives the claims up."""
        commit = Commit()
        for partition, lane in self._trusted.items():
            offset, attempts = lane.committed.offset, lane.committed.attempts
            if finished := lane.finished_prefix():
                commit.messages += [reply for slot in finished for reply in slot.replies or []]
                offset, attempts = finished[-1].record.offset + 1, attempts.advanced()
            elif lane.slots and attempts.member != member and not is_last:
                offset = lane.slots[0].record.offset
                is_dead = not attempts.one_death_matters or has_died(attempts.member)
                attempts = attempts.claimed(member, is_dead, offset + self._limits.window)
                commit.is_urgent = True
            if attempts.member == member:
                is_alone = self._alone is not None and self._alone in lane.slots
                attempts = attempts.model_copy(update={"is_alone": is_alone})
                attempts = attempts.released() if is_last else attempts
            if (checkpoint := Checkpoint(offset, attempts)) != lane.committed:
                commit.checkpoints[partition] = checkpoint
        return commit

    def confirm(self, commit: Commit) -> None:
        for partition, checkpoint in commit.checkpoints.items():
            self._trusted[partition].move_to(checkpoint)

    def _slots(self) -> Iterator[tuple[Lane, Slot]]:
        return ((lane, slot) for lane in self._lanes.values() for slot in lane.slots)

    def _start(self, slot: Slot) -> None:
        slot.job = self._handler.start(slot.record)

    def _ready(self, lane: Lane) -> Iterator[Slot]:
        """In order, up to a suspect. After a setback, one record tries for its partition."""
        for slot in lane.unfinished():
            if _is_suspect(lane, slot):
                return
            if not slot.job and slot.retry_at <= self._clock():
                yield slot
            if slot.setbacks:
                return

    def _start_suspect(self, lanes: list[Lane]) -> bool:
        """True while all else must wait, so that a crash can have only one cause."""
        if not any(slot is self._alone for _, slot in self._slots()):
            oldest = [(lane, slot) for lane in lanes for slot in lane.unfinished()[:1]]
            suspects = [
                slot
                for lane, slot in oldest
                if _is_suspect(lane, slot) and slot.retry_at <= self._clock()
            ]
            self._alone = suspects[0] if suspects and not self.running() else None
            if suspects:
                return True
        marked = [lane for lane in lanes if lane.committed.attempts.is_alone]
        if self._alone and not self._alone.job and [m.slots[0] for m in marked] == [self._alone]:
            self._start(self._alone)
        return bool(self._alone or marked)

    def _set_back(self, lane: Lane, slot: Slot, error: ServiceDown) -> None:
        slot.setbacks, slot.last_setback = slot.setbacks + 1, error
        slot.retry_at = self._clock() + backoff_seconds(slot.setbacks)
        self._outage.report(f"paused: {error}")
        if isinstance(error, ServiceCrashed):
            slot.crashes = slot.crashes + 1 if error.input_checksum == slot.crash_checksum else 1
            slot.crash_checksum = error.input_checksum
            # Other replicas share Triton, and their suspects must not keep running beside ours.
            slot.retry_at += random.uniform(0, _SUSPECT_SPREAD_SECONDS) * (slot.crashes > 1)
            if slot.crashes >= _CRASHES_BEFORE_SUSPICION + DEATHS_BEFORE_BLAME:
                self._blame(lane, slot, "Triton", DEATHS_BEFORE_BLAME)

    def _blame(self, lane: Lane, slot: Slot, victim: str, deaths: int) -> None:
        if slot.replies is None:
            problem = f"{victim} went down {deaths} times while running nothing but this clip"
            failure = failure_of(slot.record, BadClip(ErrorCode.CRASH_LOOP, problem, deaths))
            lane.finish(slot, self._handler.replies(slot.record, failure))


def _is_suspect(lane: Lane, slot: Slot) -> bool:
    return (
        slot.crashes >= _CRASHES_BEFORE_SUSPICION
        or slot.record.offset < lane.committed.attempts.suspect_until
    )
