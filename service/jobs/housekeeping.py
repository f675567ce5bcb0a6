"""The API's background work: it migrates Redis, deletes what has expired, measures the store and sends callbacks."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fastapi.concurrency import run_in_threadpool
from redis import RedisError

from jobs.backend import Backend
from jobs.occasional import Occasional
from jobs.redis_migration import migrate_redis
from jobs.sweep import DatasetSweep, sweep, sweep_models
from service.jobs.delivery import deliver_callbacks

_ROUND_SECONDS = 1.0


class Housekeeping:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._stopped = backend, threading.Event()
        self._is_migrated = False
        self.store_bytes = Occasional[int | None](backend.store.size, None)

    def _migrate(self) -> None:
        if not self._is_migrated:
            with suppress(OSError, RedisError):  # the API starts without them, and the next round tries again
                migrate_redis(self._backend.redis, self._backend.store)
                self._is_migrated = True

    def _sweep(self) -> None:
        datasets, models = DatasetSweep(self._backend), Occasional(lambda: sweep_models(self._backend), None)
        while not self._stopped.is_set():
            for step in (self._migrate, lambda: sweep(self._backend), datasets.run, models):
                with suppress(OSError, RedisError):  # `/readyz` reports these
                    step()
            self._stopped.wait(_ROUND_SECONDS)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await run_in_threadpool(self._migrate)  # before the first request is served
        threading.Thread(target=self._sweep, name="sweep", daemon=True).start()
        delivery = (
            asyncio.create_task(deliver_callbacks(self._backend)) if self._backend.settings.callback_hosts else None
        )
        try:
            yield
        finally:
            self._stopped.set()
            if delivery:
                delivery.cancel()
