"""The `Store` that replicas share."""

from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from reelcap.errors import ServiceDown, UsageError
from reelcap.util.outages import CircuitBreaker, Outage

_TIMEOUT_SECONDS = 2
_MAX_OUTSIDE_TAGS = 100


class RedisStore:
    def __init__(self, url: str, cache_seconds: int) -> None:
        try:
            self._client = redis.Redis.from_url(
                url,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 1),  # once, for a connection that went stale
                protocol=2,
            )
            self._client.connection_pool.make_connection()  # checks options; opens no socket
        except (ValueError, TypeError):  # its text may quote a part of the password
            form = "redis://:password@host:6379, with only options that redis-py knows"
            raise UsageError(f"REELCAP_REDIS_URL must be like {form}") from None
        self._cache_seconds = cache_seconds
        self._outage = Outage("Redis is back")
        self._refusal = Outage("Redis takes cache entries again")
        self._breaker = CircuitBreaker()

    def read(self, key: str) -> bytes | None:
        value: bytes | None = self._ask("GET", key)
        return value

    def write(self, key: str, value: bytes) -> None:
        try:
            self._ask("SET", key, value, "EX", self._cache_seconds)
            self._refusal.end()
        except (redis.OutOfMemoryError, redis.ReadOnlyError) as error:
            self._refusal.report(f"Redis takes no cache entries: {error}")

    def outside_tags(self, clip_id: str) -> dict[str, float]:
        best = ("+inf", "(0", "WITHSCORES", "LIMIT", 0, _MAX_OUTSIDE_TAGS)
        reply = self._ask("ZREVRANGEBYSCORE", _tags_key(clip_id), *best) or []
        pairs = zip(reply[::2], reply[1::2], strict=True)
        return {tag.decode(errors="replace"): min(1.0, float(score)) for tag, score in pairs}

    def forget(self, clip_id: str) -> None:
        try:
            self._ask("DEL", _tags_key(clip_id))
        except (redis.ReadOnlyError, ServiceDown) as error:
            problem = f"a deletion waits to clear its clip's tags: {error}"
            raise ServiceDown(problem, "redis") from None

    def eviction_policy(self) -> str:
        return str(self._ask("INFO", "memory").get("maxmemory_policy", ""))

    def _ask(self, *command: Any) -> Any:
        """Returns None for a key of another type. While Redis is down, most calls fail at once."""
        if self._breaker.open_seconds:
            raise ServiceDown("Redis is unavailable", "redis")
        try:
            reply = self._client.execute_command(*command)  # type: ignore[no-untyped-call]
        except (redis.OutOfMemoryError, redis.ReadOnlyError):
            raise
        except redis.RedisError as error:
            if str(error).startswith("WRONGTYPE"):
                return None
            if not self._breaker.failures:
                self._outage.report(f"going on without Redis: {error}")
            self._breaker.record_failure()
            raise ServiceDown(f"Redis is unavailable: {error}", "redis") from None
        self._breaker.record_success()
        self._outage.end()
        return reply


def _tags_key(clip_id: str) -> str:
    return f"reelcap:tags:{clip_id}"
