"""Distributions on the whole real line."""

import math
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import scipy
from numpy.random import Generator

from bayesd.compiler.distributions import special
from bayesd.compiler.distributions.base import Distribution, argument, family
from bayesd.compiler.distributions.expectation import score_roots
from bayesd.compiler.distributions.information import Step, t_spread_roots
from bayesd.compiler.distributions.supports import POSITIVE, REAL
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.gradient import push_forward
from bayesd.compiler.graph.layout import broadcast_to
from bayesd.compiler.graph.node import Node, Operand, Shape, constant
from bayesd.compiler.graph.quadrature import tanh_sinh


class Symmetric(Distribution):
    """A symmetric standard form, shifted by `mu` and scaled by `sigma`."""

    mu: Node
    sigma: Node
    standard_information: ClassVar[tuple[float, float]]  # about `mu` and about `sigma`, where `sigma` is 1
    is_location_family = True

    @abstractmethod
    def standard_log_density(self, z: Node) -> Node: ...

    @abstractmethod
    def standard_log_below(self, z: Node) -> Node: ...

    def standardised(self, x: Node) -> Node:
        return (x - self.mu) / self.sigma

    def log_density(self, x: Node) -> Node:
        return self.standard_log_density(self.standardised(x)) - ew.log(self.sigma)

    def log_below(self, x: Node) -> Node:
        return self.standard_log_below(self.standardised(x))

    def log_above(self, x: Node) -> Node:
        return self.standard_log_below(-self.standardised(x))

    def location_scale(self) -> tuple[Operand, Operand]:
        return self.mu, self.sigma

    def score_precision(self, scores: Node) -> Node:
        if self.is_gaussian:
            return constant(1)
        size = ew.sqrt(ew.square(scores) + 0.5)  # a score is uncertain, so one near zero stands for larger ones too
        return -push_forward(self.standard_log_density(size), broadcast_to(1, size.shape), size) / size

    def unit_information(self, step: Step) -> list[Node] | None:
        pairs = zip(self.standard_information, (self.mu, self.sigma), strict=True)
        return [step.of(node) * (math.sqrt(information) / self.sigma) for information, node in pairs]


@family("normal")
class Normal(Symmetric):
    """Mean `mu` and standard deviation `sigma`."""

    mu: Node = argument(REAL, 0.3)
    sigma: Node = argument(POSITIVE, 1.7)
    standard_information = (1, 2)
    is_gaussian = True

    def standard_log_density(self, z: Node) -> Node:
        return -0.5 * ew.square(z) - ew.LOG_SQRT_2PI

    def standard_log_below(self, z: Node) -> Node:
        return ew.log_normal_cdf(z)

    def sample(self, rng: Generator, size: Shape, mu: Any, sigma: Any) -> Any:
        return mu + sigma * rng.standard_normal(size)

    def scipy(self, mu: Any, sigma: Any) -> Any:
        return scipy.stats.norm(mu, sigma)


@family("student_t")
class StudentT(Symmetric):
    """Location `mu`, scale `sigma` and `nu` degrees of freedom."""

    nu: Node = argument(POSITIVE, 4.5)
    mu: Node = argument(REAL, 0.3)
    sigma: Node = argument(POSITIVE, 1.7)

    def standard_log_density(self, z: Node) -> Node:
        return special.log_t_density(self.nu, z)

    def standard_log_below(self, z: Node) -> Node:
        return special.log_t_cdf(self.nu, z)

    def sample(self, rng: Generator, size: Shape, nu: Any, mu: Any, sigma: Any) -> Any:
        return mu + sigma * rng.standard_t(nu, size)

    def scipy(self, nu: Any, mu: Any, sigma: Any) -> Any:
        return scipy.stats.t(nu, mu, sigma)

    def unit_information(self, step: Step) -> list[Node] | None:
        of_mu = ew.sqrt((self.nu + 1) / (self.nu + 3)) * step.of(self.mu) / self.sigma
        return [of_mu, *t_spread_roots(step, self.nu, 2 * step.of(self.sigma) / self.sigma, 1)]


@family("cauchy")
class Cauchy(Symmetric):
    """Median `mu` and half width `sigma`."""

    mu: Node = argument(REAL, 0.3)
    sigma: Node = argument(POSITIVE, 1.7)
    standard_information = (0.5, 0.5)

    def standard_log_density(self, z: Node) -> Node:
        return -math.log(math.pi) - ew.log1p(ew.square(z))

    def standard_log_below(self, z: Node) -> Node:
        return ew.log(ew.atan2(1, -z) / math.pi)

    def sample(self, rng: Generator, size: Shape, mu: Any, sigma: Any) -> Any:
        return mu + sigma * rng.standard_cauchy(size)

    def scipy(self, mu: Any, sigma: Any) -> Any:
        return scipy.stats.cauchy(mu, sigma)


@family("laplace")
class Laplace(Symmetric):
    """Density proportional to exp(-abs(x - mu) / sigma)."""

    mu: Node = argument(REAL, 0.3)
    sigma: Node = argument(POSITIVE, 1.7)
    standard_information = (1, 1)

    def standard_log_density(self, z: Node) -> Node:
        return -math.log(2) - ew.absolute(z)

    def standard_log_below(self, z: Node) -> Node:
        return ew.where(z < 0, z - math.log(2), ew.log1p(-0.5 * ew.exp(-z)))

    def sample(self, rng: Generator, size: Shape, mu: Any, sigma: Any) -> Any:
        return mu + sigma * rng.laplace(size=size)

    def scipy(self, mu: Any, sigma: Any) -> Any:
        return scipy.stats.laplace(mu, sigma)


@family("logistic")
class Logistic(Symmetric):
    """CDF inv_logit((x - mu) / sigma)."""

    mu: Node = argument(REAL, 0.3)
    sigma: Node = argument(POSITIVE, 1.7)
    standard_information = (1 / 3, (3 + math.pi**2) / 9)

    def standard_log_density(self, z: Node) -> Node:
        return -ew.softplus(z) - ew.softplus(-z)

    def standard_log_below(self, z: Node) -> Node:
        return -ew.softplus(-z)

    def sample(self, rng: Generator, size: Shape, mu: Any, sigma: Any) -> Any:
        return mu + sigma * rng.logistic(size=size)

    def scipy(self, mu: Any, sigma: Any) -> Any:
        return scipy.stats.logistic(mu, sigma)


_SHARES, _WEIGHTS = tanh_sinh(-72, 36, 24)


def _log_skew_density(z: Node, alpha: Node) -> Node:
    return ew.log_normal_cdf(alpha * z) - 0.5 * ew.square(z) + (math.log(2) - ew.LOG_SQRT_2PI)


def _log_skew_below(z: Node, alpha: Node) -> Node:
    """The tail away from zero is integrated, since the usual form by Owen's T cancels in it."""

    def tail(start: Node, skew: Node) -> Node:
        steepness = ew.maximum(skew, 0)
        reach = ew.stop_gradient(1 / (1 + steepness - start * (1 + ew.square(steepness))))
        return _log_skew_density(start - reach * (_SHARES / (1 - _SHARES)), skew) + ew.log(reach)

    sign = ew.where(z > 0, -1, 1)
    outer = special.log_quadrature(tail, np.log(_WEIGHTS) - 2 * np.log1p(-_SHARES), sign * z, sign * alpha)
    return ew.where(z > 0, ew.log1mexp(outer), outer)


@family("skew_normal")
class SkewNormal(Distribution):
    """Density proportional to that of normal(mu, sigma) times normal_cdf(alpha (x - mu) / sigma)."""

    mu: Node = argument(REAL, 0.3)
    sigma: Node = argument(POSITIVE, 1.7)
    alpha: Node = argument(REAL, 2.5)

    @property
    def _shift(self) -> Node:
        return math.sqrt(2 / math.pi) * self.alpha / ew.sqrt(1 + ew.square(self.alpha))

    @property
    def centre(self) -> Node:
        return self.mu + self.sigma * self._shift

    def log_density(self, x: Node) -> Node:
        return _log_skew_density((x - self.mu) / self.sigma, self.alpha) - ew.log(self.sigma)

    def log_below(self, x: Node) -> Node:
        return _log_skew_below((x - self.mu) / self.sigma, self.alpha)

    def log_above(self, x: Node) -> Node:
        return _log_skew_below((self.mu - x) / self.sigma, -self.alpha)

    def location_scale(self) -> tuple[Operand, Operand]:
        return self.centre, self.sigma * ew.sqrt(1 - ew.square(self._shift))

    def sample(self, rng: Generator, size: Shape, mu: Any, sigma: Any, alpha: Any) -> Any:
        z = rng.standard_normal(size)
        return mu + sigma * np.where(rng.standard_normal(size) < alpha * z, z, -z)

    def scipy(self, mu: Any, sigma: Any, alpha: Any) -> Any:
        return scipy.stats.skewnorm(alpha, mu, sigma)

    def unit_information(self, step: Step) -> list[Node] | None:
        return score_roots(self, REAL, step)
