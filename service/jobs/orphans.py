"""Jobs that the store holds and Redis does not know, which is what a wrong restore looks like."""

import threading
import time

from jobs.backend import Backend

_MAX_SHARE_OF_TIME = 0.01  # a large store takes long to list


class Orphans:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._found: list[str] = []
        self._due_at = 0.0
        self._looking = threading.Lock()

    def warnings(self) -> list[str]:
        if time.monotonic() >= self._due_at and self._looking.acquire(blocking=False):
            try:
                started = time.monotonic()
                self._found = self._backend.records.unknown(self._backend.store.job_ids())
                self._due_at = started + (time.monotonic() - started) / _MAX_SHARE_OF_TIME
            finally:
                self._looking.release()
        if not self._found:
            return []
        return [
            f"The store holds jobs that Redis does not know: {len(self._found):,}. Check that both are this service's, "
            "and restored from the same backup; with `appendonly yes`, Redis ignores a restored dump.rdb."
        ]
