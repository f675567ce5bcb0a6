"""The API's copies of published models' indexes, so that a prediction touches neither Redis nor the store."""

import asyncio
import time
from dataclasses import dataclass

from fastapi.concurrency import run_in_threadpool

from jobs.backend import Backend
from jobs.published import Index, change_message

# Changes are announced, and these bound how long a copy lasts if an announcement is lost.
_REFRESH_SECONDS, _STALE_SECONDS = 0.4, 0.9


@dataclass
class _Copy:
    index: Index
    read_at: float


class ModelIndexes:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._copies: dict[str, _Copy] = {}
        self._readings: dict[str, asyncio.Task[Index]] = {}

    def forget(self, message: str) -> None:
        """Takes the announcement of a change. A reading that is under way may have begun before it."""
        self._copies.pop(message, None)
        self._readings.pop(message, None)

    async def get(self, owner: str, name: str) -> Index:
        key = change_message(owner, name)
        copy = self._copies.get(key)
        age = time.monotonic() - copy.read_at if copy else _STALE_SECONDS
        if age >= _REFRESH_SECONDS and key not in self._readings:
            self._readings[key] = asyncio.create_task(self._read(key, owner, name))
            self._readings[key].add_done_callback(lambda task: task.cancelled() or task.exception())  # nobody may wait
        return copy.index if copy and age < _STALE_SECONDS else await asyncio.shield(self._readings[key])

    async def _read(self, key: str, owner: str, name: str) -> Index:
        started, index = time.monotonic(), None
        try:
            index = await run_in_threadpool(self._backend.published_models(owner).index, name)
        except OSError:
            if key not in self._copies:
                raise
            # While the store is down nothing can be published, and the versions in memory can still answer.
            index, started = self._copies[key].index, time.monotonic()
        finally:
            if self._readings.get(key) is asyncio.current_task():
                self.forget(key)
                if index:
                    self._copies[key] = _Copy(index, started)
        return index
