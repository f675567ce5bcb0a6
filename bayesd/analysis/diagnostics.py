"""Rank-normalised split R-hat, bulk and tail ESS, and MCSE, as Vehtari et al. (2021) define them, compiled."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bayesd.native.jit import compiled

_MOST_LAGS = 256
_BATCH = 8
_VALUES_AT_ONCE = 1 << 20


class Mixing(NamedTuple):
    """An array each, by quantity. NaN for a constant, a quantity that is not finite, or too few draws."""

    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    mcse: np.ndarray


def mixing(values: np.ndarray) -> Mixing:
    """`values` is (quantity, chain, draw)."""
    quantities, chains, draws = values.shape
    half = draws // 2
    results = np.full((4, quantities), np.nan)
    if half >= 2:
        count = 2 * chains * half
        # The normal score of each rank, in halves, since ties share their mean rank.
        scores = ndtri((np.arange(2 * count) / 2 + 1 - 0.375) / (count + 0.25))
        step = max(1, _VALUES_AT_ONCE // count)
        for start in range(0, quantities, step):
            part = values[start : start + step]
            split = np.concatenate([part[:, :, :half], part[:, :, -half:]], axis=1).reshape(len(part), count)
            results[:, start : start + step] = _measure(split, split.argsort(axis=1), scores, 2 * chains)
    return Mixing(*results)


@compiled
def _centre(series: np.ndarray) -> tuple[float, float]:
    """Subtract each chain's mean; gives the variance within chains, and the estimate of the whole variance."""
    chains, length = series.shape
    means = np.empty(chains)
    squares = 0.0
    for chain in range(chains):
        means[chain] = series[chain].sum() / length
        for at in range(length):
            series[chain, at] -= means[chain]
            squares += series[chain, at] ** 2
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
def _batch_means(series: np.ndarray) -> np.ndarray:
    means = np.zeros((len(series), series.shape[1] // _BATCH))
    for chain in range(len(means)):
        for at in range(means.shape[1] * _BATCH):
            means[chain, at // _BATCH] += series[chain, at] / _BATCH
    return means


@compiled
def effective_size(original: np.ndarray) -> float:
    """For (chain, draw), by Geyer's initial monotone sequence.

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
        while lag < min(length - 2, _MOST_LAGS) and even + odd > 0:
            smallest = min(smallest, even + odd)
            pairs += smallest
            even = 1 - (within - _autocovariance(series, lag)) / whole
            odd = 1 - (within - _autocovariance(series, lag + 1)) / whole
            lag += 2
        if lag < _MOST_LAGS or even + odd <= 0:
            last = even if even > 0 or even + odd >= 0 else 0.0
            time = max(2 * pairs - 1 + last, 1 / math.log10(series.size))
            return float(series.size / time * variance / whole)
        original = _batch_means(original)


@compiled
def _normal_scores(values: np.ndarray, order: np.ndarray, scores: np.ndarray) -> np.ndarray:
    result = np.empty(len(values))
    first = 0
    while first < len(values):
        last = first
        while last + 1 < len(values) and values[order[last + 1]] == values[order[first]]:
            last += 1
        for rank in range(first, last + 1):
            result[order[rank]] = scores[first + last]
        first = last + 1
    return result


@compiled
def _folded(values: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Distances from the median and their order, which is that of walking outward from the middle."""
    count = len(values)
    below, above = count // 2 - 1, count // 2
    distances = np.abs(values - (values[order[below]] + values[order[above]]) / 2)
    folded_order = np.empty_like(order)
    for rank in range(count):
        if above == count or (below >= 0 and distances[order[below]] <= distances[order[above]]):
            folded_order[rank] = order[below]
            below -= 1
        else:
            folded_order[rank] = order[above]
            above += 1
    return distances, folded_order


@compiled
def _r_hat(series: np.ndarray) -> float:
    within, whole = _centre(series)
    return math.sqrt(whole / within) if whole > 1e-20 else 1.0


@compiled
def _measure(split: np.ndarray, orders: np.ndarray, scores: np.ndarray, chains: int) -> np.ndarray:
    results = np.full((4, len(split)), np.nan)
    count = split.shape[1]
    for at in range(len(split)):
        values, order = split[at], orders[at]
        lowest, highest = values[order[0]], values[order[-1]]
        if not 4e-15 * abs(highest) < highest - lowest < math.inf:
            continue
        bulk = _normal_scores(values, order, scores).reshape(chains, -1)
        results[1, at] = effective_size(bulk)
        distances, folded_order = _folded(values, order)
        results[0, at] = max(_r_hat(bulk), _r_hat(_normal_scores(distances, folded_order, scores).reshape(chains, -1)))
        for share in (0.05, 0.95):
            is_below = (values <= values[order[int(share * (count - 1))]]).astype(np.float64)
            results[2, at] = np.fmin(results[2, at], effective_size(is_below.reshape(chains, -1)))
        scaled = (values - lowest) / (highest - lowest)
        spread = (highest - lowest) * math.sqrt(scaled.var() * count / (count - 1))
        results[3, at] = spread / math.sqrt(effective_size(scaled.reshape(chains, -1)))
    return results


def energy_fraction(energy: np.ndarray) -> np.ndarray:
    """E-BFMI of each chain: how well momentum resampling explores the energies. Below 0.3 is poor."""
    if energy.shape[1] < 2:
        return np.full(len(energy), np.nan)
    with np.errstate(all="ignore"):
        return np.square(np.diff(energy)).mean(axis=1) / energy.var(axis=1, ddof=1)
