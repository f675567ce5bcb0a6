"""A density to draw from: a Gaussian mixture, in coordinates in which curved ridges are straight."""

from typing import NamedTuple

import numpy as np

from bayesd.inference.effects.shears import Shear, fit_shears, restored_rows, straightened_rows
from bayesd.posterior.fitted_density import FittedDensity, fit_density


class Proposal(NamedTuple):
    shears: list[Shear]
    density: FittedDensity  # of the straightened points

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return self.density.log_density(straightened_rows(self.shears, points))

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return restored_rows(self.shears, self.density.draw(rng, count))


def fit_proposal(points: np.ndarray, rng: np.random.Generator, weights: np.ndarray, is_bounded: np.ndarray) -> Proposal:
    shears = fit_shears(points, weights, is_bounded)
    return Proposal(shears, fit_density(straightened_rows(shears, points), rng, weights))
