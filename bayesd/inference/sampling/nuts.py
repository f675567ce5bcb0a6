"""A NUTS chain and its warm-up: windows that grow until the metric has settled, then one for the step size alone."""

from dataclasses import replace

import numpy as np

from bayesd.compiler.model.model import Model
from bayesd.compiler.native.function import CompiledFunction
from bayesd.execution.checkpoint import savable
from bayesd.inference.sampling import nuts_loop
from bayesd.inference.sampling.chain import Block, Chain, Start, is_drifting
from bayesd.inference.sampling.metric import Metric, learn
from bayesd.inference.sampling.nuts_loop import DOUBLE_ROTATION, LEAPFROG, ROTATION, SINGLE_ROTATION
from bayesd.inference.sampling.schema import McmcRequest
from bayesd.inference.sampling.step_size import new_tuner, tuned_step

_FIRST_WINDOW = 20
_LONGEST_WINDOW = 320
_MAX_WINDOWS = 40
_MAX_VALUES_IN_WINDOW = 4_000_000
_MAX_HALVINGS = 8
_JITTER = 16.0
_CAUTIOUS_ACCEPT = 0.98
_MAX_ROTATION = 1.15  # three such steps just pass a half turn, where a tree ends
# Steps, and the acceptance asked of them. A long rotation is well accepted in the bulk even where a funnel diverges.
_ROTATION_ACCEPTS = (0.3, 0.8), (0.8, 0.9)
# Trees of three long steps nearly mirror a point, so its square mixes slowly. Two steps of a set length do better.
_MIN_ACCEPTS = {SINGLE_ROTATION: 0.82, DOUBLE_ROTATION: 0.94}
_WORTH_HALVING = 0.45  # in acceptance of a single step
_TAIL_SCORE, _MAX_TAIL_ERROR = 3.0, 0.2  # of the slope there, as a share of a Gaussian's
_NEARLY_GAUSSIAN = 1.05  # in misfit
_MAX_RESIZING = 3.0  # of a metric: one that is further off is wrong in more than its size
_CHEAP_GRADIENT = 1500  # operations, below which fewer gradients save no time, and a tree's draws are the better
_FEW_DIMENSIONS = 10  # up to here, the leapfrog does better on what is not nearly Gaussian
_EARLY_DEPTH = 6  # until the metric is roughly right, long trajectories are wasted


@savable
class NutsChain(Chain):
    record_type = nuts_loop.RECORD
    needs_gradient = True
    default_target_accept = 0.8
    depth_limit = nuts_loop.MAX_DEPTH

    def __init__(
        self, model: Model, density: CompiledFunction, start: Start, rng: np.random.Generator, request: McmcRequest
    ) -> None:
        super().__init__(model, density, rng, request)
        dimension = density.dimension
        self.work = nuts_loop.new_workspace(dimension)
        self.move_to(start.position)
        gradient = self.work[nuts_loop.GRADIENT, :dimension]
        self.metric = start.metric or Metric.diagonal(1 / np.sqrt(np.maximum(np.abs(gradient), 1)))
        self.stepping = ROTATION if start.metric and dimension > _FEW_DIMENSIONS else LEAPFROG
        self._tune_from((0.5 if start.metric else 0.1) * 2 / dimension**0.25)
        self.ridges = start.ridges
        self.max_depth = _EARLY_DEPTH
        self.max_halvings = 0
        self.effort = 0
        self.windows = 0
        self.is_last_window = False

    def _tune_from(self, step: float) -> None:
        if self.stepping == LEAPFROG:
            self.tuner = new_tuner(step, self.target_accept)
        else:
            accept = self.request.target_accept or float(np.interp(step, *_ROTATION_ACCEPTS))
            self.tuner = new_tuner(min(step, _MAX_ROTATION), accept, _MAX_ROTATION)

    @property
    def position(self) -> np.ndarray:
        return self.work[nuts_loop.POSITION, : self.density.dimension]

    def move_to(self, position: np.ndarray) -> None:
        self.position[:] = position
        self.record["lp"], self.work[nuts_loop.GRADIENT, : len(position)] = self.density(position)

    def take_more_care(self) -> None:
        """Split the steps that need it. The second time, shrink all, unless the request says how large they are."""
        if self.max_halvings and self.request.target_accept is None:
            self.target_accept = _CAUTIOUS_ACCEPT
        self.max_halvings = _MAX_HALVINGS

    @property
    def jitter(self) -> float:
        """The ratio of the longest step to the shortest, where steps may be split."""
        return _JITTER

    def _run(self, budget: int, stop: np.ndarray) -> tuple[int, int]:
        done, spent = nuts_loop.run(
            self.density.address,
            self.scratch.ctypes.data,
            self.work,
            self.metric.compiled,
            self.rng,
            self.tuner,
            (self.depth_limit if self.is_warm else min(self.max_depth, self.depth_limit), self.max_halvings),
            self.stepping,
            self.jitter,
            stop,
            self.record,
            self.block.compiled,
            budget,
        )
        return done, spent

    def _first_window(self, effort: int) -> int:
        self.effort, self.windows, self.is_last_window = effort, 0, False
        self.stepping = LEAPFROG if effort else self.stepping
        self._tune_from(tuned_step(self.tuner))
        return self._within_plan(_FIRST_WINDOW * 4**effort)

    def _next_window(self, finished: Block, *, hurry: bool) -> int:
        following = self._learn_from(finished, hurry=hurry)
        self._tune_from(tuned_step(self.tuner))
        return following

    def _learn_from(self, finished: Block, *, hurry: bool) -> int:
        length = len(finished.draws)
        if self.stepping in _MIN_ACCEPTS:
            accepted = 0 if hurry else finished.statistics["acceptance_rate"].mean()
            if accepted < _MIN_ACCEPTS[self.stepping]:
                may_halve = self.stepping == SINGLE_ROTATION and accepted > _WORTH_HALVING
                self.stepping = DOUBLE_ROTATION if may_halve else ROTATION
                return 0 if hurry else length
        if hurry or (self.is_last_window and self.request.warmup is None):
            return 0
        if self.is_last_window:
            return self._within_plan(length)
        self.windows += 1
        # On the way to the bulk, only the latest draws tell about the place, and short windows learn sooner.
        is_on_its_way = is_drifting(finished.statistics["lp"])
        draws, gradients = (rows[length // 2 * is_on_its_way :] for rows in (finished.draws, finished.gradients))
        self.metric, before, after = learn(self.metric, draws, gradients, None if is_on_its_way else self.ridges)
        if not is_on_its_way or self.stepping == ROTATION:
            self._choose_stepping(draws, gradients, before)
        if is_on_its_way:
            self.max_depth = min(self.max_depth + (self.windows % 4 == 0), nuts_loop.MAX_DEPTH)
            is_settled, following = False, length + length // 8
        else:
            self.max_depth = min(self.max_depth + 1, nuts_loop.MAX_DEPTH)
            is_gaussian = before < 1.1 and not self.effort and self.ridges is None
            is_long = length >= _LONGEST_WINDOW * 2**self.effort
            is_settled = is_gaussian or is_long or (length >= 80 * 4**self.effort and before < 1.15 * after)
            following = 2 * length
        if self.request.warmup is None and (is_settled or self.windows >= _MAX_WINDOWS):
            self.is_last_window, self.max_depth = True, nuts_loop.MAX_DEPTH
            following = 50 * 2**self.effort
            may_try = before < _NEARLY_GAUSSIAN and self.request.target_accept is None
            if self.stepping == ROTATION and may_try and self._has_gaussian_tails(draws, gradients):
                self.stepping = SINGLE_ROTATION
        return self._within_plan(following)

    def _choose_stepping(self, draws: np.ndarray, gradients: np.ndarray, misfit: float) -> None:
        self.stepping = LEAPFROG
        is_worth_single_steps = misfit < _NEARLY_GAUSSIAN and self.density.operations > _CHEAP_GRADIENT
        if self.effort or self.max_halvings or not (is_worth_single_steps or self.density.dimension > _FEW_DIMENSIONS):
            return
        # The leapfrog's step makes up for a metric of the wrong size, but a rotation's cannot.
        if 1 / _MAX_RESIZING < (frequency := self.metric.frequency(draws, gradients)) < _MAX_RESIZING:
            self.metric = replace(self.metric, scale=self.metric.scale / frequency)
            self.tuner, self.stepping = new_tuner(tuned_step(self.tuner) * frequency, self.target_accept), ROTATION

    def _has_gaussian_tails(self, draws: np.ndarray, gradients: np.ndarray) -> bool:
        """Single steps would stick in a steep tail and crawl in a long one, which a short window does not visit."""
        size, metric = self.density.dimension, self.metric
        if size > _FEW_DIMENSIONS:  # their acceptance then shows it
            return True
        axes = metric.coloured(np.eye(size))
        centre = draws.mean(axis=0) + axes @ gradients.mean(axis=0) @ axes
        scores = _TAIL_SCORE * np.vstack([np.eye(size), -np.eye(size)])
        slopes = self.density.at_rows(centre + scores @ axes, np.zeros(1, np.int64))[1] @ axes.T
        self.evaluations += len(scores)
        return bool((np.abs(slopes + scores) < _MAX_TAIL_ERROR * _TAIL_SCORE).all())

    def _within_plan(self, length: int) -> int:
        """If the request sets the length of warm-up, its last fifth tunes the step size."""
        longest = min(4 * _LONGEST_WINDOW, max(80, _MAX_VALUES_IN_WINDOW // self.density.dimension))
        planned = self.request.warmup
        if planned is None:
            return min(length, longest)
        for_metric = planned - max(planned // 5, _FIRST_WINDOW) - self.warmup_steps
        if for_metric < _FIRST_WINDOW // 2:
            self.is_last_window, self.max_depth = True, nuts_loop.MAX_DEPTH
            return min(planned - self.warmup_steps, longest)
        return min(length if for_metric >= 2 * length else for_metric, longest)
