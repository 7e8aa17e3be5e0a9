"""The servers behind the names in `triton_url`, as they come and go."""

import concurrent.futures
import itertools
import socket
import threading
import time
from collections.abc import Callable, Collection, Sequence

from reelcap.errors import DeploymentFault, ServiceDown
from reelcap.inference.triton.channel import Endpoint
from reelcap.inference.triton.remote import RemoteServer
from reelcap.util.jobs import Job

_RESOLVE_SECONDS = 5.0


class ServerPool:
    """Looks names up and checks servers in the background, so a call waits only if none is up."""

    def __init__(self, urls: Sequence[str], connect: Callable[[Endpoint], RemoteServer]) -> None:
        self._urls, self._connect = urls, connect
        self.servers: list[RemoteServer] = []  # It is replaced whole, so readers need no lock.
        self._unresolved: list[ServiceDown] = []
        self._lookup: concurrent.futures.Future[None] | None = None
        self._looked_up_at = 0.0
        self._lock = threading.Lock()
        self._turns = itertools.count()

    def pick(self, avoid: Collection[RemoteServer] = ()) -> RemoteServer | None:
        """Returns each healthy server in turn."""
        lookup = self._look_up_if_due()
        if not (healthy := self._healthy(avoid)):
            lookup.result()
            checks = [server.recheck() for server in self.servers if server not in avoid]
            for check in concurrent.futures.as_completed(checks):
                check.result()
                if healthy := self._healthy(avoid):
                    break
        return healthy[next(self._turns) % len(healthy)] if healthy else None

    def has_lost_its_spares(self) -> bool:
        """Says whether one server is left of several that have served and are still listed."""
        self._look_up_if_due()
        return len(self._healthy()) == 1 and sum(each.has_served for each in self.servers) > 1

    def check_all(self) -> None:
        """Waits until every address has been tried."""
        self._look_up_if_due().result()
        for check in [server.recheck() for server in self.servers]:
            check.result()

    def outage(self) -> ServiceDown:
        """Says what is wrong with each server. One that is up but unfit decides the type."""
        faults = [*filter(None, (server.fault for server in self.servers)), *self._unresolved]
        kind = next((type(f) for f in faults if isinstance(f, DeploymentFault)), ServiceDown)
        return kind("; ".join(map(str, faults)) or "Triton has only just come back", "triton")

    def _healthy(self, avoid: Collection[RemoteServer] = ()) -> list[RemoteServer]:
        servers = [server for server in self.servers if server not in avoid]
        for server in servers:
            server.recheck()
        return [server for server in servers if not server.fault]

    def _look_up_if_due(self) -> concurrent.futures.Future[None]:
        with self._lock:
            is_due = time.monotonic() > self._looked_up_at + _RESOLVE_SECONDS
            if self._lookup is None or (is_due and self._lookup.done()):
                self._lookup = Job(lambda _: self._look_up()).outcome
            return self._lookup

    def _look_up(self) -> None:
        """A server that has left its name gets no more calls, but finishes those that it has."""
        known = {server.endpoint: server for server in self.servers}
        endpoints, unresolved = [], []
        for url in self._urls:
            try:
                endpoints += [Endpoint(url, address) for address in resolve(url)]
            except (OSError, UnicodeError) as error:
                endpoints += [each for each in known if each.url == url]  # Only DNS may be down.
                unresolved.append(ServiceDown(f"Triton at {url} has no address: {error}", "triton"))
        self.servers = [known.get(each) or self._connect(each) for each in sorted(set(endpoints))]
        self._unresolved, self._looked_up_at = unresolved, time.monotonic()


def resolve(url: str) -> list[str]:
    """Turns host:port into every ip:port that it has."""
    host, _, port = url.rpartition(":")
    found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    ips = [str(address[0]) for *_, address in found]
    return [f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}" for ip in ips]
