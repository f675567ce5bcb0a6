"""Time limits."""

from collections.abc import Callable
from time import perf_counter, process_time
from typing import Any

from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS


def estimated_seconds(steps: int, operations: float) -> float:
    """Estimate the time that NumPy needs.

    Effort is budgeted by this estimate and not by the clock, so that answers are reproducible.
    """
    return 3e-6 * steps + 2e-9 * operations


class Deadline:
    """A time limit. Once it has passed, every check calls `when_over`, which may raise."""

    def __init__(
        self,
        max_seconds: float,
        when_over: Callable[[], None] = lambda: None,
        clock: Callable[[], float] = perf_counter,
    ) -> None:
        self.max_seconds, self._when_over = max_seconds, when_over
        self._clock, self._started = clock, clock()
        self.kept: dict[str, Any] = {}  # work done so far, which a job's checkpoint carries over a restart

    @property
    def time_used(self) -> float:
        """The fraction of `max_seconds` that has been used."""
        return (self._clock() - self._started) / self.max_seconds

    @property
    def seconds_left(self) -> float:
        return (1 - self.time_used) * self.max_seconds

    def is_over(self) -> bool:
        if is_over := self.time_used >= 1:
            self._when_over()
        return is_over

    def reached(self, point: object) -> None:
        """Record an optimiser's current point, if this optimisation would be resumed after a restart."""
        if "point" in self.kept:
            self.kept["point"] = point

    def expect(self, seconds: float) -> None:
        """Give up immediately on work that is certain to take too long."""
        if seconds > self.max_seconds:
            self._when_over()


def at_once(fix: str) -> Deadline:
    """The limit of a route that answers at once. It counts processor time, so that load causes no refusals."""

    def refuse() -> None:
        raise InputError(f"This needs more than {LIMITS.max_answer_seconds:g} s (the limit max_answer_seconds). {fix}")

    return Deadline(LIMITS.max_answer_seconds, refuse, process_time)


def at_once_or_as_job(kind: str) -> Deadline:
    return at_once(f'That is too long to answer at once. Send it to POST /v1/jobs with "kind": "{kind}".')
