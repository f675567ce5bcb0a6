"""Supports of vectors and matrices. A matrix under a support of vectors holds one vector a row."""

import math

import numpy as np

from bayesd.compiler.distributions.supports import COUNT, Interval, Support
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.kernels import product, row_cumsum
from bayesd.compiler.graph.layout import Index, broadcast_to, gather, positions_of, reshape, scatter, select, transpose
from bayesd.compiler.graph.linear_algebra import cholesky, diagonal_of, gram, unit_gram
from bayesd.compiler.graph.node import Node, Shape, constant
from bayesd.compiler.graph.reductions import logsumexp_over, sum_over, total
from bayesd.core.errors import InputError

_TOLERANCE = 1e-6


def as_rows(x: Node) -> Node:
    return reshape(x, (x.size // x.shape[-1], x.shape[-1]))


def _row_sums(rows: Node) -> Node:
    return reshape(sum_over(rows, 1), (rows.shape[0], 1))


def side_by_side(left: Node, right: Node) -> Node:
    split = left.shape[1]
    positions = positions_of((left.shape[0], split + right.shape[1]))
    return scatter([(left, Index(positions[:, :split])), (right, Index(positions[:, split:]))], positions.shape)


def _in_whole_vector(holds: Node, shape: Shape) -> Node:
    return ew.equal(sum_over(broadcast_to(1 - holds, shape), -1), 0)


def _everywhere(holds: Node) -> Node:
    return ew.equal(total(1 - holds), 0)


class Simplex(Support):
    """The softmax of the free numbers and of one more, chosen so that all directions are stretched alike."""

    def describe(self) -> str:
        return "a vector of shares, none negative, that sum to 1"

    def contains(self, x: Node) -> Node:
        if not x.shape:
            return constant(0)
        return _in_whole_vector(x >= 0, x.shape) & (ew.absolute(sum_over(x, -1) - 1) <= _TOLERANCE)

    def free_size(self, shape: Shape) -> int:
        return math.prod(shape) // shape[-1] * (shape[-1] - 1)

    @staticmethod
    def logits(rows: Node) -> Node:
        """The logs of the shares, up to a constant in each row of free numbers."""
        return side_by_side(rows, _row_sums(rows) / (math.sqrt(rows.shape[1] + 1) - 1))

    def constrain(self, unconstrained: Node, shape: Shape) -> tuple[Node, Node]:
        size = shape[-1]
        logits = self.logits(reshape(unconstrained, (unconstrained.size // (size - 1), size - 1)))
        log_shares = reshape(logits - reshape(logsumexp_over(logits, 1), (logits.shape[0], 1)), shape)
        return ew.exp(log_shares), log_shares + 0.5 * math.log(size) / size

    def unconstrain(self, x: Node) -> Node:
        logs, size = ew.log(as_rows(x)), x.shape[-1]
        ratios = select(logs, np.s_[:, :-1]) - select(logs, np.s_[:, -1:])
        return ratios - _row_sums(ratios) / (size - math.sqrt(size))


class Increasing(Support):
    """A first free number and positive steps from it, all then mapped into an interval."""

    def __init__(self, interval: Interval) -> None:
        self.interval = interval
        self._sign = -1 if interval.upper and not interval.lower else 1  # that map alone runs downward

    def describe(self) -> str:
        return f"increasing, with each element {self.interval.describe()}"

    def contains(self, x: Node) -> Node:
        rises = select(x, np.s_[..., :-1]) <= select(x, np.s_[..., 1:])
        return _in_whole_vector(self.interval.contains(x), x.shape) & _in_whole_vector(rises, rises.shape)

    def constrain(self, unconstrained: Node, shape: Shape) -> tuple[Node, Node]:
        rows, is_step = as_rows(reshape(unconstrained, shape)), np.arange(shape[-1]) > 0
        x, log_jacobian = self.interval.constrain(self._sign * row_cumsum(ew.where(is_step, ew.exp(rows), rows)), shape)
        return x, total(log_jacobian) + total(select(rows, np.s_[:, 1:]))

    def unconstrain(self, x: Node) -> Node:
        rows = as_rows(self._sign * self.interval.unconstrain(x))
        steps = select(rows, np.s_[:, 1:]) - select(rows, np.s_[:, :-1])
        return side_by_side(select(rows, np.s_[:, :1]), ew.log(steps))


class CountVector(Support):
    def describe(self) -> str:
        return "a vector of whole numbers, none negative"

    def contains(self, x: Node) -> Node:
        return _in_whole_vector(COUNT.contains(x), x.shape)


def _is_square(x: Node) -> bool:
    return len(x.shape) == 2 and x.shape[0] == x.shape[1]


def _triangle(size: int, offset: int) -> np.ndarray:
    return np.flatnonzero(np.tri(size, k=offset))


class Covariance(Support):
    """By its Cholesky factor, whose rows are scaled by their diagonal elements, so the free numbers have no units."""

    def describe(self) -> str:
        return "a square matrix, symmetric and positive definite"

    def contains(self, x: Node) -> Node:
        if not _is_square(x):
            return constant(0)
        is_definite = _everywhere(diagonal_of(cholesky(x)) > 0)  # first, as it is the step that the limits may refuse
        variances = diagonal_of(x)
        limit = _TOLERANCE**2 * reshape(variances, (x.shape[0], 1)) * variances
        return _everywhere(ew.square(x - transpose(x)) <= limit) & is_definite

    def free_size(self, shape: Shape) -> int:
        return shape[0] * (shape[0] + 1) // 2

    def constrain(self, unconstrained: Node, shape: Shape) -> tuple[Node, Node]:
        size = shape[0]
        triangle = scatter([(unconstrained, Index(_triangle(size, 0)))], shape)
        log_scales = reshape(diagonal_of(triangle), (size, 1))
        factor = ew.exp(log_scales) * ew.where(np.eye(size), 1, triangle)
        return gram(factor), math.log(2) + (size + 1) * log_scales

    def unconstrain(self, x: Node) -> Node:
        size, factor = x.shape[0], cholesky(x)
        scales = reshape(diagonal_of(factor), (size, 1))
        return gather(ew.where(np.eye(size), ew.log(scales), factor / scales), _triangle(size, 0))


class Correlation(Covariance):
    """A correlation matrix is built from partial correlations, each the tanh of a free number."""

    def describe(self) -> str:
        return f"{super().describe()}, with ones on its diagonal"

    def contains(self, x: Node) -> Node:
        if not _is_square(x):
            return constant(0)
        return super().contains(x) & _everywhere(ew.absolute(diagonal_of(x) - 1) <= _TOLERANCE)

    def free_size(self, shape: Shape) -> int:
        return shape[0] * (shape[0] - 1) // 2

    def constrain(self, unconstrained: Node, shape: Shape) -> tuple[Node, Node]:
        size, below = shape[0], Index(_triangle(shape[0], -1))
        log_sech = scatter([(math.log(2) - unconstrained - ew.softplus(-2 * unconstrained), below)], shape)
        partial = scatter([(ew.tanh(unconstrained), below)], shape) + np.eye(size)
        factor = partial * ew.exp(row_cumsum(log_sech) - log_sech)
        return unit_gram(factor), log_sech * np.arange(size, 0, -1.0)

    def unconstrain(self, x: Node) -> Node:
        size, factor = x.shape[0], cholesky(x)
        below = _triangle(size, -1)
        rest = product(ew.square(factor), constant(np.tri(size, k=-1)))
        ratio = gather(factor, below) / ew.sqrt(gather(rest, below))
        return ew.where(ratio < 0, -1, 1) * ew.log(ew.where(ratio < 0, -ratio, ratio) + ew.sqrt(1 + ew.square(ratio)))


class CholeskyFactor(Support):
    def describe(self) -> str:
        return "a square matrix with zeros above a positive diagonal"

    def contains(self, x: Node) -> Node:
        if not _is_square(x):
            return constant(0)
        return _everywhere(ew.equal(x, 0) | np.tri(x.shape[0])) & _everywhere(diagonal_of(x) > 0)


def check_length(shape: Shape, name: str, family: str) -> None:
    if not shape or shape[-1] < 2:
        raise InputError(f"Under `{family}`, `{name}` is a vector of two or more. Give its size, as in `{name}[3] ~`.")


SIMPLEX = Simplex()
COVARIANCE = Covariance()
CORRELATION = Correlation()
