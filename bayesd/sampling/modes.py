"""Looks for the posterior's modes from dispersed points, and starts the chains so that each mode is met.

Chains that all start in one mode agree about a posterior that has two; a chain left in a negligible mode never
agrees with the others. A mode is trusted only as a place to start: a hierarchical model's may be far from typical.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from bayesd.checkpoint import savable
from bayesd.native.function import Function
from bayesd.sampling.chain import Start
from bayesd.sampling.climb import climb, evaluate_rows
from bayesd.sampling.metric import Metric

MOST_DIMENSIONS = 150  # above this, BFGS costs more than the warm-up that it saves
_NEGLIGIBLE = 12.0  # in log mass
_MOST_PROBES = 12


@savable
@dataclass
class Mode:
    position: np.ndarray
    height: float
    metric: Metric

    @property
    def log_mass(self) -> float:
        """Laplace's approximation."""
        log_volume = np.log(self.metric.scale).sum() + np.log(self.metric.stretch).sum()
        return float(self.height + log_volume + 0.5 * len(self.position) * np.log(2 * np.pi))

    def squared_distance(self, points: np.ndarray) -> np.ndarray:
        return np.square(self.metric.whitened(points - self.position)).sum(axis=-1)


@savable
@dataclass
class Survey:
    """`modes` are those that matter, heaviest first. `open_starts` led higher than any of them, but to no summit."""

    modes: list[Mode] = field(default_factory=list)
    open_starts: list[np.ndarray] = field(default_factory=list)
    evaluations: int = 0

    def unvisited(self, draws: np.ndarray) -> list[Mode]:
        """The modes with more than 1% of the mass that no draw lies nearest to."""
        if len(self.modes) < 2:
            return []
        nearest = set(np.argmin([mode.squared_distance(draws) for mode in self.modes], axis=0))
        lightest = self.modes[0].log_mass + np.log(0.01)
        return [mode for at, mode in enumerate(self.modes) if at not in nearest and mode.log_mass > lightest]


def values_at(density: Function, points: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    out, scratch = np.full((len(points), density.out_size), np.nan), density.new_scratch()
    return evaluate_rows(density.address, scratch.ctypes.data, np.ascontiguousarray(points), out, stop), out


def _summit(density: Function, position: np.ndarray, covariance: np.ndarray, stop: np.ndarray) -> Mode | None:
    """The mode near the end of a climb, by Newton steps on differences of the gradient; None if there is none."""
    size = len(position)
    try:
        factor = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        factor = np.diag(np.sqrt(np.abs(covariance.diagonal())))
    for _ in range(4):
        heights, gradients = values_at(
            density, position + 0.01 * np.vstack([factor.T, -factor.T, np.zeros(size)]), stop
        )
        gradients = gradients @ factor
        curvature = (gradients[size:-1] - gradients[:size]) / 0.02
        if not (np.isfinite(gradients).all() and np.isfinite(heights).all()):
            return None
        stiffness, axes = np.linalg.eigh((curvature + curvature.T) / 2)
        if not stiffness[0] > 0:
            return None
        rescale = axes / np.sqrt(stiffness)
        factor, newton = factor @ rescale, gradients[-1] @ rescale
        if newton @ newton < 0.01 and stiffness[0] > 0.1 and stiffness[-1] < 10:
            return Mode(position, float(heights[-1]), Metric.of_factor(factor))
        position = position + factor @ newton
    return None


def survey(density: Function, points: np.ndarray, stop: np.ndarray, most_probes: int = _MOST_PROBES) -> Survey:
    """`density` writes its gradient."""
    count, size = points.shape
    if size > MOST_DIMENSIONS:
        return Survey(open_starts=list(points))
    found, scratch = Survey(), density.new_scratch()
    ends, covariances, heights = points.copy(), np.zeros((count, size, size)), np.empty(count)
    for at in range(count):
        heights[at], spent = climb(
            density.address, scratch.ctypes.data, ends[at], covariances[at], 150 + 8 * size, stop
        )
        found.evaluations += spent
    is_open = np.ones(count, bool)
    with np.errstate(all="ignore"):
        probes = failures = 0
        for at in np.argsort(-heights):
            if not is_open[at] or probes == most_probes or failures > most_probes // 4:
                continue
            if found.modes and heights[at] < found.modes[0].height - 3 * _NEGLIGIBLE - size:
                break
            probes += 1
            found.evaluations += 2 * size + 1
            mode = _summit(density, ends[at], covariances[at], stop)
            failures += mode is None
            if mode:
                is_open &= ~(mode.squared_distance(ends) < 1)
                is_open[at] = False
                if all(known.squared_distance(mode.position) > 1 for known in found.modes):
                    found.modes.append(mode)
    found.modes.sort(key=lambda mode: -mode.log_mass)
    if found.modes:
        best = found.modes[0]
        found.modes = [
            mode for mode in found.modes if max(mode.log_mass - best.log_mass, mode.height - best.height) > -_NEGLIGIBLE
        ]
        is_open &= heights > best.height + 1
    found.open_starts = list(points[is_open])
    return found


def chain_starts(density: Function, found: Survey, count: int, rng: np.random.Generator) -> list[Start]:
    """Around each mode in turn, wider than the posterior; open starts take every second chain."""
    starts = []
    for chain in range(count):
        turn = chain // 2 if found.modes and found.open_starts else chain
        if found.open_starts and (chain % 2 or not found.modes):
            starts.append(Start(found.open_starts[turn % len(found.open_starts)]))
            continue
        mode = found.modes[turn % len(found.modes)]
        offset = 1.5 * mode.metric.coloured(rng.standard_normal(len(mode.position)))
        for _ in range(60):
            height, gradient = density(mode.position + offset)
            if mode.height - height < 10 + 3 * len(offset) and np.isfinite(gradient).all():
                break
            offset /= 2
        starts.append(Start(mode.position + offset, mode.metric))
    return starts


def stranded(points: np.ndarray, log_densities: np.ndarray) -> tuple[np.ndarray, int]:
    """The chains that lie wholly below the heaviest and span a negligible mass; and that heaviest chain."""
    with np.errstate(divide="ignore"):
        log_masses = log_densities.mean(axis=1) + np.log(points.std(axis=1)).sum(axis=1)
    best = int(np.argmax(log_masses))
    is_below = log_densities.max(axis=1) < log_densities[best].min()
    return np.flatnonzero(is_below & (log_masses < log_masses[best] - _NEGLIGIBLE) & np.isfinite(log_masses)), best
