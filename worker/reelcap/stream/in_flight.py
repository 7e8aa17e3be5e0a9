"""Which records run now, and what may be committed. It does no I/O of its own."""

import logging
import random
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Protocol

from reelcap.errors import BadClip, ErrorCode, ServiceCrashed, ServiceDown
from reelcap.messages import Result
from reelcap.stream.attempts import DEATHS_BEFORE_BLAME
from reelcap.stream.health import Backlog
from reelcap.stream.partitions import Checkpoint, PartitionState, PendingRecord
from reelcap.stream.records import Message, Record, failure_of
from reelcap.util.jobs import Job
from reelcap.util.outages import Outage, backoff_seconds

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
        self._partitions: dict[int, PartitionState] = {}
        self._verified: dict[int, PartitionState] = {}  # those known to agree with the broker
        self.poll_records = max(1, limits.window // 2)
        self._isolated: PendingRecord | None = None  # the suspect that runs, or is about to
        self._outage = Outage("going on again")
        self._warn_once = cache(log.warning)

    def revoke_all_but(self, partitions: set[int]) -> None:
        """Cancels the work of all other partitions, since it can never be committed."""
        for number in self._partitions.keys() - partitions:
            self._partitions.pop(number).abandon()
            self._verified.pop(number, None)

    def invalidate_offsets(self) -> None:
        """Running jobs go on, but a partition takes, starts and commits nothing until `resume`."""
        self._verified.clear()

    def resume(self, number: int, committed: Checkpoint) -> int | None:
        """Returns the offset from which to fetch."""
        partition = self._partitions.setdefault(number, PartitionState(committed))
        partition.move_to(committed)
        self._verified[number] = partition
        return partition.next_offset

    def verified(self) -> set[int]:
        return set(self._verified)

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            partition = self._verified.get(record.partition)
            if partition and record.offset < (partition.next_offset or 0):
                # The client fell back to the start. If the topic is new, so is its offset.
                self._warn_once("partition %d ends before its offset", record.partition)
                del self._verified[record.partition]
            elif partition:
                partition.add(record)

    def partitions_with_room(self) -> set[int]:
        """The partitions that can take one more poll's records."""
        held_bytes = sum(partition.size_bytes for partition in self._partitions.values())
        is_full = held_bytes >= self._limits.held_bytes
        most = 0 if is_full else self._limits.window - self.poll_records
        return {number for number, each in self._verified.items() if len(each.pending) <= most}

    def running(self) -> int:
        return sum(entry.job is not None for _, entry in self._entries())

    def backlogs(self) -> dict[int, Backlog]:
        return {number: each.backlog() for number, each in self._partitions.items() if each.pending}

    def retries(self) -> list[ServiceDown]:
        """Returns the errors that records wait on. A retry that makes progress no longer counts."""
        return [
            entry.last_error
            for _, entry in self._entries()
            if entry.last_error
            and entry.replies is None
            and not (entry.job and entry.job.position_seconds)
        ]

    def collect(self) -> None:
        """Takes the outcomes of jobs that have ended. A bug in one is raised here."""
        for partition, entry in self._entries():
            if (job := entry.job) and job.outcome.done():
                entry.job = None
                try:
                    replies = self._handler.replies(entry.record, job.outcome.result())
                    partition.finish(entry, replies)
                except ServiceDown as error:
                    self._retry_later(partition, entry, error)
                if entry is self._isolated:
                    self._isolated = None
        if not any(entry.retries and entry.replies is None for _, entry in self._entries()):
            self._outage.end()

    def start_jobs(self, member: str) -> None:
        """Starts jobs only in partitions whose claim is committed, so that a crash is counted."""
        partitions = [each for each in self._verified.values() if each.attempts.member == member]
        for partition in partitions:
            deaths = partition.attempts.deaths_alone
            if deaths >= DEATHS_BEFORE_BLAME and partition.pending:
                self._blame(partition, partition.pending[0], "the worker", deaths)
        if self._start_suspect(partitions):
            return
        queues = [(partition, list(self._ready(partition))) for partition in partitions]
        for partition, queue in queues:
            if queue and not any(entry.job for entry in partition.pending):
                self._start(queue.pop(0))
        # Partitions take turns, so that none takes all the room.
        by_turn = [(turn, entry) for _, queue in queues for turn, entry in enumerate(queue)]
        by_turn.sort(key=lambda pair: pair[0])
        for _, entry in by_turn[: max(0, self._limits.running - self.running())]:
            self._start(entry)

    def next_commit(self, member: str, has_died: Callable[[str], bool], is_last: bool) -> Commit:
        """Gathers finished results, offsets and claims. The last commit gives the claims up."""
        commit = Commit()
        for number, partition in self._verified.items():
            offset, attempts = partition.committed.offset, partition.attempts
            if finished := partition.finished_prefix():
                commit.messages += [reply for entry in finished for reply in entry.replies or []]
                offset, attempts = finished[-1].record.offset + 1, attempts.advanced()
            elif partition.pending and attempts.member != member and not is_last:
                offset = partition.pending[0].record.offset
                is_dead = not attempts.one_death_matters or has_died(attempts.member)
                attempts = attempts.claimed(member, is_dead, offset + self._limits.window)
                commit.is_urgent = True
            if attempts.member == member:
                is_alone = self._isolated is not None and self._isolated in partition.pending
                attempts = attempts.model_copy(update={"is_alone": is_alone})
                attempts = attempts.released() if is_last else attempts
            if (checkpoint := Checkpoint(offset, attempts)) != partition.committed:
                commit.checkpoints[number] = checkpoint
        return commit

    def confirm(self, commit: Commit) -> None:
        for number, checkpoint in commit.checkpoints.items():
            self._verified[number].move_to(checkpoint)

    def _entries(self) -> Iterator[tuple[PartitionState, PendingRecord]]:
        return ((each, entry) for each in self._partitions.values() for entry in each.pending)

    def _start(self, entry: PendingRecord) -> None:
        entry.job = self._handler.start(entry.record)

    def _ready(self, partition: PartitionState) -> Iterator[PendingRecord]:
        """Yields records up to the first suspect. While one is retried, those behind it wait."""
        for entry in partition.unfinished():
            if _is_suspect(partition, entry):
                return
            if not entry.job and entry.retry_at <= self._clock():
                yield entry
            if entry.retries:
                return

    def _start_suspect(self, partitions: list[PartitionState]) -> bool:
        """Returns True while all else must wait, so that a crash can have only one cause."""
        if not any(entry is self._isolated for _, entry in self._entries()):
            oldest = [(each, entry) for each in partitions for entry in each.unfinished()[:1]]
            due = [(each, entry) for each, entry in oldest if entry.retry_at <= self._clock()]
            suspects = [entry for each, entry in due if _is_suspect(each, entry)]
            self._isolated = suspects[0] if suspects and not self.running() else None
            if suspects:
                return True
        marked = [each for each in partitions if each.attempts.is_alone]
        isolated = self._isolated
        if isolated and not isolated.job and [each.pending[0] for each in marked] == [isolated]:
            self._start(isolated)
        return bool(isolated or marked)

    def _retry_later(
        self, partition: PartitionState, entry: PendingRecord, error: ServiceDown
    ) -> None:
        entry.retries, entry.last_error = entry.retries + 1, error
        entry.retry_at = self._clock() + backoff_seconds(entry.retries)
        self._outage.report(f"paused: {error}")
        if isinstance(error, ServiceCrashed):
            is_same_input = error.input_checksum == entry.crash_checksum
            entry.crashes = entry.crashes + 1 if is_same_input else 1
            entry.crash_checksum = error.input_checksum
            # Other replicas share Triton, and their suspects must not keep running beside ours.
            entry.retry_at += random.uniform(0, _SUSPECT_SPREAD_SECONDS) * (entry.crashes > 1)
            if entry.crashes >= _CRASHES_BEFORE_SUSPICION + DEATHS_BEFORE_BLAME:
                self._blame(partition, entry, "Triton", DEATHS_BEFORE_BLAME)

    def _blame(
        self, partition: PartitionState, entry: PendingRecord, victim: str, deaths: int
    ) -> None:
        if entry.replies is None:
            problem = f"{victim} went down {deaths} times while running nothing but this clip"
            failure = failure_of(entry.record, BadClip(ErrorCode.CRASH_LOOP, problem, deaths))
            partition.finish(entry, self._handler.replies(entry.record, failure))


def _is_suspect(partition: PartitionState, entry: PendingRecord) -> bool:
    follows_worker_deaths = entry.record.offset < partition.attempts.suspect_until
    return follows_worker_deaths or entry.crashes >= _CRASHES_BEFORE_SUSPICION
