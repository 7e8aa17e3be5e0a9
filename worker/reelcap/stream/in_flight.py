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
        """Cancels the work of all others; it can never be committed."""
        for partition in self._partitions.keys() - partitions:
            self._partitions.pop(partition).abandon()
            self._verified.pop(partition, None)

    def invalidate_offsets(self) -> None:
        """Running jobs go on, but a partition takes, starts and commits nothing until `resume`."""
        self._verified.clear()

    def resume(self, partition: int, committed: Checkpoint) -> int | None:
        """Returns the offset from which to fetch."""
        state = self._verified[partition] = self._partitions.setdefault(
            partition, PartitionState(committed)
        )
        state.move_to(committed)
        return state.next_offset

    def verified(self) -> set[int]:
        return set(self._verified)

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            state = self._verified.get(record.partition)
            if state and record.offset < (state.next_offset or 0):
                # The client fell back to the start. If the topic is new, so is its offset.
                self._warn_once("partition %d ends before its offset", record.partition)
                del self._verified[record.partition]
            elif state:
                state.add(record)

    def partitions_with_room(self) -> set[int]:
        """The partitions that can take one more poll's records."""
        is_full = (
            sum(state.size_bytes for state in self._partitions.values()) >= self._limits.held_bytes
        )
        most = 0 if is_full else self._limits.window - self.poll_records
        return {
            partition
            for partition, state in self._verified.items()
            if len(state.pending_records) <= most
        }

    def running(self) -> int:
        return sum(pending.job is not None for _, pending in self._pending_records())

    def backlogs(self) -> dict[int, Backlog]:
        return {
            partition: state.backlog()
            for partition, state in self._partitions.items()
            if state.pending_records
        }

    def retries(self) -> list[ServiceDown]:
        """What records wait for. One whose retry is well into its video waits no more."""
        return [
            pending.last_error
            for _, pending in self._pending_records()
            if pending.last_error
            and pending.replies is None
            and not (pending.job and pending.job.position_seconds)
        ]

    def collect(self) -> None:
        """Takes the outcomes of jobs that have ended. A bug in one is raised here."""
        for state, pending in self._pending_records():
            if (job := pending.job) and job.outcome.done():
                pending.job = None
                try:
                    state.finish(
                        pending, self._handler.replies(pending.record, job.outcome.result())
                    )
                except ServiceDown as error:
                    self._retry_later(state, pending, error)
                if pending is self._isolated:
                    self._isolated = None
        if not any(
            pending.retries and pending.replies is None for _, pending in self._pending_records()
        ):
            self._outage.end()

    def start_jobs(self, member: str) -> None:
        """Only in partitions whose claim is committed, so that a crash here is counted."""
        states = [
            state for state in self._verified.values() if state.committed.attempts.member == member
        ]
        for state in states:
            if (
                state.committed.attempts.deaths_alone >= DEATHS_BEFORE_BLAME
                and state.pending_records
            ):
                self._blame(
                    state,
                    state.pending_records[0],
                    "the worker",
                    state.committed.attempts.deaths_alone,
                )
        if self._start_suspect(states):
            return
        queues = [(state, list(self._ready(state))) for state in states]
        for state, queue in queues:
            if queue and not any(pending.job for pending in state.pending_records):
                self._start(queue.pop(0))
        # In turns, so that no partition takes all the room.
        by_turn = [(turn, pending) for _, queue in queues for turn, pending in enumerate(queue)]
        by_turn.sort(key=lambda pair: pair[0])
        for _, pending in by_turn[: max(0, self._limits.running - self.running())]:
            self._start(pending)

    def next_commit(self, member: str, has_died: Callable[[str], bool], is_last: bool) -> Commit:
        """Finished results with their offsets, and claims. The last commit gives the claims up."""
        commit = Commit()
        for partition, state in self._verified.items():
            offset, attempts = state.committed.offset, state.committed.attempts
            if finished := state.finished_prefix():
                commit.messages += [
                    reply for pending in finished for reply in pending.replies or []
                ]
                offset, attempts = finished[-1].record.offset + 1, attempts.advanced()
            elif state.pending_records and attempts.member != member and not is_last:
                offset = state.pending_records[0].record.offset
                is_dead = not attempts.one_death_matters or has_died(attempts.member)
                attempts = attempts.claimed(member, is_dead, offset + self._limits.window)
                commit.is_urgent = True
            if attempts.member == member:
                is_alone = self._isolated is not None and self._isolated in state.pending_records
                attempts = attempts.model_copy(update={"is_alone": is_alone})
                attempts = attempts.released() if is_last else attempts
            if (checkpoint := Checkpoint(offset, attempts)) != state.committed:
                commit.checkpoints[partition] = checkpoint
        return commit

    def confirm(self, commit: Commit) -> None:
        for partition, checkpoint in commit.checkpoints.items():
            self._verified[partition].move_to(checkpoint)

    def _pending_records(self) -> Iterator[tuple[PartitionState, PendingRecord]]:
        return (
            (state, pending)
            for state in self._partitions.values()
            for pending in state.pending_records
        )

    def _start(self, pending: PendingRecord) -> None:
        pending.job = self._handler.start(pending.record)

    def _ready(self, state: PartitionState) -> Iterator[PendingRecord]:
        """In order, up to a suspect. After a setback, one record tries for its partition."""
        for pending in state.unfinished():
            if _is_suspect(state, pending):
                return
            if not pending.job and pending.retry_at <= self._clock():
                yield pending
            if pending.retries:
                return

    def _start_suspect(self, states: list[PartitionState]) -> bool:
        """True while all else must wait, so that a crash can have only one cause."""
        if not any(pending is self._isolated for _, pending in self._pending_records()):
            oldest = [(state, pending) for state in states for pending in state.unfinished()[:1]]
            suspects = [
                pending
                for state, pending in oldest
                if _is_suspect(state, pending) and pending.retry_at <= self._clock()
            ]
            self._isolated = suspects[0] if suspects and not self.running() else None
            if suspects:
                return True
        marked = [state for state in states if state.committed.attempts.is_alone]
        if (
            self._isolated
            and not self._isolated.job
            and [m.pending_records[0] for m in marked] == [self._isolated]
        ):
            self._start(self._isolated)
        return bool(self._isolated or marked)

    def _retry_later(
        self, state: PartitionState, pending: PendingRecord, error: ServiceDown
    ) -> None:
        pending.retries, pending.last_error = pending.retries + 1, error
        pending.retry_at = self._clock() + backoff_seconds(pending.retries)
        self._outage.report(f"paused: {error}")
        if isinstance(error, ServiceCrashed):
            pending.crashes = (
                pending.crashes + 1 if error.input_checksum == pending.crash_checksum else 1
            )
            pending.crash_checksum = error.input_checksum
            # Other replicas share Triton, and their suspects must not keep running beside ours.
            pending.retry_at += random.uniform(0, _SUSPECT_SPREAD_SECONDS) * (pending.crashes > 1)
            if pending.crashes >= _CRASHES_BEFORE_SUSPICION + DEATHS_BEFORE_BLAME:
                self._blame(state, pending, "Triton", DEATHS_BEFORE_BLAME)

    def _blame(
        self, state: PartitionState, pending: PendingRecord, victim: str, deaths: int
    ) -> None:
        if pending.replies is None:
            problem = f"{victim} went down {deaths} times while running nothing but this clip"
            failure = failure_of(pending.record, BadClip(ErrorCode.CRASH_LOOP, problem, deaths))
            state.finish(pending, self._handler.replies(pending.record, failure))


def _is_suspect(state: PartitionState, pending: PendingRecord) -> bool:
    return (
        pending.crashes >= _CRASHES_BEFORE_SUSPICION
        or pending.record.offset < state.committed.attempts.suspect_until
    )
