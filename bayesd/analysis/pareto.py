"""How heavy the tail of importance weights is, and weights with that tail smoothed (Vehtari et al., 2024)."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import logsumexp, softmax

MOST_RELIABLE_K = 0.7


def _generalised_pareto(excesses: np.ndarray) -> tuple[float, float]:
    """Shape and scale for sorted excesses, by Zhang and Stephens' (2009) average over a grid."""
    count = len(excesses)
    points = 30 + int(math.sqrt(count))
    quartile = excesses[int(count / 4 + 0.5) - 1]
    rates = 1 / excesses[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-rates[:, None] * excesses).mean(axis=1)
    rate = softmax(count * (np.log(-rates / shapes) - shapes - 1)) @ rates
    shape = float(np.log1p(-rate * excesses).mean())
    return (count * shape + 5) / (count + 10), -shape / rate


def smoothed(log_weights: np.ndarray, efficiency: float = 1.0) -> tuple[np.ndarray, float]:
    """Normalised log weights, and the tail's shape k. `efficiency` is the draws' ESS as a share of their number."""
    logs = log_weights - log_weights.max()
    length = math.ceil(min(len(logs) / 5, 3 * math.sqrt(len(logs) / efficiency)))
    cutoff = max(np.partition(logs, -length - 1)[-length - 1], -700)
    tail = np.flatnonzero(logs > cutoff)
    tail = tail[np.argsort(logs[tail])]
    shape = -math.inf if cutoff > -1e-9 else math.inf  # no tail at all, or too few in it to tell
    if len(tail) > 4 and cutoff <= -1e-9:
        with np.errstate(all="ignore"):
            shape, scale = _generalised_pareto(np.exp(logs[tail]) - math.exp(cutoff))
            quantiles = np.expm1(-shape * np.log1p(-(np.arange(len(tail)) + 0.5) / len(tail))) * scale / shape
        if np.isfinite(quantiles).all():
            logs[tail] = np.minimum(np.log(quantiles + math.exp(cutoff)), 0)
    return logs - logsumexp(logs), math.inf if math.isnan(shape) else shape
