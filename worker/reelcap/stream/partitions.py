"""One partition's records, from when they are fetched until their results are committed."""

import time
from collections import deque
from dataclasses import dataclass, field
from itertools import takewhile

from reelcap.errors import ServiceDown
from reelcap.messages import Result
from reelcap.stream.attempts import Attempts
from reelcap.stream.health import Backlog
from reelcap.stream.records import Message, Record
from reelcap.util.jobs import Job


@dataclass(eq=False)
class PendingRecord:
    record: Record
    fetched_at: float = field(default_factory=time.monotonic)
    job: Job[Result] | Job[None] | None = None  # while it runs
    replies: list[Message] | None = None  # once it has finished
    retries: int = 0  # times that a service was down for it
    last_error: ServiceDown | None = None
    retry_at: float = 0.0
    crashes: int = 0  # times in a row that Triton went down on the same input of it
    crash_checksum: int | None = None


@dataclass(frozen=True)
class Checkpoint:
    """What a commit stores for a partition."""

    offset: int | None  # of the next record to process; None before the first commit
    attempts: Attempts = field(default_factory=Attempts)


class PartitionState:
    def __init__(self, committed: Checkpoint) -> None:
        self.committed = committed
        self.pending_records: deque[PendingRecord] = deque()
        self.size_bytes = 0

    @property
    def next_offset(self) -> int | None:
        """Where fetching goes on; None for the partition's start."""
        return (
            self.pending_records[-1].record.offset + 1
            if self.pending_records
            else self.committed.offset
        )

    def backlog(self) -> Backlog:
        """Call only while it has slots."""
        first, last = self.pending_records[0], self.pending_records[-1]
        sent_at = first.record.timestamp_ms / 1000 if first.record.timestamp_ms > 0 else None
        return Backlog(first.record.offset, last.record.offset + 1, sent_at, first.fetched_at)

    def add(self, record: Record) -> None:
        self.pending_records.append(PendingRecord(record))
        self.size_bytes += record.size_bytes

    def finish(self, pending: PendingRecord, replies: list[Message]) -> None:
        pending.replies = replies
        self.size_bytes += sum(reply.size_bytes for reply in replies)

    def finished_prefix(self) -> list[PendingRecord]:
        """Only these can be committed: an offset covers every record before it."""
        return list(takewhile(lambda pending: pending.replies is not None, self.pending_records))

    def unfinished(self) -> list[PendingRecord]:
        return [pending for pending in self.pending_records if pending.replies is None]

    def move_to(self, committed: Checkpoint) -> None:
        """Takes the broker's word for what is done, and keeps the work that lies beyond it."""
        old, new = self.committed.offset, committed.offset
        has_rewound = old is not None and (new is None or new < old)
        while self.pending_records and (
            has_rewound or self.pending_records[0].record.offset < (new or 0)
        ):
            self._drop_oldest()
        self.committed = committed

    def abandon(self) -> None:
        while self.pending_records:
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        pending = self.pending_records.popleft()
        self.size_bytes -= sum(
            part.size_bytes for part in [pending.record, *(pending.replies or [])]
        )
        if pending.job:
            pending.job.cancel()
