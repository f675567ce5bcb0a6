"""The mode and the densest region of a density with any number of peaks, jumps and flat parts."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy.optimize import brentq

from bayesd.exact.univariate.scalar import Elementwise

_TIE = 1e-11
_HUGE = 1e300


def _root(function: Callable[[float], float], low: float, high: float) -> float:
    return float(brentq(function, low, high, xtol=1e-300, rtol=1e-15, maxiter=200, disp=False))


class LevelSets:
    """A log density that only rises or only falls between neighbouring `knots`, which are sorted."""

    def __init__(self, log_density: Elementwise, knots: np.ndarray) -> None:
        self._log_density, self._knots = log_density, knots
        self._log_values = self._log_value(knots)

    def _log_value(self, x: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self._log_density(x), nan=-_HUGE, posinf=_HUGE, neginf=-_HUGE)

    def mode(self, peaks: np.ndarray) -> float:
        """The highest of `peaks`; NaN if two far apart are as high."""
        log_values = self._log_value(peaks)
        highest = peaks[log_values >= log_values.max(initial=-_HUGE) - _TIE]
        is_alone = len(highest) and np.ptp(highest) <= 4 * np.spacing(np.abs(highest).max())
        return float(highest[np.argmin(np.abs(highest))]) if is_alone else math.nan

    def _edges(self, log_value: float) -> np.ndarray:
        """Find where the region at least this high begins and ends, in turn."""
        knots = self._knots

        def edge(after: int) -> float:
            if after in (0, len(knots)):
                return float(knots[min(after, len(knots) - 1)])
            return _root(lambda x: self._log_value(np.array([x]))[0] - log_value, knots[after - 1], knots[after])

        return np.array(
            [*map(edge, np.flatnonzero(np.diff(self._log_values >= log_value, prepend=False, append=False)).tolist())]
        )

    def region(self, level: float, cdf: Elementwise, quantile: Elementwise) -> list[tuple[float, float]]:
        def excess(log_value: float) -> float:
            return float(np.nansum(np.diff(cdf(self._edges(log_value)))[::2]) - level)

        steps = np.unique(self._log_values)
        low, high = 0, len(steps)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if excess(steps[middle]) >= 0 else (low, middle)
        just_above = np.nextafter(steps[low] + _TIE, math.inf)
        if high < len(steps) and excess(just_above) > 0:
            edges = self._edges(_root(excess, just_above, steps[high]))
        else:
            edges = self._within_plateau(self._edges(steps[low]), self._edges(just_above), level, cdf, quantile)
        return list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))

    @staticmethod
    def _within_plateau(
        outer: np.ndarray, inner: np.ndarray, level: float, cdf: Elementwise, quantile: Elementwise
    ) -> np.ndarray:
        """Any part of a flat stretch is as dense as another: grow the higher parts, or the middle, evenly into it."""
        wide, narrow = [], []
        for start, stop in cdf(outer).reshape(-1, 2):
            cores = [core for core in cdf(inner).reshape(-1, 2) if start <= core[0] and core[1] <= stop]
            cores = cores or [np.full(2, (start + stop) / 2)]
            shared = [(left[1] + right[0]) / 2 for left, right in pairwise(cores)]
            wide += [start, *np.repeat(shared, 2), stop]
            narrow += np.ravel(cores).tolist()
        least, most = np.diff(narrow)[::2].sum(), np.diff(wide)[::2].sum()
        share = np.clip((level - least) / (most - least), 0, 1) if most > least else 1
        return quantile(narrow + share * np.subtract(wide, narrow))
