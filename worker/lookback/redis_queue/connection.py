"""The Redis client, its reconnection after a failover, and the translation of its errors."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from lookback.errors import InputError, ServiceError
from lookback.settings import get_settings

_SCRIPT_PERMISSION_ERROR = re.compile("user executing the script|ACL failure in script")


class RedisDownError(ServiceError):
    """Redis is unavailable, for a reason unrelated to any one queue."""


class RedisFullError(RedisDownError):
    """Redis has reached maxmemory. The write can succeed once workers have drained the queues."""


class RedisCommandError(RedisDownError):
    """Redis is reachable but rejected a command, as it does if an ACL forbids it or the server is a replica."""


class _Client:
    def __init__(self, url: str) -> None:
        # A retry after a connection error could run a script twice. READONLY means that nothing was written.
        retry = Retry(NoBackoff(), 1, supported_errors=(redis.ReadOnlyError,))
        try:
            self.redis = redis.Redis.from_url(url, socket_timeout=60, socket_connect_timeout=10, retry=retry)
        except ValueError:
            raise InputError("LOOKBACK_REDIS_URL must have the form redis://HOST:6379/0.") from None
        self.reset_at = time.monotonic()

    def reset_connections(self) -> None:
        """Close the idle connections, so that the next command reaches the server that the address resolves to."""
        self.redis.connection_pool.disconnect(inuse_connections=False)
        self.reset_at = time.monotonic()


_get_client = cache(_Client)


@contextmanager
def connect_redis(key: str = "") -> Iterator[Any]:
    """Yield a client, and raise its errors as `ServiceError`. `key` is the key to name in a WRONGTYPE error."""
    settings = get_settings()
    client = _get_client(settings.require_redis_url())
    # After a failover, the former primary can keep its connections open and answer them without an error.
    if time.monotonic() - client.reset_at > settings.lease_duration.total_seconds():
        client.reset_connections()
    try:
        yield client.redis
    except redis.RedisError as error:
        client.reset_connections()
        raise _translate_error(error, key) from None


def _translate_error(error: redis.RedisError, key: str) -> ServiceError:
    """The text of an error reply can contain the command's arguments, and so record values. It is never included."""
    if isinstance(error, redis.ConnectionError | redis.TimeoutError):
        return RedisDownError(f"Cannot reach Redis: {error} Check the server and LOOKBACK_REDIS_URL.")
    if isinstance(error, redis.OutOfMemoryError):
        return RedisFullError("Redis has reached maxmemory. It accepts writes once the queues are drained.")
    # Inside a script, some versions report these errors with the generic code ERR.
    if isinstance(error, redis.exceptions.NoPermissionError) or _SCRIPT_PERMISSION_ERROR.search(str(error)):
        return RedisCommandError(
            "The Redis user in LOOKBACK_REDIS_URL lacks a permission (NOPERM). Redis's ACL LOG names the command."
        )
    if isinstance(error, redis.ReadOnlyError) or "-READONLY " in str(error):
        return RedisCommandError("Redis is a read-only replica (READONLY). LOOKBACK_REDIS_URL must reach the primary.")
    if "WRONGTYPE" in str(error):
        return ServiceError(f"{key} in Redis is not a list or a stream. Rename or delete that key.")
    return RedisCommandError(
        f"Redis rejected a command ({error.status_code or type(error).__name__}). "
        "Lookback needs a writable Redis 6.2 or newer, not a cluster, and a user that may run scripts."
    )
