"""A scan along one coordinate, made as fine as its peaks need: the way to a period or a change point."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_STRETCH = 32  # grid points that are judged together
_MAX_PEAKS_IN_STRETCH = 4  # noise would give 11
_MIN_PROMINENCE = 0.01


class AxisScan(NamedTuple):
    peaks: np.ndarray  # the coordinate at each, highest first
    is_resolved: bool  # whether the grid had several points on every peak


def _is_peak(values: np.ndarray) -> np.ndarray:
    padded = np.pad(values, 1, constant_values=-np.inf)
    with np.errstate(invalid="ignore"):
        rises = np.array([values - padded[:-2], values - padded[2:]])
    return np.asarray((rises.min(axis=0) > 0) & (rises.max(axis=0) > _MIN_PROMINENCE + 1e-9 * np.abs(values)))


def scan(
    log_density: Callable[[np.ndarray], np.ndarray], grid: np.ndarray, max_points: float, rng: np.random.Generator
) -> AxisScan:
    """Split the sorted grid's intervals wherever peaks crowd, at random places so that no period can alias."""
    values = log_density(grid)
    while True:
        is_peak, stretch = _is_peak(values), np.arange(len(grid)) // _STRETCH
        is_crowded, gaps = (np.bincount(stretch, is_peak) > _MAX_PEAKS_IN_STRETCH)[stretch[:-1]], np.diff(grid)
        # Only the wider intervals are split, so that the grid grows even and leaves no gap for a peak to hide in.
        crowded = np.flatnonzero(is_crowded & (gaps >= (np.bincount(stretch[:-1], gaps) / _STRETCH)[stretch[:-1]]))
        if not len(crowded) or len(grid) + len(crowded) > max_points:
            return AxisScan(grid[is_peak][np.argsort(-values[is_peak], kind="stable")], not len(crowded))
        added = grid[crowded] + rng.uniform(0.35, 0.65, len(crowded)) * (grid[crowded + 1] - grid[crowded])
        grid, values = np.insert(grid, crowded + 1, added), np.insert(values, crowded + 1, log_density(added))
