"""Runs work on threads, under a deadline, while the calling thread reports progress."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

import numpy as np

from bayesd.core.long_run import Timings
from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.execution.checkpoint import Journal
from bayesd.execution.deadline import Deadline
from bayesd.execution.runtime import Phase, Runtime

_Result = TypeVar("_Result")
_REPORT_SECONDS = 0.1


class RunContext(Deadline):
    """A job's deadline, threads and checkpoints. Compiled loops end when `stop[0]` is set."""

    def __init__(self, runtime: Runtime, max_seconds: float, journal: Journal | None = None) -> None:
        super().__init__(max_seconds)
        self.runtime = runtime
        self.timings = Timings()
        self.stop = np.zeros(1, np.int64)
        self.progress: Callable[[], float] = lambda: 0.0
        self.reserved_seconds: Callable[[], float] = lambda: 0.0  # for the steps that follow, such as the summary
        self.assist: Callable[[np.ndarray], None] | None = None  # what idle threads run, until its flag is set
        self._phase = Phase.COMPILE
        self._fraction = 0.0
        self._pool = ThreadPoolExecutor(runtime.threads)
        self._is_pausing = False
        self.journal = journal or Journal(runtime.checkpoints)
        if journal is None:
            if earlier := self.journal.recall("clock"):
                self._started -= earlier["seconds"]
                self.timings = Timings(**earlier["timings"])
            self.journal.keep("clock", self._saved_clock)

    def _saved_clock(self) -> dict[str, object]:
        timings = dict(self.timings)
        seconds = time.perf_counter() - self._started
        timings[self._phase] += max(seconds - sum(timings.values()), 0)
        return {"seconds": seconds, "timings": timings}

    def __enter__(self) -> RunContext:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop[0] = 1
        self._pool.shutdown()

    def is_over(self) -> bool:
        """Work on the calling thread checks this, which also reports progress and saves checkpoints."""
        self.report()
        self.save_if_due()
        return super().is_over()

    def _seconds_until(self, fraction: float) -> float:
        return (fraction - self.time_used) * self.max_seconds - self.reserved_seconds()

    @property
    def out_of_time(self) -> ResultWarning:
        message = f"Time ran out after {self.max_seconds:g} s. Raise `max_seconds`."
        return ResultWarning(code=WarningCode.OUT_OF_TIME, message=message)

    def within(self, until: float) -> RunContext:
        """A context for one stage of the work, which ends when the fraction `until` of this context's time is used."""
        runtime = replace(self.runtime, report=lambda phase, fraction: self._report_stage(phase, until * fraction))
        stage = RunContext(runtime, max((until - self.time_used) * self.max_seconds, 1e-3), self.journal)
        stage.timings = self.timings
        return stage

    def _report_stage(self, phase: Phase, fraction: float) -> None:
        self._phase, self._fraction = phase, max(self._fraction, fraction)
        self.report()

    def start_again(self) -> None:
        """Let the reported progress fall, because work that it counted must be repeated."""
        self._fraction = 0.0

    def report(self) -> None:
        self._fraction = min(max(self._fraction, self.progress(), self.time_used), 0.99)
        self.runtime.report(self._phase, self._fraction)

    @contextmanager
    def phase(self, phase: Phase) -> Iterator[None]:
        started, self._phase = time.perf_counter(), phase
        self.report()
        yield
        setattr(self.timings, phase, getattr(self.timings, phase) + time.perf_counter() - started)

    @contextmanager
    def _assisted(self) -> Iterator[None]:
        """Queue helpers behind the tasks in the pool, so that each starts when a thread has no task left."""
        is_over = np.zeros(1, np.int64)
        if self.assist:
            for _ in range(self.runtime.threads - 1):
                self._pool.submit(self.assist, is_over)
        try:
            yield
        finally:
            is_over[0] = 1

    def each(self, tasks: Iterable[Callable[[], _Result]], until: float = 1.0) -> list[_Result]:
        """Run the tasks on the threads and return their results.

        `stop` is set once the fraction `until` of the time is used.
        """
        self.stop[0] = self._seconds_until(until) <= 0
        futures = [self._pool.submit(task) for task in tasks]
        with self._assisted():
            while wait(futures, min(_REPORT_SECONDS, max(self._seconds_until(until), 0.005))).not_done:
                if self._seconds_until(until) <= 0:
                    self.stop[0] = 1
                self._is_pausing = self.runtime.checkpoints.is_due()
                self.report()
        return [future.result() for future in futures]

    def in_turns(self, slices: Iterable[Callable[[np.ndarray], bool]], until: float = 1.0) -> bool:
        """Call the functions round-robin with `stop`, each for as long as it returns True, so that all advance equally.

        Return whether all finished. Checkpoints are taken between calls, so they do not change what is computed.
        """
        waiting = deque(slices)

        def take_turns() -> None:
            while not self.stop[0] and not self._is_pausing:
                try:
                    advance = waiting.popleft()
                except IndexError:
                    return
                if advance(self.stop):
                    waiting.append(advance)

        while waiting:
            self._is_pausing = False
            self.each([take_turns] * min(self.runtime.threads, len(waiting)), until)
            if self.stop[0]:
                break
            self.save_if_due()
        return not waiting

    def save_if_due(self) -> None:
        if self.runtime.checkpoints.is_due():
            self.journal.save()
