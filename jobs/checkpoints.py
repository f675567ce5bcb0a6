"""Saves an attempt's checkpoints in the store: as often as is cheap, and once more when the attempt must stop."""

import logging
import time
from collections.abc import Callable
from typing import IO

from bayesd.execution.runtime import Checkpoints
from jobs.damage import Damaged
from jobs.records import Attempt
from jobs.store import Store

_MAX_SHARE_OF_TIME = 0.05
log = logging.getLogger(__name__)


class Interrupted(BaseException):
    """The attempt stopped on request, and a later one will resume. No `except Exception` may swallow this."""


class StoredCheckpoints(Checkpoints):
    def __init__(
        self, store: Store, attempt: Attempt, every_seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._store = store
        self._attempt = attempt
        self._every_seconds = every_seconds
        self._clock = clock
        self._due_at = clock() + every_seconds
        self.is_stopping = False

    def stop_at_next(self) -> None:
        """Request a final checkpoint now. This is safe to call from a signal handler."""
        self.is_stopping = True

    def open(self) -> IO[bytes] | None:
        try:
            return self._store.open_checkpoint(self._attempt.job_id)
        except Damaged:
            log.warning("The checkpoint is damaged, so the job begins again", extra={"job_id": self._attempt.job_id})
            return None

    def is_due(self) -> bool:
        return self.is_stopping or self._clock() >= self._due_at

    def save(self, write: Callable[[IO[bytes]], None]) -> None:
        started = self._clock()
        try:
            with self._store.writing_checkpoint(self._attempt) as file:
                write(file)
        except OSError as error:  # The work continues, and the previous checkpoint is still valid.
            log.warning("No checkpoint could be written: %s", error, extra={"job_id": self._attempt.job_id})
        if self.is_stopping:
            raise Interrupted
        self._due_at = self._clock() + max(self._every_seconds, (self._clock() - started) / _MAX_SHARE_OF_TIME)
