"""Each arm's probability of being best and its expected loss, on panels that follow the mass of every arm."""

from __future__ import annotations

import math

import numpy as np

from bayesd.exact.conjugate import tables
from bayesd.exact.conjugate.tables import BETA, CENTRE, FAMILY, GAMMA, LOG_TOTAL, STUDENT, TABULATED, WIDTH, A, Array, B
from bayesd.execution.jit import compiled, inlined

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_TAIL_NODES, _TAIL_WEIGHTS = np.polynomial.laguerre.laggauss(6)
_FULL_DEPTH = 750.0  # below this a probability underflows
_FAINT = 1e-5


def rank(arms: list[Array], side: float) -> tuple[list[float], list[float]]:
    """Probabilities and losses, where the best is the highest (side 1) or the lowest (side -1)."""
    joined, starts = np.concatenate(arms), np.cumsum([0, *map(len, arms)])
    best, losses = _integrate(joined, starts, side, tables.TABLE_DEPTH).tolist()
    if min(best) < _FAINT:  # a small probability comes from the far tails, and should have its digits too
        best, losses = _integrate(joined, starts, side, _FULL_DEPTH).tolist()
    return best, losses


@inlined
def _longest_step(table: Array, position: float) -> float:
    offset, width = position - table[CENTRE], table[WIDTH]
    if table[FAMILY] == BETA:
        scale = 2 * math.cosh(position / 2) / math.sqrt(table[A] + table[B])
    elif table[FAMILY] == GAMMA:
        scale = math.exp(-offset / 2) / math.sqrt(table[A])
    elif table[FAMILY] == STUDENT:
        scale = math.hypot(width * math.sqrt(table[A]), offset) / math.sqrt(table[A] + 1)
    else:
        scale = width
    return min(1.5 * scale, 0.5 * math.hypot(width, offset))


@inlined
def _log_tail(table: Array, s: float, side: float, deep: bool) -> float:
    mass = tables.look_up(table, s, side)[0]
    if not deep or mass > _FAINT:
        return math.log(mass)
    value, slope = tables.log_density(table, s)
    if not (value > -_FULL_DEPTH and side * slope > 0):
        return math.log(mass)
    total = 0.0
    for k in range(len(_TAIL_NODES)):
        further = tables.log_density(table, s - _TAIL_NODES[k] / slope)[0]
        total += _TAIL_WEIGHTS[k] * math.exp(further - value + _TAIL_NODES[k])
    return value - table[LOG_TOTAL] + math.log(total / abs(slope))


@inlined
def _log_beaten(table: Array, s: float, side: float, deep: bool) -> float:
    """The log probability that this arm is worse than the value at s."""
    mass = tables.look_up(table, s, side)[0]
    if _FAINT < mass < 1 - _FAINT:
        return math.log(mass)
    if mass < 0.5:
        return _log_tail(table, s, side, deep)
    return math.log1p(-math.exp(_log_tail(table, s, -side, deep)))


@compiled
def _integrate(joined: Array, starts: Array, side: float, depth: float) -> Array:
    count, family, deep = len(starts) - 1, joined[FAMILY], depth > tables.TABLE_DEPTH
    lows, highs = np.empty(count), np.empty(count)
    position, end, first_centre = math.inf, -math.inf, math.inf
    for i in range(count):
        table = joined[starts[i] : starts[i + 1]]
        lows[i] = table[CENTRE] + table[WIDTH] * math.sinh(tables.extent(table, -1.0, depth))
        highs[i] = table[CENTRE] + table[WIDTH] * math.sinh(tables.extent(table, 1.0, depth))
        position, end, first_centre = min(position, lows[i]), max(end, highs[i]), min(first_centre, table[CENTRE])
    sums, densities, beaten, after = np.zeros((2, count)), np.empty(count), np.empty(count), np.zeros(count + 1)
    for _ in range(200_000):
        if not position < end:
            break
        step = end - position
        if family <= TABULATED:  # the loss is in the parameter's own units, which change quickly along this line
            step = min(step, 1 + (abs(position) if family == BETA else max(first_centre - position, 0.0)) / 3)
        for i in range(count):
            if position < highs[i]:
                longest = _longest_step(joined[starts[i] : starts[i + 1]], max(position, lows[i]))
                step = min(step, max(longest, lows[i] - position))
        step = max(step, 1e-15 * abs(position))
        for k in range(len(_NODES)):
            here, weight = position + step * (1 + _NODES[k]) / 2, step * _WEIGHTS[k] / 2
            for i in range(count - 1, -1, -1):
                table = joined[starts[i] : starts[i + 1]]
                s, rate = tables.locate_position(table, here)
                inside = lows[i] < here < highs[i]
                densities[i] = rate * math.exp(tables.log_density(table, s)[0] - table[LOG_TOTAL]) if inside else 0.0
                beaten[i] = _log_beaten(table, s, side, deep and inside)
                after[i] = after[i + 1] + beaten[i]
            units = 0.5 / (1 + math.cosh(here)) if family == BETA else math.exp(here) if family <= TABULATED else 1.0
            before = 0.0
            for i in range(count):
                others = before + after[i + 1]
                sums[0, i] += weight * densities[i] * math.exp(others)
                sums[1, i] -= weight * units * math.exp(beaten[i]) * math.expm1(others)
                before += beaten[i]
        position += step
    return sums
