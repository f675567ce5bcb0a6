"""Means and equal-tailed intervals of many quantities, without sorting all their draws."""

from __future__ import annotations

import math

import numpy as np

from bayesd.execution.jit import compiled_in_place

_GROUPS_FOR_EACH_RANK = 2.4


@compiled_in_place
def _summarise_groups(values: np.ndarray, means: np.ndarray, lowest: np.ndarray, highest: np.ndarray) -> None:
    """Deal each row's draws into groups, and find the extremes of each group."""
    groups = lowest.shape[1]
    for row in range(len(values)):
        draws, low, high, total = values[row], lowest[row], highest[row], 0.0
        for at in range(len(draws)):
            total += draws[at]
        means[row] = total / len(draws)
        for at in range(groups):
            low[at] = high[at] = draws[at]
        for start in range(groups, len(draws) - groups + 1, groups):
            dealt = draws[start : start + groups]
            for at in range(groups):
                low[at], high[at] = min(low[at], dealt[at]), max(high[at], dealt[at])


@compiled_in_place
def _collect_tails(values: np.ndarray, low: np.ndarray, high: np.ndarray, found: np.ndarray, counts: np.ndarray) -> int:
    """Put each row's draws beyond its two limits in a row of `found`, padded with its `low`. Gives the width."""
    width = 0
    for row in range(len(values)):
        draws, tails, below, above, count = values[row], found[row], low[row], high[row], np.uint64(0)
        for at in range(len(draws)):
            draw = tails[count] = draws[at]  # a branch would be mispredicted
            count += np.uint64((draw < below) | (draw > above))
        counts[row], width = count, max(width, int(count) + 1)
    for row in range(len(values)):
        for at in range(counts[row], width):
            found[row, at] = low[row]
    return width


@compiled_in_place
def _interpolate(ordered: np.ndarray, low: np.ndarray, high: np.ndarray, position: float, found: np.ndarray) -> None:
    """The draws that `ordered` lacks at either end are equal to the limits."""
    last, share = ordered.shape[1] - 1, position % 1
    outer, inner = min(math.floor(position), last), min(math.ceil(position), last)
    for row in range(len(ordered)):
        tails, nan_if_undefined = ordered[row], math.nan if math.isnan(found[0, row]) else 0.0
        first, second = min(tails[outer], low[row]), min(tails[inner], low[row])
        found[1, row] = first + share * (second - first) + nan_if_undefined
        first, second = max(tails[last - outer], high[row]), max(tails[last - inner], high[row])
        found[2, row] = first + share * (second - first) + nan_if_undefined


def means_and_intervals(values: np.ndarray, level: float, *, is_discrete: bool = False) -> np.ndarray:
    """Give the mean, the lower and the upper end of each row of (row, draw). Discrete ends are draws themselves.

    The k lowest minima of some groups of draws are k draws, so the k-th lowest draw is no higher than the last of
    them. Only the few draws beyond such a limit need sorting.
    """
    if not (values.flags.c_contiguous and values.flags.writeable and values.dtype == float):
        values = np.array(values, float, order="C")
    (rows, draws), found = values.shape, np.empty((3, len(values)))
    position = (1 - level) / 2 * (draws - 1)
    position, rank = float(round(position)) if is_discrete else position, math.ceil(position)
    groups = 8 * math.ceil(_GROUPS_FOR_EACH_RANK * (rank + 1) / 8)
    if 4 * groups > draws:
        found[0], tails, low, high = values.mean(axis=1), values.copy(), np.full(rows, np.inf), np.full(rows, -np.inf)
    else:
        extremes, tails = np.empty((2, rows, groups)), np.empty((rows, draws + 1))
        _summarise_groups(values, found[0], extremes[0], extremes[1])
        extremes.sort()
        low, high = extremes[0, :, rank].copy(), extremes[1, :, -1 - rank].copy()
        tails = tails[:, : _collect_tails(values, low, high, tails, np.empty(rows, np.int64))].copy()
    tails.sort()
    _interpolate(tails, low, high, position, found)
    return found
