"""Backing off a failing host as a host, and a failing URL alone.

Each host and each URL has a circuit:

| State | Entered when | Requests |
|---|---|---|
| Closed | The server answers | Go out, up to a limit at once |
| Open | Three failures in a row, or `Retry-After` | Are refused until the wait is over |
| Half open | The wait is over | One goes out as a probe, and the rest are refused |

Only a URL's first failure counts against a closed host, so retries of broken URLs never open it.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from reelcap.errors import BadClip, Postponed, TryAgain
from reelcap.sources.remote import RateLimited, Remote
from reelcap.sources.sharing import LruCache
from reelcap.util.jobs import waiting
from reelcap.util.outages import backoff_seconds

log = logging.getLogger(__name__)

MAX_PER_HOST, MAX_PER_URL = 32, 8
_FAILURES_TO_OPEN = 3
_LONGEST_BACKOFF_SECONDS = 10
_PROBE_SECONDS = 0.5  # This is the wait for another clip's probe.
_LONGEST_PATIENCE_SECONDS = 30
_REST_PERIODS = 4  # A URL that has failed waits this many more before its next try of its own.


@dataclass
class _Circuit:
    failures: int = 0
    cause: str = ""  # It is empty while the circuit is closed.
    probe_at: float = 0.0
    asked_until: float = 0.0  # This is when the server's own `Retry-After` ends.
    prober: object = None
    since: float = field(default_factory=lambda: time.monotonic())

    def wait_seconds(self) -> float:
        wait = max(self.probe_at, self.asked_until) - time.monotonic()
        return max(wait, _PROBE_SECONDS if self.prober else 0) if self.cause else 0

    def record_failure(self, error: TryAgain, opens_now: bool) -> None:
        now = time.monotonic()
        if error.after_seconds:
            self.asked_until = max(self.asked_until, now + error.after_seconds)
        if now < self.probe_at:  # Requests that were already under way fail together.
            return
        self.failures += 1
        if opens_now or self.cause or self.failures >= _FAILURES_TO_OPEN:
            probes = max(1, self.failures - _FAILURES_TO_OPEN + 1)
            self.cause = str(error)
            self.probe_at = now + backoff_seconds(probes, _LONGEST_BACKOFF_SECONDS)


class Hosts:
    def __init__(self, retry_seconds: float) -> None:
        # A clip that its host's outage has held for this long gets a try of its own.
        self._patience_seconds = min(retry_seconds / 2, _LONGEST_PATIENCE_SECONDS)
        self._hosts, self._urls = LruCache[str, _Circuit](), LruCache[str, _Circuit]()
        self._active = Counter[str]()
        self._lock = threading.Lock()

    @contextmanager
    def visit(self, remote: Remote, is_admitted: bool = False) -> Iterator[Callable[[], None]]:
        """Wraps all waits for a server. Call what it gives once the server has answered.

        The later requests of a clip that `is_admitted` are counted, but never refused.
        """
        ticket, keys = object(), Counter([remote.host, remote.name])
        with self._lock:
            circuits = [] if is_admitted else self._admit(remote, ticket)
            self._active += keys
        try:
            with waiting("source", f"reading from {remote.host}"):
                yield partial(self._record_answer, remote)
        except TryAgain as error:
            error.after_seconds = self._record_failure(remote, error)
            raise
        except BadClip:
            self._record_answer(remote)
            self._urls.pop(remote.name)
            raise
        else:
            self._urls.pop(remote.name)
        finally:
            with self._lock:
                self._active -= keys
                for circuit in circuits:
                    circuit.prober = None if circuit.prober is ticket else circuit.prober

    def _admit(self, remote: Remote, ticket: object) -> list[_Circuit]:
        """Returns the circuits that this request probes."""
        host, url = self._hosts.get(remote.host), self._urls.get(remote.name)
        if url and (wait := url.wait_seconds()) > 0:
            raise TryAgain(url.cause, max(wait, host.wait_seconds() if host else 0))
        if host and (wait := self._host_wait_seconds(host, remote)) > 0:
            raise TryAgain(host.cause, wait)
        if self._active[remote.name] >= MAX_PER_URL:
            busy = f"{MAX_PER_URL} clips are waiting for file {remote.name[:8]} of {remote.host}"
            raise Postponed(busy, "source")
        if self._active[remote.host] >= MAX_PER_HOST:
            raise Postponed(f"{MAX_PER_HOST} clips are waiting for {remote.host}", "source")
        probed = [each for each in (host, url) if each and each.cause and not each.prober]
        for circuit in probed:
            circuit.prober = ticket
        return probed

    def _host_wait_seconds(self, host: _Circuit, remote: Remote) -> float:
        """Other URLs' failures may delay a clip, but must not use up all its time."""
        if (wait := host.wait_seconds()) <= 0:
            return 0
        url = self._urls.get(remote.name) or self._urls.put(remote.name, _Circuit())
        own_try_at = max(url.since + self._patience_seconds, host.asked_until)
        return min(wait, own_try_at - time.monotonic())

    def _record_answer(self, remote: Remote) -> None:
        with self._lock:
            if url := self._urls.get(remote.name):
                url.cause, url.prober = "", None
            host = self._hosts.get(remote.host)
            if not host or time.monotonic() < host.asked_until:
                return
            self._hosts.pop(remote.host)
        if host.cause:
            log.info("%s answers again", remote.host)

    def _record_failure(self, remote: Remote, error: TryAgain) -> float:
        """Returns how long this clip should wait."""
        with self._lock:
            url = self._urls.get(remote.name) or self._urls.put(remote.name, _Circuit())
            host = self._hosts.get(remote.host) or self._hosts.put(remote.host, _Circuit())
            was_open, is_limited = bool(host.cause), isinstance(error, RateLimited)
            if was_open or is_limited or not url.failures:
                host.record_failure(error, opens_now=is_limited)
            if not host.cause:
                host.asked_until = 0
            elif not was_open:
                log.warning("backing off from %s: %s", remote.host, error)
            url.record_failure(error, opens_now=error.after_seconds > 0)
            url.since = time.monotonic() + _REST_PERIODS * self._patience_seconds
            return max(error.after_seconds, max(url.probe_at, host.probe_at) - time.monotonic())
