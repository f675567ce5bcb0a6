"""The compiled loop of a scan, and the solvers that take a differential equation from one row's time to the next.

The explicit method is the pair of Dormand and Prince (1980). Once its steps are held back by stability, the linearly
implicit Euler method takes over, extrapolated to order 5 (Hairer and Wanner 1996, IV.2 and IV.9).
"""

import math
from typing import Any

import numpy as np
from numba import carray

from bayesd.compiler.native.emit import PADDING
from bayesd.compiler.native.function import call
from bayesd.execution.jit import compiled, compiled_in_place, inlined

MAX_STEPS = 50_000  # between two rows; all rows together get as many, and `_STEPS_PER_ROW` more for each
_STEPS_PER_ROW = 500
_HEADER = 7
_NODES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
_WEIGHTS = np.array(
    [
        [1 / 5, 0, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84, 0],
        [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40],  # the error
    ]
)
_EDGE_OF_STABILITY = 2.5
_STIFF_AFTER = 10  # steps at that edge
# The rows of `work`, after seven of rates.
_STATE, _NEXT, _ERROR, _PEAK, _LAST_STAGE, _WORK_ROWS = 7, 8, 9, 10, 11, 12
# The elements of `control`, which lasts from row to row.
_STEP, _STEPS_LEFT, _AT_EDGE = 0, 1, 2


@inlined
def _rate(rate: Any, x: np.ndarray, elapsed: float, out: np.ndarray) -> None:
    """Time stays inside the interval, so that a switch at one of its ends is seen from within."""
    address, scratch, start, earliest, latest = rate
    x[len(x) - PADDING - 1] = min(max(start + elapsed, earliest), latest)
    call(address, x.ctypes.data, out.ctypes.data, scratch)


@inlined
def _combine(out: np.ndarray, work: np.ndarray, stage: int, h: float) -> None:
    for at in range(work.shape[1]):
        change = 0.0
        for earlier in range(stage + 1):
            change += _WEIGHTS[stage, earlier] * work[earlier, at]
        out[at] = h * change + (work[_STATE, at] if stage < 6 else 0.0)


@inlined
def _explicit_step(rate: Any, x: np.ndarray, work: np.ndarray, elapsed: float, h: float) -> bool:
    """Take a step from the rate in `work[0]`, and say whether it is at the edge of stability."""
    # Written out, so that each stage's weights are constants.
    _combine(x, work, 0, h)
    _rate(rate, x, elapsed + _NODES[1] * h, work[1])
    _combine(x, work, 1, h)
    _rate(rate, x, elapsed + _NODES[2] * h, work[2])
    _combine(x, work, 2, h)
    _rate(rate, x, elapsed + _NODES[3] * h, work[3])
    _combine(x, work, 3, h)
    _rate(rate, x, elapsed + _NODES[4] * h, work[4])
    _combine(x, work, 4, h)
    _rate(rate, x, elapsed + h, work[5])
    for at in range(work.shape[1]):
        work[_LAST_STAGE, at] = x[at]
    _combine(x, work, 5, h)
    _rate(rate, x, elapsed + h, work[6])
    _combine(work[_ERROR], work, 6, h)
    rates = states = 0.0
    for at in range(work.shape[1]):
        work[_NEXT, at] = x[at]
        rates += abs(work[6, at] - work[5, at])
        states += abs(x[at] - work[_LAST_STAGE, at])
    return h * rates > _EDGE_OF_STABILITY * states


@compiled_in_place
def _invert(matrix: np.ndarray) -> None:
    """Gauss-Jordan elimination turns [A, I] into [I, the inverse of A]."""
    size = len(matrix)
    for column in range(size):
        best = column
        for row in range(column, size):
            best = row if abs(matrix[row, column]) > abs(matrix[best, column]) else best
        inverse = 1 / matrix[best, column]
        for at in range(2 * size):
            scaled = matrix[best, at] * inverse
            matrix[best, at] = matrix[column, at]
            matrix[column, at] = scaled
        for row in range(size):
            share = matrix[row, column]
            for at in range(column, 2 * size if row != column and share != 0 else 0):
                matrix[row, at] -= share * matrix[column, at]


@compiled_in_place
def _implicit_step(rate: Any, x: np.ndarray, work: np.ndarray, matrices: np.ndarray, elapsed: float, h: float) -> None:
    """The method needs only a rough Jacobian, so the solution's own serves each block of sensitivities too."""
    size, count, jacobian, system = matrices.shape[1], work.shape[1], matrices[0], matrices[1]
    largest = 0.0
    for at in range(count):
        x[at] = work[_STATE, at]
        largest = max(largest, abs(x[at])) if at < size else largest
    _rate(rate, x, elapsed, work[5])
    for column in range(size):
        nudge = 1e-7 * max(abs(x[column]), 1e-5 * largest if largest else 1e-5)
        x[column] += nudge
        _rate(rate, x, elapsed, work[6])
        x[column] = work[_STATE, column]
        for row in range(size):
            jacobian[row, column] = (work[6, row] - work[5, row]) / nudge
    for level in range(5):
        part = h / (level + 2)
        for row in range(size):
            for column in range(size):
                system[row, column] = (row == column) - part * jacobian[row, column]
                system[row, size + column] = row == column
        _invert(system)
        for at in range(count):
            work[level, at] = 0.0
        for taken in range(level + 2):
            for at in range(count):
                x[at] = work[_STATE, at] + work[level, at]
            _rate(rate, x, elapsed + (taken + 1) * part, work[6])
            for block in range(0, count, size):
                for row in range(size):
                    change = 0.0
                    for column in range(size):
                        change += system[row, size + column] * work[6, block + column]
                    work[level, block + row] += part * change
        for lower in range(level - 1, -1, -1):
            factor = (lower + 2) / (level - lower)
            for at in range(count):
                work[lower, at] = work[lower + 1, at] + factor * (work[lower + 1, at] - work[lower, at])
    for at in range(count):
        work[_NEXT, at], work[_ERROR, at] = work[_STATE, at] + work[0, at], work[0, at] - work[1, at]


@inlined
def _relative_error(work: np.ndarray, size: int) -> float:
    """Each number is judged by its own size, down to a share of its peak, so that units do not matter.

    A solution may be observed on a log scale. Its sensitivities are only added up, and need less.
    """
    worst, is_solution = 0.0, work.shape[1] == size
    for block in range(0, work.shape[1], size):
        floor = 1e-290
        for at in range(block, block + size):
            floor = max(floor, 1e-8 * max(work[_PEAK, at], abs(work[_NEXT, at])))
        for at in range(block, block + size):
            own = max(abs(work[_STATE, at]), abs(work[_NEXT, at]), floor)
            scale = max(own, 1e-5 * work[_PEAK, at]) if is_solution else 10 * max(own, work[_PEAK, at])
            error = abs(work[_ERROR, at]) / scale
            worst = max(worst, error) if error < math.inf and own < math.inf else math.inf
    return worst


@compiled_in_place
def _integrate(
    address: int, scratch: int, x: np.ndarray, work: np.ndarray, matrices: np.ndarray, control: np.ndarray, aim: float
) -> bool:
    """Take the states in `x` across the interval that follows them there, into `work[_STATE]`. False if that fails."""
    count = work.shape[1]
    start, end = x[count], x[count + 1]
    span, margin = end - start, 1e-15 * max(abs(start), abs(end))
    rate = address, scratch, start, start + margin, end - margin
    for at in range(count):
        work[_STATE, at], work[_PEAK, at] = x[at], abs(x[at])
    _rate(rate, x, 0.0, work[0])
    elapsed, h, forced, steps = 0.0, control[_STEP], 0, 0
    while elapsed < span:
        steps += 1
        if steps > min(MAX_STEPS, control[_STEPS_LEFT]) or forced > 50:
            return False
        is_last = 1.05 * h >= span - elapsed
        taken = span - elapsed if is_last else h
        is_stiff = control[_AT_EDGE] >= _STIFF_AFTER
        if is_stiff:
            _implicit_step(rate, x, work, matrices, elapsed, taken)
        elif _explicit_step(rate, x, work, elapsed, taken) and span - elapsed > 30 * taken:
            control[_AT_EDGE] += 1
        else:
            control[_AT_EDGE] = max(control[_AT_EDGE] - 0.1, 0)
        error, shortest = _relative_error(work, matrices.shape[1]) / aim, max(1e-14 * elapsed, 1e-30 * span)
        forced += taken <= shortest  # no step is short enough for a jump in the rate from zero
        is_accepted = error <= 1 or (taken <= shortest and error < math.inf)
        proposed = max(taken * min(max(0.85 * error**-0.2, 0.1), 10), shortest)
        h = max(proposed, h) if is_last and is_accepted and h < math.inf else proposed
        if is_accepted:
            elapsed = span if is_last else elapsed + taken
            for at in range(count):
                work[_STATE, at], work[0, at] = work[_NEXT, at], work[6, at]
                work[_PEAK, at] = max(work[_PEAK, at], abs(work[_NEXT, at]))
    control[_STEP] = h
    control[_STEPS_LEFT] -= steps
    return True


@compiled
def _scan(out: np.ndarray, given: np.ndarray, table: np.ndarray) -> None:
    address, states, inputs, outputs, size = int(table[0]), int(table[2]), int(table[3]), int(table[4]), int(table[5])
    rows, above = len(out) // outputs, table[_HEADER:]
    memory = np.zeros(states + inputs + 1 + PADDING + int(table[1]))
    x, scratch = memory[: -int(table[1])], memory[-int(table[1]) :]
    work, matrices = np.zeros((_WORK_ROWS, outputs)), np.empty((2, size, 2 * size))
    control, result = np.array([math.inf, MAX_STEPS + _STEPS_PER_ROW * rows, 0.0]), work[_STATE]
    for row in range(rows):
        for at in range(states + inputs):
            x[at] = given[at * rows + row]
        for at in range(len(above) // rows):
            earlier = int(above[at * rows + row])
            if earlier >= 0:
                x[at] += out[at * rows + earlier]
        if not size:
            call(address, x.ctypes.data, result.ctypes.data, scratch.ctypes.data)
        elif not _integrate(address, scratch.ctypes.data, x, work, matrices, control, table[6]):
            for at in range(outputs):
                out[at * rows + row : (at + 1) * rows] = math.nan
            return
        for at in range(outputs):
            out[at * rows + row] = result[at]


def scan_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    _scan(carray(out, k // int(b[2] + b[3]) * int(b[4])), carray(a, k), carray(b, n))
