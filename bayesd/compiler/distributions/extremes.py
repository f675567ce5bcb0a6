"""Distributions of the largest of many values, and of what exceeds a threshold."""

import math
from typing import Any

import numpy as np
import scipy
from numpy.random import Generator

from bayesd.compiler.distributions.base import Distribution, argument, family
from bayesd.compiler.distributions.expectation import score_roots
from bayesd.compiler.distributions.information import Step
from bayesd.compiler.distributions.supports import POSITIVE, REAL, Interval, Support
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.node import Node, Operand, Shape
from bayesd.core.errors import InputError

_SERIES_REACH = 1e-3


def _reduced(z: Node, xi: Node) -> Node:
    """Give log(1 + xi z) / xi, which is z where xi is zero."""
    bend = xi * z
    series = z * (1 - bend * (1 / 2 - bend * (1 / 3 - bend * (1 / 4 - bend * (1 / 5 - bend / 6)))))
    return ew.where(ew.absolute(bend) < _SERIES_REACH, series, ew.log1p(bend) / xi)


def _log_gumbel_above(t: Node) -> Node:
    return ew.where(t > 40, -t, ew.log1mexp(-ew.exp(-t)))


class _Bent(Interval):
    """Where `xi` is unknown, so is which of its ends is finite. An unknown is then mapped onto `outer` instead."""

    def __init__(self, lower: Node, upper: Node, xi: Node, outer: Interval) -> None:
        super().__init__(lower, upper, is_open=not outer.lower)
        self._mapped = Interval(lower, upper) if xi.is_constant else outer

    def constrain(self, unconstrained: Node, shape: Shape) -> tuple[Node, Node]:
        return self._mapped.constrain(unconstrained, shape)

    def unconstrain(self, x: Node) -> Node:
        return self._mapped.unconstrain(x)


class Extreme(Distribution):
    """A standard form that `xi` bends, shifted by `mu` and scaled by `sigma`."""

    mu: Node
    sigma: Node
    xi: Node
    centre = None  # `mu` is not the mean

    def _reduced(self, x: Node) -> Node:
        return _reduced((x - self.mu) / self.sigma, self.xi)

    def _end(self, sign: int) -> Node:
        """Give the bound that `xi` of this sign sets."""
        return ew.where(sign * self.xi > 0, self.mu - self.sigma / self.xi, -sign * math.inf)

    def _from_reduced(self, t: np.ndarray, mu: Any, sigma: Any, xi: Any) -> Any:
        return mu + sigma * t * scipy.special.exprel(xi * t)

    def unit_information(self, step: Step) -> list[Node] | None:
        if not self.xi.is_constant and (step.start(self.xi) <= -0.5).any():
            raise InputError(f"Fisher information does not describe `{self.name}` where `xi` is -0.5 or less.")
        return score_roots(self, REAL, step)


@family("gumbel")
class Gumbel(Distribution):
    """Maxima, with CDF exp(-exp(-(x - mu) / sigma))."""

    mu: Node = argument(REAL, 0.3)
    sigma: Node = argument(POSITIVE, 1.7)

    @property
    def centre(self) -> Node:
        return self.mu + np.euler_gamma * self.sigma

    def log_density(self, x: Node) -> Node:
        return self.log_below(x) - (x - self.mu) / self.sigma - ew.log(self.sigma)

    def log_below(self, x: Node) -> Node:
        return -ew.exp((self.mu - x) / self.sigma)

    def log_above(self, x: Node) -> Node:
        return _log_gumbel_above((x - self.mu) / self.sigma)

    def location_scale(self) -> tuple[Operand, Operand]:
        return self.centre, 1.3 * self.sigma

    def sample(self, rng: Generator, size: Shape, mu: Any, sigma: Any) -> Any:
        return mu + sigma * rng.gumbel(size=size)

    def scipy(self, mu: Any, sigma: Any) -> Any:
        return scipy.stats.gumbel_r(mu, sigma)

    def unit_information(self, step: Step) -> list[Node] | None:
        mu, sigma = step.of(self.mu) / self.sigma, step.of(self.sigma) / self.sigma
        return [mu - (1 - np.euler_gamma) * sigma, math.pi / math.sqrt(6) * sigma]


@family("gev")
class GeneralizedExtreme(Extreme):
    """Maxima, with CDF exp(-(1 + xi (x - mu) / sigma)^(-1 / xi)). A positive `xi` is a heavy upper tail."""

    mu: Node = argument(REAL, 0.3)
    sigma: Node = argument(POSITIVE, 1.7)
    xi: Node = argument(REAL, 0.15)

    has_moving_bound = False  # the density dies away before it

    @property
    def support(self) -> Support:
        return _Bent(self._end(1), self._end(-1), self.xi, REAL)

    def log_density(self, x: Node) -> Node:
        t = self._reduced(x)
        return -ew.exp(-t) - (1 + self.xi) * t - ew.log(self.sigma)

    def log_below(self, x: Node) -> Node:
        return -ew.exp(-self._reduced(x))

    def log_above(self, x: Node) -> Node:
        return _log_gumbel_above(self._reduced(x))

    def sample(self, rng: Generator, size: Shape, mu: Any, sigma: Any, xi: Any) -> Any:
        return self._from_reduced(rng.gumbel(size=size), mu, sigma, xi)

    def scipy(self, mu: Any, sigma: Any, xi: Any) -> Any:
        return scipy.stats.genextreme(-xi, mu, sigma)


@family("generalized_pareto")
class GeneralizedPareto(Extreme):
    """From the threshold `mu` up, with survival (1 + xi (x - mu) / sigma)^(-1 / xi)."""

    mu: Node = argument(REAL, 0.3)
    sigma: Node = argument(POSITIVE, 1.7)
    xi: Node = argument(REAL, 0.15)

    @property
    def support(self) -> Support:
        return _Bent(self.mu, self._end(-1), self.xi, Interval(self.mu))

    @property
    def has_moving_bound(self) -> bool:
        return not self.mu.is_constant

    def log_density(self, x: Node) -> Node:
        return -ew.multiply_no_nan(1 + self.xi, self._reduced(x)) - ew.log(self.sigma)

    def log_below(self, x: Node) -> Node:
        return ew.log1mexp(-self._reduced(x))

    def log_above(self, x: Node) -> Node:
        return -self._reduced(x)

    def sample(self, rng: Generator, size: Shape, mu: Any, sigma: Any, xi: Any) -> Any:
        return self._from_reduced(rng.standard_exponential(size), mu, sigma, xi)

    def scipy(self, mu: Any, sigma: Any, xi: Any) -> Any:
        return scipy.stats.genpareto(xi, mu, sigma)
