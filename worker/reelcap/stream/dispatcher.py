"""Starts jobs for ready records, and reacts to how each ends."""

import math
import random
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from reelcap.errors import BadClip, ErrorCode, Postponed, ServiceCrashed, ServiceDown, TryAgain
from reelcap.messages import Result
from reelcap.pipeline.retries import Retries
from reelcap.stream.attempts import DEATHS_BEFORE_BLAME, DEATHS_BEFORE_SUSPICION, MAX_NAMED
from reelcap.stream.parking import Parking
from reelcap.stream.partitions import PartitionState
from reelcap.stream.pending import PendingRecord, State
from reelcap.stream.records import Message, Record, failure_of
from reelcap.stream.slots import Slots
from reelcap.util.jobs import Job
from reelcap.util.outages import backoff_seconds

_BACKLOG_SECONDS = 2  # Records that have waited so long for a slot are a backlog.
_TRITON_PAUSE_SECONDS = 0.5
_COSTLY_SECONDS, _LONGEST_SLEEP_SECONDS = 0.5, 100
_SETTLE_SECONDS = 2  # Other jobs get this long to end or be held, before a suspect starts.
_ALONE_SECONDS = 5  # It is four times as long after each death, so that a late crash is found too.
_SUSPECT_SPREAD_SECONDS = 15

Partitions = Mapping[int, PartitionState]


class Handler(Protocol):
    def start(self, record: Record, retries: Retries) -> Job[Result] | Job[None]: ...

    def replies(self, record: Record, result: Result | None) -> list[Message]: ...


@dataclass
class _Isolation:
    suspect: PendingRecord
    starts_at: float
    ends_at: float = math.inf


class Dispatcher:
    def __init__(
        self, handler: Handler, slots: int, max_reply_bytes: int, clock: Callable[[], float]
    ) -> None:
        self._handler, self._max_reply_bytes, self._clock = handler, max_reply_bytes, clock
        self.slots, self.parking = Slots(slots), Parking()
        self.isolation: _Isolation | None = None
        self.progress_at = clock()
        self._paused_until = 0.0
        self._is_newests_turn = False

    @property
    def alone(self) -> PendingRecord | None:
        """The suspect that a commit should name as the only record at work."""
        if (isolation := self.isolation) is None:
            return None
        has_company = any(entry.job and entry is not isolation.suspect for entry in self.slots)
        return None if has_company and self._clock() < isolation.starts_at else isolation.suspect

    def to_name(self, number: int) -> list[int]:
        """Returns the offsets in a partition that run, or that wait only to be named."""
        suspect = self.isolation.suspect if self.isolation else None
        entries = [entry for entry in self.slots if entry.job or suspect in (None, entry)]
        entries.sort(key=_is_waiting)  # If not all can be named, these are the least to blame.
        return [entry.offset for entry in entries if entry.record.partition == number][:MAX_NAMED]

    def collect(self, partitions: Partitions) -> None:
        """Takes the outcomes of jobs that have ended. A bug in one is raised here."""
        now = self._clock()
        for entry in self.slots:
            if entry.job and entry.job.outcome.done():
                self._end(partitions[entry.record.partition], entry, entry.job)
            elif entry.job and (entry.job.position_seconds or entry.job.is_long):
                self.parking.note_passed(entry)
        if self.slots.refresh(now):
            self.progress_at = now
        for entry in self.parking.due(now):
            partitions[entry.record.partition].set_state(entry, State.READY)
        isolation = self.isolation
        if isolation and (isolation.suspect.state is not State.ACTIVE or now > isolation.ends_at):
            isolation.suspect.isolations += now > isolation.ends_at
            self.isolation = None

    def start_jobs(self, claimed: Partitions, is_draining: bool) -> None:
        """While a commit says that a suspect is alone, nothing else may run."""
        now = self._clock()
        marked = [(n, p.attempts.alone) for n, p in claimed.items() if p.attempts.alone is not None]
        if not (marked or is_draining or now < self._paused_until):
            room = self.slots.room(now)
            while room > 0 and not self.isolation and (entry := self._next(claimed)):
                self._activate(claimed[entry.record.partition], entry)
                room -= entry.state is State.ACTIVE
        if self.isolation:
            suspect = self.isolation.suspect
            if marked == [(suspect.record.partition, suspect.offset)] and not suspect.job:
                self._start_alone(claimed[suspect.record.partition], self.isolation)
        elif not marked:
            for entry in self.slots:
                if not entry.job and _may_start(claimed.get(entry.record.partition), entry):
                    entry.job = self._handler.start(entry.record, entry.retries)
        if self.isolation or not marked:
            self.slots.share_cores(now, self.isolation.suspect if self.isolation else None)

    def _next(self, claimed: Partitions) -> PendingRecord | None:
        """Takes the oldest record. Behind a backlog, every other turn goes to the newest."""
        named = Counter(entry.record.partition for entry in self.slots if not _is_waiting(entry))
        ready = [
            partition.ready
            for number, partition in claimed.items()
            if partition.ready and self._has_room(partition, named[number])
        ]
        if not ready:
            return None
        oldest = min((queue[0] for queue in ready), key=lambda entry: entry.sent_at)
        newest = max((queue[-1] for queue in ready), key=lambda entry: entry.sent_at)
        self._is_newests_turn = not self._is_newests_turn
        is_backlog = self._clock() > oldest.sent_at + _BACKLOG_SECONDS
        is_crowded = claimed[newest.record.partition].left_out > 0
        return newest if self._is_newests_turn and is_backlog and not is_crowded else oldest

    def _has_room(self, partition: PartitionState, named: int) -> bool:
        """When results cannot be committed, only records that they may be waiting for can start."""
        if partition.attempts.is_watched and named >= MAX_NAMED:
            return False
        is_full = partition.left_out and partition.reply_bytes > self._max_reply_bytes
        return not is_full or partition.ready[0].offset < partition.last_finished

    def _activate(self, partition: PartitionState, entry: PendingRecord) -> None:
        deaths_alone = partition.attempts.deaths_alone.get(entry.offset, 0)
        if deaths_alone >= DEATHS_BEFORE_BLAME:
            self._blame(partition, entry, "the worker")
            return
        if partition.reply_bytes > self._max_reply_bytes and not partition.is_next_of_key(entry):
            partition.set_state(entry, State.BLOCKED)  # Its result would only join the pile.
            return
        partition.set_state(entry, State.ACTIVE)
        entry.started_at = self._clock()
        self.slots.add(entry)
        if max(_deaths(partition, entry), entry.crashes) >= DEATHS_BEFORE_SUSPICION:
            self.isolation = _Isolation(entry, self._clock() + _SETTLE_SECONDS)

    def _start_alone(self, partition: PartitionState, isolation: _Isolation) -> None:
        entry = isolation.suspect
        rounds = entry.isolations + max(0, _deaths(partition, entry) - DEATHS_BEFORE_SUSPICION)
        isolation.ends_at = self._clock() + _ALONE_SECONDS * 4 ** min(rounds, 10)
        entry.job = self._handler.start(entry.record, entry.retries)

    def _end(
        self, partition: PartitionState, entry: PendingRecord, job: Job[Result] | Job[None]
    ) -> None:
        now = self._clock()
        was_tried, entry.job, entry.was_tried = entry.was_tried, None, True
        partition.set_state(entry, State.PARKED)
        try:
            replies = self._handler.replies(entry.record, job.outcome.result())
        except TryAgain as error:
            entry.crashes = min(entry.crashes, 1)  # Or each of its tries would stop all others.
            self.parking.sleep(entry, error, now + error.after_seconds)
        except Postponed as error:
            entry.crashes = min(entry.crashes, 1)
            # A source with no validators is downloaded again for each look at the decoders.
            if was_tried and (spent := now - entry.started_at) > _COSTLY_SECONDS:
                self.parking.sleep(entry, error, now + min(20 * spent, _LONGEST_SLEEP_SECONDS))
            else:
                self.parking.enqueue(entry, error, now)
        except ServiceCrashed as error:
            self._count_crash(partition, entry, error)
        except ServiceDown as error:
            self.parking.enqueue(entry, error, now)
            if error.culprit == "triton":
                self._paused_until = now + _TRITON_PAUSE_SECONDS  # Every clip would meet it.
        else:
            self.parking.note_passed(entry)
            partition.finish(entry, replies)
            self.progress_at = now

    def _count_crash(
        self, partition: PartitionState, entry: PendingRecord, error: ServiceCrashed
    ) -> None:
        was_alone = self.isolation is not None and self.isolation.suspect is entry
        if error.input_checksum != entry.crash_checksum:
            entry.crashes, entry.crash_checksum = 1, error.input_checksum
        elif was_alone or entry.crashes < DEATHS_BEFORE_SUSPICION:
            entry.crashes += 1
        if entry.crashes >= DEATHS_BEFORE_SUSPICION + DEATHS_BEFORE_BLAME:
            self.parking.note_passed(entry)
            self._blame(partition, entry, "Triton")
            return
        # Other replicas share Triton, and their suspects must not keep running beside ours.
        spread = random.uniform(0, _SUSPECT_SPREAD_SECONDS) * (entry.crashes > 1)
        self.parking.sleep(entry, error, self._clock() + backoff_seconds(entry.crashes) + spread)

    def _blame(self, partition: PartitionState, entry: PendingRecord, victim: str) -> None:
        deaths = DEATHS_BEFORE_BLAME
        problem = f"{victim} went down {deaths} times while running nothing but this clip"
        failure = failure_of(entry.record, BadClip(ErrorCode.CRASH_LOOP, problem, deaths))
        partition.finish(entry, self._handler.replies(entry.record, failure))


def _deaths(partition: PartitionState, entry: PendingRecord) -> int:
    return 0 if entry.was_tried else partition.attempts.deaths.get(entry.offset, 0)


def _is_waiting(entry: PendingRecord) -> bool:
    return bool(entry.job and entry.job.wait)


def _may_start(partition: PartitionState | None, entry: PendingRecord) -> bool:
    if partition is None:
        return False
    return not partition.attempts.is_watched or entry.offset in partition.attempts.running
