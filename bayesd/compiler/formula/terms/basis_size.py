"""Chooses how many basis functions a smooth term needs, by looking for detail that least squares leaves over."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import linalg, sparse, special
from scipy.sparse.linalg import lsmr

from bayesd.compiler.formula.terms.base import Surroundings
from bayesd.compiler.language.splines import CUBIC, sparse_basis

_MAX_ROWS = 100_000  # more would find only detail that is too small to matter
_FALSE_ALARMS = 1e-3
_NEGLIGIBLE = 1e-5  # as a share of the outcome's variance


def _tensor_basis(shares: Sequence[np.ndarray], size: int) -> sparse.csr_array:
    first, *others = (sparse_basis(x, size) for x in shares)
    if not others:
        return first
    (second,), rows, width = others, len(shares[0]), CUBIC + 1
    values = first.data.reshape(rows, width, 1) * second.data.reshape(rows, 1, width)
    columns = first.indices.reshape(rows, width, 1) * size + second.indices.reshape(rows, 1, width)
    return sparse.csr_array((values.ravel(), columns.ravel(), np.arange(rows + 1) * width**2), (rows, size**2))


class DetailTest:
    """A score test of a spline against finer ones, which allows for unequal variances."""

    def __init__(self, surroundings: Surroundings, places: Sequence[np.ndarray], multiplier: np.ndarray) -> None:
        """The smooth is multiplied by `multiplier`. Rows where that is zero say nothing of it."""
        assert surroundings.outcome is not None
        rows = np.flatnonzero(multiplier)
        rows = rows if len(rows) <= _MAX_ROWS else np.random.default_rng(0).choice(rows, _MAX_ROWS, replace=False)
        self._outcome = surroundings.outcome[rows] - surroundings.outcome[rows].mean()
        shares, scale = [((x - x.min()) / np.ptp(x))[rows] for x in places], sparse.diags_array(multiplier[rows])
        self._basis = cache(lambda size: scale @ _tensor_basis(shares, size))
        self._dimensions, self._distinct = len(places), max(len(np.unique(x)) for x in shares)
        columns = [column.values[rows] - column.values[rows].mean() for column in surroundings.columns]
        self._others = [sparse.csr_array(np.column_stack([np.ones(len(rows)), *columns]))]
        self._others += [
            sparse.csr_array((np.ones(len(rows)), codes[rows], np.arange(len(rows) + 1)))
            for codes in surroundings.groups
        ]

    def _residuals(self, size: int) -> np.ndarray:
        design = sparse.hstack([self._basis(size), *self._others], format="csr")
        lengths = np.sqrt(design.power(2).sum(axis=0))
        design = design @ sparse.diags_array(1 / np.where(lengths > 0, lengths, 1))
        return np.asarray(self._outcome - design @ lsmr(design, self._outcome, atol=1e-7, btol=1e-7, maxiter=500)[0])

    def finds_more(self, size: int, finer_sizes: Sequence[int]) -> bool:
        """Say whether a spline with one of these sizes on each axis fits better than one of that size."""
        rows = len(self._outcome)
        finer_sizes = [finer for finer in finer_sizes if size < finer and 2 * finer**self._dimensions <= rows]
        if not finer_sizes or self._distinct <= size - CUBIC or not self._outcome.any():
            return False
        squares = np.square(residuals := self._residuals(size))
        variances = sparse.diags_array(np.maximum(squares, squares.mean()))
        for finer in finer_sizes:
            basis = self._basis(finer)
            scores, covariance = basis.T @ residuals, (basis.T @ variances @ basis).toarray()
            covariance += 1e-9 * (covariance.max() or 1) * np.eye(len(scores))
            statistic = scores @ linalg.solve(covariance, scores, assume_a="pos")
            threshold = special.chdtri(finer**self._dimensions - size**self._dimensions, _FALSE_ALARMS)
            if statistic > threshold and statistic * squares.mean() > _NEGLIGIBLE * rows * self._outcome.var():
                return True
        return False
