"""Redraws one coordinate from among many candidates out of its prior, which crosses any number of broad peaks.

The current point is one of the candidates, and each is chosen in proportion to its importance weight. That leaves the
posterior unchanged (Andrieu, Doucet and Holenstein 2010).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesd.compiler.native.function import CompiledFunction
from bayesd.execution.checkpoint import savable
from bayesd.inference.modes.mode import Mode

_CANDIDATES = 16
_BINS = 64
_MIN_CHANCE = 0.1  # that a candidate falls on a peak, for redraws alone to serve it


@savable
@dataclass
class Redraw:
    """Candidates come from a histogram of the prior, whose bins between `edges` hold equal shares."""

    axis: int
    edges: np.ndarray

    @staticmethod
    def of(axis: int, prior_draws: np.ndarray) -> Redraw | None:
        finite = prior_draws[np.isfinite(prior_draws)]
        edges = np.unique(np.quantile(finite, np.linspace(0, 1, _BINS + 1))) if len(finite) else finite
        return Redraw(axis, edges) if len(edges) > 1 else None

    def _widths_at(self, values: np.ndarray) -> np.ndarray:
        """The width is infinite beyond the histogram, from where no redraw leads back."""
        return np.pad(np.diff(self.edges), 1, constant_values=np.inf)[np.searchsorted(self.edges, values, "right")]

    def reaches(self, mode: Mode) -> bool:
        share = 2 * mode.errors[self.axis] / (self._widths_at(mode.point[self.axis]) * (len(self.edges) - 1))
        return bool(_CANDIDATES * share > _MIN_CHANCE)

    def step(
        self, density: CompiledFunction, position: np.ndarray, value: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, float, int]:
        """The new position, its log density and the evaluations spent. `value` is the log density at the old one."""
        points = np.tile(position, (_CANDIDATES + 1, 1))
        points[1:, self.axis] = np.interp(rng.random(_CANDIDATES), np.linspace(0, 1, len(self.edges)), self.edges)
        values, slopes = density.at_rows(points[1:], np.zeros(1, np.int64))
        values = np.append(value, np.where(np.isfinite(values + slopes.sum(axis=1)), values, -np.inf))
        chosen = np.argmax(values + np.log(self._widths_at(points[:, self.axis])) + rng.gumbel(size=len(points)))
        return points[chosen], float(values[chosen]), _CANDIDATES
