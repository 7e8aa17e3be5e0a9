"""A live clip, and a gap between two. Times are UTC, in whole milliseconds."""

import logging
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from reelcap.util.logs import about

log = logging.getLogger(__name__)

NAME = r"\w[\w.-]*"
UNFINISHED_SUFFIX = ".unfinished"

_STAMP = r"\d{8}T\d{6}\.\d{3}Z"
_FILE_NAME = re.compile(rf"({NAME})_({_STAMP})_({_STAMP})\.mkv")


@dataclass(frozen=True, order=True)
class LiveClip:
    """Its file's name says all of this, so a clip that outlives its process needs no index."""

    start_time: datetime
    end_time: datetime
    source: str

    @classmethod
    def of_file(cls, name: str) -> Self | None:
        if match := _FILE_NAME.fullmatch(name):
            return cls(datetime.fromisoformat(match[2]), datetime.fromisoformat(match[3]), match[1])
        return None

    @property
    def file_name(self) -> str:
        start, end = (re.sub("[-:]", "", iso(time)) for time in (self.start_time, self.end_time))
        return f"{self.source}_{start}_{end}.mkv"

    def event_fields(self, gap_seconds: float | None) -> dict[str, Any]:
        """Returns the fields of a `ClipEvent` that come back in its result."""
        metadata = {**_span(self), "gap_seconds": gap_seconds}
        return {"clip_id": f"{self.source}/{iso(self.start_time)}", "metadata": metadata}


@dataclass(frozen=True)
class Gap:
    """A time for which a live source has no clip."""

    start_time: datetime
    end_time: datetime
    source: str
    reason: str

    @property
    def seconds(self) -> float:
        return (self.end_time - self.start_time).total_seconds()

    def log(self) -> None:
        span = f"{self.seconds:.1f} s from {iso(self.start_time)} to {iso(self.end_time)}"
        with about(gap={**_span(self), "reason": self.reason}):
            log.warning("%s: a gap of %s: %s", self.source, span, self.reason)


def utc(epoch_seconds: float) -> datetime:
    return datetime.fromtimestamp(round(epoch_seconds, 3), UTC)


def iso(time: datetime) -> str:
    return time.isoformat("T", "milliseconds").replace("+00:00", "Z")


def _span(of: LiveClip | Gap) -> dict[str, str]:
    return {"source": of.source, "start_time": iso(of.start_time), "end_time": iso(of.end_time)}
