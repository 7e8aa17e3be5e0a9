"""The `Store` that replicas share. Each command names one key, so that a cluster can route it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from redis.exceptions import ClusterError, RedisClusterException
from redis.sentinel import MasterNotFoundError

from reelcap.cache.redis_clients import Client, RedisConnector
from reelcap.errors import ServiceDown
from reelcap.util.outages import CircuitBreaker, Outage

_MAX_OUTSIDE_TAGS = 100
_INDEX_MARGIN_SECONDS = 3600  # An index is written before its entry, and must outlive it.


class Refused(ServiceDown):
    """Redis is up but will not run this command, so others are still worth sending."""


class RedisStore:
    def __init__(self, url: str, cache_seconds: int) -> None:
        self._connector = RedisConnector(url)
        self._cache_seconds = cache_seconds
        self._outage = Outage("Redis is back")
        self._refusal = Outage("Redis takes cache entries again")
        self._breaker = CircuitBreaker()

    def read(self, key: str) -> bytes | None:
        value: bytes | None = self._ask("GET", key)
        return value

    def write(self, key: str, value: bytes) -> None:
        with self._despite_refusal():
            self._ask("SET", key, value, "EX", self._cache_seconds)
            self._refusal.end()

    def index(self, clip_id: str, key: str) -> bool:
        index, seconds = _index_key(clip_id), self._cache_seconds + _INDEX_MARGIN_SECONDS
        with self._despite_refusal():
            if self._ask("SADD", index, key) is None:
                return False
            if self._ask("TTL", index) < seconds:  # Another worker may keep entries for longer.
                self._ask("EXPIRE", index, seconds)
            return True
        return False

    def outside_tags(self, clip_id: str) -> dict[str, float]:
        best = ("+inf", "(0", "WITHSCORES", "LIMIT", 0, _MAX_OUTSIDE_TAGS)
        reply = self._ask("ZREVRANGEBYSCORE", _tags_key(clip_id), *best) or []
        pairs = zip(reply[::2], reply[1::2], strict=True)
        return {tag.decode(errors="replace"): min(1.0, float(score)) for tag, score in pairs}

    def forget(self, clip_id: str) -> None:
        try:
            self._ask("DEL", _tags_key(clip_id))
            for key in self._ask("SMEMBERS", _index_key(clip_id)) or []:
                self._ask("DEL", key)
                self._ask("SREM", _index_key(clip_id), key)
        except ServiceDown as error:
            problem = f"a deletion waits to clear its clip's tags and transcripts: {error}"
            raise ServiceDown(problem, "redis") from None

    def topology(self) -> str:
        """Says in a few words what the URL leads to."""
        with self._client() as client:
            if isinstance(client, redis.RedisCluster):
                return f"a cluster of {len(_primaries(client))} primaries"
        name = self._connector.sentinel_name
        return f"the primary that Sentinel calls {name}" if name else "one server"

    def check_writes(self) -> None:
        """Raises `ServiceDown` if Redis would refuse a cache entry. It stores nothing."""
        self._ask("SET", "reelcap:cache:never-set", "", "XX", "EX", 1)

    def eviction_policies(self) -> set[str]:
        """Asks every primary, so it also shows that each one answers."""
        with self._client() as client:
            reports = [server.info("memory") for server in _primaries(client)]
        return {report.get("maxmemory_policy", "") for report in reports} - {""}

    def _ask(self, *command: Any) -> Any:
        """Returns None for a key of another type."""
        with self._client() as client:
            try:
                return client.execute_command(*command)  # type: ignore[no-untyped-call]
            except redis.ResponseError as error:
                if not str(error).startswith("WRONGTYPE"):
                    raise
                return None

    @contextmanager
    def _client(self) -> Iterator[Client]:
        """Raises `ServiceDown` for any error. While Redis is down, most calls fail at once."""
        if self._breaker.open_seconds:
            raise ServiceDown("Redis is unavailable", "redis")
        try:
            yield self._connector.client()
        except (redis.RedisError, RedisClusterException) as error:
            if isinstance(error, redis.ReadOnlyError):
                self._connector.reconnect()
            if isinstance(error, redis.ResponseError) and not isinstance(error, ClusterError):
                raise Refused(f"Redis refuses: {error}", "redis") from None
            raise self._record_outage(error) from None
        self._breaker.record_success()
        self._outage.end()

    def _record_outage(self, error: Exception) -> ServiceDown:
        cause = str(error)
        if isinstance(error, MasterNotFoundError):  # Its text lists every option of every sentinel.
            name = self._connector.sentinel_name
            cause = f"no sentinel that takes this login knows a live primary called {name}"
        if not self._breaker.failures:
            self._outage.report(f"going on without Redis: {cause}")
        self._breaker.record_failure()
        return ServiceDown(f"Redis is unavailable: {cause}", "redis")

    @contextmanager
    def _despite_refusal(self) -> Iterator[None]:
        try:
            yield
        except Refused as error:
            self._refusal.report(f"going on with no new cache entries, since {error}")


def _primaries(client: Client) -> list[redis.Redis]:
    if isinstance(client, redis.Redis):
        return [client]
    nodes = client.get_primaries()  # type: ignore[no-untyped-call]
    return [client.get_redis_connection(node) for node in nodes]


def _tags_key(clip_id: str) -> str:
    return f"reelcap:tags:{clip_id}"


def _index_key(clip_id: str) -> str:
    return f"reelcap:transcripts:{clip_id}"
