"""The search for modes on a compiled density."""

import math
from collections.abc import Callable

import numpy as np
from scipy import optimize

from bayesd.compiler.native.function import CompiledFunction
from bayesd.inference.modes.bfgs import bfgs
from bayesd.inference.modes.mode import Mode
from bayesd.inference.modes.search import NEGLIGIBLE, Modes, search_further

MAX_DIMENSIONS = 150  # above this, BFGS costs more than the warm-up that it saves
_NARROW, _WIDE = 0.01, 1.0
_MAX_NEWTON_STEPS = 10
_APART = 2.5  # errors
_COLLAPSED = -6.0  # in the log of a scale
_MAX_FAILURES = 4  # of optimisations to end at a mode: in a funnel none does, and each try costs a Hessian


class CompiledSurface:
    """A density that writes its gradient, over its first `size` coordinates. The others stay at zero."""

    def __init__(
        self,
        density: CompiledFunction,
        size: int,
        prior_draws: Callable[[int, np.random.Generator], np.ndarray],
        max_evaluations: float,
        stop: np.ndarray,
    ) -> None:
        self.density, self.size, self.stop = density, size, stop
        self._prior_draws = prior_draws
        self._max_evaluations = max_evaluations
        self._scratch = density.new_scratch()
        self._function = (density.address, self._scratch.ctypes.data, density.dimension)
        self.evaluations = 0
        self.modes: Modes[Mode] = Modes()
        self.differ_in_effects = False

    def _evaluate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.evaluations += len(points)
        values, gradients = self.density.at_rows(points, self.stop)
        return values, gradients[:, : self.size]

    def values(self, points: np.ndarray) -> np.ndarray:
        values = self._evaluate(points)[0]
        return np.where(np.isfinite(values), values, -np.inf)

    def prior_draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._prior_draws(count, rng)[:, : self.size]

    def affordable_points(self) -> float:
        return 0 if self.stop[0] else self._max_evaluations - self.evaluations

    def ascend(self, start: np.ndarray) -> tuple[np.ndarray, float, np.ndarray | None]:
        """Give the end of a quasi-Newton ascent, the log density there, and in few dimensions its inverse curvature."""
        if self.size > MAX_DIMENSIONS:
            return *self._ascend_with_little_memory(start), None
        point, covariance = start.copy(), np.zeros((self.size, self.size))
        value, spent = bfgs(self._function, point, covariance, 150 + 8 * self.size, self.stop)
        self.evaluations += spent
        return point, value, covariance

    def _ascend_with_little_memory(self, start: np.ndarray) -> tuple[np.ndarray, float]:
        def negated(point: np.ndarray) -> tuple[float, np.ndarray]:
            (value,), (gradient,) = self._evaluate(point[None])
            return (-value, -gradient) if np.isfinite(value + gradient.sum()) else (1e300, 0 * point)

        best = optimize.minimize(negated, start, jac=True, method="L-BFGS-B", options={"maxfun": 200})
        return best.x, -best.fun

    def maximize(self, point: np.ndarray) -> Mode | None:
        return self._mode_near(*self.ascend(point))

    def _mode_near(self, point: np.ndarray, value: float, covariance: np.ndarray | None) -> Mode | None:
        if known := self.modes.at(point):
            return known
        if covariance is None or not np.isfinite(value + covariance.sum()):
            return None
        try:
            basis = np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:
            basis = np.diag(np.sqrt(np.abs(covariance.diagonal())))
        if mode := self._polished(point, basis, _NARROW):
            return mode
        # At a kink, as a Laplace likelihood has, only wide differences see the shape of the peak, and place it roughly.
        mode = self._polished(point, basis, _WIDE)
        return mode and (self.modes.at(mode.point, math.sqrt(self.size)) or mode)

    @np.errstate(all="ignore")
    def _polished(self, point: np.ndarray, basis: np.ndarray, width: float) -> Mode | None:
        """Newton steps finish an optimisation, on differences of the gradient over this many errors."""
        for _ in range(_MAX_NEWTON_STEPS):
            values, gradients = self._evaluate(point + width * np.vstack([basis.T, -basis.T, np.zeros(self.size)]))
            if not (np.isfinite(gradients).all() and np.isfinite(values).all()):
                break
            ahead, behind = np.split(gradients[:-1] @ basis, 2)
            curvature = (behind - ahead) / (2 * width)
            stiffness, axes = np.linalg.eigh((curvature + curvature.T) / 2)
            if not (stiffness[0] > 0 or (width == _WIDE and stiffness.all())):
                break
            rescale = axes / np.sqrt(np.abs(stiffness))
            basis, newton = basis @ rescale, (ahead + behind).diagonal() / 2 @ rescale
            if newton @ newton < width and stiffness[0] > 0.1 and stiffness[-1] < 10:
                return Mode(point, float(values[-1]), basis)
            point = point + basis @ newton
        return None

    def find_modes(
        self, starts: np.ndarray, periodic_axes: list[int], first_effect: int, spreads: list[int]
    ) -> np.ndarray:
        """Fill `modes`; gives whether each start led higher than all of them, but to no mode.

        `spreads` are the axes of a mixture's scales. One that collapses onto equal values has no limit, and no meaning.
        """
        if self.size > MAX_DIMENSIONS or not self.size:
            return np.ones(len(starts), bool)
        ends, failures = [self.ascend(start[: self.size]) for start in starts], 0
        values, is_open = np.array([value for _, value, _ in ends]), np.ones(len(starts), bool)
        for at in np.argsort(-values):
            found = self.modes.found
            is_far_below = len(found) > 1 and values[at] < found[0].log_density - 3 * NEGLIGIBLE - self.size
            if failures == _MAX_FAILURES or is_far_below:
                break
            if mode := self._mode_near(*ends[at]):
                self.modes.add(mode)
                is_open[at] = False
            else:
                failures += 1
        important = Modes(self.modes.important)
        self.differ_in_effects = bool(important.found and (important.separations()[first_effect:] > _APART).any())
        if self.differ_in_effects:
            self.modes.is_complete = False  # each effect may be an outlier or not: far too many modes to list
        else:
            search_further(self, self.modes, periodic_axes)
        if not self.modes.found:
            return is_open
        best = self.modes.found[0]
        has_collapsed = np.array([((end - best.point)[spreads] < _COLLAPSED).any() for end, _, _ in ends])
        return np.asarray(is_open & (values > best.log_density + 1) & ~has_collapsed)
