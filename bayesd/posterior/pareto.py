"""How heavy the tail of importance weights is, and weights with that tail smoothed (Vehtari et al., 2024)."""

import math

import numpy as np

MAX_RELIABLE_K = 0.7


def _generalised_pareto(excesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shapes and scales for rows of sorted excesses, by Zhang and Stephens' (2009) average over a grid.

    Zeros are draws that tie with the cutoff, and do not count.
    """
    counts = np.count_nonzero(excesses, axis=1, keepdims=True)
    points = 30 + math.isqrt(excesses.shape[1])
    quartiles = np.take_along_axis(excesses, (counts / 4 + 0.5).astype(int) - 1 - counts, axis=1)
    rates = 1 / excesses[:, -1:] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartiles)
    shapes = np.column_stack([np.log1p(-rate[:, None] * excesses).sum(axis=1) for rate in rates.T]) / counts
    fits = counts * (np.log(-rates / shapes) - shapes - 1)
    weights = np.exp(fits - fits.max(axis=1, keepdims=True))
    rate = (weights * rates).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    shape = np.log1p(-rate * excesses).sum(axis=1, keepdims=True) / counts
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
