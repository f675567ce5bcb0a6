"""A sample's kernel density estimate, which gives its mode and its densest region, and which plots draw."""

from __future__ import annotations

import math

import numpy as np

from bayesd.execution.jit import compiled

_BINS = 256
MAX_PIECES = 8
_MIN_PIECE_MASS = 0.01


@compiled
def shortest_interval(ordered: np.ndarray, level: float) -> tuple[float, float]:
    span = min(int(level * len(ordered)), len(ordered) - 1)
    best, least, ends = 0, ordered[span] - ordered[0], ordered[span:]
    for first in range(len(ends)):
        if ends[first] - ordered[first] < least:
            best, least = first, ends[first] - ordered[first]
    return ordered[best], ordered[best + span]


@compiled
def _rise(ordered: np.ndarray, ess: float, side: int) -> float:
    """The distance over which the density rises from its lower (1) or upper (-1) end; infinite if it does not."""
    count = len(ordered)
    end, step = (0 if side > 0 else count - 1), count // 8
    while step * ess >= 8 * count:
        near, far = abs(ordered[end + side * step] - ordered[end]), abs(ordered[end + side * 5 * step] - ordered[end])
        if near > (far - near) / 4 * math.exp(2.2 * math.sqrt(count / (step * ess))):  # by two standard errors
            return far
        step //= 2
    return math.inf


@compiled
def bandwidth(ordered: np.ndarray, ess: float, dimensions: int) -> float:
    """The narrowest part sets it, since the whole spread would blur separate modes together.

    It also stays well within a rise from either end, or the peak of a skewed density would be smoothed away.
    """
    low, high = shortest_interval(ordered, 0.3)
    width = 1.5 * (high - low) * ess ** (-1 / (4 + dimensions))
    low, high = shortest_interval(ordered, 0.1)
    for side in (1, -1):
        rise, to_core = _rise(ordered, ess, side), abs((low + high) / 2 - ordered[0 if side > 0 else -1])
        if rise < math.inf:
            width = min(width, min(rise / 3, to_core / 5))
    return float(width)


@compiled
def _counts(ordered: np.ndarray, edges: np.ndarray) -> np.ndarray:
    counts, at = np.zeros(len(edges) - 1), int(np.searchsorted(ordered, edges[0]))
    for number in range(len(counts)):
        first = at
        while at < len(ordered) and ordered[at] < edges[number + 1]:
            at += 1
        counts[number] = at - first
    return counts


@compiled
def smoothed(ordered: np.ndarray, width: float, low: float, high: float) -> tuple[np.ndarray, np.ndarray, float]:
    """The counts in equal bins from `low` to `high`, their sums under a kernel of height 1, and the kernel's area.

    The draws are reflected at the least and the greatest, so that a mode on a bound stays there.
    """
    per_unit = _BINS / (high - low)
    spread = min(max(width * per_unit, 0.5), _BINS)
    reach = int(3 * spread) + 1
    edges = low + np.arange(-reach, _BINS + reach + 1) / per_unit
    edges[reach + _BINS] = np.nextafter(high, math.inf)
    counts = _counts(ordered, edges)
    padded = counts + _counts(ordered, ordered[0] - (edges[::-1] - ordered[0]))[::-1]
    padded += _counts(ordered, ordered[-1] - (edges[::-1] - ordered[-1]))[::-1]
    sums, area = np.zeros(_BINS), 0.0
    for shift in range(-reach, reach + 1):
        weight, shifted = math.exp(-0.5 * (shift / spread) ** 2), padded[reach + shift :]
        area += weight / per_unit
        for at in range(_BINS):
            sums[at] += weight * shifted[at]
    return counts[reach:-reach], sums, area


@compiled
def _commonest(ordered: np.ndarray) -> float:
    best, longest, first = ordered[0], 0, 0
    for at in range(len(ordered)):
        first = first if ordered[at] == ordered[first] else at
        if at - first > longest:
            best, longest = ordered[at], at - first
    return float(best)


@compiled
def _peak(ordered: np.ndarray, density: np.ndarray, low: float, high: float) -> float:
    """The draw that is nearest to the highest bin, so that the mode of a count is a count."""
    peak = int(np.argmax(density))
    place = low if peak == 0 else high if peak == _BINS - 1 else low + (peak + 0.5) * (high - low) / _BINS
    above = min(max(int(np.searchsorted(ordered, place)), 1), len(ordered) - 1)
    return float(ordered[above] if ordered[above] - place < place - ordered[above - 1] else ordered[above - 1])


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
        if counts[first:at].sum() > _MIN_PIECE_MASS * mass:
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
    width = bandwidth(ordered, ess, 1)
    if width == 0:
        return _commonest(ordered), 1
    bin_width = (high - low) / _BINS
    counts, density, _ = smoothed(ordered, width, low, high)
    mode = _peak(ordered, density, low, high)
    if width < 2 * bin_width:  # a long tail, or a gap, has stretched the bins: look again at the densest part
        start, end = shortest_interval(ordered, 0.05)
        start, end = max(start - 8 * width, ordered[0]), min(end + 8 * width, ordered[-1])
        mode = _peak(ordered, smoothed(ordered, width, start, end)[1], start, end) if start < end else start
    pieces = _pieces(counts, density, level * count, math.sqrt(count / ess))
    if not 1 < len(pieces) <= MAX_PIECES:
        return mode, 1
    # The curve shares the mass out among the pieces, and the draws place their ends.
    masses = np.array([counts[first:last].sum() for first, last in pieces])
    before = 0
    for at in range(len(pieces)):
        cut = low + (pieces[at][1] + pieces[at + 1][0]) / 2 * bin_width if at + 1 < len(pieces) else math.inf
        own = ordered[before : np.searchsorted(ordered, cut)]
        region[at, 0], region[at, 1] = shortest_interval(own, level * count * masses[at] / masses.sum() / len(own))
        before += len(own)
    return mode, len(pieces)
