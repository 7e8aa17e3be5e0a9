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
        self.pending: deque[PendingRecord] = deque()
        self.size_bytes = 0

    @property
    def attempts(self) -> Attempts:
        return self.committed.attempts

    @property
    def next_offset(self) -> int | None:
        """Returns the offset to fetch next, or None for the partition's start."""
        return self.pending[-1].record.offset + 1 if self.pending else self.committed.offset

    def backlog(self) -> Backlog:
        """Call it only while the partition has pending records."""
        first, last = self.pending[0], self.pending[-1]
        sent_at = first.record.timestamp_ms / 1000 if first.record.timestamp_ms > 0 else None
        return Backlog(first.record.offset, last.record.offset + 1, sent_at, first.fetched_at)

    def add(self, record: Record) -> None:
        self.pending.append(PendingRecord(record))
        self.size_bytes += record.size_bytes

    def finish(self, entry: PendingRecord, replies: list[Message]) -> None:
        entry.replies = replies
        self.size_bytes += sum(reply.size_bytes for reply in replies)

    def finished_prefix(self) -> list[PendingRecord]:
        """Returns the records that can be committed, since an offset covers all before it."""
        return list(takewhile(lambda entry: entry.replies is not None, self.pending))

    def unfinished(self) -> list[PendingRecord]:
        return [entry for entry in self.pending if entry.replies is None]

    def move_to(self, committed: Checkpoint) -> None:
        """Drops the records before the broker's committed offset, or all if it was rewound."""
        old, new = self.committed.offset, committed.offset
        has_rewound = old is not None and (new is None or new < old)
        while self.pending and (has_rewound or self.pending[0].record.offset < (new or 0)):
            self._drop_oldest()
        self.committed = committed

    def abandon(self) -> None:
        while self.pending:
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        entry = self.pending.popleft()
        self.size_bytes -= sum(part.size_bytes for part in [entry.record, *(entry.replies or [])])
        if entry.job:
            entry.job.cancel()
