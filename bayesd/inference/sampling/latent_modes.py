"""Finds and weighs the modes that differ in latent variables, such as the sign-flipped mode of a factor model.

The ordinary search for modes cannot see these: it leaves latent variables out, or keeps them near one reference point
that all chains then share. Here, pilot chains start apart, each with a reference of its own, and are compared by mass.
Some start from dispersed points. Others start from the best mode so far with one factor's sign reversed, because
independent starts would all fall on the wrong side too often, above all with several factors.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import optimize

from bayesd.compiler.model.model import Parameter
from bayesd.compiler.native.function import CompiledFunction
from bayesd.inference.effects.blocks import Dependence
from bayesd.inference.effects.nonlinearity import LatentFactor, factors, has_linear_predictors
from bayesd.inference.effects.parameterization import Parameterization, Standardised
from bayesd.inference.modes import compiled
from bayesd.inference.modes.mode import SampledMode
from bayesd.inference.sampling.chain import Start
from bayesd.inference.sampling.pilot import Pilot
from bayesd.inference.sampling.reference import fit_reference
from bayesd.inference.sampling.target import Target

_DISPERSED_PILOTS = 8
_MAX_COLUMNS = 20  # of a matrix of scores
_MAX_SWEEPS = 3
_REFIT_EVALUATIONS = 100
_SAME_REFERENCE = 2.0  # posterior sds, in every coordinate
_CLEAR_GAIN = 3.0  # in log mass, beyond the noise of its estimate


@np.errstate(all="ignore")
def find_latent_modes(
    target: Target, points: np.ndarray, rng: np.random.Generator, max_seconds: float, stop: np.ndarray
) -> None:
    """Follow the ordinary search: fill `target.latent_modes`, and move the target to the heaviest of them.

    `points` are dispersed points of the model.
    """
    latent_factors, needs_dispersed = factors(target.model), _can_hide_modes(target)
    if not (latent_factors or needs_dispersed):
        return
    reference = target.space.reference.copy()
    search = _PilotSearch(target, latent_factors, rng, max_seconds, stop)
    first = search.run_pilot(target.starts(1, rng)[0], is_at_reference=len(target.modes.found) < 2)
    if needs_dispersed:
        search.from_dispersed(points[:_DISPERSED_PILOTS])
    search.from_mirror_images()
    target.latent_modes, target.has_unchecked_factors = search.modes, bool(latent_factors and stop[0])
    target.space.refer_to(reference)
    if not search.modes:
        return
    heaviest = search.modes[0]
    if not stop[0] and (not first or heaviest.log_mass > first.log_mass + _CLEAR_GAIN):
        means, log_masses = zip(*((mode.mean, mode.log_mass) for mode in search.modes), strict=True)
        target.find_modes(np.array(means), np.array(log_masses), rng, max_seconds, stop)
    if len(search.modes) > 1 and len(target.open_starts):  # chains from those could fall into any of the modes
        draws = target.from_model(rng.permutation(heaviest.draws))
        if (is_usable := target.is_usable(draws)).any():
            target.open_starts = draws[is_usable]


def _can_hide_modes(target: Target) -> bool:
    """Say whether the model is nonlinear in coordinates that the ordinary search does not explore."""
    space = target.space
    latents = list(space.standardised)
    if space.hyper_size > compiled.MAX_DIMENSIONS:
        latents += [parameter for parameter in target.model.parameters if not parameter.is_transformed]
    return bool(latents) and not has_linear_predictors(target.model, latents)


class _PilotSearch:
    def __init__(
        self,
        target: Target,
        factors: list[LatentFactor],
        rng: np.random.Generator,
        max_seconds: float,
        stop: np.ndarray,
    ) -> None:
        self.target, self.model, self.space, self.factors = target, target.model, target.space, factors
        self.rng, self.max_seconds, self.stop = rng, max_seconds, stop
        self.modes: list[SampledMode] = []  # the heaviest first
        self._references: list[tuple[np.ndarray, SampledMode]] = []  # from which a pilot has run, and where it ended

    def from_dispersed(self, points: np.ndarray) -> None:
        budget = self.target.evaluations + self.target.search_budget(self.max_seconds)
        for point in points:
            if self.target.evaluations < budget:
                self._explore(point)
        # An even function of the effects, such as a square, has a mirror image that a few starts may all miss.
        if self.modes and self.target.evaluations < budget:
            opposite = self.modes[0].mean.copy()
            for parameter, part in self.model.slices.items():
                opposite[part] *= 1 if parameter.is_transformed else -1
            self._explore(opposite)

    def from_mirror_images(self) -> None:
        reflections = [(factor, coordinates) for factor in self.factors for coordinates in self._columns(factor)]
        # Reversing one factor can make another worth reversing, so all are tried again after a gain.
        for _ in range(_MAX_SWEEPS if self.modes else 0):
            before = self.modes[0].log_mass
            for factor, coordinates in reflections:
                self._explore(self._mirror_image(self.modes[0], factor, coordinates))
            if self.modes[0].log_mass < before + _CLEAR_GAIN:
                break

    def _explore(self, point: np.ndarray) -> None:
        """Run a pilot from a point of the model, unless that leads to where an earlier one started."""
        if not self.stop[0] and (start := self._start_from(point)):
            self.run_pilot(start)

    def run_pilot(self, start: Start, *, is_at_reference: bool = True) -> SampledMode | None:
        """`is_at_reference` says that the start is in the same mode as the reference point."""
        if not (pilot := Pilot.run(self.target, start, self.rng, self.stop)):
            return None
        integrated = self.rng.standard_normal((len(pilot.draws), self.space.integrated_size))
        mode = SampledMode(self.space.to_model(np.hstack([pilot.draws, integrated])), pilot.log_mass)
        if not (np.isfinite(mode.log_mass) and np.isfinite(mode.draws).all()):
            return None
        if is_at_reference:
            self._references.append((self.space.reference.copy(), mode))
        ranked, self.modes = sorted([*self.modes, mode], key=lambda found: -found.log_mass), []
        for found in ranked:
            if all(found.is_apart_from(heavier) for heavier in self.modes):
                self.modes.append(found)
        return mode

    def _start_from(self, point: np.ndarray) -> Start | None:
        target, space = self.target, self.space
        surface = target.surface(space.hyper_size, self.max_seconds, self.stop)
        mode = None
        if isinstance(space, Standardised):
            fit_reference(space, surface, point)
            point = space.reference
        is_known = space.standardised and any(
            (np.abs(point - reference) < _SAME_REFERENCE * known.sd).all() for reference, known in self._references
        )
        (position,) = target.from_model(point[None])
        is_usable = not is_known and target.is_usable(position[None])[0]
        if is_usable and 0 < surface.size <= compiled.MAX_DIMENSIONS:
            mode = surface.maximize(position[: surface.size])
        target.evaluations += surface.evaluations
        if not is_usable:
            return None
        return target.start_near(mode, self.rng) if mode else Start(position)

    def _columns(self, factor: LatentFactor) -> Iterator[np.ndarray]:
        """Give the model's coordinates of each set of scores that can change sign alone."""
        coordinates = [np.arange(self.model.dimension)[self.model.slices[scores]] for scores in factor.scores]
        largest = factor.scores[0]
        shape = largest.node.shape
        if len(shape) < 2 or min(shape) > _MAX_COLUMNS:
            yield np.concatenate(coordinates)
            return
        column_of = np.indices(shape)[int(np.argmin(shape))][largest.is_free]
        yield from (coordinates[0][column_of == column] for column in np.unique(column_of))

    def _mirror_image(self, mode: SampledMode, factor: LatentFactor, reflected: np.ndarray) -> np.ndarray:
        """Reflect some scores about their mean, and refit the loadings and the other parameters to them.

        All latent variables are held fixed meanwhile, since their joint mode is degenerate.
        """
        point = mode.mean.copy()
        point[reflected] = 2 * point[reflected].mean() - point[reflected]
        is_free = np.ones(self.model.dimension, bool)
        for parameter in self._latents - factor.loadings:
            is_free[self.model.slices[parameter]] = False
        free = np.flatnonzero(is_free)

        def moved(steps: np.ndarray) -> np.ndarray:
            result = point.copy()
            result[free] += steps * mode.sd[free]
            return result

        def negated_density(steps: np.ndarray) -> tuple[float, np.ndarray]:
            (value,), (gradient,) = self._density_as_written.at_rows(moved(steps)[None], self.stop)
            if not np.isfinite(value + gradient.sum()):
                return 1e300, np.zeros_like(steps)
            return -value, -(gradient * mode.sd)[free]

        options = {"maxfun": _REFIT_EVALUATIONS}
        best = optimize.minimize(negated_density, np.zeros(len(free)), jac=True, method="L-BFGS-B", options=options)
        self.target.evaluations += best.nfev
        return moved(best.x)

    @cached_property
    def _latents(self) -> set[Parameter]:
        return {*Dependence(self.model).effects, *(scores for factor in self.factors for scores in factor.scores)}

    @cached_property
    def _density_as_written(self) -> CompiledFunction:
        if not self.space.standardised:
            return self.target.with_gradient
        written = Parameterization(self.model)
        return CompiledFunction.with_gradient(written.point, written.log_density, self.target.engine)
