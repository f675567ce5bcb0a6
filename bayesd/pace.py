"""The time that work in NumPy may take."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter, process_time
from typing import Any

from bayesd.errors import InputError
from bayesd.limits import LIMITS


def estimated_seconds(steps: int, operations: float) -> float:
    """Of NumPy evaluation. Effort is rationed by this and not by the clock, so that answers repeat exactly."""
    return 3e-6 * steps + 2e-9 * operations


class Pace:
    """`when_over` is called once time is up, and `on_check` at every check; either may raise."""

    def __init__(
        self,
        seconds: float,
        when_over: Callable[[], None] = lambda: None,
        on_check: Callable[[], None] = lambda: None,
        clock: Callable[[], float] = perf_counter,
    ) -> None:
        self.seconds = seconds
        self._clock, self._until = clock, clock() + seconds
        self._when_over = when_over
        self._on_check = on_check
        self.kept: dict[str, Any] = {}  # work done so far, which a job's checkpoint carries over a restart

    def is_over(self) -> bool:
        self._on_check()
        if self._clock() < self._until:
            return False
        self._when_over()
        return True

    def reached(self, point: object) -> None:
        """Note how far a climb has come, if it is one that would be taken up again."""
        if "point" in self.kept:
            self.kept["point"] = point

    def expect(self, seconds: float) -> None:
        """Give up at once on work that is sure not to fit."""
        if seconds > self.seconds:
            self._when_over()


def at_once(job_kind: str) -> Pace:
    """The pace of a route that answers at once. It counts processor time, so that load adds no refusals."""

    def refuse() -> None:
        raise InputError(
            f"This needs more than {LIMITS.max_answer_seconds:g} s (the limit max_answer_seconds), too long to answer "
            f'at once. Send it to POST /v1/jobs with "kind": "{job_kind}".'
        )

    return Pace(LIMITS.max_answer_seconds, refuse, clock=process_time)
