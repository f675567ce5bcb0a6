"""Maps that straighten a curved ridge, which a Gaussian mixture follows only with many components."""

from typing import NamedTuple

import numpy as np

from bayesd.posterior.fitted_density import FittedDensity, fit_density

_MAX_SHEARS, _MAX_UNEXPLAINED, _REACH = 6, 0.7, 4.0


class Shear(NamedTuple):
    """Subtracts a function of the other coordinates from one. It keeps volumes, so it has no Jacobian."""

    coordinate: int
    centres: np.ndarray
    scales: np.ndarray
    coefficients: np.ndarray

    def features(self, points: np.ndarray) -> np.ndarray:
        """Far from the fitted points a polynomial says nothing, so it levels off."""
        scores = np.delete((points - self.centres) / self.scales, self.coordinate, axis=1).clip(-_REACH, _REACH)
        first, second = np.triu_indices(scores.shape[1], 1) if scores.shape[1] < 8 else (np.arange(0), np.arange(0))
        return np.hstack([scores**2, scores[:, first] * scores[:, second]])

    def moved(self, points: np.ndarray, sign: int) -> np.ndarray:
        moved = points.copy()
        moved[:, self.coordinate] += sign * self.features(points) @ self.coefficients
        return moved


class Proposal(NamedTuple):
    shears: list[Shear]
    density: FittedDensity  # of the straightened points

    def log_density(self, points: np.ndarray) -> np.ndarray:
        for shear in self.shears:
            points = shear.moved(points, -1)
        return self.density.log_density(points)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        points = self.density.draw(rng, count)
        for shear in reversed(self.shears):
            points = shear.moved(points, 1)
        return points


def _shear_of(points: np.ndarray, weights: np.ndarray, coordinate: int) -> tuple[float, Shear]:
    """Also give the share of the coordinate's conditional variance that it leaves, as expected for new points."""
    offsets = points - (centres := weights @ points)
    shear = Shear(coordinate, centres, np.sqrt(weights @ offsets**2), np.empty(0))
    linear = np.column_stack([np.ones(len(points)), np.delete(offsets / shear.scales, coordinate, axis=1)])
    design = np.sqrt(weights)[:, None] * np.column_stack([linear, shear.features(points), offsets[:, coordinate]])
    triangle = np.linalg.qr(design, mode="r")
    last = np.asarray(triangle)[:, -1]
    coefficients = np.linalg.lstsq(np.asarray(triangle)[:-1, :-1], last[:-1])[0][linear.shape[1] :]
    overfitting = np.exp(min(2 * len(coefficients) * weights @ weights, 50))
    unexplained = last[-1] ** 2 / np.square(last[linear.shape[1] :]).sum()
    return unexplained * overfitting, shear._replace(coefficients=coefficients)


def fit_proposal(points: np.ndarray, rng: np.random.Generator, weights: np.ndarray) -> Proposal:
    shears: list[Shear] = []
    while len(shears) < _MAX_SHEARS and len(points) > 8 * points.shape[1] > 8:
        found = (_shear_of(points, weights, at) for at in range(points.shape[1]))
        unexplained, shear = min(found, key=lambda it: it[0])
        if not unexplained < _MAX_UNEXPLAINED:
            break
        shears, points = [*shears, shear], shear.moved(points, -1)
    return Proposal(shears, fit_density(points, rng, weights))
