"""A posterior as a table that compiled integrals can read quickly.

Each distribution is moved to a line with no bounds (logit, log, or as it is), where its density is smooth. There it is
tabulated evenly in s, with position = centre + width * sinh(s), so the table follows both the peak and the tails.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicHermiteSpline, CubicSpline

from bayesd.exact.univariate.closed_forms import ClosedForm, ExactBeta, ExactGamma, ExactNormal, ExactStudentT, log
from bayesd.execution.jit import compiled, inlined

Array = NDArray[np.float64]

# A table is flat: eight numbers that describe the distribution, then a row of four columns for each s.
FAMILY, A, B, CENTRE, WIDTH, LOW, HIGH, LOG_TOTAL = range(8)
BELOW, ABOVE, DENSITY, SLOPE = range(4)
BETA, GAMMA, TABULATED, STUDENT, NORMAL = 0.0, 1.0, 2.0, 3.0, 4.0  # the second and third are on a log scale
HEAD, COLUMNS = 8, 4
TABLE_DEPTH = 36.0  # how far the log density falls before a table ends
STEP = 0.02
_FARTHEST = 40.0


class Tabulated(ClosedForm):
    """A positive distribution with no closed form. Its log has these densities at even steps of s, from `low`."""

    bounds = (0.0, math.inf)

    def __init__(self, centre: float, width: float, low: float, densities: Array, lost: float) -> None:
        self.centre, self.width, self.lost = centre, width, lost  # that mass lies beyond the table
        self.table = np.zeros(HEAD + COLUMNS * len(densities))
        self.table[:HEAD] = TABULATED, 0, 0, centre, width, low, 0, 0
        rows, s = self.table[HEAD:].reshape(-1, COLUMNS), low + STEP * np.arange(len(densities))
        rows[:, DENSITY] = densities * width * np.cosh(s)
        rows[:, SLOPE] = CubicSpline(s, rows[:, DENSITY])(s, 1)
        _accumulate(self.table)
        self._rows, self._s, self._logs = rows, s, centre + width * np.sinh(s)
        self._below = CubicHermiteSpline(s, rows[:, BELOW], rows[:, DENSITY])
        self.mean, self.sd = self.moments_of_power(1)
        logs = np.log(np.maximum(densities, 1e-300)) - self._logs
        near = np.argsort(-np.where(rows[:, BELOW] > 1e-9, logs, -np.inf))[:3]
        bend, slope, _ = np.polyfit(s[near] - s[near[0]], logs[near], 2)
        self.mode = self._value(s[near[0]] + float(np.clip(-slope / bend / 2, -STEP, STEP)))

    def _value(self, s: float) -> float:
        return math.exp(self.centre + self.width * math.sinh(s))

    def _place(self, x: float) -> float:
        return min(max(math.asinh((log(x) - self.centre) / self.width), self._s[0]), self._s[-1])

    @np.errstate(all="ignore")
    def moments_of_power(self, power: int) -> tuple[float, float]:
        """A mean or an sd that depends on the last billionth of the mass is NaN."""
        values, weights = np.exp(power * (self._logs - self.centre)), STEP * self._rows[:, DENSITY]
        is_far = np.minimum(self._rows[:, BELOW], self._rows[:, ABOVE]) < 1e-9
        terms = weights * values, weights * (values - weights @ values) ** 2
        mean, variance = (
            term.sum() if term[is_far].sum() < 1e-4 * term.sum() < math.inf else math.nan for term in terms
        )
        unit = math.exp(power * self.centre) if self.lost < 1e-9 else math.nan
        return float(unit * mean), unit * math.sqrt(variance)

    def cdf(self, x: float) -> float:
        return float(self._below(self._place(x)))

    def log_pdf(self, x: float) -> float:
        return log(float(self._below(s := self._place(x), 1)) / (x * self.width * math.cosh(s)))

    def quantile(self, p: float) -> float:
        s = float(np.interp(p, self._rows[:, BELOW], self._s))
        step = float(p - self._below(s)) / max(float(self._below(s, 1)), 1e-12)
        return self._value(s + min(max(step, -STEP), STEP))


Tabulable = ExactBeta | ExactGamma | ExactNormal | ExactStudentT | Tabulated


def tabulate(distribution: Tabulable, origin: float = 0.0) -> Array:
    """`origin` is taken from the mean of a normal or a Student-t, so that a mean near 1e9 costs no digits."""
    if isinstance(distribution, Tabulated):
        return distribution.table
    if isinstance(distribution, ExactBeta):
        return _fill(
            BETA,
            distribution.a,
            distribution.b,
            math.log(distribution.a / distribution.b),
            min(1.0, math.sqrt(1 / distribution.a + 1 / distribution.b)),
        )
    if isinstance(distribution, ExactGamma):
        return _fill(
            GAMMA, distribution.shape, 0.0, math.log(distribution.mean), min(1.0, 1 / math.sqrt(distribution.shape))
        )
    if isinstance(distribution, ExactStudentT):
        return _fill(STUDENT, distribution.nu, 0.0, float(distribution.mu - origin), float(distribution.sigma))
    return _fill(NORMAL, 0.0, 0.0, float(distribution.mu - origin), float(distribution.sigma))


@inlined
def log_density(table: Array, s: float) -> tuple[float, float]:
    """The log density of s, which is 0 at s = 0, and its slope."""
    if table[FAMILY] == TABULATED:
        return math.log(look_up(table, s, 1.0)[1]) + table[LOG_TOTAL], 0.0
    value, slope, stretch = _log_density_of_score(table, s)
    return value + math.log(stretch), slope


@inlined
def _log_density_of_score(table: Array, s: float) -> tuple[float, float, float]:
    """Also give the slope of the log density of s, and the score's own slope in s."""
    growth = math.exp(s)
    score, stretch = (growth - 1 / growth) / 2, (growth + 1 / growth) / 2
    a, b, width = table[A], table[B], table[WIDTH]
    offset = width * score
    if table[FAMILY] == NORMAL:
        value, slope = -score * score / 2, -score
    elif table[FAMILY] == STUDENT:
        value, slope = -(a + 1) / 2 * math.log1p(score * score / a), -(a + 1) * score / (a + score * score)
    elif table[FAMILY] == GAMMA:
        rise = math.expm1(min(offset, 600.0))
        value, slope = a * (offset - rise), -a * rise * width
    else:
        if a > b:  # the smaller count leads, or the terms would cancel
            a, b, offset, width = b, a, -offset, -width
        share = a / (a + b)
        rise = share * math.expm1(min(offset, 600.0))
        value = a * min(offset, 600.0) - (a + b) * math.log1p(rise) - b * max(offset - 600.0, 0.0)
        slope = -b * rise / (1 + rise) * width
    return value, slope * stretch + score / stretch, stretch


@inlined
def extent(table: Array, side: float, depth: float) -> float:
    """The s on one side at which the log density has fallen by `depth`."""
    near, far = 0.0, _FARTHEST
    for _ in range(12):
        middle = (near + far) / 2
        if log_density(table, side * middle)[0] > -depth:
            near = middle
        else:
            far = middle
    return side * far


@compiled
def _fill(family: float, a: float, b: float, centre: float, width: float) -> Array:
    head = np.array([family, a, b, centre, width, 0.0, 0.0, 0.0])
    low = extent(head, -1.0, TABLE_DEPTH)
    cells = int((extent(head, 1.0, TABLE_DEPTH) - low) / STEP) + 1
    table = np.zeros(HEAD + COLUMNS * (cells + 1))
    for i in range(HEAD):
        table[i] = head[i]
    rows = table[HEAD:].reshape((cells + 1, COLUMNS))
    for i in range(cells + 1):
        value, slope, stretch = _log_density_of_score(head, low + i * STEP)
        rows[i, DENSITY] = math.exp(value) * stretch
        rows[i, SLOPE] = rows[i, DENSITY] * slope
    table[LOW] = low
    _accumulate(table)
    return table


@compiled
def _accumulate(table: Array) -> None:
    rows = table[HEAD:].reshape((-1, COLUMNS))
    cells = len(rows) - 1
    for i in range(cells):
        rows[i + 1, BELOW] = rows[i, BELOW] + _cell_mass(rows, i)
        rows[cells - i - 1, ABOVE] = rows[cells - i, ABOVE] + _cell_mass(rows, cells - i - 1)
    total = rows[cells, BELOW]
    for i in range(HEAD, len(table)):
        table[i] /= total
    table[HIGH], table[LOG_TOTAL] = table[LOW] + cells * STEP, math.log(total)


@inlined
def _cell_mass(rows: Array, i: int) -> float:
    ends, slopes = rows[i, DENSITY] + rows[i + 1, DENSITY], rows[i, SLOPE] - rows[i + 1, SLOPE]
    return max(STEP / 2 * ends + STEP * STEP / 12 * slopes, 0.0)


@inlined
def look_up(table: Array, s: float, side: float) -> tuple[float, float]:
    """The mass below s (side 1) or above it (side -1), and the density of s, by cubic interpolation."""
    place = (s - table[LOW]) / STEP
    if not place > 0:
        return (1 - side) / 2, 0.0
    if place >= (len(table) - HEAD) // COLUMNS - 1:
        return (1 + side) / 2, 0.0
    t = place - int(place)
    left = HEAD + COLUMNS * int(place)
    right = left + COLUMNS
    blend, leaving, arriving = t * t * (3 - 2 * t), STEP * t * (1 - t) * (1 - t), -STEP * t * t * (1 - t)
    column = BELOW if side > 0 else ABOVE
    first, second = table[left + DENSITY], table[right + DENSITY]
    mass = table[left + column] + blend * (table[right + column] - table[left + column])
    mass += side * (leaving * first + arriving * second)
    density = first + blend * (second - first) + leaving * table[left + SLOPE] + arriving * table[right + SLOPE]
    return min(max(mass, 0.0), 1.0), max(density, 0.0)


@inlined
def value_at(table: Array, s: float) -> float:
    """The parameter itself."""
    growth = math.exp(s)
    position = table[CENTRE] + table[WIDTH] * (growth - 1 / growth) / 2
    if table[FAMILY] == BETA:
        return 1 / (1 + math.exp(-position))
    return math.exp(position) if table[FAMILY] <= TABULATED else position


@inlined
def locate_position(table: Array, position: float) -> tuple[float, float]:
    """s, and its rate of change with position."""
    score = min(max((position - table[CENTRE]) / table[WIDTH], -1e100), 1e100)
    stretch = math.sqrt(1 + score * score)
    return math.copysign(math.log(abs(score) + stretch), score), 1 / (table[WIDTH] * stretch)


@inlined
def locate(table: Array, value: float) -> tuple[float, float]:
    """s for a value of the parameter, kept within the table, and its rate of change with that value."""
    position, scale = value, 1.0
    if table[FAMILY] <= TABULATED:
        rest = 1 - value if table[FAMILY] == BETA else 1.0
        if not value > 1e-300:
            return table[LOW], 0.0
        if rest <= 0:
            return table[HIGH], 0.0
        position, scale = math.log(value / rest), value * rest
    s, rate = locate_position(table, position)
    if not s > table[LOW]:
        return table[LOW], 0.0
    return (s, rate / scale) if s < table[HIGH] else (table[HIGH], 0.0)
