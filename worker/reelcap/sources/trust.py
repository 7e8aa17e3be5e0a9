"""Events are not trusted: which files and hosts a worker may read for them."""

import ipaddress
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from reelcap.errors import BadClip, DeploymentFault, ErrorCode

_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        carried = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 else None
        if inner := ip.ipv4_mapped or ip.sixtofour or carried:
            return is_public(str(inner))
        return ip.is_global and ip in _GLOBAL_UNICAST
    return ip.is_global and not ip.is_multicast


class Trust:
    def __init__(self, media_roots: Sequence[Path], allowed_hosts: Sequence[str]) -> None:
        self._roots = [root.absolute() for root in media_roots]
        self._hosts = {host.lower() for host in allowed_hosts}
        self._filled_roots: set[tuple[int, int]] = set()

    def lists(self, host: str, port: int) -> bool:
        return bool({host, f"{host}:{port}", f"[{host}]", f"[{host}]:{port}"} & self._hosts)

    def check_host(self, host: str, port: int, addresses: Iterable[str]) -> None:
        """`addresses` must be the very ones that will be connected to."""
        if not (self.lists(host, port) or all(map(is_public, addresses))):
            message = f"{host} is a private or loopback host, and not in REELCAP_ALLOWED_HOSTS"
            raise BadClip(ErrorCode.SOURCE_FORBIDDEN, message)

    def check_bucket(self, bucket: str) -> None:
        if bucket.lower() not in self._hosts:
            raise BadClip(ErrorCode.SOURCE_FORBIDDEN, "the bucket is not in REELCAP_ALLOWED_HOSTS")

    def locate(self, path: Path) -> Path:
        """Resolves a path, which must lie under a mounted root. The first root is the base."""
        if self._roots:
            real = Path(os.path.realpath(self._roots[0] / path))
            for root in self._roots:
                if real.is_relative_to(os.path.realpath(root)):
                    self._check_root(root)
                    return real
        raise BadClip(ErrorCode.SOURCE_FORBIDDEN, "the path is outside REELCAP_MEDIA_ROOTS")

    def _check_root(self, root: Path) -> None:
        """Raises for an empty root in which no file was ever seen, since it is likely unmounted."""
        try:
            status = root.stat()
            with os.scandir(root) as entries:
                if any(entries):
                    self._filled_roots.add((status.st_dev, status.st_ino))
        except OSError as error:
            raise DeploymentFault(f"cannot read the media root {root}: {error.strerror}") from None
        if (status.st_dev, status.st_ino) not in self._filled_roots:
            raise DeploymentFault(f"the media root {root} is empty; mount it, or put a file in it")
