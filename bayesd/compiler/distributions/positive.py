"""Distributions of positive numbers."""

import math
from typing import Any, ClassVar

import numpy as np
import scipy
from numpy.random import Generator

from bayesd.compiler.distributions import densities, special
from bayesd.compiler.distributions.base import Alternative, Distribution, argument, family
from bayesd.compiler.distributions.information import Step, gamma_roots, t_spread_roots
from bayesd.compiler.distributions.real import Logistic, Normal
from bayesd.compiler.distributions.supports import NON_NEGATIVE, POSITIVE, REAL, Interval, Support
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.node import Node, Operand, Shape, constant


class FromZero(Distribution):
    """A distribution on the numbers from zero up."""

    support = NON_NEGATIVE


@family("half_normal")
class HalfNormal(FromZero):
    """The absolute value of normal(0, sigma)."""

    sigma: Node = argument(POSITIVE, 1.7)

    def log_density(self, x: Node) -> Node:
        return -0.5 * ew.square(x / self.sigma) - ew.log(self.sigma) + (math.log(2) - ew.LOG_SQRT_2PI)

    def log_below(self, x: Node) -> Node:
        return ew.log(ew.erf(x / (self.sigma * math.sqrt(2))))

    def log_above(self, x: Node) -> Node:
        return math.log(2) + ew.log_normal_cdf(-x / self.sigma)

    def location_scale(self) -> tuple[Operand, Operand]:
        return ew.log(self.sigma) - 0.6, 1.1

    def sample(self, rng: Generator, size: Shape, sigma: Any) -> Any:
        return sigma * abs(rng.standard_normal(size))

    def scipy(self, sigma: Any) -> Any:
        return scipy.stats.halfnorm(0, sigma)

    def unit_information(self, step: Step) -> list[Node] | None:
        return [math.sqrt(2) * step.of(self.sigma) / self.sigma]


@family("half_cauchy")
class HalfCauchy(FromZero):
    """The absolute value of cauchy(0, sigma)."""

    sigma: Node = argument(POSITIVE, 1.7)

    def log_density(self, x: Node) -> Node:
        return math.log(2 / math.pi) - ew.log(self.sigma) - ew.log1p(ew.square(x / self.sigma))

    def log_below(self, x: Node) -> Node:
        return ew.log(ew.atan2(x, self.sigma) * (2 / math.pi))

    def log_above(self, x: Node) -> Node:
        return ew.log(ew.atan2(self.sigma, x) * (2 / math.pi))

    def location_scale(self) -> tuple[Operand, Operand]:
        return ew.log(self.sigma), 1.6

    def sample(self, rng: Generator, size: Shape, sigma: Any) -> Any:
        return sigma * abs(rng.standard_cauchy(size))

    def scipy(self, sigma: Any) -> Any:
        return scipy.stats.halfcauchy(0, sigma)

    def unit_information(self, step: Step) -> list[Node] | None:
        return [math.sqrt(0.5) * step.of(self.sigma) / self.sigma]


@family("half_student_t")
class HalfStudentT(FromZero):
    """The absolute value of student_t(nu, 0, sigma)."""

    nu: Node = argument(POSITIVE, 4.5)
    sigma: Node = argument(POSITIVE, 1.7)

    def log_density(self, x: Node) -> Node:
        return special.log_t_density(self.nu, x / self.sigma) + (math.log(2) - ew.log(self.sigma))

    def log_below(self, x: Node) -> Node:
        return special.log_beta_i(0.5, self.nu / 2, 2 * ew.log(x / self.sigma) - ew.log(self.nu))

    def log_above(self, x: Node) -> Node:
        return math.log(2) + special.log_t_cdf(self.nu, -x / self.sigma)

    def location_scale(self) -> tuple[Operand, Operand]:
        return ew.log(self.sigma) - 0.4, 1.2

    def sample(self, rng: Generator, size: Shape, nu: Any, sigma: Any) -> Any:
        return sigma * abs(rng.standard_t(nu, size))

    def scipy(self, nu: Any, sigma: Any) -> Any:
        from bayesd.compiler.distributions.half_t import HalfT

        return HalfT(a=0)(nu, 0, sigma)

    def unit_information(self, step: Step) -> list[Node] | None:
        return t_spread_roots(step, self.nu, 2 * step.of(self.sigma) / self.sigma, 1)


@family("lognormal")
class LogNormal(Distribution):
    """Positive, with log(x) from normal(mu, sigma)."""

    mu: Node = argument(REAL, 0.3)
    sigma: Node = argument(POSITIVE, 1.7)
    is_location_family = is_gaussian = True
    support = POSITIVE

    def log_density(self, x: Node) -> Node:
        return Normal(self.mu, self.sigma).log_density(ew.log(x)) - ew.log(x)

    def log_below(self, x: Node) -> Node:
        return Normal(self.mu, self.sigma).log_below(ew.log(x))

    def log_above(self, x: Node) -> Node:
        return Normal(self.mu, self.sigma).log_above(ew.log(x))

    def location_scale(self) -> tuple[Operand, Operand]:
        return self.mu, self.sigma

    @property
    def centre(self) -> Node:
        return ew.exp(self.mu + ew.square(self.sigma) / 2)

    def sample(self, rng: Generator, size: Shape, mu: Any, sigma: Any) -> Any:
        return np.exp(mu + sigma * rng.standard_normal(size))

    def scipy(self, mu: Any, sigma: Any) -> Any:
        return scipy.stats.lognorm(sigma, 0, np.exp(mu))

    def unit_information(self, step: Step) -> list[Node] | None:
        return Normal(self.mu, self.sigma).unit_information(step)


@family("exponential")
class Exponential(FromZero):
    """Positive, with mean 1 / rate."""

    rate: Node = argument(POSITIVE, 0.7)
    alternatives: ClassVar = {"scale": Alternative("rate", POSITIVE, lambda scale: 1 / scale)}

    def stretched(self, factor: float) -> Distribution:
        return self._with(rate=self.rate / factor)

    def log_density(self, x: Node) -> Node:
        return ew.log(self.rate) - self.rate * x

    def log_below(self, x: Node) -> Node:
        return ew.log1mexp(-self.rate * x)

    def log_above(self, x: Node) -> Node:
        return -self.rate * x

    def location_scale(self) -> tuple[Operand, Operand]:
        return -ew.log(self.rate) - 0.6, 1.3

    @property
    def centre(self) -> Node:
        return 1 / self.rate

    def sample(self, rng: Generator, size: Shape, rate: Any) -> Any:
        return rng.standard_exponential(size) / rate

    def scipy(self, rate: Any) -> Any:
        return scipy.stats.expon(0, 1 / rate)

    def unit_information(self, step: Step) -> list[Node] | None:
        return [step.of(self.rate) / self.rate]


def _stretched_gamma(shape: Node, rate: Node, factor: float) -> tuple[Node, Node]:
    """It widens about its mean if it has a peak, and else from zero like the exponential."""
    return shape / ew.where(shape > 1, factor**2, 1), rate / ew.where(shape > 1, factor**2, factor)


@family("gamma")
class Gamma(FromZero):
    """Positive, with mean shape / rate."""

    shape: Node = argument(POSITIVE, 2.5)
    rate: Node = argument(POSITIVE, 0.7)
    alternatives: ClassVar = {"scale": Alternative("rate", POSITIVE, lambda scale: 1 / scale)}

    def stretched(self, factor: float) -> Distribution:
        shape, rate = _stretched_gamma(self.shape, self.rate, factor)
        return self._with(shape=shape, rate=rate)

    def _standardised(self, x: Node) -> tuple[Node, Node]:
        return ew.log(self.rate) + ew.log(x), self.rate * x

    def log_density(self, x: Node) -> Node:
        if densities.may_be_large(self.shape) and not densities.is_spread_sample(ew.log(x), *self.nodes):
            return densities.log_gamma_density(self.shape, *self._standardised(x)) + ew.log(self.rate)
        normaliser = self.shape * ew.log(self.rate) - ew.positive_lgamma(self.shape)
        return special.xlogy(self.shape - 1, x) - self.rate * x + normaliser

    def log_below(self, x: Node) -> Node:
        return special.log_gamma_p(self.shape, *self._standardised(x))

    def log_above(self, x: Node) -> Node:
        return special.log_gamma_q(self.shape, *self._standardised(x))

    def location_scale(self) -> tuple[Operand, Operand]:
        return ew.positive_digamma(self.shape) - ew.log(self.rate), ew.sqrt(special.rough_trigamma(self.shape))

    @property
    def centre(self) -> Node:
        return self.shape / self.rate

    def sample(self, rng: Generator, size: Shape, shape: Any, rate: Any) -> Any:
        return rng.standard_gamma(shape, size) / rate

    def scipy(self, shape: Any, rate: Any) -> Any:
        return scipy.stats.gamma(shape, 0, 1 / rate)

    def unit_information(self, step: Step) -> list[Node] | None:
        return gamma_roots(step, self.shape, self.rate)


@family("inv_gamma")
class InverseGamma(Distribution):
    """Positive, with 1 / x from gamma(shape, rate=scale)."""

    shape: Node = argument(POSITIVE, 4.5)
    scale: Node = argument(POSITIVE, 1.7)
    support = POSITIVE

    def stretched(self, factor: float) -> Distribution:
        shape, scale = _stretched_gamma(self.shape, self.scale, factor)  # as the gamma prior of its reciprocal
        return self._with(shape=shape, scale=scale)

    def _standardised(self, x: Node) -> tuple[Node, Node]:
        return ew.log(self.scale) - ew.log(x), self.scale / x

    def log_density(self, x: Node) -> Node:
        if densities.may_be_large(self.shape) and not densities.is_spread_sample(ew.log(x), *self.nodes):
            return densities.log_gamma_density(self.shape, *self._standardised(x)) + ew.log(self.scale) - 2 * ew.log(x)
        normaliser = self.shape * ew.log(self.scale) - ew.positive_lgamma(self.shape)
        return normaliser - (self.shape + 1) * ew.log(x) - self.scale / x

    def log_below(self, x: Node) -> Node:
        return special.log_gamma_q(self.shape, *self._standardised(x))

    def log_above(self, x: Node) -> Node:
        return special.log_gamma_p(self.shape, *self._standardised(x))

    def location_scale(self) -> tuple[Operand, Operand]:
        return ew.log(self.scale) - ew.positive_digamma(self.shape), ew.sqrt(special.rough_trigamma(self.shape))

    def sample(self, rng: Generator, size: Shape, shape: Any, scale: Any) -> Any:
        return scale / rng.standard_gamma(shape, size)

    def scipy(self, shape: Any, scale: Any) -> Any:
        return scipy.stats.invgamma(shape, 0, scale)

    def unit_information(self, step: Step) -> list[Node] | None:
        return gamma_roots(step, self.shape, self.scale)


@family("chi_squared")
class ChiSquare(FromZero):
    """Positive, with mean `nu`."""

    nu: Node = argument(POSITIVE, 4.5)

    def log_density(self, x: Node) -> Node:
        return Gamma(self.nu / 2, constant(0.5)).log_density(x)

    def log_below(self, x: Node) -> Node:
        return Gamma(self.nu / 2, constant(0.5)).log_below(x)

    def log_above(self, x: Node) -> Node:
        return Gamma(self.nu / 2, constant(0.5)).log_above(x)

    def location_scale(self) -> tuple[Operand, Operand]:
        return Gamma(self.nu / 2, constant(0.5)).location_scale()

    def sample(self, rng: Generator, size: Shape, nu: Any) -> Any:
        return rng.chisquare(nu, size)

    def scipy(self, nu: Any) -> Any:
        return scipy.stats.chi2(nu)

    def unit_information(self, step: Step) -> list[Node] | None:
        return gamma_roots(step, self.nu / 2, constant(0.5))


@family("weibull")
class Weibull(FromZero):
    """Positive, with survival exp(-(x / scale)^shape)."""

    shape: Node = argument(POSITIVE, 1.6)
    scale: Node = argument(POSITIVE, 1.7)

    def _log_scaled(self, x: Node) -> Node:
        return ew.log(x) - ew.log(self.scale)

    def log_density(self, x: Node) -> Node:
        log_power = ew.multiply_no_nan(self.shape - 1, self._log_scaled(x))
        return ew.log(self.shape / self.scale) + log_power + self.log_above(x)

    def log_below(self, x: Node) -> Node:
        log_hazard = self.shape * self._log_scaled(x)
        return ew.where(log_hazard < -40, log_hazard, ew.log1mexp(self.log_above(x)))

    def log_above(self, x: Node) -> Node:
        return -ew.exp(self.shape * self._log_scaled(x))

    def location_scale(self) -> tuple[Operand, Operand]:
        return ew.log(self.scale) - 0.6 / self.shape, 1.3 / self.shape

    @property
    def centre(self) -> Node:
        return self.scale * ew.exp(ew.lgamma(1 + 1 / self.shape))

    def sample(self, rng: Generator, size: Shape, shape: Any, scale: Any) -> Any:
        return scale * rng.weibull(shape, size)

    def scipy(self, shape: Any, scale: Any) -> Any:
        return scipy.stats.weibull_min(shape, 0, scale)

    def unit_information(self, step: Step) -> list[Node] | None:
        shape, scale = step.of(self.shape) / self.shape, step.of(self.scale) / self.scale
        return [self.shape * scale - (1 - np.euler_gamma) * shape, math.pi / math.sqrt(6) * shape]


@family("pareto")
class Pareto(Distribution):
    """From `minimum` up, with survival (minimum / x)^shape."""

    minimum: Node = argument(POSITIVE, 0.8)
    shape: Node = argument(POSITIVE, 4.5)

    @property
    def support(self) -> Support:
        return Interval(self.minimum)

    def log_density(self, x: Node) -> Node:
        return ew.log(self.shape) - ew.log(x) + self.log_above(x)

    def log_below(self, x: Node) -> Node:
        return ew.log1mexp(self.log_above(x))

    def log_above(self, x: Node) -> Node:
        return self.shape * (ew.log(self.minimum) - ew.log(x))

    def location_scale(self) -> tuple[Operand, Operand]:
        return ew.log(self.minimum) - ew.log(self.shape), 1.3 + 1 / self.shape

    def sample(self, rng: Generator, size: Shape, minimum: Any, shape: Any) -> Any:
        return minimum * np.exp(rng.standard_exponential(size) / shape)

    def scipy(self, minimum: Any, shape: Any) -> Any:
        return scipy.stats.pareto(shape, 0, minimum)

    def unit_information(self, step: Step) -> list[Node] | None:
        return [step.of(self.shape) / self.shape]


@family("inv_gaussian")
class InverseGaussian(Distribution):
    """Positive, with mean `mu` and variance mu^3 / shape."""

    mu: Node = argument(POSITIVE, 1.7)
    shape: Node = argument(POSITIVE, 2.5)

    support = POSITIVE

    def log_density(self, x: Node) -> Node:
        return 0.5 * (ew.log(self.shape) - 3 * ew.log(x) - ew.square(self._scores(x)[0])) - ew.LOG_SQRT_2PI

    def _scores(self, x: Node) -> tuple[Node, Node]:
        root = ew.sqrt(self.shape / x)
        return root * (x / self.mu - 1), root * (x / self.mu + 1)

    def _log_tails(self, x: Node) -> tuple[Node, Node]:
        """Give the log of the tail away from the mean, and whether that is the upper one."""
        near, far = self._scores(x)
        first, second = (ew.erfcx(score * math.sqrt(0.5)) for score in (ew.where(near > 0, near, -near), far))
        # So far out that the two are equal in floating point, their difference is nothing beside the exponent.
        both = ew.where(near > 0, ew.maximum(first - second, 1e-17 * first), first + second)
        return ew.log(both / 2) - 0.5 * ew.square(near), near > 0

    def log_below(self, x: Node) -> Node:
        outer, is_upper = self._log_tails(x)
        return ew.where(is_upper, ew.log1mexp(outer), outer)

    def log_above(self, x: Node) -> Node:
        outer, is_upper = self._log_tails(x)
        return ew.where(is_upper, outer, ew.log1mexp(outer))

    def location_scale(self) -> tuple[Operand, Operand]:
        variance = ew.log1p(self.mu / self.shape)
        return ew.log(self.mu) - variance / 2, ew.sqrt(variance)

    def sample(self, rng: Generator, size: Shape, mu: Any, shape: Any) -> Any:
        return rng.wald(mu, shape, size)

    def scipy(self, mu: Any, shape: Any) -> Any:
        return scipy.stats.invgauss(mu / shape, 0, shape)

    def unit_information(self, step: Step) -> list[Node] | None:
        of_mu = ew.sqrt(self.shape / self.mu) * step.of(self.mu) / self.mu
        return [of_mu, math.sqrt(0.5) * step.of(self.shape) / self.shape]


@family("log_logistic")
class LogLogistic(Distribution):
    """Positive, with median `scale` and survival 1 / (1 + (x / scale)^shape)."""

    scale: Node = argument(POSITIVE, 1.7)
    shape: Node = argument(POSITIVE, 4.5)

    support = POSITIVE

    @property
    def _of_log(self) -> Logistic:
        return Logistic(ew.log(self.scale), 1 / self.shape)

    def log_density(self, x: Node) -> Node:
        return self._of_log.log_density(ew.log(x)) - ew.log(x)

    def log_below(self, x: Node) -> Node:
        return self._of_log.log_below(ew.log(x))

    def log_above(self, x: Node) -> Node:
        return self._of_log.log_above(ew.log(x))

    def location_scale(self) -> tuple[Operand, Operand]:
        return ew.log(self.scale), 1.8 / self.shape

    def sample(self, rng: Generator, size: Shape, scale: Any, shape: Any) -> Any:
        return scale * np.exp(rng.logistic(size=size) / shape)

    def scipy(self, scale: Any, shape: Any) -> Any:
        return scipy.stats.fisk(shape, 0, scale)

    def unit_information(self, step: Step) -> list[Node] | None:
        of_mu, of_sigma = (math.sqrt(entry) for entry in Logistic.standard_information)
        return [of_mu * self.shape * step.of(self.scale) / self.scale, of_sigma * step.of(self.shape) / self.shape]
