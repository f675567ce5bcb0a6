"""A maximum of a density, with the Gaussian that fits there."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesd.execution.checkpoint import savable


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
