"""The loop's last reported state. Other threads read it, for probes and metrics."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from reelcap.errors import Culprit, ServiceDown

Phase = Literal["joining", "working", "draining"]

STUCK_SECONDS = 180  # longer than one turn of the loop can wait for Kafka, or by default Triton


@dataclass(frozen=True)
class Backlog:
    """A partition's records that are fetched and not committed."""

    first_offset: int
    next_offset: int
    first_sent_at: float | None  # by the wall clock; a record may have no timestamp
    first_fetched_at: float  # by the monotonic one


class Health:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._updated_at = clock, clock()
        self._phase: Phase = "joining"
        self.pauses: Mapping[Culprit, str] = {}  # with their reasons
        self.pause_counts: Counter[Culprit] = Counter()
        self.backlogs: Mapping[int, Backlog] = {}

    def update(
        self, phase: Phase, retries: Sequence[ServiceDown], backlogs: Mapping[int, Backlog] = {}
    ) -> None:
        """Call on every turn of the loop, whatever it is waiting for."""
        pauses = {error.culprit: str(error) for error in retries}
        self.pause_counts.update(pauses.keys() - self.pauses.keys())
        self._phase, self.pauses, self.backlogs = phase, pauses, backlogs
        self._updated_at = self._clock()

    def why_not_alive(self) -> str:
        """Gives a reason only if a restart would help, which it would not while the loop waits."""
        silent_seconds = self._clock() - self._updated_at
        is_stuck = silent_seconds > STUCK_SECONDS
        return f"stuck: the loop has not turned for {silent_seconds:.0f} s" if is_stuck else ""

    def why_not_ready(self) -> str:
        paused = "; ".join(f"paused: {reason}" for reason in self.pauses.values())
        return self.why_not_alive() or paused or ("" if self._phase == "working" else self._phase)
