"""Finds a density's maxima and their curvature from its values alone."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from bayesd.compiler.model.starts import prior_points, with_start
from bayesd.core.errors import InputError
from bayesd.inference.black_box.density import BatchDensity

_TRIAL_POINTS, _STARTS, _MAX_STARTS = 20, 4, 16
_NEGLIGIBLE = 12.0  # in log density
_WALL = 1e10  # stands in for an infinite loss, from which a line search cannot step back


class Peak(NamedTuple):
    point: np.ndarray
    log_density: float
    basis: np.ndarray  # times its transpose, the covariance
    is_curved: bool  # in every direction, so that `basis` is the Laplace approximation

    @property
    def log_mass(self) -> float:
        return float(self.log_density + np.linalg.slogdet(self.basis)[1] + len(self.point) * np.log(2 * np.pi) / 2)

    def holds(self, point: np.ndarray) -> bool:
        return bool(np.square(np.linalg.solve(self.basis, point - self.point)).sum() < 4)


class _Arrived(Exception):
    """The optimiser has come to a peak that is known."""


def _ascended(
    density: BatchDensity, start: np.ndarray, basis: np.ndarray, step: float, known: list[Peak]
) -> tuple[np.ndarray, np.ndarray]:
    """Run BFGS in the coordinates of the basis. Give its end, and a basis from its estimate of the curvature."""
    shifts = np.vstack([np.zeros(len(start)), step * basis.T])

    def loss(scores: np.ndarray) -> float:
        return float(min(-density((start + basis @ scores)[None])[0], _WALL))

    def slopes(scores: np.ndarray) -> np.ndarray:
        point = start + basis @ scores
        if loss(scores) == _WALL:
            return 0 * scores
        if density.slopes:
            return np.asarray(-np.nan_to_num(density.slopes(point)[0]) @ basis)
        here, *ahead = density(point + shifts)
        return np.nan_to_num(here - np.array(ahead), posinf=0) / step

    def check(intermediate_result: optimize.OptimizeResult) -> None:
        if any(peak.holds(start + basis @ intermediate_result.x) for peak in known):
            raise _Arrived
        losses.append(intermediate_result.fun)
        if len(losses) > 3 and losses[-4] - losses[-1] < 1e-2:
            raise StopIteration

    losses: list[float] = []
    found = optimize.minimize(
        loss, 0 * start, jac=slopes, method="BFGS", callback=check, options={"maxiter": 200 + 10 * len(start)}
    )
    values, axes = np.linalg.eigh(np.nan_to_num(found.hess_inv))
    return start + basis @ found.x, basis @ axes * np.sqrt(values.clip(1e-16, 1))


def _differences(
    density: BatchDensity, point: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the gradient and minus the Hessian in a basis, by central differences; and that basis.

    The basis is first scaled so that each step lowers the density by about an eighth. Steps that long are not disturbed
    by a function's numerical noise.
    """
    (top,), size = density(point[None]), len(point)
    for _ in range(12):
        ahead, behind = density(point + np.vstack([basis.T, -basis.T])).reshape(2, size)
        falls = top - (ahead + behind) / 2
        if (is_right := (falls > 0.03) & (falls < 0.5)).all():
            break
        basis = basis * np.where(is_right, 1, np.sqrt(0.125 / falls.clip(0.125 / 16, 0.125 * 100)))
    else:
        ahead, behind = density(point + np.vstack([basis.T, -basis.T])).reshape(2, size)
    (first, second), bends = np.triu_indices(size, 1), 2 * top - ahead - behind
    diagonals = basis.T[first] + basis.T[second]
    both = 2 * top - density(point + np.vstack([diagonals, -diagonals])).reshape(2, -1).sum(axis=0)
    curvature = np.diag(bends)
    curvature[first, second] = curvature[second, first] = (both - bends[first] - bends[second]) / 2
    return (ahead - behind) / 2, curvature, basis


def _peak_near(density: BatchDensity, point: np.ndarray, basis: np.ndarray) -> Peak:
    """Take Newton steps until the basis is that of the curvature, and the point its maximum."""
    is_curved = False
    for _ in range(5):
        slopes, curvature, basis = _differences(density, point, basis)
        if not np.isfinite(curvature).all():
            return Peak(point, float(density(point[None])[0]), basis, False)
        values, axes = np.linalg.eigh(curvature)
        turn = axes / np.sqrt(np.abs(values).clip(1e-3))
        basis, scores = basis @ turn, slopes @ turn
        trials = point + np.outer([0, 1, 0.5, 0.2], basis @ scores)
        point = trials[density(trials).argmax()]
        if is_curved := bool(values[0] > 0.02 * values[-1] and scores @ scores < 0.05):
            break
        basis = basis / 2
    return Peak(point, float(density(point[None])[0]), basis * (1 if is_curved else 2), is_curved)


@np.errstate(all="ignore")
def find_peaks(density: BatchDensity, start: Mapping[str, Any], rng: np.random.Generator) -> list[Peak]:
    """Optimise from draws of the prior, and from more for each further peak. The heaviest comes first."""
    trials = prior_points(density.model, rng, 40 + _TRIAL_POINTS * density.size)
    trials = trials[np.isfinite(trials).all(axis=1)]
    spread = np.diag(np.subtract(*np.quantile(trials, [0.84, 0.16], axis=0)).clip(1e-12, 1e12) / 2)
    trials = np.vstack([with_start(density.model, trials[:1], start), trials]) if start else trials
    if not np.isfinite(values := density(trials)).any():
        raise InputError("The density is zero at every draw from the prior. Narrow the priors, or give a `start`.")
    values[0] = np.inf if start and np.isfinite(values[0]) else values[0]
    peaks: list[Peak] = []
    for number, at in enumerate(np.argsort(-values)[:_MAX_STARTS]):
        if number >= _STARTS * len(peaks) > 0 or values[at] == -np.inf:
            break
        with suppress(_Arrived):
            point, basis = _ascended(density, trials[at], spread, 1e-5, peaks)
            point, basis = _ascended(density, point, basis, 1e-2, peaks)
            if not peaks or density(point[None])[0] > peaks[0].log_density - _NEGLIGIBLE - density.size:
                found = _peak_near(density, point, basis)
                if not any(peak.holds(found.point) for peak in peaks):
                    peaks = sorted([*peaks, found], key=lambda peak: -peak.log_mass)
                    peaks = [peak for peak in peaks if peak.log_mass > peaks[0].log_mass - _NEGLIGIBLE]
    return peaks
