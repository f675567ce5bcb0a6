"""Rate-limits work whose cost grows with the store to a small fraction of the time."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

_MAX_SHARE_OF_TIME = 0.01

Value = TypeVar("Value")


class Occasional(Generic[Value]):
    def __init__(self, work: Callable[[], Value], first: Value) -> None:
        self._work, self._latest, self._due_at = work, first, 0.0
        self._working = threading.Lock()

    def __call__(self) -> Value:
        """Do the work if it is due, and return its latest result."""
        if time.monotonic() >= self._due_at and self._working.acquire(blocking=False):
            try:
                started = time.monotonic()
                self._latest = self._work()
                self._due_at = started + (time.monotonic() - started) / _MAX_SHARE_OF_TIME
            finally:
                self._working.release()
        return self._latest
