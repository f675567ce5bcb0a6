"""What chains sample: a model in chosen coordinates, compiled, with its modes and the places to start from."""

import sys
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from bayesd.compiler.distributions.supports import Interval
from bayesd.compiler.graph.node import constant
from bayesd.compiler.model.starts import finite_starts, is_remote, prior_points, pulled_in
from bayesd.compiler.native.function import CompiledFunction
from bayesd.execution.runtime import Engine
from bayesd.inference.effects.nonlinearity import factors
from bayesd.inference.effects.parameterization import Parameterization, Standardised
from bayesd.inference.modes.compiled import MAX_DIMENSIONS, CompiledSurface
from bayesd.inference.modes.mode import Mode, SampledMode
from bayesd.inference.modes.search import Modes, periodic_axes
from bayesd.inference.sampling.chain import Start
from bayesd.inference.sampling.metric import Metric
from bayesd.inference.sampling.redraw import PRIOR_DRAWS, Redraw
from bayesd.inference.sampling.reference import fit_reference

_SEARCH_SHARE = 0.05  # of `max_seconds`
_VALUES_WORTH_COMPILING = 25_000
_REFIT_GAIN = 3.0  # a mode this much higher than the reference is a better place for it
_SAVED = ("modes", "latent_modes", "has_unchecked_factors", "evaluations", "expected_gradients")


class Target:
    """`modes` may cover only the leading coordinates, if the others are standard scores."""

    def __init__(
        self,
        space: Parameterization,
        engine: Engine,
        expected_gradients: int = sys.maxsize,
        *,
        needs_gradient: bool = True,
    ) -> None:
        self.expected_gradients = expected_gradients
        self.space, self.model = space, space.model
        self.engine = engine
        point, log_density = space.point, space.log_density
        self.density = self.with_gradient = CompiledFunction.with_gradient(
            point, log_density, engine, expected_gradients
        )
        if not needs_gradient:
            self.density = CompiledFunction(point, log_density, constant(np.zeros(1)), engine)
        self.modes: Modes[Mode] = Modes()
        self.open_starts = np.empty((0, point.size))  # these led higher than any mode, or there is none
        self.latent_modes: list[SampledMode] = []  # where pilot chains ended, the heaviest first
        self.has_unchecked_factors = False  # whether time ran out before each factor was tried with its sign reversed
        self.evaluations = 0
        self._metrics: dict[Mode, Metric] = {}

    def state(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in _SAVED} | {"reference": self.space.reference}

    def restore(self, state: dict[str, Any]) -> None:
        self.space.refer_to(state.pop("reference"))
        vars(self).update(state)
        self.expect_gradients(0)

    def expect_gradients(self, count: int) -> None:
        self.expected_gradients = max(self.expected_gradients, count)
        self.with_gradient.expect_calls(self.expected_gradients)

    def search_budget(self, max_seconds: float) -> float:
        """Give the evaluations that a search may spend. They are not timed, so that a seed always gives one result."""
        return _SEARCH_SHARE * max_seconds / (1e-7 + 4e-10 * self.with_gradient.operations)

    def _usable_values(self, points: np.ndarray) -> np.ndarray:
        """The log density, or minus infinity where a chain could not start."""
        values, slopes = self.density.at_rows(points, np.zeros(1, np.int64))
        return np.where(np.isfinite(values) & np.isfinite(slopes).all(axis=1), values, -np.inf)

    def is_usable(self, points: np.ndarray) -> np.ndarray:
        return self._usable_values(points) > -np.inf

    def has_usable_starts(self) -> bool:
        peaks = [np.pad(mode.point, (0, self.density.dimension - len(mode.point))) for mode in self.modes.important]
        return bool(self.is_usable(np.vstack([*peaks, self.open_starts])).all())

    def from_model(self, points: np.ndarray) -> np.ndarray:
        """The model's points in the coordinates of the chains."""
        return self.space.from_model(points)[:, : self.density.dimension]

    def to_model(self, points: np.ndarray) -> np.ndarray:
        """The model's points, for rows that hold the integrated scores too."""
        if len(points) * self.model.dimension < _VALUES_WORTH_COMPILING or self.engine != "native":
            return self.space.to_model(points)
        return self._compiled_to_model.at_rows(points, np.zeros(1, np.int64))[1]

    @cached_property
    def _compiled_to_model(self) -> CompiledFunction:
        assert isinstance(self.space, Standardised)
        return CompiledFunction(self.model.unconstrained, constant(0), self.space.model_point, "native")

    def surface(self, size: int, max_seconds: float, stop: np.ndarray) -> CompiledSurface:
        def prior_draws(count: int, rng: np.random.Generator) -> np.ndarray:
            points = prior_points(self.model, rng, count)
            return points[:, self.space.hyper_axes] if size == len(self.space.hyper_axes) else self.from_model(points)

        return CompiledSurface(self.with_gradient, size, prior_draws, self.search_budget(max_seconds), stop)

    def dispersed_points(
        self, start: Mapping[str, Any], count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give about this many points of the model to start from, and their log densities."""
        space = self.space
        log_densities = space.written_log_density if isinstance(space, Standardised) else self._usable_values
        points = finite_starts(self.model, start, rng, count, log_densities)
        return pulled_in(self.model, start, points, log_densities)

    def find_modes(
        self, points: np.ndarray, values: np.ndarray, rng: np.random.Generator, max_seconds: float, stop: np.ndarray
    ) -> bool:
        """Optimise from these points of the model, and say whether the parameterization is usable at any.

        The reference point is fitted from the one with the highest of the `values`.
        """
        space, dimension = self.space, self.density.dimension
        best = points[np.argmax(values)]
        for _ in range(3):
            size = dimension
            if isinstance(space, Standardised):
                fit_reference(space, hyper := self.surface(space.hyper_size, max_seconds, stop), best)
                self.evaluations += hyper.evaluations
                size = space.hyper_size if space.is_gaussian or dimension > MAX_DIMENSIONS else dimension
            starts = self.from_model(np.vstack([space.reference, points]) if space.standardised else points)
            starts[:, size:] = rng.standard_normal((len(starts), dimension - size))
            starts = starts[self.is_usable(starts)]
            if not len(starts):
                return False
            surface = self._search(starts, size, max_seconds, stop)
            size = surface.size
            if stop[0] or not (space.standardised and self.modes.found):
                break
            mode = self.modes.found[0]
            if not mode.log_density > surface.values(self.from_model(space.reference[None])[:, :size])[0] + _REFIT_GAIN:
                break
            (best,) = space.to_model(np.append(mode.point, np.zeros(self.model.dimension - size))[None])
        return True

    def _search(self, starts: np.ndarray, size: int, max_seconds: float, stop: np.ndarray) -> CompiledSurface:
        """Where the effects get in the way of a search, the other coordinates are searched alone."""
        surface, hyper_size = self.surface(size, max_seconds, stop), self.space.hyper_size
        is_open = surface.find_modes(starts, self.periodic_axes, hyper_size, self._spreads_of_mixture)
        self.evaluations += surface.evaluations
        if size > hyper_size and (surface.differ_in_effects or (self.periodic_axes and not surface.modes.found)):
            alone = self._search(starts, hyper_size, max_seconds, stop)
            if self.periodic_axes or alone.modes.important[1:]:
                return alone
        self.modes, self.open_starts = surface.modes, self._least_remote(starts[is_open])
        return surface

    @cached_property
    def periodic_axes(self) -> list[int]:
        return np.flatnonzero(np.isin(self.space.hyper_axes, periodic_axes(self.model))).tolist()

    @property
    def _spreads_of_mixture(self) -> list[int]:
        is_scale = np.zeros(self.model.dimension, bool)
        for each in self.model.parameters if self.model.has_components else ():
            support = each.distribution.support
            is_scale[self.model.slices[each]] = (
                isinstance(support, Interval) and bool(support.lower) and not support.upper
            )
        return np.flatnonzero(is_scale[self.space.hyper_axes]).tolist()

    def orientations(self, modes: list[Mode]) -> np.ndarray:
        """Give each mode a sign for each coordinate: -1 where it is the mirror image of the first mode.

        A posterior that is skewed one way in a mode is skewed the other way in its mirror image. Over hundreds of
        latent scores that adds up, and a jump that did not reflect them would hardly ever be accepted.
        """
        is_signed = np.zeros(self.model.dimension, bool)
        for factor in factors(self.model):
            for parameter in (*factor.scores, *factor.loadings):
                is_signed[self.model.slices[parameter]] = not parameter.is_transformed
        if not is_signed.any():
            return np.ones((len(modes), self.density.dimension))
        centres = np.array([np.pad(mode.point, (0, self.model.dimension - len(mode.point))) for mode in modes])
        peaks = self.space.to_model(centres)
        signs = np.where(is_signed & (peaks * peaks[0] < 0), -1, 1)
        # The signs are those of the model's coordinates. A small step shows how they carry over to the chains'.
        step = self.space.to_model(centres[:1] + 1e-6) - peaks[0]
        return np.where(self.from_model(peaks + signs * step) < self.from_model(peaks), -1.0, 1.0)

    def redraws(self, rng: np.random.Generator) -> list[Redraw]:
        """Of the periodic coordinates, whose peaks may be too many for each to have a sampler."""
        if not self.periodic_axes:
            return []
        draws = prior_points(self.model, rng, PRIOR_DRAWS)[:, self.space.hyper_axes]
        return [redraw for axis in self.periodic_axes if (redraw := Redraw.of(np.array([[axis]]), draws))]

    def _least_remote(self, starts: np.ndarray) -> np.ndarray:
        """Without those from which a chain would never come down."""
        values = self._usable_values(starts)
        return starts[~is_remote(values, values.max(initial=-np.inf), self.density.dimension)]

    def start_near(self, mode: Mode, rng: np.random.Generator) -> Start:
        """Start wider than the posterior. A mode is trusted only as a place to start: it may be far from typical."""
        scores = self.density.dimension - len(mode.point)
        if mode not in self._metrics:
            self._metrics[mode] = Metric.of_factor(mode.basis).padded(scores)
        metric, centre = self._metrics[mode], np.append(mode.point, np.zeros(scores))
        offset = 1.5 * metric.coloured(rng.standard_normal(len(centre)))
        for _ in range(60):
            value, slope = self.with_gradient(centre + offset)
            if mode.log_density - value < 10 + 3 * len(offset) and np.isfinite(slope).all():
                break
            offset /= 2
        return Start(centre + offset, metric, self.space.ridges())

    def starts(self, count: int, rng: np.random.Generator) -> list[Start]:
        """Around each mode in turn, since chains that all start in one agree about a posterior that has two.

        Open starts take every second chain.
        """
        modes, starts = self.modes.important, []
        for chain in range(count):
            turn = chain // 2 if modes and len(self.open_starts) else chain
            if len(self.open_starts) and (chain % 2 or not modes):
                starts.append(Start(self.open_starts[turn % len(self.open_starts)]))
            else:
                starts.append(self.start_near(modes[turn % len(modes)], rng))
        return starts
