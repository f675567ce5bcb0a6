"""Distributions of one number that the conjugate laws know in closed form."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from bayesd.conjugate import laws
from bayesd.distributions import FAMILIES, Distribution
from bayesd.graph.node import constant
from bayesd.probability.continuous import Continuous
from bayesd.probability.quadrature import expectation
from bayesd.probability.scalar import Elementwise, Expectation, Integrand, Scalar

# Each takes its family's arguments, under the same names.
LAWS: dict[str, type[laws.Law]] = {
    "beta": laws.Beta,
    "gamma": laws.Gamma,
    "inv_gamma": laws.InverseGamma,
    "normal": laws.Normal,
    "student_t": laws.StudentT,
}
# Falling functions of a gamma variate: the function, and its inverse.
_OF_GAMMA: dict[type[laws.Law], tuple[Elementwise, Elementwise]] = {
    laws.InverseGamma: (np.reciprocal, np.reciprocal),
    laws.Sigma: (lambda precision: precision**-0.5, lambda sigma: sigma**-2.0),
    laws.LogSigma: (lambda precision: -np.log(precision) / 2, lambda log_sigma: np.exp(-2 * log_sigma)),
}


def _distribution_of(law: laws.Law) -> Distribution:
    family = next(FAMILIES[name] for name, kind in LAWS.items() if type(law) is kind)
    return family.bind([constant(getattr(law, name)) for name in family.arguments], {})


class ClosedForm(Scalar):
    """The summary is the law's own. Quadrature needs both tails of whole arrays, which come from the family."""

    def __init__(self, law: laws.Law) -> None:
        self.law, self.bounds = law, law.support
        self._is_falling = type(law) in _OF_GAMMA
        self._forward, self._back = _OF_GAMMA.get(type(law), (np.positive, np.positive))
        self._base = Continuous(_distribution_of(getattr(law, "gamma", law)))

    @cached_property
    def grid(self) -> np.ndarray:
        grid = self._forward(self._base.grid)
        return np.unique(grid[np.isfinite(grid)])

    def tail(self, x: np.ndarray, *, from_above: bool) -> np.ndarray:
        return self._base.tail(self._back(x.clip(*self.bounds)), from_above=from_above != self._is_falling)

    def quantile(self, tails: np.ndarray, *, from_above: bool = False) -> np.ndarray:
        return self._forward(self._base.quantile(tails, from_above=from_above != self._is_falling))

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return np.array([self.law.cdf(value) for value in x.tolist()])

    def expect(self, integrand: Integrand) -> Expectation:
        return expectation(self, integrand, np.empty(0))

    def moments(self) -> tuple[float, float]:
        return self.law.mean, self.law.sd

    def mode(self) -> float:
        return self.law.mode

    def hdi(self, level: float) -> list[tuple[float, float]]:
        return self.law.hdi(level)
