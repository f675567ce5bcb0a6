"""The compiled loop of a scan, and the solvers that take a differential equation from one row's time to the next.

Once the explicit method's steps are held back by stability, the linearly implicit Euler method takes over,
extrapolated to order 5 (Hairer and Wanner 1996, IV.2 and IV.9).
"""

import math
from typing import Any

import numpy as np
from numba import carray

from bayesd.compiler.graph.node import PADDING
from bayesd.compiler.native.function import call
from bayesd.execution.jit import compiled, compiled_in_place, inlined

MAX_STEPS = 50_000  # between two rows; all rows together get as many, and `_STEPS_PER_ROW` more for each
_STEPS_PER_ROW = 500
_HEADER = 9
_EDGE_OF_STABILITY = 2.5
_STIFF_AFTER = 10  # steps at that edge
_SENSITIVITY_SLACK = 100.0
# The rows of `work`, after five for the levels of extrapolation. The explicit step writes `_NEXT` and `_ERROR` as one.
_RATE, _NUDGED, _STATE, _NEXT, _ERROR, _PEAK, _WORK_ROWS = 5, 6, 7, 8, 9, 10, 11
# The elements of `control`, which lasts from row to row.
_STEP, _STEPS_LEFT, _AT_EDGE, _HAS_STOPS = 0, 1, 2, 3
# After the states and the inputs, `x` holds the time, the step, and the bounds on time.
_TIME, _H, _EARLIEST, _LATEST = range(-PADDING - 4, -PADDING)


@inlined
def _rate(rate: Any, x: np.ndarray, time: float, out: np.ndarray) -> float:
    x[_TIME] = min(max(time, x[_EARLIEST]), x[_LATEST])
    return call(rate[0], x.ctypes.data, out.ctypes.data, rate[1])


@compiled_in_place
def _invert(matrix: np.ndarray) -> bool:
    """Turn [A, I] into [I, the inverse of A] by Gauss-Jordan elimination, and say if the determinant is positive."""
    size, is_positive = len(matrix), True
    for column in range(size):
        best = column
        for row in range(column, size):
            best = row if abs(matrix[row, column]) > abs(matrix[best, column]) else best
        inverse = 1 / matrix[best, column]
        is_positive ^= (inverse < 0) ^ (best != column)
        for at in range(2 * size):
            scaled = matrix[best, at] * inverse
            matrix[best, at] = matrix[column, at]
            matrix[column, at] = scaled
        for row in range(size):
            share = matrix[row, column]
            for at in range(column, 2 * size if row != column and share != 0 else 0):
                matrix[row, at] -= share * matrix[column, at]
    return is_positive


@compiled_in_place
def _implicit_step(rate: Any, x: np.ndarray, work: np.ndarray, matrices: np.ndarray, blocks: np.ndarray) -> None:
    """The method needs only a rough Jacobian, so the solution's own serves each block of sensitivities too."""
    size, count, jacobian, system = matrices.shape[1], work.shape[1], matrices[0], matrices[1]
    largest, time, h = 0.0, x[_TIME], x[_H]
    for at in range(size):
        largest = max(largest, abs(x[at]))
    _rate(rate, x, time, work[_RATE])
    for column in range(size):
        nudge = 1e-7 * max(abs(x[column]), 1e-5 * largest if largest else 1e-5)
        x[column] += nudge
        _rate(rate, x, time, work[_NUDGED])
        x[column] = work[_STATE, column]
        for row in range(size):
            jacobian[row, column] = (work[_NUDGED, row] - work[_RATE, row]) / nudge
    for level in range(5):
        part = h / (level + 2)
        for row in range(size):
            for column in range(size):
                system[row, column] = (row == column) - part * jacobian[row, column]
                system[row, size + column] = row == column
        if not _invert(system):  # the step is too long for a growing mode, and could pass through a pole
            part = math.nan
        for at in range(count):
            work[level, at] = 0.0
        for taken in range(level + 2):
            for at in range(count):
                x[at] = work[_STATE, at] + work[level, at]
            _rate(rate, x, time + (taken + 1) * part, work[_RATE])
            for block in range(len(blocks)):
                for row in range(size):
                    change = 0.0
                    for column in range(size):
                        change += system[row, size + column] * work[_RATE, blocks[block, column]]
                    work[level, blocks[block, row]] += part * change
        for lower in range(level - 1, -1, -1):
            factor = (lower + 2) / (level - lower)
            for at in range(count):
                work[lower, at] = work[lower + 1, at] + factor * (work[lower + 1, at] - work[lower, at])
    for at in range(count):
        x[at] = work[_STATE, at]
        work[_NEXT, at], work[_ERROR, at] = x[at] + work[0, at], work[0, at] - work[1, at]


@inlined
def _relative_error(work: np.ndarray, blocks: np.ndarray) -> float:
    """Each number is judged by its own size, down to a share of its peak, so that units do not matter.

    A solution may be observed on a log scale. Its sensitivities are only added up, and need less.
    """
    worst, check, share_of_peak = 0.0, 0.0, 1e-5 if len(blocks) == 1 else 1.0
    for block in range(len(blocks)):
        largest = 1e-280
        for row in range(blocks.shape[1]):
            at = blocks[block, row]
            largest = max(largest, work[_PEAK, at], abs(work[_NEXT, at]))
        for row in range(blocks.shape[1]):
            at = blocks[block, row]
            own, error = abs(work[_NEXT, at]), abs(work[_ERROR, at])
            is_zero = work[_PEAK, at] <= 1e-14 * largest  # but for rounding
            floor = (1e-2 if block else 1e-8 if is_zero else 0.0) * largest
            scale = max(own, abs(work[_STATE, at]), floor, share_of_peak * work[_PEAK, at])
            worst, check = max(worst, error / scale), check + own + error
    return (worst if len(blocks) == 1 else worst / _SENSITIVITY_SLACK) if check < math.inf else math.inf


@inlined
def _integrate(
    code: Any, x: np.ndarray, work: np.ndarray, matrices: np.ndarray, blocks: np.ndarray, control: np.ndarray
) -> bool:
    """Take the states in `x` across the interval that follows them there, into `work[_STATE]`. False if that fails."""
    (rate, explicit, scratch, tolerance), count = code, work.shape[1]
    start, end = x[count], x[count + 1]
    # Time stays inside the interval, so that a switch at one of its ends is seen from within.
    span, margin = end - start, 1e-15 * max(abs(start), abs(end))
    x[_EARLIEST], x[_LATEST] = start + margin, end - margin
    for at in range(count):
        work[_STATE, at], work[_PEAK, at] = x[at], abs(x[at])
    elapsed, h, forced, steps = 0.0, control[_STEP], 0, 0
    while elapsed < span:
        steps += 1
        if steps > min(MAX_STEPS, control[_STEPS_LEFT]) or forced > 50:
            return False
        reach = span - elapsed
        if control[_HAS_STOPS]:
            # Asked from just ahead, so that the stop at which the solver stands is behind it.
            ahead = 1e-12 * span + 10 * margin
            to_stop = _rate((rate, scratch), x, start + elapsed + ahead, work[_RATE])
            control[_HAS_STOPS] = to_stop != 0
            reach = to_stop + ahead if 0 < to_stop < reach - 2 * ahead else reach
        is_cut_short = 1.05 * h >= reach
        is_last, taken = is_cut_short and reach == span - elapsed, reach if is_cut_short else h
        x[_TIME], x[_H] = start + elapsed, taken
        is_stiff, is_at_edge = control[_AT_EDGE] >= _STIFF_AFTER, False
        if is_stiff:
            _implicit_step((rate, scratch), x, work, matrices, blocks)
        else:
            stiffness = call(explicit, x.ctypes.data, work[_NEXT].ctypes.data, scratch)
            is_at_edge = stiffness > _EDGE_OF_STABILITY and span - elapsed > 30 * taken
        error, shortest = _relative_error(work, blocks) / tolerance, max(1e-14 * elapsed, 1e-30 * span)
        forced += taken <= shortest  # no step is short enough for a jump in the rate from zero
        is_accepted = error <= 1 or (taken <= shortest and error < math.inf)
        proposed = max(taken * min(max(0.85 * math.exp(-0.2 * math.log(error)), 0.1), 10), shortest)
        h = max(proposed, h) if is_cut_short and is_accepted and h < math.inf else proposed
        if is_accepted:
            control[_AT_EDGE] = max(control[_AT_EDGE] + (1 if is_at_edge or is_stiff else -0.1), 0)
            elapsed = span if is_last else elapsed + taken
            for at in range(count):
                work[_STATE, at] = x[at] = work[_NEXT, at]
                work[_PEAK, at] = max(work[_PEAK, at], abs(work[_NEXT, at]))
    control[_STEP] = h
    control[_STEPS_LEFT] -= steps
    return True


@compiled_in_place
def _scan_rows(
    code: Any, out: np.ndarray, given: np.ndarray, above: np.ndarray, x: np.ndarray, work: np.ndarray, solver: Any
) -> None:
    matrices, blocks, control = solver
    rows = out.shape[1]
    for row in range(rows):
        for at in range(len(given)):
            x[at] = given[at, row]
        for at in range(len(above)):
            earlier = int(above[at, row])
            if earlier >= 0:
                x[at] += out[earlier // rows, earlier % rows]
        if not len(blocks):
            call(code[0], x.ctypes.data, work[_STATE].ctypes.data, code[2])
        elif not _integrate(code, x, work, matrices, blocks, control):
            for at in range(len(out)):
                for later in range(row, rows):
                    out[at, later] = math.nan
            return
        for at in range(len(out)):
            out[at, row] = work[_STATE, at]


@compiled
def _scan(out: np.ndarray, given: np.ndarray, table: np.ndarray) -> None:
    """The table has the step's address and scratch, its counts of states, inputs and outputs, and its `settings`."""
    states, inputs, outputs, size = int(table[2]), int(table[3]), int(table[4]), int(table[8])
    rows, length, links = len(out) // outputs, states + inputs + 4 + PADDING, _HEADER + (outputs if size else 0)
    memory = np.zeros(length + int(max(table[1], table[6])))
    code = int(table[0]), int(table[5]), np.int64(memory[length:].ctypes.data), table[7]
    blocks = table[_HEADER:links].astype(np.uint32).reshape(outputs // size if size else 0, size)
    control = np.array([math.inf, MAX_STEPS + _STEPS_PER_ROW * rows, 0.0, 1.0])
    solver, work = (np.empty((2, size, 2 * size)), blocks, control), np.zeros((_WORK_ROWS, outputs))
    above = table[links:].reshape((len(table) - links) // rows, rows)
    _scan_rows(
        code, out.reshape(outputs, rows), given.reshape(states + inputs, rows), above, memory[:length], work, solver
    )


def scan_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    _scan(carray(out, k // int(b[2] + b[3]) * int(b[4])), carray(a, k), carray(b, n))
