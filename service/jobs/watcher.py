"""Wakes the requests that wait for a job to end, or follow its progress. One Redis subscription serves them all."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

from fastapi.concurrency import run_in_threadpool
from redis import ReadOnlyError, RedisError, ResponseError
from redis.asyncio import Redis

from jobs.backend import Backend
from jobs.connection import CHANGED_CHANNEL, ENDED_CHANNEL, PROBE, PROBE_SECONDS
from jobs.records import Record

_RELAY_SECONDS = 0.2


async def _check_primary(redis: Redis) -> None:
    """A subscription cannot detect that its Redis was demoted or has gone silent, but a separate write can."""
    try:
        async with asyncio.timeout(5):
            await redis.execute_command(*PROBE)
    except ResponseError as error:
        if isinstance(error, ReadOnlyError):
            raise


class _Follower:
    """Holds only the latest state, so a slow client costs no memory."""

    def __init__(self, record: Record) -> None:
        self.record: Record | None = record
        self.woken = asyncio.Event()


class JobWatcher:
    def __init__(self, backend: Backend, on_change: Callable[[str], None]) -> None:
        """`on_change` is told of the changes that no client follows, among them those to published models."""
        self._backend, self._on_change = backend, on_change
        self._waiters: dict[str, set[asyncio.Event]] = {}
        self._followers: dict[str, set[_Follower]] = {}
        self._changed: set[str] = set()  # followed jobs that must be read again
        self._released = False

    async def wait(self, job_id: str, seconds: float) -> Record | None:
        """The job's record once it has ended or the time is up; None if it was deleted."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + seconds
        woken = asyncio.Event()
        self._waiters.setdefault(job_id, set()).add(woken)
        try:
            while True:
                # Cleared before the read, so that a job that ends between the read and the wait is not missed.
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

    async def follow(self, record: Record, quiet_seconds: float) -> AsyncGenerator[Record | None]:
        """Yield each new state of a job until shutdown, repeating it after `quiet_seconds`.

        None means it was deleted.
        """
        follower = _Follower(record)
        self._followers.setdefault(record.id, set()).add(follower)
        self._changed.add(record.id)
        try:
            while not self._released:
                with suppress(TimeoutError):
                    async with asyncio.timeout(quiet_seconds):
                        await follower.woken.wait()
                follower.woken.clear()
                yield follower.record
        finally:
            self._followers[record.id].remove(follower)
            if not self._followers[record.id]:
                del self._followers[record.id]

    def release_all(self) -> None:
        """At shutdown, give every waiting request the job's current state."""
        self._released = True
        self._wake(self._waiters)
        for followers in self._followers.values():
            for follower in followers:
                follower.woken.set()

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(self._listen()), asyncio.create_task(self._relay())]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _listen(self) -> None:
        while True:
            with suppress(RedisError, OSError):
                redis = Redis.from_url(self._backend.redis_url, socket_timeout=None)
                async with redis, redis.pubsub() as subscription:
                    await subscription.subscribe(ENDED_CHANNEL, CHANGED_CHANNEL)
                    probe_at, clock = 0.0, asyncio.get_running_loop().time
                    while True:
                        if clock() >= probe_at:
                            await _check_primary(redis)
                            probe_at = clock() + PROBE_SECONDS
                        if message := await subscription.get_message(timeout=PROBE_SECONDS):
                            self._hear(message)
            await asyncio.sleep(0.5)

    def _hear(self, message: dict[str, Any]) -> None:
        if message["type"] != "message":  # a new subscription: any earlier message may have been missed
            self._wake(self._waiters)
            self._changed.update(self._followers)
        elif message["channel"].decode() == ENDED_CHANNEL:
            self._wake([message["data"].decode()])
        elif (subject := message["data"].decode()) in self._followers:
            self._changed.add(subject)
        else:
            self._on_change(subject)

    async def _relay(self) -> None:
        """Read each changed job once, however many clients follow it."""
        while True:
            await asyncio.sleep(_RELAY_SECONDS)
            # Whoever joins during the read may already have seen a later state, and waits for the next round.
            due = {job_id: list(self._followers[job_id]) for job_id in self._changed & self._followers.keys()}
            self._changed.clear()
            if not due:
                continue
            try:
                found = {record.id: record for record in await run_in_threadpool(self._backend.records.get_many, due)}
            except RedisError:
                self._changed.update(due)
                continue
            for job_id, followers in due.items():
                for follower in followers:
                    if follower.record != found.get(job_id):
                        follower.record = found.get(job_id)
                        follower.woken.set()

    def _wake(self, job_ids: Iterable[str]) -> None:
        for job_id in job_ids:
            for waiter in self._waiters.get(job_id, ()):
                waiter.set()
