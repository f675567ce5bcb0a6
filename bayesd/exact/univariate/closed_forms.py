"""Continuous univariate distributions in closed form. Scalar calls keep a Summary to some tens of microseconds."""

import math
from abc import abstractmethod
from functools import cached_property
from math import inf, nan, sqrt
from typing import Any

import numpy as np
from scipy.special import cython_special as special
from scipy.special import zeta

from bayesd.compiler.distributions import Distribution, bounded, positive, real
from bayesd.compiler.graph.node import constant
from bayesd.exact.univariate.continuous import Continuous
from bayesd.exact.univariate.quadrature import expectation
from bayesd.exact.univariate.roots import solve_rising
from bayesd.exact.univariate.scalar import Expectation, Integrand, Intervals, Scalar

LOG_TWO_PI = math.log(2 * math.pi)
# Beyond this shape SciPy cuts the series of the lower tail short, and the cube root of a gamma is normal to 1e-8.
_CUBE_ROOT_SHAPE = 1e6


def log(x: float) -> float:
    return math.log(x) if x > 0 else -inf


def exp(x: float) -> float:
    return inf if x > 709 else math.exp(x)


def stirling_error(x: float) -> float:
    """What is left of ln gamma(x) once its large terms are taken out."""
    if x < 30:
        return math.lgamma(x) - (x - 0.5) * math.log(x) + x - LOG_TWO_PI / 2
    inverse_square = 1 / x / x
    return (1 / 12 - (1 / 360 - inverse_square / 1260) * inverse_square) / x


def _log_power(power: float, x: float, centre: float, offset: float) -> float:
    """power * ln(x / centre), where offset is x - centre."""
    if power == 0:
        return 0.0
    return power * (math.log1p(offset / centre) if abs(offset) < centre / 2 else log(x) - log(centre))


class ClosedForm(Scalar):
    """A subclass with a `family` takes its arguments, under the same names."""

    family: type[Distribution]
    mean: float
    sd: float
    mode: float
    bounds: tuple[float, float] = (-inf, inf)
    tolerance = 1e-7

    @abstractmethod
    def log_pdf(self, x: float) -> float: ...

    @abstractmethod
    def cdf(self, x: float) -> float: ...

    @abstractmethod
    def quantile(self, p: float) -> float: ...

    def upper_quantile(self, p: float) -> float:
        return self.quantile(1 - p)

    def hdi(self, level: float) -> Intervals:
        """This holds for a density with one peak."""
        if self.mode == self.bounds[0]:
            return [(self.mode, self.quantile(level))]
        if self.mode == self.bounds[1]:
            return [(self.upper_quantile(level), self.mode)]
        return [self.level_ends(1 - level)]

    def level_ends(self, outside: float, sign: float = 1.0) -> tuple[float, float]:
        """Two points of equal density with this mass outside them, about a peak or (sign -1) a trough."""

        def ends(log_odds: float) -> tuple[float, float]:
            odds = math.exp(log_odds)
            return self.quantile(outside * odds / (1 + odds)), self.upper_quantile(outside / (1 + odds))

        def imbalance(log_odds: float) -> tuple[float, float]:
            low, high = ends(log_odds)
            return sign * (self.log_pdf(low) - self.log_pdf(high)), nan

        return ends(solve_rising(imbalance, 0.0, self.tolerance, -40.0, 40.0))

    def moments(self) -> tuple[float, float]:
        return self.mean, self.sd

    def cdfs(self, x: np.ndarray) -> np.ndarray:
        return np.array([self.cdf(value) for value in x.tolist()])

    @cached_property
    def _of_family(self) -> Continuous:
        """Quadrature needs both tails of whole arrays, which the family gives."""
        return Continuous(self.family.bind([constant(getattr(self, name)) for name in self.family.arguments], {}))

    @property
    def grid(self) -> np.ndarray:
        return self._of_family.grid

    def tail(self, x: np.ndarray, *, from_above: bool) -> np.ndarray:
        return self._of_family.tail(x.clip(*self.bounds), from_above=from_above)

    def quantiles(self, tails: np.ndarray, *, from_above: bool = False) -> np.ndarray:
        return self._of_family.quantiles(tails, from_above=from_above)

    def expect(self, integrand: Integrand) -> Expectation:
        return expectation(self, integrand, np.empty(0))


class ExactBeta(ClosedForm):
    family = bounded.Beta
    bounds = (0.0, 1.0)

    def __init__(self, a: float, b: float) -> None:
        self.a, self.b = a, b = float(a), float(b)
        self.mean, self._rest = a / (a + b), b / (a + b)
        self.sd = sqrt(self.mean * self._rest / (a + b + 1))
        if a > 1 and b > 1:
            self.mode = (a - 1) / (a + b - 2)
        else:
            self.mode = nan if a == b or max(a, b) < 1 else float(a > b)
        errors = stirling_error(a + b) - stirling_error(a) - stirling_error(b)
        self._at_mean = (log(a + b) - log(self.mean) - log(self._rest) - LOG_TWO_PI) / 2 + errors

    def log_pdf(self, x: float) -> float:
        return self.log_pdf_at(x, 1 - x) if 0 <= x <= 1 else -inf

    def log_pdf_at(self, x: float, rest: float) -> float:
        """`rest` is 1 - x. The density is taken relative to the mean, so that huge counts do not cancel."""
        offset = x - self.mean if x < 0.5 else self._rest - rest
        rise = _log_power(self.a - 1, x, self.mean, offset)
        return self._at_mean + rise + _log_power(self.b - 1, rest, self._rest, -offset)

    def cdf(self, x: float) -> float:
        return special.betainc(self.a, self.b, min(max(float(x), 0.0), 1.0))

    def quantile(self, p: float) -> float:
        return special.betaincinv(self.a, self.b, float(p))

    def upper_quantile(self, p: float) -> float:
        return special.betainccinv(self.a, self.b, float(p))

    def hdi(self, level: float) -> Intervals:
        if self.a == self.b == 1:
            return [self.interval(level)]
        if self.a < 1 and self.b < 1:
            low, high = self.level_ends(level, -1.0)
            return [(0.0, low), (high, 1.0)]
        return super().hdi(level)


class ExactGamma(ClosedForm):
    family = positive.Gamma
    bounds = (0.0, inf)

    def __init__(self, shape: float, rate: float) -> None:
        self.shape, self.rate = float(shape), float(rate)
        self.mean, self.sd, self.mode = shape / rate, sqrt(shape) / rate, max(shape - 1, 0) / rate
        self._at_mean = log(rate) - (log(shape) + LOG_TWO_PI) / 2 - stirling_error(shape)

    def log_pdf(self, x: float) -> float:
        if not 0 <= x < inf:
            return -inf
        offset = x - self.mean
        return self._at_mean + _log_power(self.shape - 1, x, self.mean, offset) - self.rate * offset

    def cdf(self, x: float) -> float:
        if self.shape > _CUBE_ROOT_SHAPE:
            return special.ndtr(self._score(x))
        return special.gammainc(self.shape, max(x, 0.0) * self.rate)

    def sf(self, x: float) -> float:
        if self.shape > _CUBE_ROOT_SHAPE:
            return special.ndtr(-self._score(x))
        return special.gammaincc(self.shape, max(x, 0.0) * self.rate)

    def quantile(self, p: float) -> float:
        if self.shape > _CUBE_ROOT_SHAPE:
            return self._at_score(special.ndtri(float(p)))
        return special.gammaincinv(self.shape, float(p)) / self.rate

    def upper_quantile(self, p: float) -> float:
        if self.shape > _CUBE_ROOT_SHAPE:
            return self._at_score(-special.ndtri(float(p)))
        return special.gammainccinv(self.shape, float(p)) / self.rate

    def _score(self, x: float) -> float:
        return (math.cbrt(x / self.mean) - 1 + 1 / (9 * self.shape)) * 3 * sqrt(self.shape)

    def _at_score(self, score: float) -> float:
        return self.mean * max(1 - 1 / (9 * self.shape) + score / (3 * sqrt(self.shape)), 0.0) ** 3


class _FallingFunctionOfGamma(ClosedForm):
    bounds = (0.0, inf)
    gamma: ExactGamma

    power: float

    @np.errstate(divide="ignore", over="ignore")
    def _from_gamma(self, value: Any) -> Any:
        return np.power(value, self.power)

    @np.errstate(divide="ignore", over="ignore")
    def _to_gamma(self, x: Any) -> Any:
        return np.power(np.maximum(x, 0), 1 / self.power)

    def cdf(self, x: float) -> float:
        return self.gamma.sf(float(self._to_gamma(x)))

    @property
    def grid(self) -> np.ndarray:
        grid = self._from_gamma(self.gamma.grid)
        return np.unique(grid[np.isfinite(grid)])

    def tail(self, x: np.ndarray, *, from_above: bool) -> np.ndarray:
        return self.gamma.tail(self._to_gamma(x), from_above=not from_above)

    def quantiles(self, tails: np.ndarray, *, from_above: bool = False) -> np.ndarray:
        return np.asarray(self._from_gamma(self.gamma.quantiles(tails, from_above=not from_above)))

    def quantile(self, p: float) -> float:
        return float(self._from_gamma(self.gamma.upper_quantile(p)))

    def upper_quantile(self, p: float) -> float:
        return float(self._from_gamma(self.gamma.quantile(p)))


class ExactInverseGamma(_FallingFunctionOfGamma):
    family = positive.InverseGamma
    power = -1.0

    def __init__(self, shape: float, scale: float) -> None:
        self.gamma = ExactGamma(shape, scale)
        self.mean = scale / (shape - 1) if shape > 1 else inf
        self.sd = self.mean / sqrt(shape - 2) if shape > 2 else inf
        self.mode = scale / (shape + 1)

    def log_pdf(self, x: float) -> float:
        return self.gamma.log_pdf(1 / x) - 2 * log(x) if 0 < x < inf else -inf


class Sigma(_FallingFunctionOfGamma):
    """A standard deviation whose precision is gamma(shape, rate)."""

    power = -0.5

    def __init__(self, shape: float, rate: float) -> None:
        self.gamma = ExactGamma(shape, rate)
        self.mode = sqrt(rate / (shape + 0.5))
        self.mean = sqrt(rate) / special.poch(shape - 0.5, 0.5) if shape > 0.5 else inf
        if shape > 1000:  # the difference of the moments would cancel
            self.sd = sqrt(rate / (shape - 1)) * sqrt(
                -math.expm1(-1 / (4 * (shape - 1)) + 1 / (96 * shape * shape * shape))
            )
        else:
            self.sd = sqrt(rate / (shape - 1) - self.mean * self.mean) if shape > 1 else inf

    def log_pdf(self, x: float) -> float:
        return self.gamma.log_pdf(1 / x / x) + math.log(2) - 3 * log(x) if 0 < x < inf else -inf


class LogSigma(_FallingFunctionOfGamma):
    """The logarithm of a standard deviation whose precision is gamma(shape, rate)."""

    bounds = (-inf, inf)

    def __init__(self, shape: float, rate: float) -> None:
        self.gamma = ExactGamma(shape, rate)
        self.mean = (log(rate) - special.psi(float(shape))) / 2
        self.sd = sqrt(zeta(2.0, shape)) / 2
        self.mode = (log(rate) - log(shape)) / 2

    @np.errstate(divide="ignore")
    def _from_gamma(self, value: Any) -> Any:
        return -np.log(value) / 2

    @np.errstate(over="ignore")
    def _to_gamma(self, x: Any) -> Any:
        return np.exp(-2 * x)

    def log_pdf(self, x: float) -> float:
        precision = exp(-2 * x)
        return self.gamma.log_pdf(precision) + math.log(2) - 2 * x if 0 < precision < inf else -inf


class _Symmetric(ClosedForm):
    def interval(self, level: float) -> tuple[float, float]:
        low = self.quantile((1 - level) / 2)
        return low, 2 * self.mode - low

    def hdi(self, level: float) -> Intervals:
        return [self.interval(level)]


class ExactNormal(_Symmetric):
    family = real.Normal

    def __init__(self, mu: float, sigma: float) -> None:
        self.mu = self.mean = self.mode = mu
        self.sigma = self.sd = sigma

    def log_pdf(self, x: float) -> float:
        score = (x - self.mu) / self.sigma
        return -(score * score + LOG_TWO_PI) / 2 - log(self.sigma)

    def cdf(self, x: float) -> float:
        return special.ndtr((x - self.mu) / self.sigma)

    def quantile(self, p: float) -> float:
        return self.mu + self.sigma * special.ndtri(float(p))


class ExactStudentT(_Symmetric):
    family = real.StudentT

    def __init__(self, nu: float, mu: float, sigma: float) -> None:
        self.nu, self.mu, self.sigma, self.mode = float(nu), mu, sigma, mu
        self.mean = mu if nu > 1 else nan
        self.sd = sigma * sqrt(nu / (nu - 2)) if nu > 2 else inf

    def log_pdf(self, x: float) -> float:
        score = (x - self.mu) / self.sigma
        peak = log(special.poch(self.nu / 2, 0.5)) - log(self.nu * math.pi) / 2 - log(self.sigma)
        return peak - (self.nu + 1) / 2 * math.log1p(score * score / self.nu)

    def cdf(self, x: float) -> float:
        return special.stdtr(self.nu, (x - self.mu) / self.sigma)

    def quantile(self, p: float) -> float:
        return self.mu + self.sigma * special.stdtrit(self.nu, float(p))


class Lomax(ClosedForm):
    """The wait for an event whose rate is gamma(shape, rate=scale)."""

    bounds = (0.0, inf)
    mode = 0.0

    def __init__(self, shape: float, scale: float) -> None:
        self.shape, self.scale = shape, scale
        self.mean = scale / (shape - 1) if shape > 1 else inf
        self.sd = self.mean * sqrt(shape / (shape - 2)) if shape > 2 else inf

    def log_pdf(self, x: float) -> float:
        return log(self.shape / self.scale) - (self.shape + 1) * math.log1p(x / self.scale) if x >= 0 else -inf

    def cdf(self, x: float) -> float:
        return -math.expm1(-self.shape * math.log1p(max(x, 0.0) / self.scale))

    def quantile(self, p: float) -> float:
        return self.scale * special.expm1(-special.log1p(-float(p)) / self.shape)


OF_FAMILY: dict[type[Distribution], type[ClosedForm]] = {
    kind.family: kind for kind in (ExactBeta, ExactGamma, ExactInverseGamma, ExactNormal, ExactStudentT)
}
