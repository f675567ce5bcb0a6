"""Gaussian processes, and Gaussian vectors of which a part is known."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import ClassVar, cast

import numpy as np

from bayesd.compiler.distributions.base import JointDraws, family
from bayesd.compiler.distributions.multivariate import MultiNormal
from bayesd.compiler.distributions.structured import as_rows
from bayesd.compiler.distributions.supports import POSITIVE, Support
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.kernels import product
from bayesd.compiler.graph.layout import broadcast_to, gather, positions_of, reshape, transpose
from bayesd.compiler.graph.linear_algebra import (
    cholesky,
    diagonal_matrix,
    diagonal_of,
    identity,
    log_determinant,
    solve_lower,
)
from bayesd.compiler.graph.node import Node, Shape, constant
from bayesd.compiler.graph.rows import on_rows
from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS

_FEW_PLACES = 30
_JITTER = 1e-8  # of the variance, without which rows at one place would make the covariance singular


def _matern(order: int) -> Callable[[Node], Node]:
    def correlation(squares: Node) -> Node:
        distance = math.sqrt(order) * ew.sqrt(squares)
        return ew.exp(-distance) * (
            1 if order == 1 else 1 + distance if order == 3 else 1 + distance * (1 + distance / 3)
        )

    return correlation


# Each is a function of the squared distance, in lengths.
CORRELATIONS: dict[str, Callable[[Node], Node]] = {
    "squared_exponential": lambda squares: ew.exp(-0.5 * squares),
    "matern12": _matern(1),
    "matern32": _matern(3),
    "matern52": _matern(5),
    "periodic": lambda squares: ew.exp(-2 * squares),
}


class _Whitened(Support):
    """The free numbers are a Gaussian's standard scores, since its own are too strongly tied to sample."""

    def __init__(self, factor: Node) -> None:
        self._factor = factor

    def describe(self) -> str:
        return "a vector of real numbers"

    def contains(self, x: Node) -> Node:
        return constant(1)

    def constrain(self, unconstrained: Node, shape: Shape) -> tuple[Node, Node]:
        columns = transpose(as_rows(reshape(unconstrained, shape)))
        log_jacobian = columns.shape[1] * log_determinant(self._factor) / 2
        return reshape(transpose(product(self._factor, columns)), shape), log_jacobian

    def unconstrain(self, x: Node) -> Node:
        return transpose(solve_lower(self._factor, transpose(as_rows(x))))


@family("gp")
class GaussianProcess(MultiNormal):
    """A smooth curve at the places `x`, a column or a matrix, with the standard deviation `amplitude`. `length` is one
    number, or one for each column."""

    needs_statement = True
    alternatives: ClassVar = {}

    @classmethod
    def signature(cls) -> str:
        return "gp(x, amplitude, length, kernel=, period=)"

    @classmethod
    def of(cls, x: Node, amplitude: Node, length: Node, kernel: str, period: Node | None) -> GaussianProcess:
        size, columns = x.shape[0], x.size // x.shape[0]
        if size > LIMITS.max_gp_rows:
            raise InputError(
                f"This `gp` has {size:,} rows; the limit max_gp_rows is {LIMITS.max_gp_rows:,}. Give it one element "
                "for each distinct place, as in `f[day] ~ gp(per(day, day), ...)`, or use a `bspline`."
            )
        scales = {"amplitude": amplitude, "length": length} | ({"period": period} if period else {})
        for name, node in scales.items():
            cls._check_argument(name, POSITIVE, node)
            if node.shape not in ((), (columns,) if name != "amplitude" else ()):
                raise InputError(f"`{name}` of `gp` must be one number, but has shape {node.shape}.")
        squares = constant(0)
        for at in range(columns):
            column = gather(x, np.arange(at, x.size, columns))
            own_length, own_period = (gather(node, at % node.size) for node in (length, period or length))
            distance = reshape(column, (size, 1)) - column
            distance = ew.sin(distance * (math.pi / own_period)) if period else distance
            squares = squares + ew.square(distance) * (1 / ew.square(own_length))
        process = cls(constant(0), ew.square(amplitude) * (CORRELATIONS[kernel](squares) + _JITTER * identity(size)))
        process.scales, process.places = list(scales.values()), x
        return process

    scales, places = cast("list[Node]", []), cast("Node", None)

    def with_repeats_merged(self) -> GaussianProcess:
        """As the prior of an unknown, it needs only one free number for each distinct place."""
        if not self.places.is_constant:
            return self
        _, firsts, codes = np.unique(self.places.value, axis=0, return_index=True, return_inverse=True)
        return self if len(firsts) == len(codes) else _AtRepeatedPlaces(self, firsts, codes.ravel())

    @property
    def support(self) -> Support:
        return _Whitened(self._factor())

    def log_validity(self) -> Node:
        return sum((self._penalty(POSITIVE, node, 0) for node in self.scales), constant(0))

    def log_density(self, x: Node) -> Node:
        return super().log_density(x) if x.is_constant else self._log_density_by_scores(x)

    def standard_scores(self, unconstrained: Node) -> Node | None:  # type: ignore[override]
        return None


class _Repeated(_Whitened):
    def __init__(self, factor: Node, firsts: np.ndarray, codes: np.ndarray) -> None:
        super().__init__(factor)
        self._firsts, self._codes = firsts, codes

    def free_size(self, shape: Shape) -> int:
        return len(self._firsts)

    def constrain(self, unconstrained: Node, shape: Shape) -> tuple[Node, Node]:
        values, log_jacobian = super().constrain(unconstrained, self._firsts.shape)
        return gather(values, self._codes), log_jacobian

    def unconstrain(self, x: Node) -> Node:
        return super().unconstrain(gather(x, self._firsts))


class _AtRepeatedPlaces(GaussianProcess):
    """Its density is that of the first element at each place. `codes` gives each element's position among those."""

    def __init__(self, process: GaussianProcess, firsts: np.ndarray, codes: np.ndarray) -> None:
        super().__init__(process.mu, process.cov)
        self.scales, self._firsts, self._codes = process.scales, firsts, codes
        self._distinct = GaussianProcess(process.mu, _block(process.cov, firsts))

    @property
    def support(self) -> Support:
        return _Repeated(self._distinct._factor(), self._firsts, self._codes)

    def log_density(self, x: Node) -> Node:
        return self._distinct.log_density(gather(x, self._firsts))

    def draw(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        return self._distinct.draw(joint_draws, self._firsts.shape)[:, self._codes]

    def standard_scores(self, unconstrained: Node) -> Node | None:  # type: ignore[override]
        """With few places and many rows at each, it is standardised as group effects are."""
        return unconstrained if len(self._firsts) <= _FEW_PLACES else None


def _block(cov: Node, rows: np.ndarray) -> Node:
    """Take some rows and the same columns, computing only those."""
    (block,) = on_rows([cov], positions_of(cov.shape)[np.ix_(rows, rows)].ravel())
    return reshape(broadcast_to(block, (len(rows) ** 2,)), (len(rows), len(rows)))


class Conditioned(MultiNormal):
    """The elements `new` of a Gaussian vector, given the values of the elements `old`."""

    @classmethod
    def of(cls, joint: MultiNormal, old: np.ndarray, values: Node, new: np.ndarray) -> Conditioned:
        mu, places = broadcast_to(joint.mu, joint.cov.shape[:1]), positions_of(joint.cov.shape)
        factor = cholesky(gather(joint.cov, places[np.ix_(old, old)]))
        loadings = transpose(solve_lower(factor, gather(joint.cov, places[np.ix_(old, new)])))
        scores = solve_lower(factor, reshape(values - gather(mu, old), (len(old), 1)))
        own = gather(joint.cov, places[np.ix_(new, new)])
        rounding = diagonal_matrix(1e-10 * diagonal_of(own))
        mean = gather(mu, new) + reshape(product(loadings, scores), new.shape)
        return cls(mean, own - product(loadings, transpose(loadings)) + rounding)
