"""The distribution function and the density of Y - X or Y / X at one point.

Both are integrals along the curve on which the contrast has that value. The curve is cut at knots of both
distributions, and each panel is integrated over the one that changes faster there. So neither a narrow distribution nor
a pole can be missed.
"""

from __future__ import annotations

import numpy as np

from bayesd.exact.conjugate.tables import HIGH, LOW, Array, locate, look_up, value_at
from bayesd.execution.jit import compiled, inlined

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)
_SIDE = np.array([0.8, 1.45, 2.0, 2.6, 3.3, 4.1, 5, 6, 7.2, 8.6, 10, 12, 14, 17, 20, 25, 32, 41])
_KNOTS = np.concatenate([-_SIDE[::-1], [0.0], _SIDE])
_NEGLIGIBLE = 1e-13


@inlined
def _add_knot(knots: Array, count: int, x: float, on_x: float, on_y: float) -> int:
    """Insert in the order of x, after its equals."""
    i = count
    while i > 0 and knots[i - 1, 0] > x:
        knots[i, 0], knots[i, 1], knots[i, 2] = knots[i - 1, 0], knots[i - 1, 1], knots[i - 1, 2]
        i -= 1
    knots[i, 0], knots[i, 1], knots[i, 2] = x, on_x, on_y
    return count + 1


@inlined
def _cut(knots: Array, of_y: Array, of_x: Array, gain: float, shift: float) -> int:
    """Fill rows of (x, the s of X, the s of Y) along the curve y = gain * x + shift."""
    count, last = 0, np.nan
    for knot in _KNOTS:
        s = min(max(knot, of_x[LOW]), of_x[HIGH])
        if s != last:
            x = value_at(of_x, s)
            count, last = _add_knot(knots, count, x, s, locate(of_y, gain * x + shift)[0]), s
    least, most, last = knots[0, 0], knots[count - 1, 0], np.nan
    for knot in _KNOTS:
        s = min(max(knot if gain > 0 else -knot, of_y[LOW]), of_y[HIGH])
        if s != last:
            x, last = (value_at(of_y, s) - shift) / gain, s
            if least < x < most:
                count = _add_knot(knots, count, x, locate(of_x, x)[0], s)
    if least < 0 < most:
        count = _add_knot(knots, count, 0.0, locate(of_x, 0.0)[0], locate(of_y, shift)[0])
    return count


@compiled
def contrast_at(of_y: Array, of_x: Array, ratio: bool, value: float) -> tuple[float, float]:
    gain, shift = (value, 0.0) if ratio else (1.0, value)
    knots = np.empty((2 * len(_KNOTS) + 1, 3))
    below = density = 0.0
    for i in range(_cut(knots, of_y, of_x, gain, shift) - 1):
        x_from, x_to, y_from, y_to = knots[i, 1], knots[i + 1, 1], knots[i, 2], knots[i + 1, 2]
        x_before, x_after = look_up(of_x, x_from, 1.0)[0], look_up(of_x, x_to, 1.0)[0]
        y_before, y_after = look_up(of_y, y_from, 1.0)[0], look_up(of_y, y_to, 1.0)[0]
        part = 0.0
        if gain != 0 and abs(y_after - y_before) < _NEGLIGIBLE:
            part = y_before * (x_after - x_before)
        elif abs(x_to - x_from) >= abs(y_to - y_from):
            half = (x_to - x_from) / 2
            for k in range(len(_NODES)):
                s = x_from + half * (1 + _NODES[k])
                x, weight = value_at(of_x, s), half * _WEIGHTS[k] * look_up(of_x, s, 1.0)[1]
                other, rate = locate(of_y, gain * x + shift)
                mass, height = look_up(of_y, other, 1.0)
                part += weight * mass
                density += weight * height * rate * (abs(x) if ratio else 1.0)
        else:  # by parts
            half, part = (y_to - y_from) / 2, x_after * y_after - x_before * y_before
            for k in range(len(_NODES)):
                s = y_from + half * (1 + _NODES[k])
                x, weight = (value_at(of_y, s) - shift) / gain, half * _WEIGHTS[k] * look_up(of_y, s, 1.0)[1]
                other, rate = locate(of_x, x)
                mass, height = look_up(of_x, other, 1.0)
                part -= weight * mass
                density += abs(weight) * height * rate * (abs(x / gain) if ratio else 1.0)
        # Dividing by a negative x turns the inequality round.
        below += x_after - x_before - part if ratio and knots[i, 0] < 0 else part
    return min(max(below, 0.0), 1.0), density
