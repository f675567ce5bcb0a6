"""A mode of a density: as a maximum with its Laplace approximation, or as the draws of a short chain."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesd.execution.checkpoint import savable

_APART = 3.0  # in the sd of a difference


@savable
@dataclass(eq=False)
class Mode:
    """`basis @ basis.T` is the Gaussian's covariance."""

    point: np.ndarray
    log_density: float
    basis: np.ndarray

    @cached_property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.basis)[1] + len(self.point) / 2 * math.log(2 * math.pi))

    @property
    def log_mass(self) -> float:
        """Laplace's approximation."""
        return self.log_density + self.log_volume

    @cached_property
    def errors(self) -> np.ndarray:
        return np.asarray(np.linalg.norm(self.basis, axis=1))

    @cached_property
    def _whitening(self) -> np.ndarray:
        return np.linalg.inv(self.basis / self.errors[:, None]).T

    def squared_distance(self, points: np.ndarray) -> np.ndarray:
        """The distance is in errors, over the leading coordinates of each point."""
        offsets = (points[..., : len(self.point)] - self.point) / self.errors
        return np.asarray(np.square(offsets @ self._whitening).sum(axis=-1))


@savable
@dataclass(eq=False)
class SampledMode:
    """`draws` are unconstrained points of the model. `log_mass` is known up to a constant that all modes share."""

    draws: np.ndarray
    log_mass: float

    @cached_property
    def mean(self) -> np.ndarray:
        return np.asarray(self.draws.mean(axis=0))

    @cached_property
    def sd(self) -> np.ndarray:
        return np.asarray(self.draws.std(axis=0))

    def separations(self, other: SampledMode) -> np.ndarray:
        """Give the distance between the means in each coordinate, in the sd of the difference of two draws."""
        return np.asarray(np.abs(self.mean - other.mean) / np.hypot(self.sd, other.sd))

    def is_apart_from(self, other: SampledMode) -> bool:
        return bool(self.separations(other).max() > _APART)

    def is_reached_by(self, points: np.ndarray) -> bool:
        """Say whether, in every coordinate, the range of these (chain, draw, dimension) points comes near the mean."""
        lowest, highest = points.min(axis=(0, 1)), points.max(axis=(0, 1))
        return bool(((lowest <= self.mean + self.sd) & (highest >= self.mean - self.sd)).all())
