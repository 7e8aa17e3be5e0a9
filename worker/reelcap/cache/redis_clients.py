"""A Redis URL to the client that suits it: one server, a cluster, or Sentinel."""

import threading
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.connection import parse_url
from redis.retry import Retry

from reelcap.errors import UsageError

Client = redis.Redis | redis.RedisCluster

_DEFAULT_OPTIONS = {"socket_timeout": 2, "socket_connect_timeout": 2, "protocol": 2}
_RETRY = Retry(NoBackoff(), 1)  # One more try mends a connection that went stale.
_PORT, _SENTINEL_PORT = 6379, 26379
_FORMS = "redis://:password@host:6379 or redis+sentinel://:password@host:26379,host:26379/name"


@dataclass(frozen=True, repr=False)
class _Location:
    addresses: list[tuple[str, int]]  # This is empty for a Unix socket.
    sentinel_name: str
    options: dict[str, Any]

    @classmethod
    def parse(cls, url: str) -> Self:
        """Splits off what redis-py cannot read: further hosts, and Sentinel's name."""
        if url.startswith("unix:"):
            return cls([], "", _options(url))
        parts = urlsplit(url)
        scheme, name, path = parts.scheme.removesuffix("+sentinel"), "", parts.path
        if scheme != parts.scheme:
            name, _, path = path.removeprefix("/").partition("/")
            if not name:
                raise ValueError("Sentinel needs a name")
        login, at, hosts = parts.netloc.rpartition("@")
        port = _SENTINEL_PORT if name else _PORT
        named = [urlsplit(f"//{host}") for host in hosts.split(",")]
        addresses = [(each.hostname or "localhost", each.port or port) for each in named]
        options = _options(f"{scheme}://{login}{at}/{path.lstrip('/')}?{parts.query}")
        return cls(addresses, unquote(name), options)


class RedisConnector:
    """Connects on first use, since only a server can say whether it is part of a cluster."""

    def __init__(self, url: str) -> None:
        try:
            self._location = _Location.parse(url)
            redis.ConnectionPool(**self._location.options).make_connection()  # It opens no socket.
        except (ValueError, TypeError):  # Its text may quote a part of the password.
            problem = f"must be like {_FORMS}, with only options that redis-py knows"
            raise UsageError(f"REELCAP_REDIS_URL {problem}") from None
        self.sentinel_name = self._location.sentinel_name
        self._client: Client | None = None
        self._lock = threading.Lock()

    def client(self) -> Client:
        """Raises redis-py's errors."""
        if self._client is None:
            client = _connect(self._location)  # No lock is held, so that timeouts do not add up.
            with self._lock:
                self._client = self._client or client
        return self._client

    def reconnect(self) -> None:
        """Drops idle connections, since the name may lead to a new primary by now."""
        if isinstance(self._client, redis.Redis):
            self._client.connection_pool.disconnect(inuse_connections=False)


def _options(url: str) -> dict[str, Any]:
    return {**_DEFAULT_OPTIONS, **parse_url(url)}  # type: ignore[no-untyped-call]


def _connect(location: _Location) -> Client:
    if location.sentinel_name:
        return _through_sentinel(location)
    if not location.addresses:
        return _one_server(location.options)
    if len(location.addresses) == 1:
        host, port = location.addresses[0]
        server = _one_server({"host": host, "port": port, **location.options})
        try:
            server.execute_command("CLUSTER SLOTS")  # type: ignore[no-untyped-call]
        except redis.ResponseError:
            return server
        server.close()
    return _cluster(location)


def _one_server(options: dict[str, Any]) -> redis.Redis:
    return redis.Redis.from_pool(redis.ConnectionPool(**{"retry": _RETRY, **options}))


def _cluster(location: _Location) -> redis.RedisCluster:
    options = _with_ssl_flag(location.options)
    if options.pop("db", 0):
        raise redis.RedisError("a cluster has only database 0; take the number out of the URL")
    nodes = [ClusterNode(*each) for each in location.addresses]  # type: ignore[no-untyped-call]
    return redis.RedisCluster(
        startup_nodes=nodes,
        dynamic_startup_nodes=False,  # The URL's names stay good when every node has moved.
        require_full_coverage=False,
        retry=_RETRY,
        **options,
    )


def _through_sentinel(location: _Location) -> redis.Redis:
    options = _with_ssl_flag(location.options)
    with_login = {name: value for name, value in options.items() if name != "db"}
    anonymous = with_login | {"username": None, "password": None}
    sentinel = redis.Sentinel(location.addresses, sentinel_kwargs=with_login)
    # Sentinels often have no password when their servers do, and then they refuse to be given one.
    if options.get("password"):
        sentinel.sentinels += redis.Sentinel(location.addresses, 0, anonymous).sentinels
    primary: redis.Redis = sentinel.master_for(location.sentinel_name, retry=_RETRY, **options)
    return primary


def _with_ssl_flag(options: dict[str, Any]) -> dict[str, Any]:
    """Cluster and Sentinel pick their own connection class, and take `ssl` instead."""
    others = {name: value for name, value in options.items() if name != "connection_class"}
    return others | ({"ssl": True} if "connection_class" in options else {})
