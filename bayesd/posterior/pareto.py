"""How heavy the tail of importance weights is, and weights with that tail smoothed (Vehtari et al., 2024)."""

import math

import numpy as np

from bayesd.execution.jit import compiled

MAX_RELIABLE_K = 0.7
_FACTORS_AT_ONCE = 8


@compiled
def _sums_of_logs(rates: np.ndarray, excesses: np.ndarray) -> np.ndarray:
    """Sum `log1p(-rate * excess)` over each row's sorted excesses, for each of its rates.

    Several factors share one logarithm, unless their product could overflow or round to 1.
    """
    sums, length = np.zeros(rates.shape), excesses.shape[1]
    for row, point in np.ndindex(rates.shape):
        rate, own = rates[row, point], excesses[row]
        shared = length - length % _FACTORS_AT_ONCE if 1e-3 < abs(rate * own[-1]) < 1e30 else 0
        for start in range(0, shared, _FACTORS_AT_ONCE):
            product = 1.0
            for at in range(_FACTORS_AT_ONCE):
                product *= 1 - rate * own[start + at]
            sums[row, point] += np.log(product)
        for at in range(shared, length):
            sums[row, point] += np.log1p(-rate * own[at])
    return sums


def _generalised_pareto(excesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shapes and scales for rows of sorted excesses, by Zhang and Stephens' (2009) average over a grid.

    Zeros are draws that tie with the cutoff, and do not count.
    """
    counts = np.count_nonzero(excesses, axis=1, keepdims=True)
    points = 30 + math.isqrt(excesses.shape[1])
    quartiles = np.take_along_axis(excesses, (counts / 4 + 0.5).astype(int) - 1 - counts, axis=1)
    rates = 1 / excesses[:, -1:] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartiles)
    shapes = _sums_of_logs(rates, excesses) / counts
    fits = counts * (np.log(-rates / shapes) - shapes - 1)
    weights = np.exp(fits - fits.max(axis=1, keepdims=True))
    rate = (weights * rates).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    shape = _sums_of_logs(rate, excesses) / counts
    return (counts * shape + 5) / (counts + 10), -shape / rate


@np.errstate(all="ignore")
def smoothed(log_weights: np.ndarray, efficiency: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Normalised weights and the tail's shape k, for each row. `efficiency` is the ESS as a share of the draws."""
    weights, draws = np.exp(log_weights - log_weights.max(axis=1, keepdims=True)), log_weights.shape[1]
    length = math.ceil(min(draws / 5, 3 * math.sqrt(draws / efficiency)))
    rows, tails = np.arange(len(weights))[:, None], np.argpartition(weights, -length - 1, axis=1)[:, -length - 1 :]
    tails = tails[rows, np.argsort(weights[rows, tails], axis=1)]
    cutoffs, tails = np.maximum(weights[rows, tails[:, :1]], 1e-304), tails[:, 1:]
    excesses = np.maximum(weights[rows, tails] - cutoffs, 0)
    shapes, scales = _generalised_pareto(excesses)
    counts = np.count_nonzero(excesses, axis=1, keepdims=True)
    quantiles = np.expm1(-shapes * np.log((np.arange(length, 0, -1) - 0.5) / counts)) * scales / shapes
    has_no_tail = cutoffs > 1 - 1e-9
    is_fitted = (counts > 4) & ~has_no_tail & np.isfinite(quantiles[:, -1:])
    smoothed = np.minimum(quantiles + cutoffs, 1)
    weights[rows, tails] = np.where(is_fitted & (excesses > 0), smoothed, weights[rows, tails])
    shapes = np.where(has_no_tail, -np.inf, np.where((counts > 4) & ~np.isnan(shapes), shapes, np.inf))
    return weights / weights.sum(axis=1, keepdims=True), shapes[:, 0]
