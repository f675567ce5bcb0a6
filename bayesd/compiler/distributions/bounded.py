"""Distributions between two bounds."""

from typing import Any

import numpy as np
import scipy
from numpy.random import Generator

from bayesd.compiler.distributions import densities, special
from bayesd.compiler.distributions.base import Distribution, argument, check_ordered, family
from bayesd.compiler.distributions.information import Step, root_of
from bayesd.compiler.distributions.supports import POSITIVE, PROBABILITY, REAL, Interval, Support
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import broadcast_shapes, broadcast_to
from bayesd.compiler.graph.node import Node, Operand, Shape
from bayesd.core.errors import InputError


class Between(Distribution):
    """A distribution whose arguments `lower` and `upper` are its support."""

    lower: Node
    upper: Node

    @property
    def support(self) -> Support:
        return Interval(self.lower, self.upper)

    def check(self) -> None:
        check_ordered(self.lower, self.upper, self.name)
        if any(node.is_constant and np.isinf(node.value).any() for node in self.nodes):
            raise InputError(f"The bounds of `{self.name}` must be finite. Without bounds, use `flat` or `log_flat`.")

    def location_scale(self) -> tuple[Operand, Operand]:
        return 0, 1.8

    def unit_information(self, step: Step) -> list[Node] | None:
        """Its only arguments are bounds, which must not move."""
        return []


@family("uniform")
class Uniform(Between):
    """Even between the bounds."""

    lower: Node = argument(REAL, -0.5)
    upper: Node = argument(REAL, 2.5)

    def place_in_range(self, x: Node) -> Node:
        return (x - self.lower) / (self.upper - self.lower)

    def log_density(self, x: Node) -> Node:
        return broadcast_to(-ew.log(self.upper - self.lower), broadcast_shapes(x.shape, self.smallest_shape))

    def log_below(self, x: Node) -> Node:
        return ew.log((x - self.lower) / (self.upper - self.lower))

    def log_above(self, x: Node) -> Node:
        return ew.log((self.upper - x) / (self.upper - self.lower))

    def sample(self, rng: Generator, size: Shape, lower: Any, upper: Any) -> Any:
        return lower + (upper - lower) * rng.random(size)

    def scipy(self, lower: Any, upper: Any) -> Any:
        return scipy.stats.uniform(lower, upper - lower)


def _log_ratio(larger: Node, smaller: Node) -> Node:
    return ew.where(larger < 2 * smaller, ew.log1p((larger - smaller) / smaller), ew.log(larger) - ew.log(smaller))


@family("log_uniform")
class LogUniform(Between):
    """Even in log(x) between the bounds."""

    lower: Node = argument(POSITIVE, 0.2)
    upper: Node = argument(POSITIVE, 7.0)

    def place_in_range(self, x: Node) -> Node:
        return ew.log(x / self.lower) / ew.log(self.upper / self.lower)

    def _log_width(self) -> Node:
        return ew.log(_log_ratio(self.upper, self.lower))

    def log_density(self, x: Node) -> Node:
        return -ew.log(x) - self._log_width()

    def log_below(self, x: Node) -> Node:
        return ew.log(_log_ratio(x, self.lower)) - self._log_width()

    def log_above(self, x: Node) -> Node:
        return ew.log(_log_ratio(self.upper, x)) - self._log_width()

    def sample(self, rng: Generator, size: Shape, lower: Any, upper: Any) -> Any:
        return lower * (upper / lower) ** rng.random(size)

    def scipy(self, lower: Any, upper: Any) -> Any:
        return scipy.stats.loguniform(lower, upper)


@family("beta")
class Beta(Distribution):
    """Between 0 and 1, with mean a / (a + b)."""

    a: Node = argument(POSITIVE, 2.5)
    b: Node = argument(POSITIVE, 1.5)
    support = PROBABILITY

    def stretched(self, factor: float) -> Distribution:
        """It widens about its mean; one that cannot be so wide gets invalid arguments."""
        share = ((self.a + self.b + 1) / factor**2 - 1) / (self.a + self.b)
        return self._with(a=ew.where(share > 0, self.a * share, np.nan), b=self.b * share)

    def log_density(self, x: Node) -> Node:
        return densities.log_beta_density(self.a, self.b, *special.log_shares(x))

    def log_below(self, x: Node) -> Node:
        return special.log_beta_i(self.a, self.b, special.log_odds(x))

    def log_above(self, x: Node) -> Node:
        return special.log_beta_i(self.b, self.a, -special.log_odds(x))

    def location_scale(self) -> tuple[Operand, Operand]:
        variance = special.rough_trigamma(self.a) + special.rough_trigamma(self.b)
        return ew.positive_digamma(self.a) - ew.positive_digamma(self.b), ew.sqrt(variance)

    @property
    def centre(self) -> Node:
        return self.a / (self.a + self.b)

    def sample(self, rng: Generator, size: Shape, a: Any, b: Any) -> Any:
        return rng.beta(a, b, size)

    def scipy(self, a: Any, b: Any) -> Any:
        return scipy.stats.beta(a, b)

    def unit_information(self, step: Step) -> list[Node] | None:
        shared = ew.trigamma(self.a + self.b)
        of_a, of_b = root_of(ew.trigamma(self.a) - shared), ew.trigamma(self.b) - shared
        a, b = step.of(self.a), step.of(self.b)
        return [of_a * a - shared / of_a * b, root_of(of_b - ew.square(shared / of_a)) * b]
