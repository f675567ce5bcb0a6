"""The density of one quantity, as a curve to draw: the one that gives its `mode` and `hdi`."""

import numpy as np

from bayesd.posterior.density import bandwidth, smoothed
from bayesd.posterior.summary import Measures


def _finite(values: np.ndarray) -> np.ndarray:
    return np.sort(values[np.isfinite(values)]).astype(float, copy=False)


def bandwidth_of(chains: np.ndarray) -> float:
    """`chains` is (chain, draw)."""
    ordered, ess = _finite(chains), Measures(chains[None], 0.95).mixing.ess_bulk[0]
    return float(bandwidth(ordered, float(np.fmin(ess, len(ordered))), 1)) if len(ordered) else 0.0


def density(values: np.ndarray, width: float, limits: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """Places and heights."""
    ordered = _finite(values)
    if not len(ordered):
        return np.array(limits), np.zeros(2)
    _, sums, area = smoothed(ordered, width, float(limits[0]), float(limits[1]))
    places, step = np.linspace(*limits, len(sums), endpoint=False, retstep=True)
    # The reflections lie beyond the draws, and are no part of the density.
    is_inside = (places + step >= ordered[0]) & (places <= ordered[-1])
    return places + step / 2, is_inside * sums / (area * values.size)
