"""Any continuous distribution of one number, from what the table of families gives."""

from contextlib import suppress
from functools import cached_property, partial
from warnings import catch_warnings

import numpy as np
from scipy.special import expit

from bayesd.compiler.distributions import Distribution
from bayesd.compiler.distributions.composed import Mixture, least_where
from bayesd.compiler.graph.gradient import gradient
from bayesd.exact.univariate.evaluation import bounds_of, log_density_of, to_scipy
from bayesd.exact.univariate.level_sets import LevelSets
from bayesd.exact.univariate.quadrature import expectation
from bayesd.exact.univariate.scalar import Elementwise, Expectation, Integrand, Scalar, function_of
from bayesd.execution.deadline import at_once

_GRID_TAILS = np.append(
    10.0 ** -np.array([200, 100, 60, 40, 30, 20, 15, 12, 9, 7, 5, 4]), expit(np.linspace(-7, 0, 64))
)


def sign_changes(function: Elementwise, grid: np.ndarray) -> np.ndarray:
    """Find where the function changes sign between neighbours of the grid, to the last digit."""
    signs = np.sign(function(grid))
    at = np.flatnonzero((signs[:-1] != signs[1:]) & ~(np.isnan(signs[:-1]) & np.isnan(signs[1:])))
    before, after = grid[at], grid[at + 1]

    def has_changed(x: np.ndarray) -> np.ndarray:
        sign = np.sign(function(x.clip(before, after)))
        return np.where(np.isnan(signs[at]), ~np.isnan(sign), sign != signs[at])

    return np.where(signs[at] == 0, before, least_where(has_changed, at.shape)) if len(at) else np.empty(0)


class Continuous(Scalar):
    def __init__(self, distribution: Distribution) -> None:
        self._distribution, self._in_scipy = distribution, to_scipy(distribution)
        self.bounds = bounds_of(distribution)
        self._log_tails = function_of(distribution.log_cdf), function_of(distribution.log_sf)
        self._deadline = at_once("Ask for less at a time, or use a simpler distribution with less extreme arguments.")
        self._parts = [Continuous(part) for part in distribution.parts]

    def _log_tail(self, x: np.ndarray, from_above: bool) -> np.ndarray:
        self._deadline.is_over()
        return self._log_tails[from_above](x)

    def tail(self, x: np.ndarray, *, from_above: bool) -> np.ndarray:
        return np.exp(np.minimum(self._log_tail(x, from_above), 0))

    def cdfs(self, x: np.ndarray) -> np.ndarray:
        return self.tail(x, from_above=False)

    def quantiles(self, tails: np.ndarray, *, from_above: bool = False) -> np.ndarray:
        found, is_far = np.empty(len(tails)), tails > 0.5
        found[~is_far] = self._inverse(tails[~is_far], from_above)
        found[is_far] = self._inverse(1 - tails[is_far], not from_above)
        return found

    def _inverse(self, tails: np.ndarray, from_above: bool) -> np.ndarray:
        """SciPy's answer where the tail confirms it, and otherwise by bisection."""
        log_tail, sign = partial(self._log_tail, from_above=from_above), -1 if from_above else 1
        wanted, found = np.log(tails), np.full(len(tails), np.nan)
        if self._in_scipy and len(tails):
            with suppress(OverflowError), catch_warnings(action="ignore"):  # whatever it warns of is corrected below
                found = (self._in_scipy.isf if from_above else self._in_scipy.ppf)(tails)
        is_off = ~(np.abs(log_tail(found) - wanted) < 1e-9) & (tails > 0)
        # Next to a bound, or in a narrow distribution, no double may come closer.
        less, more = (sign * (log_tail(np.nextafter(found[is_off], way)) - wanted[is_off]) for way in (-np.inf, np.inf))
        is_off[is_off] = ~((less <= 0) & (more >= 0))
        if is_off.any():
            wanted = wanted[is_off]
            found[is_off] = least_where(lambda x: sign * (log_tail(x) - wanted) >= 0, wanted.shape)
        return np.where(tails > 0, found, self.bounds[from_above]).clip(*self.bounds)

    def _within(self, places: list[float]) -> np.ndarray:
        kept = np.unique(np.clip(places, *self.bounds))
        return kept[np.isfinite(kept)]

    @cached_property
    def corners(self) -> np.ndarray:
        """Where the density may jump."""
        return self._within([*self.bounds, *(corner for part in self._parts for corner in part.corners)])

    @cached_property
    def grid(self) -> np.ndarray:
        """Places that follow the mass, also of every part."""
        own = [x for above in (False, True) for x in self.quantiles(_GRID_TAILS, from_above=above)]
        return self._within([*own, *self.corners, *(x for part in self._parts for x in part.grid)])

    def expect(self, integrand: Integrand) -> Expectation:
        if not isinstance(self._distribution, Mixture):
            return expectation(self, integrand, self.corners)
        weights = self._distribution.weights.value
        found = np.array([part.expect(integrand) for part, weight in zip(self._parts, weights, strict=True) if weight])
        return Expectation(float(np.average(found[:, 0], weights=weights[weights > 0])), float(found[:, 1].max()))

    def moments(self) -> tuple[float, float]:
        return (float(self._in_scipy.mean()), float(self._in_scipy.std())) if self._in_scipy else super().moments()

    @cached_property
    def _turns(self) -> np.ndarray:
        """Every place where the density may have a peak or a trough."""
        slope = function_of(lambda x: gradient(self._distribution.log_density(x), x))
        inside = self.grid[~np.isin(self.grid, self.bounds)]
        inner = self.corners[~np.isin(self.corners, self.bounds)]
        beside = [*np.nextafter(inner, -np.inf), *np.nextafter(inner, np.inf)]
        turns = sign_changes(lambda x: np.where(slope(x) > 0, 1.0, -1.0), inside)
        return self._within([*turns, *self.corners, *beside])

    @cached_property
    def _level_sets(self) -> LevelSets:
        return LevelSets(log_density_of(self._distribution), np.union1d(self.grid, self._turns))

    @cached_property
    def mode(self) -> float:
        return self._level_sets.mode(self._turns)

    def hdi(self, level: float) -> list[tuple[float, float]]:
        return self._level_sets.region(level, self.cdfs, self.quantiles)
