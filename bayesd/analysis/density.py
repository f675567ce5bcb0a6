"""The mode and the densest region of a sample, from a kernel estimate on a grid."""

from __future__ import annotations

import math

import numpy as np

from bayesd.native.jit import compiled

_BINS = 256
MOST_PIECES = 8
_LEAST_PIECE_MASS = 0.01


@compiled
def shortest_interval(ordered: np.ndarray, level: float) -> tuple[float, float]:
    span = min(int(level * len(ordered)), len(ordered) - 1)
    best = 0
    for first in range(len(ordered) - span):
        if ordered[first + span] - ordered[first] < ordered[best + span] - ordered[best]:
            best = first
    return ordered[best], ordered[best + span]


@compiled
def _smoothed(counts: np.ndarray, width: float) -> np.ndarray:
    """Reflected at both ends, so that a mode on a bound stays there."""
    reach = min(int(3 * width) + 1, _BINS - 1)
    mirrored = np.concatenate((counts[:reach][::-1], counts, counts[::-1][:reach]))
    result = np.zeros(_BINS)
    for shift in range(-reach, reach + 1):
        weight = math.exp(-0.5 * (shift / width) ** 2)
        shifted = mirrored[reach + shift :]
        for at in range(_BINS):
            result[at] += weight * shifted[at]
    return result


@compiled
def _pieces(counts: np.ndarray, density: np.ndarray, mass: float, noise: float) -> list[tuple[int, int]]:
    """The runs of bins that hold `mass` at the highest density. A dip within the estimate's noise is no gap."""
    low, high = 0.0, density.max()
    for _ in range(30):
        threshold, above = (low + high) / 2, 0.0
        for at in range(_BINS):
            above += counts[at] * (density[at] >= threshold)
        low, high = (threshold, high) if above >= mass else (low, threshold)
    pieces = [(0, 0)][:0]
    first = 0
    for at in range(_BINS + 1):
        if at < _BINS and density[at] >= low:
            continue
        if counts[first:at].sum() > _LEAST_PIECE_MASS * mass:
            if pieces:
                start, end = pieces[-1]
                lower_peak = min(density[start:end].max(), density[first:at].max())
                if math.sqrt(lower_peak) - math.sqrt(density[end:first].min()) < 2.5 * noise:
                    first = pieces.pop()[0]
            pieces.append((first, at))
        first = at + 1
    return pieces


@compiled
def mode_and_region(ordered: np.ndarray, level: float, ess: float, region: np.ndarray) -> tuple[float, int]:
    """Write the densest region's pieces to the rows of `region`; gives the mode and how many pieces there are."""
    count = len(ordered)
    region[0, 0], region[0, 1] = shortest_interval(ordered, level)
    low, high = shortest_interval(ordered, max(0.995, (1 + level) / 2))
    if not low < high or not math.isfinite(high - low):
        return ordered[count // 2], 1
    bin_width = (high - low) / _BINS
    counts = np.zeros(_BINS)
    for value in ordered:
        if low <= value <= high:
            counts[min(int((value - low) / bin_width), _BINS - 1)] += 1
    # The narrowest part sets the bandwidth: the whole spread would blur separate modes together.
    core_low, core_high = shortest_interval(ordered, 0.3)
    if core_low == core_high:
        return core_low, 1
    width = max(1.5 * (core_high - core_low) * ess**-0.2 / bin_width, 0.5)
    density = _smoothed(counts, width)
    peak = int(np.argmax(density))
    mode = low if peak == 0 else high if peak == _BINS - 1 else low + (peak + 0.5) * bin_width
    pieces = _pieces(counts, density, level * count, math.sqrt(count / ess))
    if not 1 < len(pieces) <= MOST_PIECES:
        return mode, 1
    for at, (first, end) in enumerate(pieces):
        region[at, 0], region[at, 1] = low + first * bin_width, low + end * bin_width
    return mode, len(pieces)
