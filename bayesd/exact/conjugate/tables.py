"""A posterior as a table that compiled integrals can read quickly.

Each law is moved to a line with no bounds (logit, log, or as it is), where its density is smooth. There it is
tabulated evenly in s, with position = centre + width * sinh(s), so the table follows both the peak and the tails.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from bayesd.exact.univariate.closed_forms import ExactBeta, ExactGamma, ExactNormal, ExactStudentT
from bayesd.execution.jit import compiled, inlined

Array = NDArray[np.float64]
Tabulable = ExactBeta | ExactGamma | ExactNormal | ExactStudentT

# A table is flat: eight numbers that describe the law, then a row of four columns for each s.
FAMILY, A, B, CENTRE, WIDTH, LOW, HIGH, LOG_TOTAL = range(8)
BELOW, ABOVE, DENSITY, SLOPE = range(4)
BETA, GAMMA, STUDENT, NORMAL = 0.0, 1.0, 2.0, 3.0
HEAD, COLUMNS = 8, 4
TABLE_DEPTH = 36.0  # how far the log density falls before a table ends
_STEP = 0.02
_FARTHEST = 40.0


def tabulate(law: Tabulable, origin: float = 0.0) -> Array:
    """`origin` is taken from the mean of a normal or a Student-t, so that a mean near 1e9 costs no digits."""
    if isinstance(law, ExactBeta):
        return _fill(BETA, law.a, law.b, math.log(law.a / law.b), min(1.0, math.sqrt(1 / law.a + 1 / law.b)))
    if isinstance(law, ExactGamma):
        return _fill(GAMMA, law.shape, 0.0, math.log(law.mean), min(1.0, 1 / math.sqrt(law.shape)))
    if isinstance(law, ExactStudentT):
        return _fill(STUDENT, law.nu, 0.0, float(law.mu - origin), float(law.sigma))
    return _fill(NORMAL, 0.0, 0.0, float(law.mu - origin), float(law.sigma))


@inlined
def log_density(table: Array, s: float) -> tuple[float, float]:
    """The log density of s, which is 0 at s = 0, and its slope."""
    score = math.sinh(s)
    stretch = math.sqrt(1 + score * score)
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
    return value + math.log(stretch), slope * stretch + score / stretch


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
    cells = int((extent(head, 1.0, TABLE_DEPTH) - low) / _STEP) + 1
    table = np.zeros(HEAD + COLUMNS * (cells + 1))
    for i in range(HEAD):
        table[i] = head[i]
    rows = table[HEAD:].reshape((cells + 1, COLUMNS))
    for i in range(cells + 1):
        value, slope = log_density(head, low + i * _STEP)
        rows[i, DENSITY] = math.exp(value)
        rows[i, SLOPE] = rows[i, DENSITY] * slope
    for i in range(cells):
        rows[i + 1, BELOW] = rows[i, BELOW] + _cell_mass(rows, i)
        rows[cells - i - 1, ABOVE] = rows[cells - i, ABOVE] + _cell_mass(rows, cells - i - 1)
    total = rows[cells, BELOW]
    for i in range(HEAD, len(table)):
        table[i] /= total
    table[LOW], table[HIGH], table[LOG_TOTAL] = low, low + cells * _STEP, math.log(total)
    return table


@inlined
def _cell_mass(rows: Array, i: int) -> float:
    ends, slopes = rows[i, DENSITY] + rows[i + 1, DENSITY], rows[i, SLOPE] - rows[i + 1, SLOPE]
    return max(_STEP / 2 * ends + _STEP * _STEP / 12 * slopes, 0.0)


@inlined
def look_up(table: Array, s: float, side: float) -> tuple[float, float]:
    """The mass below s (side 1) or above it (side -1), and the density of s, by cubic interpolation."""
    place = (s - table[LOW]) / _STEP
    if not place > 0:
        return (1 - side) / 2, 0.0
    if place >= (len(table) - HEAD) // COLUMNS - 1:
        return (1 + side) / 2, 0.0
    t = place - int(place)
    left = HEAD + COLUMNS * int(place)
    right = left + COLUMNS
    blend, leaving, arriving = t * t * (3 - 2 * t), _STEP * t * (1 - t) * (1 - t), -_STEP * t * t * (1 - t)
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
    return math.exp(position) if table[FAMILY] == GAMMA else position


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
    if table[FAMILY] <= GAMMA:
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
