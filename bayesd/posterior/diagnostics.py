"""Rank-normalised split R-hat, bulk and tail ESS, and MCSE, as Vehtari et al. (2021) define them, compiled.

The MCSE departs from theirs in one way: it is widened where the error of the mean is skewed.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bayesd.execution.jit import compiled

_MAX_LAGS = 256
_BATCH = 8
_BATCHES_FOR_SKEWNESS = 256
_SKEWNESS_BY_CHANCE = 10.0  # over the number of batches; four standard errors for a normal quantity
_WIDENING_PER_SKEWNESS = 1.5


class Mixing(NamedTuple):
    """An array each, by quantity. NaN for a constant, a quantity that is not finite, or too few draws."""

    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    mcse: np.ndarray


@lru_cache(4)
def rank_scores(chains: int, draws: int) -> np.ndarray:
    """The normal score of each rank among the split chains, in halves, since ties share their mean rank."""
    count = 2 * chains * (draws // 2)
    scores: np.ndarray = ndtri((np.arange(2 * count) / 2 + 1 - 0.375) / (count + 0.25))
    return scores


@compiled
def _centre(series: np.ndarray) -> tuple[float, float]:
    """Subtract each chain's mean; gives the variance within chains, and the estimate of the whole variance."""
    chains, length = series.shape
    means = np.empty(chains)
    squares = 0.0
    for chain in range(chains):
        row, total = series[chain], 0.0
        for at in range(length):
            total += row[at]
        mean = means[chain] = total / length
        for at in range(length):
            row[at] -= mean
            squares += row[at] ** 2
    between = means.var() * chains / (chains - 1) if chains > 1 else 0.0
    return squares / (chains * (length - 1)), squares / (chains * length) + between


@compiled
def _autocovariance(series: np.ndarray, lag: int) -> float:
    result = 0.0
    for chain in range(len(series)):
        early, late = series[chain], series[chain, lag:]
        for at in range(len(late)):
            result += early[at] * late[at]
    return result / series.size


@compiled
def _batch_means(series: np.ndarray, length: int) -> np.ndarray:
    means = np.empty((len(series), series.shape[1] // length))
    for chain in range(len(means)):
        for batch in range(means.shape[1]):
            total = 0.0
            for at in range(batch * length, (batch + 1) * length):
                total += series[chain, np.uint64(at)]
            means[chain, batch] = total / length
    return means


@compiled
def _widening_for_skewness(series: np.ndarray) -> float:
    """Give the factor by which the usual MCSE of these draws, in one row, is too small on the side of a long tail.

    A run that has had too few visits to a tail underestimates the mean and its error together. This holds for the
    far ends of a curved ridge too, which chains visit seldom and for long. If the error of the mean has the skewness
    s, the Edgeworth expansion of the t statistic moves its quantile z outwards by a share s (2 z^2 + 1) / (6 z),
    which is 1.5 s at about 4.4 errors. Batch means give s with the autocorrelation included.
    """
    means = _batch_means(series, max(series.size // _BATCHES_FOR_SKEWNESS, 1))[0]
    centre, squares, cubes = means.mean(), 1e-100, 0.0
    for mean in means:
        squares += (mean - centre) ** 2
        cubes += (mean - centre) ** 3
    beyond_chance = cubes**2 / squares**3 - (_SKEWNESS_BY_CHANCE / len(means)) ** 2
    return 1 + _WIDENING_PER_SKEWNESS * math.sqrt(max(beyond_chance, 0.0))


@compiled
def effective_size(original: np.ndarray) -> float:
    """Estimate the ESS of (chain, draw) by Geyer's initial monotone sequence.

    A series that stays correlated over very many lags is replaced by means of batches, which keeps the cost linear.
    """
    variance = math.nan
    while True:
        series = original.copy()
        length = series.shape[1]
        within, whole = _centre(series)
        if not whole > 0:
            return math.nan
        variance = whole if math.isnan(variance) else variance
        even, odd = 1.0, 1 - (within - _autocovariance(series, 1)) / whole
        pairs, smallest, lag = 0.0, math.inf, 2
        while lag < min(length - 2, _MAX_LAGS) and even + odd > 0:
            smallest = min(smallest, even + odd)
            pairs += smallest
            even = 1 - (within - _autocovariance(series, lag)) / whole
            odd = 1 - (within - _autocovariance(series, lag + 1)) / whole
            lag += 2
        if lag < _MAX_LAGS or even + odd <= 0:
            last = even if even > 0 or even + odd >= 0 else 0.0
            time = max(2 * pairs - 1 + last, 1 / math.log10(series.size))
            return float(series.size / time * variance / whole)
        original = _batch_means(original, _BATCH)


@compiled
def _normal_scores(ordered: np.ndarray, order: np.ndarray, scores: np.ndarray) -> np.ndarray:
    result = np.empty(len(ordered))
    first = 0
    for last in range(len(ordered)):
        if last + 1 == len(ordered) or ordered[last + 1] != ordered[last]:
            score = scores[np.uint64(first + last)]
            result[np.uint64(order[last])] = score
            while first < last:
                result[order[first]] = score
                first += 1
            first += 1
    return result


@compiled
def _folded(ordered: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Distances from the median, sorted by walking inward from both ends, and their order."""
    count = len(ordered)
    unsorted = np.abs(ordered - (ordered[count // 2 - 1] + ordered[count // 2]) / 2)
    distances, folded_order = np.empty(count), np.empty_like(order)
    low, high = 0, count - 1
    for rank in range(count - 1, -1, -1):
        # Arithmetic in place of a branch, which would be mispredicted half the time.
        is_low = 1 if unsorted[np.uint64(low)] > unsorted[np.uint64(high)] else 0
        taken = np.uint64(high + is_low * (low - high))
        distances[rank], folded_order[rank] = unsorted[taken], order[taken]
        low, high = low + is_low, high + is_low - 1
    return distances, folded_order


@compiled
def _without_middles(values: np.ndarray, order: np.ndarray, draws: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Chains of odd length split around their middle draws. Gives the other values, those sorted, and their order."""
    is_kept = np.arange(len(values)) % draws != draws // 2
    kept_order = order[is_kept[order]]
    return values[is_kept], values[kept_order], (np.cumsum(is_kept) - 1)[kept_order]


@compiled
def _r_hat(series: np.ndarray) -> float:
    within, whole = _centre(series)
    return math.sqrt(whole / within) if whole > 1e-20 else 1.0


@compiled
def measure_mixing(
    rows: np.ndarray, sorted_rows: np.ndarray, orders: np.ndarray, scores: np.ndarray, chains: int, out: np.ndarray
) -> None:
    """Each row holds a quantity's chains end to end. Writes the fields of `Mixing`, where defined, to rows of `out`."""
    draws = rows.shape[1] // chains
    if draws < 4:
        return
    count = 2 * chains * (draws // 2)
    series = np.empty(count)
    halves = series.reshape(2 * chains, -1)
    for at in range(len(rows)):
        values, ordered, order = rows[at], sorted_rows[at], orders[at]
        if draws % 2:
            values, ordered, order = _without_middles(values, order, draws)
        lowest, highest = ordered[0], ordered[-1]
        if not 4e-15 * abs(highest) < highest - lowest < math.inf:
            continue
        bulk = _normal_scores(ordered, order, scores).reshape(halves.shape)
        out[at, 1] = effective_size(bulk)
        distances, folded_order = _folded(ordered, order)
        out[at, 0] = max(_r_hat(bulk), _r_hat(_normal_scores(distances, folded_order, scores).reshape(halves.shape)))
        for share in (0.05, 0.95):
            quantile = ordered[int(share * (count - 1))]
            for draw in range(count):
                series[draw] = values[draw] <= quantile
            out[at, 2] = np.fmin(out[at, 2], effective_size(halves))
        for draw in range(count):
            series[draw] = (values[draw] - lowest) / (highest - lowest)
        ess = effective_size(halves)
        pooled = series.reshape(1, -1)
        out[at, 3] = (highest - lowest) * math.sqrt(_centre(pooled)[0] / ess) * _widening_for_skewness(pooled)


def energy_fraction(energy: np.ndarray) -> np.ndarray:
    """E-BFMI of each chain: how well momentum resampling explores the energies. Below 0.3 is poor."""
    if energy.shape[1] < 2:
        return np.full(len(energy), np.nan)
    with np.errstate(all="ignore"):
        return np.square(np.diff(energy)).mean(axis=1) / energy.var(axis=1, ddof=1)
