"""Waiting for something that is down: when to try again, and saying why once."""

import logging
import random
import threading

log = logging.getLogger(__name__)


def backoff_seconds(failures: int, longest_seconds: float = 5.0) -> float:
    """Doubles from 0.2 s. The jitter keeps replicas from coming back in step."""
    return min(longest_seconds, 0.1 * 2.0 ** min(failures, 20)) * random.uniform(0.75, 1)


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
