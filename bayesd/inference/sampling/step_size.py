"""Tunes a step size towards an acceptance rate, by Nesterov's dual averaging as Hoffman and Gelman (2014) use it."""

from __future__ import annotations

import math

import numpy as np

from bayesd.execution.jit import inlined

STEP, _TARGET, _ANCHOR, _COUNT, _SHORTFALL, _LOG_AVERAGE, _LOG_MOST = range(7)


def new_tuner(step: float, target: float, most: float = 5e8) -> np.ndarray:
    return np.array([step, target, math.log(step), 0, 0, math.log(step), math.log(most)])


def tuned_step(tuner: np.ndarray) -> float:
    return math.exp(tuner[_LOG_AVERAGE])


@inlined
def tune(tuner: np.ndarray, acceptance: float) -> None:
    tuner[_COUNT] += 1
    count = tuner[_COUNT]
    tuner[_SHORTFALL] += (tuner[_TARGET] - acceptance - tuner[_SHORTFALL]) / (count + 10)
    log_step = min(max(tuner[_ANCHOR] - math.sqrt(count) / 0.1 * tuner[_SHORTFALL], -200.0), tuner[_LOG_MOST])
    tuner[_LOG_AVERAGE] += (log_step - tuner[_LOG_AVERAGE]) * count**-0.75
    tuner[STEP] = math.exp(log_step)
