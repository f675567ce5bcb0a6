"""The density of one quantity, as a curve to draw."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

_BINS = 120


def density(values: np.ndarray, limits: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """Places and heights. Smoothing is reflected at the limits, so that a peak on a bound stays there."""
    counts, edges = np.histogram(values[np.isfinite(values)], _BINS, limits)
    ordered = np.sort(values[(values >= limits[0]) & (values <= limits[1])])
    span, step = len(ordered) * 3 // 10, edges[1] - edges[0]
    # The narrowest part sets the bandwidth: the whole spread would blur separate modes together.
    core = (ordered[span:] - ordered[:-span]).min() if span else 0.0
    width = np.clip(1.5 * core * max(len(ordered), 1) ** -0.2 / step, 0.5, _BINS / 8)
    return edges[:-1] + step / 2, ndimage.gaussian_filter1d(counts / (values.size * step), width, mode="reflect")
