"""BFGS ascent on a compiled density."""

from __future__ import annotations

import math

import numpy as np

from bayesd.compiler.graph.node import PADDING
from bayesd.compiler.native.function import call
from bayesd.execution.jit import compiled, inlined


@inlined
def _dot(a: np.ndarray, b: np.ndarray, count: int) -> float:
    result = 0.0
    for at in range(count):
        result += a[at] * b[at]
    return result


@compiled
def bfgs(
    function: tuple[int, int, int], position: np.ndarray, covariance: np.ndarray, most_steps: int, stop: np.ndarray
) -> tuple[float, int]:
    """Move `position` uphill and leave the inverse curvature in `covariance`; gives the height and the evaluations.

    `function` is the density's address, that of its scratch, and its dimension. Coordinates beyond `position` are zero.
    """
    (density, scratch, dimension), size = function, len(position)
    work = np.zeros((6, dimension + PADDING))
    trial, gradient, new_gradient, direction, change, bent = work[0], work[1], work[2], work[3], work[4], work[5]
    for at in range(size):
        trial[at] = position[at]
    log_value = call(density, trial.ctypes.data, gradient.ctypes.data, scratch)
    evaluations = 1
    for at in range(size):
        covariance[at, at] = 1 / max(abs(gradient[at]), 1.0)
    for _ in range(most_steps):
        for row in range(size):
            direction[row] = _dot(covariance[row], gradient, size)
        slope = _dot(direction, gradient, size)
        if not slope > 1e-12 or stop[0]:
            break
        # Bisect for a step that gains enough, and flattens enough to tell the curvature.
        step, too_short, too_long = 1.0, 0.0, math.inf
        is_found = False
        for _ in range(50):
            for at in range(size):
                trial[at] = position[at] + step * direction[at]
            new_log_value = call(density, trial.ctypes.data, new_gradient.ctypes.data, scratch)
            evaluations += 1
            new_slope = _dot(direction, new_gradient, size)
            if not (math.isfinite(new_log_value + new_slope) and new_log_value > log_value + 1e-4 * step * slope):
                too_long = step
            elif new_slope > 0.9 * slope:
                too_short = step
            else:
                is_found = True
                break
            if stop[0] or too_long * slope < 1e-14 * abs(log_value):
                break
            step = 4 * step if math.isinf(too_long) else (too_short + too_long) / (2 if too_short else 4)
        if not is_found:
            break
        log_value = new_log_value
        for at in range(size):
            position[at] = trial[at]
            change[at] = gradient[at] - new_gradient[at]
            gradient[at] = new_gradient[at]
            direction[at] *= step
        for row in range(size):
            bent[row] = _dot(covariance[row], change, size)
        inverse = 1 / _dot(direction, change, size)
        weight = 1 + _dot(bent, change, size) * inverse
        for row in range(size):
            of_direction, of_bent = (weight * direction[row] - bent[row]) * inverse, direction[row] * inverse
            for at in range(size):
                covariance[row, at] += of_direction * direction[at] - of_bent * bent[at]
    return log_value, evaluations
