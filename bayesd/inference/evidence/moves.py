"""Compiled moves that leave prior * likelihood^power, above a floor of likelihood, unchanged.

Jumps to a fresh draw of a mixture cross between modes and forget the start at once. Slice steps go where jumps fail.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesd.compiler.native.function import call
from bayesd.compiler.native.random import uniform
from bayesd.execution.jit import compiled_in_place, inlined
from bayesd.inference.evidence.mixture import draw_into, log_density_at, random_piece

_TRIAL, _DIRECTION, _NORMALS, _LOG_PRIOR = range(4)
WORK_ROWS = 4
_MAX_WIDTHS = 8


@inlined
def _log_value(target: Any, work: np.ndarray) -> tuple[float, float]:
    """The target's log density and the log likelihood at the trial point."""
    function, scratch, power, floor = target
    log_likelihood = call(function, work[_TRIAL].ctypes.data, work[_LOG_PRIOR].ctypes.data, scratch)
    log_value = work[_LOG_PRIOR, 0] + power * log_likelihood
    return log_value if log_likelihood > floor and math.isfinite(log_value) else -math.inf, log_likelihood


@inlined
def _accept(work: np.ndarray, log_likelihood: float, point: np.ndarray, logs: np.ndarray) -> None:
    for at in range(len(point)):
        point[at] = work[_TRIAL, at]
    logs[0], logs[1] = log_likelihood, work[_LOG_PRIOR, 0]


@compiled_in_place
def _log_value_along(target: Any, work: np.ndarray, point: np.ndarray, distance: float) -> tuple[float, float]:
    for at in range(len(point)):
        work[_TRIAL, at] = point[at] + distance * work[_DIRECTION, at]
    return _log_value(target, work)


@inlined
def _slice(target: Any, mixture: Any, rng: np.ndarray, work: np.ndarray, point: np.ndarray, logs: np.ndarray) -> int:
    """Neal's (2003) stepping out and shrinking, along the line between two guides; gives the evaluations."""
    guides, starts = mixture[0], mixture[1]
    piece = random_piece(starts, rng)
    count = starts[piece + 1] - starts[piece]
    one = int(uniform(rng) * count)
    other = (one + 1 + int(uniform(rng) * (count - 1))) % count
    scale = 3 / math.sqrt(len(point))
    for at in range(len(point)):
        work[_DIRECTION, at] = scale * (guides[starts[piece] + one, at] - guides[starts[piece] + other, at])
    level = logs[1] + target[2] * logs[0] + math.log(uniform(rng))
    left = -uniform(rng)
    right, spent = left + 1, 2
    to_left = int(_MAX_WIDTHS * uniform(rng))
    for _ in range(to_left):
        if not _log_value_along(target, work, point, left)[0] > level:
            break
        left, spent = left - 1, spent + 1
    for _ in range(_MAX_WIDTHS - 1 - to_left):
        if not _log_value_along(target, work, point, right)[0] > level:
            break
        right, spent = right + 1, spent + 1
    for _ in range(100):
        distance = left + (right - left) * uniform(rng)
        log_value, log_likelihood = _log_value_along(target, work, point, distance)
        spent += 1
        if log_value > level:
            _accept(work, log_likelihood, point, logs)
            break
        left, right = (distance, right) if distance < 0 else (left, distance)
    return spent


@compiled_in_place
def move(
    target: Any,
    mixture: Any,
    rng: np.ndarray,
    work: np.ndarray,
    points: np.ndarray,
    logs: np.ndarray,
    plan: tuple[int, int, int],
    stop: np.ndarray,
) -> tuple[int, int]:
    """Move each point, with its log likelihood and log prior; gives the jumps accepted and the evaluations."""
    rounds, jumps, slices = plan
    accepted = spent = 0
    for row in range(len(points)):
        point, own = points[row], logs[row]
        for _ in range(rounds):
            excess = own[1] + target[2] * own[0] - log_density_at(mixture, point)
            for _ in range(jumps):
                if stop[0]:
                    return accepted, spent
                draw_into(mixture, rng, work[_NORMALS], work[_TRIAL])
                log_value, log_likelihood = _log_value(target, work)
                if log_value > -math.inf:
                    new_excess = log_value - log_density_at(mixture, work[_TRIAL])
                    if new_excess > excess or uniform(rng) < math.exp(new_excess - excess):
                        _accept(work, log_likelihood, point, own)
                        excess, accepted = new_excess, accepted + 1
            spent += jumps
            for _ in range(slices):
                if not stop[0]:
                    spent += _slice(target, mixture, rng, work, point, own)
    return accepted, spent
