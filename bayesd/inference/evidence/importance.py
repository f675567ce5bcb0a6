"""The integral of a density by importance sampling from Student-t distributions that start at its maxima."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesd.execution.deadline import Deadline
from bayesd.inference.modes.mode import Mode
from bayesd.posterior.pareto import MAX_RELIABLE_K, smoothed

_ROUNDS = 4
_MIN_ESS = 200


@dataclass
class _Component:
    centre: np.ndarray
    basis: np.ndarray
    share: float

    @property
    def _nu(self) -> float:
        return 4 + len(self.centre) / 2

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        spread = np.sqrt(self._nu / rng.chisquare(self._nu, (count, 1)))
        return self.centre + (spread * rng.standard_normal((count, len(self.centre)))) @ self.basis.T

    def whitened(self, points: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.basis, (points - self.centre).T).T

    def log_density(self, points: np.ndarray) -> np.ndarray:
        size, nu = len(self.centre), self._nu
        normaliser = special.gammaln((nu + size) / 2) - special.gammaln(nu / 2) - size / 2 * math.log(nu * math.pi)
        kernel = -(nu + size) / 2 * np.log1p(np.square(self.whitened(points)).sum(axis=1) / nu)
        return kernel + normaliser - np.linalg.slogdet(self.basis)[1]

    def refitted(self, points: np.ndarray, weights: np.ndarray) -> _Component:
        """Moved towards the weighted points, by as much as their number warrants."""
        share, size = weights.sum(), len(self.centre)
        if not share > 1e-9:
            return _Component(self.centre, self.basis, 0.02)
        weights, white = weights / share, self.whitened(points)
        trust = 1 / (1 + 10 * size * np.square(weights).sum())
        mean = weights @ white
        covariance = (white - mean).T * weights @ (white - mean)
        factor = np.linalg.cholesky(trust * covariance + (1 - trust) * np.eye(size))
        return _Component(self.centre + trust * self.basis @ mean, self.basis @ factor, max(share, 0.02))


def integrate(
    log_density: Callable[[np.ndarray], np.ndarray], maxima: Sequence[Mode], most_evaluations: float, deadline: Deadline
) -> tuple[float, float, bool]:
    """The log integral, its standard error, and whether those can be relied on."""
    rng = np.random.default_rng(0)
    components = [_Component(maximum.point, maximum.basis, 1) for maximum in maxima]
    last = int(np.clip(most_evaluations / 2, 500, 40_000))
    for count in [last // _ROUNDS] * _ROUNDS + [last]:
        shares = np.array([component.share for component in components])
        counts = np.ceil(count * shares / shares.sum()).astype(int)
        points = np.vstack([component.draw(rng, count) for component, count in zip(components, counts, strict=True)])
        parts = [component.log_density(points) for component in components] + np.log(counts / counts.sum())[:, None]
        log_weights = log_density(points) - np.logaddexp.reduce(parts, axis=0)
        log_mean = float(np.logaddexp.reduce(log_weights) - math.log(len(points)))
        if not math.isfinite(log_mean):
            return math.nan, math.nan, False
        (steadier,), (shape,) = smoothed(log_weights[None])
        if count == last or deadline.is_over():
            break
        claims = special.softmax(parts, axis=0) * steadier
        components = [component.refitted(points, claim) for component, claim in zip(components, claims, strict=True)]
    ratios = np.exp(log_weights - log_mean)
    ess = len(ratios) / np.square(ratios).mean()
    # Weights that are all alike have no tail to speak of, whatever shape is fitted to it.
    is_reliable = ess > _MIN_ESS and (shape < MAX_RELIABLE_K or ratios.max() < 10)
    return log_mean, float(ratios.std() / math.sqrt(len(ratios))), bool(is_reliable)
