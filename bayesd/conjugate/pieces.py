"""The densest region of a law that may have several peaks, from a grid that is fine wherever there is mass."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from bayesd.conjugate.laws import Pieces
from bayesd.conjugate.tables import Array


def survey(evaluate: Callable[[float], tuple[float, float]], low: float, high: float) -> Array:
    """Three rows: points from `low` to `high`, the mass below each, and the density there."""
    points, grid = np.linspace(low, high, 33), np.empty((3, 0))
    for _ in range(14):
        grid = np.hstack([grid, np.array([(point, *evaluate(point)) for point in points.tolist()]).T])
        grid = grid[:, np.argsort(grid[0])]
        tails = np.minimum(grid[1, 1:], 1 - grid[1, :-1])
        coarse = np.diff(grid[1]) > np.clip(tails / 12, 2e-5, 0.008)
        points = (grid[0, 1:] + grid[0, :-1])[coarse] / 2
        if not 0 < len(points) < 2000:
            break
    return grid


def highest(grid: Array) -> float:
    return float(grid[0, np.argmax(grid[2])])


def densest(grid: Array, level: float) -> Pieces:
    """In the grid's own coordinate. A piece that runs off the grid has an infinite end."""
    points, masses, heights = grid[0], grid[1], np.log(np.clip(np.nan_to_num(grid[2]), 1e-300, 1e300))

    def edges(threshold: float) -> Array:
        inside = heights > threshold
        i = np.flatnonzero(inside[1:] != inside[:-1])
        crossings = points[i] + (points[i + 1] - points[i]) * (threshold - heights[i]) / (heights[i + 1] - heights[i])
        return np.concatenate([[-np.inf] * int(inside[0]), crossings, [np.inf] * int(inside[-1])])

    def excess(threshold: float) -> float:
        below = np.interp(edges(threshold), points, masses, left=0, right=1)
        return float(below[1::2].sum() - below[::2].sum()) - level

    ends = edges(brentq(excess, heights.min() - 1, heights.max() + 1, xtol=1e-8, disp=False)).tolist()
    return list(zip(ends[::2], ends[1::2], strict=True))
