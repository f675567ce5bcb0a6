"""The difference and the ratio of two independent posteriors. Moments are exact; the rest is quadrature."""

import math
from functools import cached_property
from math import inf, nan

import numpy as np
from scipy.special import cython_special as special

from bayesd.core.schema import Summary
from bayesd.exact.conjugate.convolution import contrast_at
from bayesd.exact.conjugate.fourier import summary_by_series
from bayesd.exact.conjugate.tables import CENTRE, WIDTH, Array, Tabulable, Tabulated
from bayesd.exact.univariate.closed_forms import ClosedForm, ExactBeta, ExactGamma, exp, log
from bayesd.exact.univariate.level_sets import LevelSets
from bayesd.exact.univariate.roots import solve_rising
from bayesd.exact.univariate.scalar import Intervals, finite

_MODE_STEP = 2e-3


class _Contrast(ClosedForm):
    """Searched along t, which is about a standard score near the middle and logarithmic in the tails."""

    tolerance = 1e-3  # of a search's last step; the error after that step is about its square
    ratio = False
    logarithmic = False
    one_peak = True
    symmetric = False
    offset = 0.0
    centre: float
    width: float

    def __init__(self, y: Tabulable, x: Tabulable, of_y: Array, of_x: Array) -> None:
        self.is_smooth = _is_smooth(y) and _is_smooth(x)
        self._tables = of_y, of_x
        self._seen: list[tuple[float, float, float]] = []  # the standard score of the mass, t, and their slope

    @cached_property
    def mode(self) -> float:  # type: ignore[override]
        return self._peak() + self.offset

    def summary(self, level: float) -> Summary:
        if self.one_peak and self.is_smooth and 0.01 <= level <= 0.999:
            found = summary_by_series(*self._tables, self.ratio, level, special.ndtri((1 + level) / 2)).tolist()
            if math.isfinite(sum(found)):
                median, mode, low, high, first, last = (item + self.offset for item in found)
                if self.symmetric:
                    median, mode, first, last = self.centre, self.centre, low, high
                moments = {"mean": finite(self.mean), "sd": finite(self.sd)}
                return Summary(**moments, median=median, mode=mode, interval=(low, high), hdi=[(first, last)])
        return super().summary(level)

    def _value(self, t: float) -> float:
        position = self.centre + self.width * math.sinh(t)
        return exp(min(position, 700.0)) if self.logarithmic else position

    def _at(self, t: float) -> tuple[float, float]:
        return contrast_at(*self._tables, self.ratio, self._value(t))

    def cdf(self, x: float) -> float:
        return contrast_at(*self._tables, self.ratio, float(x - self.offset))[0]

    def log_pdf(self, x: float) -> float:
        return log(contrast_at(*self._tables, self.ratio, float(x - self.offset))[1])

    def _search(self, p: float) -> float:
        target = special.ndtri(float(p))

        def miss(t: float) -> tuple[float, float]:
            mass, density = self._at(t)
            score = special.ndtri(mass)
            stretch = self.width * math.cosh(t) * (self._value(t) if self.logarithmic else 1.0)
            slope = density * stretch * math.sqrt(2 * math.pi) * exp(score * score / 2)
            if 0 < slope < inf:
                self._seen.append((score, t, slope))
            return score - target, slope

        start = math.asinh(target)
        if self._seen:
            score, t, slope = min(self._seen, key=lambda seen: abs(seen[0] - target))
            if abs(target - score) < 0.7:
                start = t + (target - score) / slope
        return solve_rising(miss, start, self.tolerance / 4, -60.0, 60.0)

    def quantile(self, p: float) -> float:
        if not 1e-12 < p < 1 - 1e-12 and math.isfinite(bound := self.bounds[p > 0.5]):
            return bound
        value = self._value(self._search(min(max(p, 1e-12), 1 - 1e-12)))
        return min(max(value + self.offset, self.bounds[0]), self.bounds[1]) if value < 1e300 else inf

    def _peak(self) -> float:
        def fall(t: float) -> tuple[float, float]:
            slope = (log(self._at(t - _MODE_STEP)[1]) - log(self._at(t + _MODE_STEP)[1])) / (2 * _MODE_STEP)
            return math.copysign(inf, t - start) if math.isnan(slope) else slope, nan  # NaN beyond all the mass

        start, reach = (0.0, 20.0) if self.one_peak else (float(self._grid[0, self._grid[2].argmax()]), 0.1)
        return self._value(solve_rising(fall, start, self.tolerance, start - reach, start + reach))

    @cached_property
    def _grid(self) -> Array:
        """Its three rows are values of t, fine wherever there is mass, the mass below each, and the density there."""
        points, grid = np.linspace(self._search(1e-7), self._search(1 - 1e-7), 33), np.empty((3, 0))
        for _ in range(14):
            grid = np.hstack([grid, np.array([(point, *self._at(point)) for point in points.tolist()]).T])
            grid = grid[:, np.argsort(grid[0])]
            tails = np.minimum(grid[1, 1:], 1 - grid[1, :-1])
            points = (grid[0, 1:] + grid[0, :-1])[np.diff(grid[1]) > np.clip(tails / 12, 2e-5, 0.008)] / 2
            if not 0 < len(points) < 2000:
                break
        return grid

    def hdi(self, level: float) -> Intervals:
        if self.one_peak:
            return super().hdi(level)
        (low, high), (points, masses, densities) = self.bounds, self._grid
        logs = np.log(np.clip(np.nan_to_num(densities), 1e-300, 1e300))
        level_sets = LevelSets(lambda t: np.interp(t, points, logs), points)
        region = level_sets.region(
            level, lambda t: np.interp(t, points, masses), lambda p: np.interp(p, masses, points)
        )
        found = [
            (
                low if start == points[0] and low > -inf else self._value(start) + self.offset,
                high if end == points[-1] and high < inf else self._value(end) + self.offset,
            )
            for start, end in region
        ]
        start, end = found[0]
        if len(found) == 1 and end < high and (reached := self.cdf(start) + level) < 1:
            return [(start, self.quantile(reached))]  # the grid places the piece; the integral gives it its mass
        return found


def _is_smooth(distribution: Tabulable) -> bool:
    """Whether the density falls to zero at each bound."""
    return (
        min(distribution.a, distribution.b) >= 2
        if isinstance(distribution, ExactBeta)
        else not isinstance(distribution, ExactGamma) or distribution.shape >= 2
    )


def _spread(distribution: Tabulable, table: Array) -> float:
    if isinstance(distribution, Tabulated):
        return exp(distribution.centre) * distribution.width
    return distribution.sd if isinstance(distribution, ExactBeta | ExactGamma) else float(table[WIDTH])


class Difference(_Contrast):
    def __init__(self, y: Tabulable, x: Tabulable, of_y: Array, of_x: Array) -> None:
        super().__init__(y, x, of_y, of_x)
        self.mean, self.sd = y.mean - x.mean, math.hypot(y.sd, x.sd)
        self.width = math.hypot(_spread(y, of_y), _spread(x, of_x))
        self.symmetric = not isinstance(y, ExactBeta | ExactGamma | Tabulated)
        self.centre = self.mean if isinstance(y, ExactBeta | ExactGamma) else y.mode - x.mode
        cusp = False
        if isinstance(y, ExactBeta) and isinstance(x, ExactBeta):
            self.bounds = (-1.0, 1.0)
            # A log-concave density keeps any other's single peak.
            self.one_peak = min(y.a, y.b, x.a, x.b) >= 1 or (
                math.isfinite(y.mode + x.mode) and (min(y.a, y.b) >= 1 or min(x.a, x.b) >= 1 or y.mode == x.mode)
            )
            if y.a + x.a <= 1 or y.b + x.b <= 1 or (y.mode == x.mode and y.mode in (0, 1) and self._sharp(y, x)):
                cusp = True
        elif isinstance(y, ExactGamma) and isinstance(x, ExactGamma) and max(y.shape, x.shape) <= 1:
            cusp = True
        if self.symmetric or cusp:
            self.mode = self.centre if self.symmetric else 0.0

    @staticmethod
    def _sharp(y: ExactBeta, x: ExactBeta) -> bool:
        """Both densities are convex as they fall from the bound that they share."""
        return min(max(y.a, y.b), max(x.a, x.b)) >= 2

    def hdi(self, level: float) -> Intervals:
        return [self.interval(level)] if self.symmetric else super().hdi(level)


class Ratio(_Contrast):
    """y / x + offset."""

    ratio = True

    def __init__(self, y: Tabulable, x: Tabulable, of_y: Array, of_x: Array, offset: float = 0.0) -> None:
        super().__init__(y, x, of_y, of_x)
        self.offset = offset
        inverse_mean, inverse_spread = _inverse_moments(x)
        mean = y.mean * inverse_mean
        self.mean = mean + offset
        self.sd = math.hypot(y.sd * inverse_mean * math.hypot(1, inverse_spread), mean * inverse_spread)
        if isinstance(y, Tabulated) and isinstance(x, Tabulated):
            self.logarithmic, self.bounds = True, (offset, inf)
            self.centre, self.width = y.centre - x.centre, math.hypot(y.width, x.width)
            return
        if isinstance(y, ExactBeta | ExactGamma):
            self.logarithmic, self.bounds = True, (offset, inf)
            self.centre = log(y.mean) - log(x.mean)
            self.width = math.hypot(min(y.sd / y.mean, 2.0), min(x.sd / x.mean, 2.0))
            if (peak := self._known_peak(y, x)) is not None:
                self.mode = peak + offset
            return
        divisor = math.copysign(max(abs(x.mean if isinstance(x, ExactGamma) else x.mode), _spread(x, of_x)), x.mode)
        self.centre = float(of_y[CENTRE]) / divisor
        self.width = math.hypot(of_y[WIDTH], self.centre * _spread(x, of_x)) / abs(divisor)
        self.one_peak = min(x.cdf(0.0), 1 - x.cdf(0.0)) < 1e-4

    def _known_peak(self, y: ExactBeta | ExactGamma, x: Tabulable) -> float | None:
        if isinstance(y, ExactGamma) and isinstance(x, ExactGamma):
            return max(y.shape - 1, 0) / (x.shape + 1) * x.rate / y.rate
        assert isinstance(y, ExactBeta) and isinstance(x, ExactBeta)
        self.one_peak = y.b >= 1 and (x.b >= 1 or x.a >= 1)
        if y.a < 1 or (y.a == 1 and y.b >= 1):
            return 0.0
        return 1.0 if y.b + x.b <= 1 else None


def _inverse_moments(distribution: Tabulable) -> tuple[float, float]:
    """The mean of 1 / x, and its sd over its mean. Neither exists where x has much density at zero."""
    if isinstance(distribution, Tabulated):
        mean, sd = distribution.moments_of_power(-1)
        return mean, sd / mean
    if isinstance(distribution, ExactGamma) and distribution.shape > 1:
        return distribution.rate / (distribution.shape - 1), 1 / math.sqrt(
            distribution.shape - 2
        ) if distribution.shape > 2 else nan
    if isinstance(distribution, ExactBeta) and distribution.a > 1:
        total = distribution.a + distribution.b - 1
        return total / (distribution.a - 1), math.sqrt(
            distribution.b / total / (distribution.a - 2)
        ) if distribution.a > 2 else nan
    return nan, nan
