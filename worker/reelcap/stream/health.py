"""The loop's last reported state. Other threads read it, for probes and metrics."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from reelcap.errors import Culprit, Resource, ServiceDown

log = logging.getLogger(__name__)

Phase = Literal["joining", "working", "draining"]

WAIT_CAUSES = (
    *get_args(Resource),
    "triton",
    "teacher",
    "service",
    "slot",
    "key",
    "commit",
    "memory",
    "suspect",
)
STUCK_SECONDS = 180  # longer than one turn of the loop can wait for Kafka, or by default Triton
NO_PROGRESS_SECONDS = 60
_NOTABLE_SECONDS = 3  # A shorter wait gets no log line, nor does a shorter break in one.


@dataclass(frozen=True)
class Backlog:
    """A partition's records that are fetched and not committed. Times are monotonic."""

    records: int
    next_offset: int
    first_sent_at: float
    first_fetched_at: float


class Waits:
    """Counts waiting records by cause, and keeps one reason for each cause."""

    def __init__(self) -> None:
        self.counts, self.reasons = Counter[str](), dict[str, str]()

    def add(self, cause: str, reason: str, records: int) -> None:
        if records > 0:
            self.counts[cause] += records
            self.reasons.setdefault(cause, reason)


@dataclass(frozen=True)
class Status:
    pauses: Sequence[ServiceDown] = ()
    backlogs: Mapping[int, Backlog] = field(default_factory=dict)
    waits: Waits = field(default_factory=Waits)
    committed_ahead: int = 0  # Offsets that are done, beyond their partition's committed one.
    progress_at: float = math.inf


@dataclass
class _Episode:
    began_at: float
    seen_at: float
    is_logged: bool = False


class Health:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._updated_at = clock, clock()
        self._phase: Phase = "joining"
        self._episodes: dict[str, _Episode] = {}
        self.status = Status()
        self.pauses: Mapping[Culprit, str] = {}  # with their reasons
        self.pause_counts: Counter[Culprit] = Counter()

    def update(self, phase: Phase, status: Status) -> None:
        """Call a few times a second, whatever the loop is waiting for."""
        pauses = {error.culprit: str(error) for error in status.pauses}
        self.pause_counts.update(pauses.keys() - self.pauses.keys())
        self._phase, self.pauses, self.status = phase, pauses, status
        self._updated_at = self._clock()
        self._log_waits(status.waits, self._updated_at)

    def why_not_alive(self) -> str:
        """Gives a reason only if a restart would help, which it would not while the loop waits."""
        silent_seconds = self._clock() - self._updated_at
        is_stuck = silent_seconds > STUCK_SECONDS
        return f"stuck: the loop has not turned for {silent_seconds:.0f} s" if is_stuck else ""

    def why_not_ready(self) -> str:
        paused = "; ".join(f"paused: {reason}" for reason in self.pauses.values())
        idle = "" if self._phase == "working" else self._phase
        return self.why_not_alive() or paused or idle or self._why_no_progress()

    def _why_no_progress(self) -> str:
        status = self.status
        if (seconds := self._clock() - status.progress_at) < NO_PROGRESS_SECONDS:
            return ""
        return "; ".join([f"no progress for {seconds:.0f} s", *status.waits.reasons.values()])

    def _log_waits(self, waits: Waits, now: float) -> None:
        for cause in waits.counts.keys() - {"service"}:  # A pause has its own line.
            episode = self._episodes.setdefault(cause, _Episode(now, now))
            is_notable = cause == "suspect" or now > episode.began_at + _NOTABLE_SECONDS
            episode.seen_at = now
            if is_notable and not episode.is_logged:
                episode.is_logged = True
                level = (
                    logging.INFO
                    if cause in ("slot", "key", "decoder", "teacher")
                    else logging.WARNING
                )
                count, reason = waits.counts[cause], waits.reasons[cause]
                log.log(level, "waiting (%s): %d records, since %s", cause, count, reason)
        for cause, episode in list(self._episodes.items()):
            if now > episode.seen_at + _NOTABLE_SECONDS * episode.is_logged:
                del self._episodes[cause]
                if episode.is_logged:
                    log.info("no longer waiting (%s)", cause)
