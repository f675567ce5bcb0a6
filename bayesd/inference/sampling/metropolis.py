"""A Metropolis-Hastings chain, and the warm-up that learns its proposal.

Warm-up moves along one axis of the covariance at a time. Each axis then finds its own step, however wrong the first
guess was, where one step for all would shrink to suit the narrowest and learn nothing about the others.
"""

import math

import numpy as np

from bayesd.compiler.model.model import Model
from bayesd.compiler.native.function import CompiledFunction
from bayesd.execution.checkpoint import savable
from bayesd.inference.sampling import metropolis_loop as loop
from bayesd.inference.sampling.chain import Block, Chain, Start, is_drifting
from bayesd.inference.sampling.metric import Metric
from bayesd.inference.sampling.proposal import given_metric
from bayesd.inference.sampling.schema import McmcRequest, Proposal

_BEST_STEP = 2.38  # for a standard normal, over the root of the dimension (Gelman, Roberts and Gilks 1996)
_BEST_ACCEPT_ALONG_AXIS = 0.44
_SWEEPS_PER_EFFECTIVE_DRAW = 4.5
_MAX_DENSE = 150
_MAX_THIN = 100
_FIRST_SWEEPS = 50
_MAX_WINDOWS = 40
_ABOUT_RIGHT = 1.4  # the ratio of a tuned step to the textbook one
_SHORTEST_JITTER, _LONGEST_JITTER = 1 / 16, 4.0  # of the tuned step, and of the textbook one
_NO_JITTER = (1.0, 1.0)
_TUNING_STEPS = 1000
_MAX_VALUES_IN_WINDOW = 4_000_000


@savable
class MetropolisChain(Chain):
    record_type = loop.RECORD
    needs_gradient = False
    default_target_accept = 0.234
    slowdown_margin = 2.5  # a short random walk may show little sign of the ridge whose ends it has not entered

    def __init__(
        self, model: Model, density: CompiledFunction, start: Start, rng: np.random.Generator, request: McmcRequest
    ) -> None:
        super().__init__(model, density, rng, request)
        dimension = self.dimension = density.dimension
        if request.thin is None and request.draws is None:
            self.thin = min(dimension, _MAX_THIN)
        if request.target_accept is None:
            self.target_accept += (_BEST_ACCEPT_ALONG_AXIS - self.target_accept) / dimension
        self.work = loop.new_workspace(dimension)
        self.work[[loop.POSITION, loop.CENTRE], :dimension] = start.position
        self.record["lp"] = density(start.position)[0]
        self.metric = start.metric or Metric.diagonal(np.ones(dimension))
        self.has_guess = start.metric is not None
        self.effort = self.windows = 0
        self.jitter = _NO_JITTER
        self._use(loop.ALONG_AXES, self.metric, _BEST_STEP)

    @property
    def proposal(self) -> Proposal:
        return self.request.proposal or Proposal()

    @property
    def position(self) -> np.ndarray:
        return self.work[loop.POSITION, : self.dimension]

    def move_to(self, position: np.ndarray) -> None:
        self.position[:], self.record["lp"] = position, self.density(position)[0]
        if self.move == loop.INDEPENDENT:
            self.work[loop.WHITE, : self.dimension] = self._proposed.whitened(position - self._centre)

    @property
    def _centre(self) -> np.ndarray:
        return self.work[loop.CENTRE, : self.dimension]

    @property
    def warmup_thin(self) -> int:
        return self.dimension if self.move == loop.ALONG_AXES else 1

    @property
    def _is_independent(self) -> bool:
        return self.proposal.type == "independence"

    @property
    def _tunes_step(self) -> bool:
        return not self._is_independent and self.proposal.covariance is None

    def _use(self, move: int, metric: Metric, step: float) -> None:
        axes = metric.coloured(np.eye(self.dimension)) if len(metric.stretch) else np.empty((0, self.dimension))
        self.move, self.shape, self._proposed = move, (metric.scale, axes), metric
        self.work[loop.STEPS], self.jitter = step, _NO_JITTER

    def _run(self, budget: int, stop: np.ndarray) -> tuple[int, int]:
        target = self.target_accept if self._tunes_step and not self.is_warm else 0.0
        done, spent = loop.run(
            self.density.address,
            self.scratch.ctypes.data,
            self.work,
            self.shape,
            self.rng,
            self.move,
            _BEST_ACCEPT_ALONG_AXIS if self.move == loop.ALONG_AXES else target,
            self.jitter,
            stop,
            self.record,
            self.block.compiled,
            budget,
        )
        return done, spent

    @property
    def _longest(self) -> int:
        return _MAX_VALUES_IN_WINDOW // self.dimension

    @property
    def _enough_sweeps(self) -> int:
        """Count the sweeps that give a fair covariance, or for an independence proposal a good one."""
        rank = self.dimension if self.dimension <= _MAX_DENSE else 1
        return min((20 * rank + 200) * 4 ** (self.effort + self._is_independent), self._longest)

    def _first_window(self, effort: int) -> int:
        self.effort, self.windows = effort, 0
        return self._sweep(self._enough_sweeps if self.has_guess or effort else _FIRST_SWEEPS)

    def _next_window(self, finished: Block, *, hurry: bool) -> int:
        if self.move != loop.ALONG_AXES:
            return self._tune_step(0 if hurry else self._steps_left(unplanned=0))
        self.windows += 1
        sweeps = finished.rows_done
        is_moving = sweeps > 0 and is_drifting(finished.statistics["lp"][:sweeps])
        surprise = self._learn(finished.draws[sweeps // 2 if is_moving else 0 : sweeps])
        # A covariance that changes with every window, as a heavy tail's does, gets a few long ones and no more.
        is_settled = sweeps >= self._enough_sweeps and not is_moving and surprise < 0.5
        is_long = sweeps >= min(8 * self._enough_sweeps, self._longest) and not is_moving and surprise < 3
        if hurry or (self.request.warmup is None and (is_settled or is_long or self.windows >= _MAX_WINDOWS)):
            return self._freeze(hurry=hurry)
        is_far_off = sweeps >= self._enough_sweeps and (is_moving or surprise >= 3)
        return self._sweep(sweeps + sweeps // 16 if is_far_off else 2 * sweeps)

    def _steps_left(self, unplanned: int) -> int:
        return unplanned if self.request.warmup is None else self.request.warmup - self.warmup_steps

    def _sweep(self, sweeps: int) -> int:
        """Begin a window of moves along the axes. If the request sets the length of warm-up, its end is kept back."""
        if planned := self.request.warmup:
            left = (planned - min(planned // 5, _TUNING_STEPS) - self.warmup_steps) // self.dimension
            sweeps = sweeps if left >= 2 * sweeps else left
        if sweeps < 1 or planned == 0:
            return self._freeze(hurry=False)
        self._use(loop.ALONG_AXES, self.metric, _BEST_STEP)
        return min(sweeps, self._longest)

    def _learn(self, draws: np.ndarray) -> float:
        """Update the centre and the metric; gives the largest change of a log variance beyond what noise explains."""
        count, dimension = draws.shape
        if count < 10:
            return math.inf
        centre = self.work[loop.CENTRE, :dimension] = draws.mean(axis=0)
        widths = self.work[loop.STEPS, :dimension] / _BEST_STEP
        effective = count / _SWEEPS_PER_EFFECTIVE_DRAW
        white = self.metric.whitened(draws - centre) / math.sqrt(count - 1)
        is_dense = dimension <= _MAX_DENSE and effective >= 2 * dimension
        if is_dense:
            _, spreads, rotation = np.linalg.svd(white, full_matrices=False)
        else:
            spreads, rotation = np.linalg.norm(white, axis=0), None
        # An axis along which nothing was accepted still has its step to tell how narrow it is.
        changes = 2 * np.log(np.maximum(spreads, 0.1 * (widths.min() if is_dense else widths)))
        noise = (dimension + 1 if is_dense else 2) / effective
        beyond_noise = np.abs(changes) - 2.5 * math.sqrt(noise)
        trust = 1 - noise / max(np.square(changes).mean(), noise)
        stretch = np.exp(np.where(beyond_noise > 0, changes, trust * changes) / 2)
        scale, axes = self.shape
        if rotation is None and not len(axes):
            self.metric = Metric.diagonal(np.clip(scale * stretch, 1e-100, 1e100))
        else:
            axes = axes if len(axes) else np.diag(scale)
            factor = (axes if rotation is None else rotation @ axes).T * stretch
            self.metric = Metric.of_usable_factor(factor) or self.metric
        return float(beyond_noise.max())

    def _freeze(self, *, hurry: bool) -> int:
        """Turn to the proposal that will make the draws."""
        centre, metric, given = self._centre, self.metric, self.proposal.covariance
        if given is not None:
            # A Student-t's covariance exceeds its shape.
            narrowing = 1 - 2 / loop.DEGREES_OF_FREEDOM if self._is_independent else 1
            metric = given_metric(self.model, narrowing * np.array(given), centre) or metric
        step = _BEST_STEP / math.sqrt(self.dimension) if self._tunes_step else 1
        self._use(loop.INDEPENDENT if self._is_independent else loop.RANDOM_WALK, metric, step)
        self.move_to(self.position.copy())
        return self._tune_step(0 if hurry else self._steps_left(_TUNING_STEPS * self._tunes_step))

    def _tune_step(self, steps: int) -> int:
        """Unless a rate was asked for, the textbook step is kept wherever tuning finds it about right.

        A much shorter one shows that the posterior is locally narrower than its covariance, as on a curved ridge. No
        one length then suits every place, so each step draws its own.
        """
        if not steps and self._tunes_step and self.request.target_accept is None:
            textbook = _BEST_STEP / math.sqrt(self.dimension)
            ratio = float(self.work[loop.STEPS, 0]) / textbook
            if ratio <= 1 / _ABOUT_RIGHT:
                self.jitter = (_SHORTEST_JITTER, _LONGEST_JITTER / ratio)
            elif ratio < _ABOUT_RIGHT:
                self.work[loop.STEPS] = textbook
        return min(steps, self._longest)
