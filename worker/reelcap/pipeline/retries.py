"""How long a clip's failing source is retried."""

import time
from dataclasses import dataclass

from reelcap.errors import BadClip, ErrorCode, TryAgain
from reelcap.util.outages import backoff_seconds


@dataclass(slots=True)
class Retries:
    """It belongs to one clip, and outlives the clip's jobs."""

    attempts: int = 0  # Those that have failed.
    give_up_at: float | None = None

    def delay_seconds(self, error: TryAgain, patience_seconds: float) -> float:
        """Counts a failure, and raises `BadClip` once the time for retries is spent."""
        self.attempts += 1
        self.give_up_at = self.give_up_at or time.monotonic() + patience_seconds
        left_seconds = self.give_up_at - time.monotonic()
        if left_seconds <= 0 or error.after_seconds > patience_seconds:
            raise BadClip(ErrorCode.SOURCE_UNAVAILABLE, str(error), self.attempts) from None
        backoff = backoff_seconds(self.attempts, longest_seconds=15)
        return min(left_seconds, max(backoff, error.after_seconds))
