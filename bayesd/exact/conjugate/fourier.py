"""A whole summary of Y - X or Y / X from a short Fourier series, which smooth posteriors allow.

The characteristic function of a difference is a product. If that does not die away, there is no answer here.
"""

from __future__ import annotations

import math

import numpy as np

from bayesd.exact.conjugate.tables import ABOVE, BELOW, COLUMNS, DENSITY, HEAD, LOW, STEP, Array, value_at
from bayesd.execution.jit import compiled, inlined

_TAIL = 1e-11
_NEGLIGIBLE = 1e-8  # a coefficient
_MAX_TERMS = 160
_STRIDE = 3


@compiled
def _nodes(table: Array, of_logs: bool) -> tuple[Array, Array]:
    rows = table[HEAD:].reshape((-1, COLUMNS))
    values, weights, count = np.empty(len(rows)), np.empty(len(rows)), 0
    for i in range(0, len(rows), _STRIDE):
        if rows[i, BELOW] > _TAIL and rows[i, ABOVE] > _TAIL:
            value = value_at(table, table[LOW] + i * STEP)
            values[count], weights[count] = math.log(value) if of_logs else value, rows[i, DENSITY]
            count += 1
    return values[:count], weights[:count] / weights[:count].sum()


@compiled
def _turn(real: Array, imaginary: Array, cosines: Array, sines: Array) -> complex:
    """Go on to the next frequency, and give the characteristic function there."""
    for i in range(len(real)):
        real[i], imaginary[i] = (
            real[i] * cosines[i] - imaginary[i] * sines[i],
            real[i] * sines[i] + imaginary[i] * cosines[i],
        )
    total = 0j
    for i in range(len(real)):
        total += complex(real[i], imaginary[i])
    return total


@compiled
def _at(series: np.ndarray, angle: float) -> tuple[float, float, float, float]:
    """Give the mass below an angle from 0 to 2 pi, the density there, and its two derivatives."""
    turn, wave = complex(math.cos(angle), -math.sin(angle)), 1 + 0j
    mass, density, slope, bend = angle / 2, 0.5, 0.0, 0.0
    for k in range(1, len(series) + 1):
        wave *= turn
        term = series[k - 1] * wave
        mass += (series[k - 1].imag - term.imag) / k
        density, slope, bend = density + term.real, slope + k * term.imag, bend - k * k * term.real
    return mass / math.pi, density / math.pi, slope / math.pi, bend / math.pi


@inlined
def _quantile(series: np.ndarray, p: float, angle: float) -> float:
    low, high = 0.0, 2 * math.pi
    for _ in range(60):
        mass, density, _slope, _bend = _at(series, angle)
        low, high = (angle, high) if mass < p else (low, angle)
        step = (p - mass) / density
        if abs(step) < 1e-7:
            return angle + step
        angle = angle + step if low < angle + step < high else (low + high) / 2
    return math.nan


@inlined
def _peak(series: np.ndarray, angle: float, tilt: float) -> float:
    for _ in range(20):
        _mass, density, slope, bend = _at(series, angle)
        step = (tilt - slope / density) / (bend / density - (slope / density) ** 2)
        angle += step
        if abs(step) < 1e-7:
            return angle
    return math.nan


@inlined
def _densest(series: np.ndarray, level: float, low: float, high: float, tilt: float) -> tuple[float, float]:
    """Solve for two ends with equal density and this mass between them."""
    for _ in range(20):
        (below, left, left_slope, _a), (upto, right, right_slope, _b) = _at(series, low), _at(series, high)
        lack, gap = level - (upto - below), math.log(left / right) + tilt * (high - low)
        rise, fall = left_slope / left - tilt, right_slope / right - tilt
        determinant = right * rise - left * fall
        first, second = (lack * fall - right * gap) / determinant, (lack * rise - left * gap) / determinant
        low, high = low + first, high + second
        if abs(first) + abs(second) < 1e-7:
            return low, high
    return math.nan, math.nan


@compiled
def summary_by_series(of_y: Array, of_x: Array, ratio: bool, level: float, score: float) -> Array:
    """Give the median, the mode, the interval and the densest one, with a NaN among them if the series will not do."""
    (y, y_real), (x, x_real) = _nodes(of_y, ratio), _nodes(of_x, ratio)
    start, scale = y[0] - x[-1], (y[-1] - y[0] + x[-1] - x[0]) / (2 * math.pi)
    if not scale > 1e-7 * (abs(y[0]) + abs(x[0])):
        return np.full(6, np.nan)
    y, x = (y - y[0]) / scale, (x[-1] - x) / scale
    y_mean, x_mean = (y * y_real).sum(), (x * x_real).sum()
    reach = score * math.sqrt(((y - y_mean) ** 2 * y_real).sum() + ((x - x_mean) ** 2 * x_real).sum())
    y_turn, x_turn = (np.zeros(len(y)), np.cos(y), np.sin(y)), (np.zeros(len(x)), np.cos(x), np.sin(x))
    series = np.empty(_MAX_TERMS, np.complex128)
    for k in range(_MAX_TERMS):
        series[k] = _turn(y_real, *y_turn) * _turn(x_real, *x_turn)
        if k and abs(series[k].real) + abs(series[k].imag) + abs(series[k - 1]) < _NEGLIGIBLE:
            series = series[:k]
            break
    else:
        return np.full(6, np.nan)
    tilt, median = scale if ratio else 0.0, _quantile(series, 0.5, y_mean + x_mean)
    low = _quantile(series, (1 - level) / 2, max(median - reach, 0.0))
    high = _quantile(series, (1 + level) / 2, min(median + reach, 2 * math.pi))
    first, last = _densest(series, level, low, high, tilt)
    peak = _peak(series, median, tilt)
    if not (0 < first < peak < last < 2 * math.pi and _at(series, first)[0] > 1e3 * _NEGLIGIBLE):
        return np.full(6, np.nan)
    found = start + scale * np.array([median, peak, low, high, first, last])
    return np.exp(found) if ratio else found
