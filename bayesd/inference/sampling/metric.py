"""The linear map that makes a posterior look like a standard normal, and how it is learnt.

Draws and gradients together give it exactly for a Gaussian, from little more than one draw a dimension. The estimate
is the geometric mean of the draws' covariance and the inverse of the gradients' covariance.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from bayesd.execution.checkpoint import savable
from bayesd.execution.jit import inlined

_MAX_DRAWS_FOR_LOW_RANK = 48
_ALWAYS_DENSE = 12
_GOOD_MISFIT = 2.0


@savable
@dataclass(frozen=True, eq=False)
class Metric:
    """x = scale * (y + directions.T @ ((stretch - 1) * (directions @ y))), for orthonormal rows `directions`."""

    scale: np.ndarray
    directions: np.ndarray
    stretch: np.ndarray

    @staticmethod
    def diagonal(scale: np.ndarray) -> Metric:
        return Metric(scale, np.empty((0, len(scale))), np.empty(0))

    @staticmethod
    def of_factor(factor: np.ndarray) -> Metric:
        """Give the metric of the covariance `factor @ factor.T`."""
        scale = np.linalg.norm(factor, axis=1)
        directions, stretch, _ = np.linalg.svd(factor / scale[:, None])
        return Metric(scale, np.ascontiguousarray(directions.T), stretch)

    @staticmethod
    def of_usable_factor(factor: np.ndarray) -> Metric | None:
        """None for a factor that has run off to the limits of floating point, as an improper posterior's does."""
        with np.errstate(all="ignore"):
            sizes = np.linalg.norm(factor, axis=1)
        if not ((sizes > 1e-120) & (sizes < 1e120)).all():
            return None
        metric = Metric.of_factor(factor)
        return Metric(metric.scale, metric.directions, np.maximum(metric.stretch, 1e-12))

    def padded(self, count: int) -> Metric:
        """The same, followed by this many coordinates that are already standard."""
        if not count:
            return self
        return Metric(
            np.append(self.scale, np.ones(count)),
            np.hstack([self.directions, np.zeros((len(self.stretch), count))]),
            self.stretch,
        )

    @cached_property
    def compiled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What `stretched` takes. A full matrix, marked by having no factors, is used where it is the quicker."""
        rank, dimension = self.directions.shape
        if rank and (2 * rank >= dimension or dimension <= _ALWAYS_DENSE):
            return self.scale, self._stretched(np.eye(dimension), 1), np.empty(0)
        return self.scale, self.directions, self.stretch - 1

    def _stretched(self, rows: np.ndarray, power: int) -> np.ndarray:
        if not len(self.stretch):
            return rows
        return rows + (rows @ self.directions.T * (self.stretch**power - 1)) @ self.directions

    def coloured(self, white: np.ndarray) -> np.ndarray:
        return self._stretched(white, 1) * self.scale

    def whitened(self, offsets: np.ndarray) -> np.ndarray:
        return self._stretched(offsets / self.scale, -1)

    def whitened_gradients(self, gradients: np.ndarray) -> np.ndarray:
        return self._stretched(gradients * self.scale, 1)

    @property
    def log_volume(self) -> float:
        """The log determinant of the map from whitened coordinates."""
        return float(np.log(self.scale).sum() + np.log(self.stretch).sum())

    def frequency(self, draws: np.ndarray, gradients: np.ndarray) -> float:
        """Give the typical frequency of a trajectory, which is 1 if this metric has the size of the posterior too."""
        with np.errstate(all="ignore"):
            spread = self.whitened(draws - draws.mean(axis=0)).var()
            return float((self.whitened_gradients(gradients - gradients.mean(axis=0)).var() / spread) ** 0.25)

    def misfit(self, offsets: np.ndarray, gradients: np.ndarray) -> float:
        """1 if the centred draws and gradients are those of a Gaussian that this metric whitens; else larger."""
        white, white_gradients = self.whitened(offsets), self.whitened_gradients(gradients)
        alignment = np.vdot(white, white_gradients) ** 2
        spreads = np.vdot(white, white) * np.vdot(white_gradients, white_gradients)
        return float(np.nan_to_num(spreads / alignment, nan=np.inf))


@inlined
def stretched(matrix: np.ndarray, factors: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """The symmetric part of the map, without `scale`; `matrix` has at least one row."""
    rank, dimension = matrix.shape
    is_full = len(factors) == 0
    if not is_full:
        for at in range(dimension):
            out[at] = vector[at]
    for row in range(rank):
        along = 0.0
        for at in range(dimension):
            along += matrix[row, at] * vector[at]
        if is_full:
            out[row] = along
        else:
            along *= factors[row]
            for at in range(dimension):
                out[at] += along * matrix[row, at]


def _triangle(rows: np.ndarray, ridge: float) -> np.ndarray:
    """R with R.T @ R = rows.T @ rows + ridge^2. Square roots keep the digits that a covariance would lose."""
    size = rows.shape[1]
    return np.triu(lapack.dgeqrf(np.vstack([rows, ridge * np.eye(size)]))[0][:size])


def _with_correlations(scale: np.ndarray, offsets: np.ndarray, gradients: np.ndarray) -> Metric:
    count, dimension = offsets.shape
    draws, slopes = offsets / scale, gradients * scale
    basis = np.linalg.qr(np.vstack([draws, slopes]).T)[0] if 2 * count < dimension else None
    if basis is not None:
        draws, slopes = draws @ basis, slopes @ basis
    is_ample = count >= 2 * dimension
    ridge = np.sqrt(count) * (1e-7 if is_ample else 1e-2)
    of_draws = _triangle(draws, ridge)
    _, weights, rotation = np.linalg.svd(_triangle(slopes, ridge) @ of_draws.T)
    directions, stretch, _ = np.linalg.svd(of_draws.T @ rotation.T / np.sqrt(weights))
    # A direction that is stretched no more than noise would stretch it is left alone.
    is_real = np.abs(np.log(stretch)) > (0.15 if is_ample else 0.35)
    directions = directions[:, is_real] if basis is None else basis @ directions[:, is_real]
    return Metric(scale, np.ascontiguousarray(directions.T), stretch[is_real])


def learn(
    current: Metric, draws: np.ndarray, gradients: np.ndarray, ridges: np.ndarray | None = None
) -> tuple[Metric, float, float]:
    """A metric for a window of warm-up: diagonal, low-rank or dense. Also the old and the new misfit."""
    count, dimension = draws.shape
    offsets, gradients = draws - draws.mean(axis=0), gradients - gradients.mean(axis=0)
    with np.errstate(all="ignore"):
        before = current.misfit(offsets, gradients)
        if before < 1 + min(0.02, 2 / dimension) and ridges is None:  # errors in energy add up over the dimensions
            return current, before, before
        spread, steepness = np.einsum("ij,ij->j", offsets, offsets), np.einsum("ij,ij->j", gradients, gradients)
        scale = np.where(steepness > 1e-20 / spread, (spread / steepness) ** 0.25, np.sqrt(spread / count))
        moves = np.count_nonzero(draws[1:, 0] != draws[:-1, 0])
        if moves < 3 or not ((scale > 1e-100) & (scale < 1e100)).all():
            return current, np.inf, before
        best = Metric.diagonal(scale)
        if moves >= 2 * dimension:
            best = _with_correlations(scale, offsets, gradients) if dimension > 1 else best
            return best, before, best.misfit(offsets, gradients)
        if ridges is not None and moves >= 2 * len(ridges):
            # Among thousands of coordinates, neither the draws nor the misfit would single these directions out.
            basis = np.linalg.qr((ridges / scale).T)[0]
            within = _with_correlations(np.ones(len(ridges)), offsets / scale @ basis, gradients * scale @ basis)
            best = Metric(scale, np.ascontiguousarray(within.directions @ basis.T), within.stretch)
            if (misfit := best.misfit(offsets, gradients)) < _GOOD_MISFIT:
                return best, before, misfit
        # Too few draws to trust every correlation: learn from some, and let the others choose.
        is_used = np.arange(count) % max(2, -(-count // _MAX_DRAWS_FOR_LOW_RANK)) == 0
        candidates = [best, _with_correlations(scale, offsets[is_used], gradients[is_used]), current]
        misfits = [candidate.misfit(offsets[~is_used], gradients[~is_used]) for candidate in candidates]
        chosen = int(np.argmin(misfits))
        return candidates[chosen], misfits[-1], misfits[chosen]
