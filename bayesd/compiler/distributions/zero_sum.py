"""Effects that sum to zero."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from bayesd.compiler.distributions.base import Distribution, JointDraws, argument, family
from bayesd.compiler.distributions.structured import as_rows, check_length
from bayesd.compiler.distributions.supports import POSITIVE, Support
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.elimination import ranges
from bayesd.compiler.graph.layout import Index, gather, positions_of, reshape, scatter
from bayesd.compiler.graph.node import Node, Shape, constant
from bayesd.compiler.graph.reductions import sum_over
from bayesd.core.errors import InputError


@lru_cache(maxsize=4)
def _haar(size: int) -> sparse.coo_array:
    """Give an orthonormal basis of contrasts between halves. It is sparse, so that the effects stay standardisable."""
    starts, stops = np.array([0]), np.array([size])
    rows, columns, weights, count = [], [], [], 0
    while len(starts):
        middles = (starts + stops) // 2
        for first, length, sign in ((starts, middles - starts, 1), (middles, stops - middles, -1)):
            rows.append(ranges(first, length))
            columns.append(np.repeat(count + np.arange(len(starts)), length))
            weights.append(np.repeat(sign * np.sqrt(1 / length - 1 / (stops - starts)), length))
        count, starts, stops = count + len(starts), np.append(starts, middles), np.append(middles, stops)
        starts, stops = starts[stops - starts > 1], stops[stops - starts > 1]
    return sparse.coo_array((np.concatenate(weights), (np.concatenate(rows), np.concatenate(columns))))


def _rows_times(rows: Node, matrix: Any) -> Node:
    """Apply a known sparse matrix to each row."""
    (outputs, inputs), shape = matrix.coords, (rows.shape[0], matrix.shape[0])
    terms = gather(rows, positions_of(rows.shape)[:, inputs]) * matrix.data
    return scatter([(terms, Index(positions_of(shape)[:, outputs]))], shape)


class _SumsToZero(Support):
    def describe(self) -> str:
        return "a vector that sums to zero"

    def contains(self, x: Node) -> Node:
        return ew.absolute(sum_over(x, -1)) <= 1e-6 * sum_over(ew.absolute(x), -1)

    def free_size(self, shape: Shape) -> int:
        return math.prod(shape) // shape[-1] * (shape[-1] - 1)

    def constrain(self, unconstrained: Node, shape: Shape) -> tuple[Node, Node]:
        rows = reshape(unconstrained, (math.prod(shape[:-1]), shape[-1] - 1))
        return reshape(_rows_times(rows, _haar(shape[-1])), shape), constant(0)

    def unconstrain(self, x: Node) -> Node:
        return _rows_times(as_rows(x), _haar(x.shape[-1]).T)


SUMS_TO_ZERO = _SumsToZero()


class ZeroSum(Distribution):
    """Its density is over the vectors that sum to zero, where `_contrasts` are normal with the scale `sigma`."""

    sigma: Node
    event_rank = 1
    is_gaussian = needs_statement = True
    support = SUMS_TO_ZERO
    log_volume = 0.0

    def check(self) -> None:
        if self.sigma.shape:
            raise InputError(f"`sigma` of `{self.name}` must be one number, but has shape {self.sigma.shape}.")

    def check_fits(self, shape: Shape, name: str) -> None:
        check_length(shape, name, self.name)

    def _contrasts(self, x: Node) -> Node:
        return x

    def log_density(self, x: Node) -> Node:
        squares = sum_over(ew.square(self._contrasts(x) / self.sigma), -1)
        return -0.5 * squares - (x.shape[-1] - 1) * (ew.log(self.sigma) + ew.LOG_SQRT_2PI) - self.log_volume

    def _standard_draws(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return rng.standard_normal(shape)

    def draw(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        draws = self._standard_draws(joint_draws.rng, (joint_draws.count, *shape))
        return joint_draws.transformed(lambda unit: self.sigma * unit, draws - draws.mean(axis=-1, keepdims=True))


@family("zero_sum_normal")
class ZeroSumNormal(ZeroSum):
    """A vector of normal(0, sigma) numbers, less their mean."""

    sigma: Node = argument(POSITIVE, 1.7)

    def standard_scores(self, unconstrained: Node) -> Node:
        return unconstrained / self.sigma


@family("icar")
class Icar(ZeroSum):
    """Effects of areas, which sum to zero. Each row of the columns `from` and `to` names two neighbours, whose
    difference has the scale `sigma`."""

    sigma: Node = argument(POSITIVE, 1.7)

    @classmethod
    def signature(cls) -> str:
        return "icar(from, to, sigma)"

    def link(self, pairs: np.ndarray, size: int) -> None:
        """`pairs` are the positions of neighbours, each pair once. They must join all areas."""
        rows = np.repeat(np.arange(len(pairs)), 2)
        self._differences = sparse.coo_array(
            (np.tile([1.0, -1.0], len(pairs)), (rows, pairs.ravel())), (len(pairs), size)
        )
        self._factor = splu(sparse.csc_array(self._differences.T @ self._differences)[1:, 1:])
        # By Kirchhoff's theorem, the product of the Laplacian's other eigenvalues is its size times any minor.
        self.log_volume = -0.5 * (math.log(size) + np.log(np.abs(self._factor.U.diagonal())).sum())

    @property
    def smallest_shape(self) -> Shape:
        return (self._differences.shape[1],)

    def check_fits(self, shape: Shape, name: str) -> None:
        if shape[-1:] != self.smallest_shape:
            raise InputError(f"`{name}` has shape {shape}, but `icar` joins {self.smallest_shape[0]} areas.")

    def _contrasts(self, x: Node) -> Node:
        return reshape(_rows_times(as_rows(x), self._differences), (*x.shape[:-1], self._differences.shape[0]))

    def standard_scores(self, unconstrained: Node) -> Node:
        basis = sparse.coo_array(self._differences @ _haar(self.smallest_shape[0]))
        basis.eliminate_zeros()
        return _rows_times(as_rows(unconstrained), basis) / self.sigma

    def _standard_draws(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        pulls = self._differences.T @ rng.standard_normal((self._differences.shape[0], math.prod(shape[:-1])))
        return np.pad(self._factor.solve(pulls[1:]), ((1, 0), (0, 0))).T.reshape(shape)
