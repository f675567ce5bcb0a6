"""How long jobs and datasets are kept. A period that is set on any process applies to all, and the shortest wins."""

import time
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from redis import Redis, RedisError

from bayesd.core.errors import InputError
from jobs.settings import Settings

_ANNOUNCED = "bayesd:retention"  # each period, by when its announcement lapses
_LAPSE_SECONDS = 10
_FRESH_SECONDS = 1.0


class Retention:
    def __init__(self, redis: Redis, settings: Settings) -> None:
        self._redis, self._settings = redis, settings
        self._announced: list[float] = []
        self._stale_at = 0.0

    def announce(self) -> None:
        if seconds := self._settings.retention_seconds:
            clock: Any = self._redis.time()
            self._redis.zadd(_ANNOUNCED, {repr(seconds): clock[0] + _LAPSE_SECONDS})

    @property
    def seconds(self) -> float | None:
        if time.monotonic() >= self._stale_at:
            with suppress(RedisError):  # datasets can be read without it
                clock: Any = self._redis.time()
                announced: Any = self._redis.zrangebyscore(_ANNOUNCED, clock[0], "+inf")
                self._announced = list(map(float, announced))
            self._stale_at = time.monotonic() + _FRESH_SECONDS
        return min(filter(None, [self._settings.retention_seconds, *self._announced]), default=None)

    def expiry(self, since: datetime | None, keep_seconds: float | None) -> datetime | None:
        seconds = since and (keep_seconds or self.seconds)
        return since + timedelta(seconds=min(seconds, 1e11)) if since and seconds else None

    def check(self, keep_seconds: float | None, pointer: str) -> None:
        if keep_seconds and keep_seconds > (limit := self._settings.max_keep_seconds):
            raise InputError(
                f"`keep_seconds` must be at most {limit:.0f} (the limit max_keep_seconds).", pointer=pointer
            )
