"""Wakes the requests that wait for a job to end. One Redis subscription serves them all."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

from fastapi.concurrency import run_in_threadpool
from redis import RedisError
from redis.asyncio import Redis

from jobs.backend import Backend
from jobs.records import ENDED_CHANNEL, Record


class Endings:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._waiters: dict[str, set[asyncio.Event]] = {}
        self._released = False

    async def wait(self, job_id: str, seconds: float) -> Record | None:
        """The job's record once it has ended or the time is up; None if it was deleted."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + seconds
        woken = asyncio.Event()
        self._waiters.setdefault(job_id, set()).add(woken)
        try:
            while True:
                # Cleared before the read, so that an ending between the read and the wait is not missed.
                woken.clear()
                record = await run_in_threadpool(self._backend.records.get, job_id)
                if record is None or record.status.ended or self._released or clock() >= deadline:
                    return record
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline):
                        await woken.wait()
        finally:
            self._waiters[job_id].remove(woken)
            if not self._waiters[job_id]:
                del self._waiters[job_id]

    def release_all(self) -> None:
        """At shutdown: everyone who waits gets the job as it stands."""
        self._released = True
        self._wake(self._waiters)

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        listener = asyncio.create_task(self._listen())
        try:
            yield
        finally:
            listener.cancel()
            await asyncio.wait([listener])

    async def _listen(self) -> None:
        while True:
            with suppress(RedisError, OSError):
                redis = Redis.from_url(self._backend.redis_url, socket_timeout=None)
                async with redis, redis.pubsub() as subscription:
                    await subscription.subscribe(ENDED_CHANNEL)
                    async for message in subscription.listen():
                        # Any other message confirms a new subscription, before which any job may have ended unheard.
                        self._wake([message["data"].decode()] if message["type"] == "message" else self._waiters)
            await asyncio.sleep(0.5)

    def _wake(self, job_ids: Iterable[str]) -> None:
        for job_id in job_ids:
            for waiter in self._waiters.get(job_id, ()):
                waiter.set()
