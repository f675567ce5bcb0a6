"""One chain of any sampler: a state that advances in short slices, first through warm-up and then through draws."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesd.compiler.model.model import Model
from bayesd.compiler.native.function import CompiledFunction
from bayesd.compiler.native.random import new_state
from bayesd.execution.checkpoint import savable
from bayesd.inference.modes.search import NEGLIGIBLE
from bayesd.inference.sampling.metric import Metric
from bayesd.inference.sampling.schema import McmcRequest

_SLICE_SECONDS = 0.05
_ARRAYS = ("draws", "statistics", "gradients")


@dataclass
class Start:
    position: np.ndarray
    metric: Metric | None = None  # a first guess at the posterior's shape
    ridges: np.ndarray | None = None  # see `Parameterization.ridges`


@savable
@dataclass
class Block:
    """A stretch of the chain. One of warm-up has room for gradients; a row holds the last of `thin` steps."""

    draws: np.ndarray
    statistics: np.ndarray
    gradients: np.ndarray
    thin: int = 1
    steps_done: int = 0

    @property
    def rows_done(self) -> int:
        return self.steps_done // self.thin

    @property
    def compiled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, int]:
        return self.draws, self.statistics, self.gradients, self.thin, self.steps_done

    def to_save(self) -> dict[str, Any]:
        """Only the rows that have been written."""
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return vars(self) | {name: (len(rows), rows[: self.rows_done + 1]) for name, rows in arrays.items()}

    def restore(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        for name in _ARRAYS:
            length, written = saved[name]
            setattr(self, name, np.empty((length, *written.shape[1:]), written.dtype))
            getattr(self, name)[: len(written)] = written


class Chain(ABC):
    """A sampler subclasses this. Where slices end never changes the draws, so neither do threads or timing."""

    record_type: np.dtype  # has at least the fields `lp`, `acceptance_rate` and `step_size`
    needs_gradient: bool
    default_target_accept: float
    metric: Metric
    slowdown_margin = 1.0  # see `tail_slowdown`

    def __init__(self, model: Model, density: CompiledFunction, rng: np.random.Generator, request: McmcRequest) -> None:
        self.model = model
        self.density = density
        self.scratch = density.new_scratch()
        self.request = request
        self.thin = request.thin or 1
        self.rng = new_state(rng)
        self.target_accept = request.target_accept or self.default_target_accept
        self._record = np.zeros(1, self.record_type)
        self.evaluations = 0
        self.warmup_steps = 0
        self.is_warm = False
        self.block = self._new_block(0)
        self._budget = 1

    @property
    def record(self) -> np.void:
        """The statistics of the latest step. Its fields can be assigned to, also from compiled code."""
        record: np.void = self._record[0]
        return record

    @record.setter
    def record(self, record: np.void) -> None:
        self._record[0] = record

    @property
    @abstractmethod
    def position(self) -> np.ndarray: ...

    @abstractmethod
    def move_to(self, position: np.ndarray) -> None: ...

    def take_more_care(self) -> None:  # noqa: B027
        """Prepare for a posterior that curves more sharply in some places than in others."""

    @property
    def warmup_thin(self) -> int:
        return 1

    @abstractmethod
    def _run(self, budget: int, stop: np.ndarray) -> tuple[int, int]:
        """Go on with `block` for about `budget` evaluations; gives its steps done and the evaluations spent."""

    @abstractmethod
    def _next_window(self, finished: Block, *, hurry: bool) -> int:
        """Learn from a window of warm-up, and give the length of the next one: 0 once warm-up is over."""

    @abstractmethod
    def _first_window(self, effort: int) -> int: ...

    def _new_block(self, rows: int, *, is_warmup: bool = False) -> Block:
        draws = np.empty((rows, self.density.dimension))
        gradients = np.empty_like(draws if is_warmup and self.needs_gradient else draws[:0])
        return Block(draws, np.empty(rows, self.record_type), gradients, self.warmup_thin if is_warmup else self.thin)

    def begin_warmup(self, effort: int = 0) -> None:
        """Discard any draws and adapt from here. Each step up in `effort` asks for longer windows."""
        self._begin_window(self._first_window(effort))

    def _begin_window(self, rows: int) -> None:
        self.is_warm = not rows
        self.block = self._new_block(rows, is_warmup=bool(rows))

    def end_warmup(self) -> None:
        """Make do with what has been learnt."""
        if not self.is_warm:
            self.warmup_steps += self.block.steps_done
            self._begin_window(self._next_window(self.block, hurry=True))

    def want(self, rows: int) -> None:
        """Make room for this many draws in all."""
        if rows == len(self.block.draws):
            return
        old, self.block = self.block, self._new_block(rows)
        self.block.steps_done = old.steps_done
        self.block.draws[: len(old.draws)] = old.draws
        self.block.statistics[: len(old.draws)] = old.statistics

    def follow_on(self, draws: np.ndarray, statistics: Mapping[str, np.ndarray]) -> None:
        """Make these the first draws."""
        self.block.draws[: len(draws)] = draws
        for name in self.record_type.names or ():
            self.block.statistics[name][: len(draws)] = statistics[name]
        self.block.steps_done = len(draws) * self.thin

    @property
    def is_idle(self) -> bool:
        return self.is_warm and self.block.rows_done == len(self.block.draws)

    def draw_from(self, position: np.ndarray, stop: np.ndarray) -> np.void:
        """Make one draw from this position, in place of any earlier ones; gives its statistics."""
        self.move_to(position)
        self.block.steps_done = 0
        self.want(1)
        self.evaluations += 1 + self._run(2**62, stop)[1]
        return self.record

    def _spend(self, stop: np.ndarray) -> None:
        started = time.perf_counter()
        self.block.steps_done, spent = self._run(self._budget, stop)
        self.evaluations += spent
        self._budget = 1 + int(spent * _SLICE_SECONDS / (time.perf_counter() - started + 1e-6))
        if not self.is_warm and self.block.rows_done == len(self.block.draws):
            self.warmup_steps += self.block.steps_done
            self._begin_window(self._next_window(self.block, hurry=False))

    def advance(self, stop: np.ndarray) -> bool:
        """Work for about a slice of time; gives whether there is more to do."""
        until = time.perf_counter() + _SLICE_SECONDS
        while not self.is_idle and not stop[0] and time.perf_counter() < until:
            self._spend(stop)
        return not self.is_idle


def is_drifting(log_densities: np.ndarray) -> bool:
    """Whether a window rose by more than its last part wanders."""
    third = max(len(log_densities) // 3, 1)
    early, late = log_densities[:third], log_densities[-third:]
    with np.errstate(all="ignore"):
        return bool(not late.mean() - early.mean() < 2 * late.std() + 1)


def stranded(points: np.ndarray, log_densities: np.ndarray) -> tuple[np.ndarray, int]:
    """The chains that lie wholly below the heaviest and span a negligible mass; and that heaviest chain."""
    with np.errstate(divide="ignore"):
        log_masses = log_densities.mean(axis=1) + np.log(points.std(axis=1)).sum(axis=1)
    best = int(np.argmax(log_masses))
    is_below = log_densities.max(axis=1) < log_densities[best].min()
    return np.flatnonzero(is_below & (log_masses < log_masses[best] - NEGLIGIBLE) & np.isfinite(log_masses)), best
