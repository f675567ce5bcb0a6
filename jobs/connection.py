"""Redis connections that follow the primary after a failover, and a check of the Redis user's permissions."""

import time
from contextlib import suppress
from typing import Any

from redis import ConnectionPool, Redis
from redis.backoff import ExponentialBackoff
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import NoPermissionError, ReadOnlyError, RedisError, ResponseError
from redis.exceptions import TimeoutError as RedisTimeoutError
from redis.retry import Retry

ENDED_CHANNEL = "bayesd:ended"
CHANGED_CHANNEL = "bayesd:changed"
PROBE = ("DEL", "bayesd:probe")  # a write that changes nothing, and that a full Redis allows
PROBE_SECONDS = 1.0
CHANNELS_REFUSED = (
    "The Redis user may not publish to the channels `bayesd:*`. Allow them, as with `ACL SETUSER NAME &bayesd:*`."
)


def _is_from_replica(reply: Any) -> bool:
    """Whether a reply shows that the server is a replica.

    Scripts, transactions and blocking reads each report that differently.
    """
    if isinstance(reply, list):
        return any(_is_from_replica(item) for item in reply if isinstance(item, ResponseError))
    return isinstance(reply, ReadOnlyError) or "-READONLY " in str(reply) or str(reply).startswith("UNBLOCKED")


def _following_primary(base: Any) -> type:
    class Connection(base):
        """After a failover the old socket still leads to the demoted node, so it counts as broken."""

        _probe_at = 0.0

        def _connect(self) -> Any:
            connected = super()._connect()
            self._probe_at = time.monotonic() + PROBE_SECONDS
            return connected

        def check_health(self) -> None:
            """Send a write from time to time, or a connection that only reads would never notice a failover."""
            if time.monotonic() >= self._probe_at:
                self._probe_at = time.monotonic() + PROBE_SECONDS
                self.send_command(*PROBE, check_health=False)
                with suppress(ResponseError):
                    self.read_response()

        def read_response(self, *arguments: Any, **options: Any) -> Any:
            try:
                reply = super().read_response(*arguments, **options)
                if not (isinstance(reply, list) and _is_from_replica(reply)):
                    return reply
            except ResponseError as error:
                if not _is_from_replica(error):
                    raise
            self.disconnect()
            raise RedisConnectionError("Redis is a replica, and not the primary")

    return Connection


def connect(url: str, *, client_waits: bool) -> Redis:
    """Connect to Redis. If an HTTP client is waiting for the answer, a timeout is not retried."""
    # `from_url` does not retry unless told to. Every transition is safe to repeat.
    retried = (RedisConnectionError,) if client_waits else (RedisConnectionError, RedisTimeoutError)
    retry = Retry(ExponentialBackoff(cap=0.5, base=0.02), retries=4, supported_errors=retried)
    seconds = 3 if client_waits else 5
    pool = ConnectionPool.from_url(url, retry=retry, socket_timeout=seconds, socket_connect_timeout=seconds)
    pool.connection_class = _following_primary(pool.connection_class)
    return Redis.from_pool(pool)


def may_publish(redis: Redis) -> bool:
    """A user that Redis 7 creates has no channels unless it is given them."""
    try:
        for channel in (ENDED_CHANNEL, CHANGED_CHANNEL):
            redis.publish(channel, "")
    except NoPermissionError:
        return False
    return True


def require_channels(url: str) -> None:
    """Exit if the Redis user may not publish.

    An unavailable Redis does not prevent the start: `/readyz` checks again.
    """
    with suppress(RedisError), connect(url, client_waits=True) as redis:
        if not may_publish(redis):
            raise SystemExit(CHANNELS_REFUSED)
