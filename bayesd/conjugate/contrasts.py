"""The laws of the difference and the ratio of two independent posteriors. Moments are exact; the rest is quadrature."""

from __future__ import annotations

import math
from functools import cached_property
from math import inf, nan

from scipy.special import cython_special as special

from bayesd.conjugate import pieces
from bayesd.conjugate.convolution import contrast_at
from bayesd.conjugate.laws import Beta, Gamma, Law, Pieces, exp, log
from bayesd.conjugate.roots import solve_rising
from bayesd.conjugate.tables import CENTRE, WIDTH, Array, Tabulable

_MODE_STEP = 2e-3


class _Contrast(Law):
    """Searched along t, which is about a standard score near the middle and logarithmic in the tails."""

    tolerance = 1e-3  # of a search's last step; the error after that step is about its square
    ratio = False
    logarithmic = False
    one_peak = True
    offset = 0.0
    centre: float
    width: float

    def __init__(self, of_y: Array, of_x: Array) -> None:
        self._tables = of_y, of_x
        self._seen: list[tuple[float, float, float]] = []  # the standard score of the mass, t, and their slope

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
        if not 1e-12 < p < 1 - 1e-12 and math.isfinite(bound := self.support[p > 0.5]):
            return bound
        value = self._value(self._search(min(max(p, 1e-12), 1 - 1e-12)))
        return min(max(value + self.offset, self.support[0]), self.support[1]) if value < 1e300 else inf

    def _peak(self) -> float:
        def fall(t: float) -> tuple[float, float]:
            slope = (log(self._at(t - _MODE_STEP)[1]) - log(self._at(t + _MODE_STEP)[1])) / (2 * _MODE_STEP)
            return math.copysign(inf, t - start) if math.isnan(slope) else slope, nan  # NaN beyond all the mass

        start, reach = (0.0, 20.0) if self.one_peak else (pieces.highest(self._grid), 0.1)
        return self._value(solve_rising(fall, start, self.tolerance, start - reach, start + reach))

    @cached_property
    def _grid(self) -> Array:
        return pieces.survey(self._at, self._search(1e-7), self._search(1 - 1e-7))

    def hdi(self, level: float) -> Pieces:
        if self.one_peak:
            return super().hdi(level)
        low, high = self.support
        found = [
            (
                low if start == -inf and low > -inf else self._value(max(start, self._grid[0, 0])) + self.offset,
                high if end == inf and high < inf else self._value(min(end, self._grid[0, -1])) + self.offset,
            )
            for start, end in pieces.densest(self._grid, level)
        ]
        start, end = found[0]
        if len(found) == 1 and end < high and (reached := self.cdf(start) + level) < 1:
            return [(start, self.quantile(reached))]  # the grid places the piece; the integral gives it its mass
        return found


def _spread(law: Tabulable, table: Array) -> float:
    return law.sd if isinstance(law, Beta | Gamma) else float(table[WIDTH])


class Difference(_Contrast):
    def __init__(self, y: Tabulable, x: Tabulable, of_y: Array, of_x: Array) -> None:
        super().__init__(of_y, of_x)
        self.mean, self.sd = y.mean - x.mean, math.hypot(y.sd, x.sd)
        self.width = math.hypot(_spread(y, of_y), _spread(x, of_x))
        self.symmetric = not isinstance(y, Beta | Gamma)
        self.centre = y.mode - x.mode if self.symmetric else self.mean
        cusp = False
        if isinstance(y, Beta) and isinstance(x, Beta):
            self.support = (-1.0, 1.0)
            # A log-concave density keeps any other's single peak.
            self.one_peak = min(y.a, y.b, x.a, x.b) >= 1 or (
                math.isfinite(y.mode + x.mode) and (min(y.a, y.b) >= 1 or min(x.a, x.b) >= 1 or y.mode == x.mode)
            )
            if y.a + x.a <= 1 or y.b + x.b <= 1 or (y.mode == x.mode and y.mode in (0, 1) and self._sharp(y, x)):
                cusp = True
        elif isinstance(y, Gamma) and isinstance(x, Gamma) and max(y.shape, x.shape) <= 1:
            cusp = True
        self.mode = self.centre if self.symmetric else 0.0 if cusp else self._peak()

    @staticmethod
    def _sharp(y: Beta, x: Beta) -> bool:
        """Both densities are convex as they fall from the bound that they share."""
        return min(max(y.a, y.b), max(x.a, x.b)) >= 2

    def hdi(self, level: float) -> Pieces:
        return [self.interval(level)] if self.symmetric else super().hdi(level)


class Ratio(_Contrast):
    """y / x + offset."""

    ratio = True

    def __init__(self, y: Tabulable, x: Tabulable, of_y: Array, of_x: Array, offset: float = 0.0) -> None:
        super().__init__(of_y, of_x)
        self.offset = offset
        inverse_mean, inverse_spread = _inverse_moments(x)
        mean = y.mean * inverse_mean
        self.mean = mean + offset
        self.sd = math.hypot(y.sd * inverse_mean * math.hypot(1, inverse_spread), mean * inverse_spread)
        if isinstance(y, Beta | Gamma):
            self.logarithmic, self.support = True, (offset, inf)
            self.centre = log(y.mean) - log(x.mean)
            self.width = math.hypot(min(y.sd / y.mean, 2.0), min(x.sd / x.mean, 2.0))
            self.mode = self._positive_peak(y, x) + offset
            return
        divisor = math.copysign(max(abs(x.mean if isinstance(x, Gamma) else x.mode), _spread(x, of_x)), x.mode)
        self.centre = float(of_y[CENTRE]) / divisor
        self.width = math.hypot(of_y[WIDTH], self.centre * _spread(x, of_x)) / abs(divisor)
        self.one_peak = min(x.cdf(0.0), 1 - x.cdf(0.0)) < 1e-4
        self.mode = self._peak() + offset

    def _positive_peak(self, y: Beta | Gamma, x: Tabulable) -> float:
        if isinstance(y, Gamma) and isinstance(x, Gamma):
            return max(y.shape - 1, 0) / (x.shape + 1) * x.rate / y.rate
        assert isinstance(y, Beta) and isinstance(x, Beta)
        self.one_peak = y.b >= 1 and (x.b >= 1 or x.a >= 1)
        if y.a < 1 or (y.a == 1 and y.b >= 1):
            return 0.0
        return 1.0 if y.b + x.b <= 1 else self._peak()


def _inverse_moments(law: Tabulable) -> tuple[float, float]:
    """The mean of 1 / x, and its sd over its mean. Neither exists where x has much density at zero."""
    if isinstance(law, Gamma) and law.shape > 1:
        return law.rate / (law.shape - 1), 1 / math.sqrt(law.shape - 2) if law.shape > 2 else nan
    if isinstance(law, Beta) and law.a > 1:
        total = law.a + law.b - 1
        return total / (law.a - 1), math.sqrt(law.b / total / (law.a - 2)) if law.a > 2 else nan
    return nan, nan
