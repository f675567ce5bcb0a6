"""The Metropolis-Hastings step, compiled. It asks for the density alone, never for a gradient."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesd.compiler.graph.node import PADDING
from bayesd.compiler.native.function import call
from bayesd.compiler.native.random import fill_normal, uniform
from bayesd.execution.jit import compiled_in_place, inlined

RECORD = np.dtype([("lp", float), ("acceptance_rate", float), ("step_size", float)])
DEGREES_OF_FREEDOM = 5

# The moves: along each axis in turn, with a step for each; a Gaussian step in all at once; a fresh Student-t draw.
ALONG_AXES, RANDOM_WALK, INDEPENDENT = range(3)

# Rows of the workspace. WHITE is the position in the independence proposal's own coordinates.
POSITION, CENTRE, STEPS, WHITE, _PROPOSED, _NOISE, _UNUSED_OUTPUT = range(7)


def new_workspace(dimension: int) -> np.ndarray:
    return np.zeros((_UNUSED_OUTPUT + 1, dimension + PADDING))


@inlined
def _propose_along(work: np.ndarray, shape: Any, axis: int, distance: float) -> None:
    scale, axes = shape
    for at in range(len(scale)):
        share = axes[axis, at] if len(axes) else scale[at] * (at == axis)
        work[_PROPOSED, at] = work[POSITION, at] + distance * share


@inlined
def _propose_around(work: np.ndarray, shape: Any, origin: int) -> None:
    scale, axes = shape
    for at in range(len(scale)):
        work[_PROPOSED, at] = work[origin, at] + (0.0 if len(axes) else scale[at] * work[_NOISE, at])
    for axis in range(len(axes)):
        distance = work[_NOISE, axis]
        for at in range(len(scale)):
            work[_PROPOSED, at] += distance * axes[axis, at]


@inlined
def _squared_length(work: np.ndarray, row: int, count: int) -> float:
    result = 0.0
    for at in range(count):
        result += work[row, at] ** 2
    return result


@inlined
def _log_student_t(work: np.ndarray, row: int, dimension: int) -> float:
    """The log density is right up to a constant."""
    return (
        -0.5 * (DEGREES_OF_FREEDOM + dimension) * math.log1p(_squared_length(work, row, dimension) / DEGREES_OF_FREEDOM)
    )


@inlined
def _propose(work: np.ndarray, shape: Any, rng: np.ndarray, move: int, axis: int, jitter: tuple[float, float]) -> float:
    """Fill `_PROPOSED`; gives the Hastings correction, log q(position | proposed) - log q(proposed | position)."""
    dimension = len(shape[0])
    if move == ALONG_AXES:
        fill_normal(rng, work[_NOISE], 1)
        _propose_along(work, shape, axis, work[STEPS, axis] * work[_NOISE, 0])
        return 0.0
    spread = work[STEPS, 0]
    if move == RANDOM_WALK and jitter[0] < jitter[1]:
        spread *= jitter[0] * (jitter[1] / jitter[0]) ** uniform(rng)
    if move == INDEPENDENT:
        fill_normal(rng, work[_NOISE], DEGREES_OF_FREEDOM)
        spread = math.sqrt(DEGREES_OF_FREEDOM / _squared_length(work, _NOISE, DEGREES_OF_FREEDOM))
    fill_normal(rng, work[_NOISE], dimension)
    for at in range(dimension):
        work[_NOISE, at] *= spread
    if move == RANDOM_WALK:
        _propose_around(work, shape, POSITION)
        return 0.0
    _propose_around(work, shape, CENTRE)
    return _log_student_t(work, WHITE, dimension) - _log_student_t(work, _NOISE, dimension)


@compiled_in_place
def run(
    density: int,
    scratch: int,
    work: np.ndarray,
    shape: Any,
    rng: np.ndarray,
    move: int,
    target_accept: float,
    jitter: tuple[float, float],
    stop: np.ndarray,
    record: np.void,
    block: Any,
    budget: int,
) -> tuple[int, int]:
    """Go on filling a `Block` for up to `budget` steps; gives its steps done, and those of this call.

    `shape` is a scale for each coordinate and a matrix whose rows are axes, which is used unless it is empty.
    The steps are tuned towards `target_accept`, unless that is 0. A random walk multiplies each step by a log-uniform
    factor between the two numbers of `jitter`.
    """
    draws, statistics, _, thin, first = block
    dimension = draws.shape[1]
    tuned_steps = dimension if move == ALONG_AXES else 1
    done, last = first, min(len(draws) * thin, first + budget)
    while done < last and not stop[0]:
        axis = done % tuned_steps
        correction = _propose(work, shape, rng, move, axis, jitter)
        height = call(density, work[_PROPOSED].ctypes.data, work[_UNUSED_OUTPUT].ctypes.data, scratch)
        chance = math.exp(min(height - record["lp"] + correction, 0.0)) if math.isfinite(height) else 0.0
        if done % thin == 0:
            record["acceptance_rate"] = 0.0
        if uniform(rng) < chance:
            record["lp"] = height
            record["acceptance_rate"] += 1 / thin
            for at in range(dimension):
                work[POSITION, at], work[WHITE, at] = work[_PROPOSED, at], work[_NOISE, at]
        record["step_size"] = work[STEPS, axis]
        if target_accept:
            work[STEPS, axis] *= math.exp(3 * (chance - target_accept) * (done // tuned_steps + 2) ** -0.7)
        done += 1
        if done % thin == 0:
            row = done // thin - 1
            for at in range(dimension):
                draws[row, at] = work[POSITION, at]
            statistics[row] = record
    return done, done - first
