"""Waiting for something that is down: when to try again, and saying why once."""

import logging
import random
import threading
import time

log = logging.getLogger(__name__)


def backoff_seconds(failures: int, longest_seconds: float = 5.0) -> float:
    """Doubles from 0.2 s. The jitter keeps replicas from coming back in step."""
    return min(longest_seconds, 0.1 * 2.0 ** min(failures, 20)) * random.uniform(0.75, 1)


class CircuitBreaker:
    """Opens for longer after each failure in a row, so that callers fail at once meanwhile."""

    def __init__(self, longest_seconds: float = 5.0) -> None:
        self._longest_seconds, self._closes_at = longest_seconds, 0.0
        self.failures = 0

    @property
    def open_seconds(self) -> float:
        """The time until the next try is due, or 0 if it is due now."""
        return max(0, self._closes_at - time.monotonic())

    def record_failure(self, at_least_seconds: float = 0) -> None:
        self.failures += 1
        seconds = max(at_least_seconds, backoff_seconds(self.failures, self._longest_seconds))
        self._closes_at = time.monotonic() + seconds

    def record_success(self) -> None:
        self.failures, self._closes_at = 0, 0.0


class Outage:
    """Logs each cause once, however many clips meet it, and then the recovery."""

    def __init__(self, recovery_message: str) -> None:
        self._recovery_message = recovery_message
        self._causes: set[str] = set()
        self._lock = threading.Lock()

    def report(self, cause: str) -> None:
        with self._lock:
            if cause not in self._causes:
                self._causes.add(cause)
                log.warning("%s", cause)

    def end(self) -> None:
        with self._lock:
            if self._causes:
                self._causes.clear()
                log.info("%s", self._recovery_message)
