"""A record, from when it is fetched until its result is committed."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum, auto

from reelcap.messages import Result
from reelcap.pipeline.retries import Retries
from reelcap.stream.records import Message, Record
from reelcap.util.jobs import Job
from reelcap.util.ranges import Range

_OVERHEAD_BYTES = 800  # of the Python objects


class State(Enum):
    BLOCKED = auto()  # An earlier record of its key must go first.
    READY = auto()  # It waits for a slot.
    ACTIVE = auto()  # It runs, or will once a commit has named it.
    PARKED = auto()  # It waits to be tried again, and holds no slot.
    FINISHED = auto()
    DROPPED = auto()


@dataclass(eq=False, slots=True)
class PendingRecord:
    record: Record
    key: Hashable
    offsets: Range  # Its own, and those just before it at which there is no record.
    fetched_at: float
    sent_at: float  # By the same monotonic clock.
    state: State = State.BLOCKED
    job: Job[Result] | Job[None] | None = None
    replies: list[Message] = field(default_factory=list)
    retries: Retries = field(default_factory=Retries)
    started_at: float = 0.0
    was_tried: bool = False  # An attempt at it has ended in this process.
    isolations: int = 0  # Times that it has outlasted its time alone.
    crashes: int = 0  # Times in a row that Triton went down on the same input of it.
    crash_checksum: int | None = None

    @property
    def offset(self) -> int:
        return self.record.offset

    @property
    def size_bytes(self) -> int:
        return _OVERHEAD_BYTES + self.record.size_bytes

    @property
    def reply_bytes(self) -> int:
        return sum(reply.size_bytes for reply in self.replies)
