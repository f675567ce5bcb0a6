"""A density that resembles a cloud of points, and that can be drawn from.

Each piece of the cloud gets an ellipsoid. Its radius is partly a Gaussian's and partly log-logistic, fitted to the
piece: that one distribution covers solid balls, thin shells and heavy tails.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from bayesd.compiler.native.random import fill_normal, new_state, uniform
from bayesd.execution.jit import compiled, inlined
from bayesd.inference.evidence.clusters import clustered, factorise, moments

_GAUSSIAN_SHARE = 0.3
_LOG_HEIGHT, _MIDDLE, _WIDTH, _LOG_SHELL = range(4)


class EllipsoidMixture(NamedTuple):
    points: np.ndarray  # piece by piece
    starts: np.ndarray
    centres: np.ndarray
    factors: np.ndarray
    inverses: np.ndarray
    radial: np.ndarray

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return _draw_rows(tuple(self), new_state(rng), count)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return _log_density_of_rows(tuple(self), np.ascontiguousarray(points))


def resembling(points: np.ndarray) -> EllipsoidMixture:
    points = np.array(points, order="C")
    starts = clustered(points)
    return EllipsoidMixture(points, starts, *_ellipsoids(points, starts))


@inlined
def _squared_radius(centres: np.ndarray, inverses: np.ndarray, piece: int, point: np.ndarray) -> float:
    squares = 1e-300
    for row in range(centres.shape[1]):
        along = 0.0
        for at in range(row + 1):
            along += inverses[piece, row, at] * (point[at] - centres[piece, at])
        squares += along * along
    return squares


@compiled
def _shrink_and_factorise(correlation: np.ndarray, count: int) -> float:
    """Overwrite a correlation matrix with the Cholesky factor of a shrunk one, and give the shrinkage.

    Correlations that noise could explain are shrunk, but never so far as to thicken a thin direction much.
    """
    size, noise, signal = len(correlation), 0.0, 1e-300
    for row in range(size):
        for at in range(row):
            noise += (1 - correlation[row, at] ** 2) ** 2 / count
            signal += correlation[row, at] ** 2
    shrinkage = min(noise / signal, factorise(correlation.copy())) if count > size + 1 else 1.0
    for row in range(size):
        for at in range(row):
            correlation[row, at] *= 1 - shrinkage
    factorise(correlation)
    return shrinkage


@compiled
def _ellipsoids(points: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    pieces, size = len(starts) - 1, points.shape[1]
    centres, radial = np.empty((pieces, size)), np.empty((pieces, 4))
    factors, inverses = np.zeros((pieces, size, size)), np.zeros((pieces, size, size))
    for piece in range(pieces):
        own = points[starts[piece] : starts[piece + 1]]
        mean, sd, factor, _ = moments(own)
        shrinkage = _shrink_and_factorise(factor, len(own))
        log_height = math.log(len(own) / len(points))
        for row in range(size):
            centres[piece, row] = mean[row]
            for column in range(row + 1):
                factors[piece, row, column] = factor[row, column] * sd[row] * (1 + 2 / len(own))
            log_height -= math.log(factors[piece, row, row])
            for column in range(row + 1):
                rest = 1.0 if column == row else 0.0
                for at in range(column, row):
                    rest -= factors[piece, row, at] * inverses[piece, at, column]
                inverses[piece, row, column] = rest / factors[piece, row, row]
        total = squares = 0.0
        for at in range(len(own)):
            # A point lies nearer to an ellipsoid that was fitted to it than a new point would, and in many dimensions
            # by more than the radii vary. So each radius is the leave-one-out one.
            squared = max(_squared_radius(centres, inverses, piece, own[at]), 1e-12)
            log_radius = 0.5 * math.log(squared / max(1 - (1 - shrinkage) * squared / len(own), 0.25))
            total += log_radius / len(own)
            squares += log_radius * log_radius / len(own)
        width = 0.6 * math.sqrt(max(squares - total * total, 0.0) + 1 / len(own))
        log_sphere = math.log(2) + size / 2 * math.log(math.pi) - math.lgamma(size / 2)
        radial[piece, _LOG_HEIGHT] = log_height + math.log(_GAUSSIAN_SHARE) - size / 2 * math.log(2 * math.pi)
        radial[piece, _MIDDLE], radial[piece, _WIDTH] = total + 2 / len(own), width
        radial[piece, _LOG_SHELL] = log_height + math.log((1 - _GAUSSIAN_SHARE) / width) - log_sphere
    return centres, factors, inverses, radial


@inlined
def log_density_at(mixture: Any, point: np.ndarray) -> float:
    _, _, centres, _, inverses, radial = mixture
    highest, total = -1e300, 0.0
    for piece in range(len(centres)):
        squares = _squared_radius(centres, inverses, piece, point)
        log_radius = 0.5 * math.log(squares)
        distance = abs(log_radius - radial[piece, _MIDDLE]) / radial[piece, _WIDTH]
        shell = radial[piece, _LOG_SHELL] - distance - centres.shape[1] * log_radius
        gaussian = radial[piece, _LOG_HEIGHT] - 0.5 * squares
        higher = max(shell, gaussian)
        if higher > highest:
            total *= math.exp(highest - higher) if total else 0.0
            highest = higher
        if shell > highest - 25:
            total += math.exp(shell - highest) / (1 + math.exp(-distance)) ** 2
        if gaussian > highest - 25:
            total += math.exp(gaussian - highest)
    return highest + math.log(total)


@inlined
def random_piece(starts: np.ndarray, rng: np.ndarray) -> int:
    chosen, piece = uniform(rng) * starts[-1], 0
    while starts[piece + 1] < chosen:
        piece += 1
    return piece


@inlined
def draw_into(mixture: Any, rng: np.ndarray, normals: np.ndarray, point: np.ndarray) -> None:
    _, starts, centres, factors, _, radial = mixture
    piece, size, scale = random_piece(starts, rng), centres.shape[1], 1.0
    fill_normal(rng, normals, size)
    if uniform(rng) > _GAUSSIAN_SHARE:
        squares, share = 0.0, uniform(rng)
        for at in range(size):
            squares += normals[at] * normals[at]
        scale = math.exp(radial[piece, _MIDDLE] + radial[piece, _WIDTH] * math.log(share / (1 - share))) / math.sqrt(
            squares
        )
    for row in range(size):
        along = 0.0
        for at in range(row + 1):
            along += factors[piece, row, at] * normals[at]
        point[row] = centres[piece, row] + scale * along


@compiled
def _draw_rows(mixture: Any, rng: np.ndarray, count: int) -> np.ndarray:
    size = mixture[0].shape[1]
    points, normals = np.empty((count, size)), np.empty(size + 1)
    for at in range(count):
        draw_into(mixture, rng, normals, points[at])
    return points


@compiled
def _log_density_of_rows(mixture: Any, points: np.ndarray) -> np.ndarray:
    log_values = np.empty(len(points))
    for at in range(len(points)):
        log_values[at] = log_density_at(mixture, points[at])
    return log_values
