"""Redraws some coordinates from their prior, by Metropolis-Hastings steps.

That crosses any number of broad peaks, and moves a mixture's nearly empty component anywhere at once.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from bayesd.compiler.graph.node import PADDING
from bayesd.compiler.native.function import call
from bayesd.compiler.native.random import uniform
from bayesd.execution.checkpoint import savable
from bayesd.execution.jit import compiled
from bayesd.inference.modes.mode import Mode
from bayesd.inference.sampling.chain import Chain

PRIOR_DRAWS = 2000
_BINS = 64
_MIN_CHANCE = 0.1  # that a candidate falls on a peak, for redraws alone to serve it


@savable
@dataclass
class Redraw:
    """Each row of `axes` is redrawn together. Candidates come from histograms of the prior, one for each axis.

    Their bins, between the `edges`, hold equal shares.
    """

    axes: np.ndarray
    edges: np.ndarray
    candidates: int

    @staticmethod
    def of(axes: np.ndarray, prior_draws: np.ndarray, candidates: int = 16) -> Redraw | None:
        if not len(finite := prior_draws[np.isfinite(prior_draws[:, axes.ravel()]).all(axis=1)]):
            return None
        edges = np.moveaxis(np.quantile(finite[:, axes], np.linspace(0, 1, _BINS + 1), axis=0), 0, -1)
        return Redraw(axes, np.ascontiguousarray(edges), candidates) if np.diff(edges).all() else None

    def reaches(self, mode: Mode) -> bool:
        """Say it of the first axis."""
        axis = self.axes[0, 0]
        share = 2 * mode.errors[axis] / (_width_at(self.edges[0, 0], mode.point[axis]) * _BINS)
        return bool(self.candidates * share > _MIN_CHANCE)

    def move(self, chain: Chain, position: np.ndarray, gradient: np.ndarray | None = None) -> bool:
        """Update these arrays and the chain's log density; gives whether they changed."""
        before, density = chain.record["lp"], (chain.density.address, chain.scratch.ctypes.data)
        gradient = np.empty(len(position)) if gradient is None else gradient
        after = _redraw(density, position, gradient, before, self.axes, self.edges, self.candidates, chain.rng)
        chain.record["lp"] = after
        chain.evaluations += len(self.axes) * self.candidates
        return bool(after != before)


@compiled
def _width_at(edges: np.ndarray, value: float) -> float:
    """The width is infinite beyond the histogram, from where no redraw leads back."""
    above = np.searchsorted(edges, value, "right")
    return edges[above] - edges[above - 1] if 0 < above < len(edges) else math.inf


@compiled
def _redraw(
    density: tuple[int, int],
    position: np.ndarray,
    gradient: np.ndarray,
    value: float,
    axes: np.ndarray,
    edges: np.ndarray,
    candidates: int,
    rng: np.ndarray,
) -> float:
    size = len(position)
    proposed, slope = np.zeros(size + PADDING), np.empty(size)
    for trial in range(len(axes) * candidates):
        row, log_odds = trial // candidates, -value
        proposed[:size] = position
        for column, axis in enumerate(axes[row]):
            own, place = edges[row, column], _BINS * uniform(rng)
            width = own[int(place) + 1] - own[int(place)]
            proposed[axis] = own[int(place)] + place % 1 * width
            log_odds += math.log(width / _width_at(own, position[axis]))
        found = call(density[0], proposed.ctypes.data, slope.ctypes.data, density[1])
        if math.isfinite(found + slope.sum()) and math.log(uniform(rng)) < found + log_odds:
            position[:], gradient[:], value = proposed[:size], slope, found
    return value
