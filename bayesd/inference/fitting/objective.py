"""What is maximised, with its exact derivatives and whatever least-squares structure it has."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesd.compiler.distributions.multivariate import MultiNormal
from bayesd.compiler.distributions.real import Normal
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.gradient import gradient, push_forward
from bayesd.compiler.graph.layout import broadcast_to, concatenate
from bayesd.compiler.graph.node import Node, constant, placeholder
from bayesd.compiler.graph.program import Program
from bayesd.compiler.graph.reductions import total
from bayesd.compiler.model.model import Term, added
from bayesd.execution.deadline import estimated_seconds
from bayesd.inference.fitting.parameterization import BoxParameterization

_MAX_IN_JACOBIAN = 20_000_000


@dataclass
class Linearisation:
    """`jacobian.T @ jacobian` approximates the curvature. Its first rows are those of `weights * offsets`."""

    value: float
    gradient: np.ndarray
    jacobian: np.ndarray
    offsets: np.ndarray
    weights: np.ndarray


def gaussian_offsets(term: Term) -> tuple[Node, Node] | None:
    """For a Gaussian term, nodes whose ratio is its independent residuals."""
    distribution, value = term.distribution, term.value
    if term.weights is not None:
        return None
    if value and isinstance(distribution, Normal):
        return distribution.mu - value, distribution.sigma
    if value and isinstance(distribution, MultiNormal) and distribution.matrix.is_constant:
        return distribution.standardised(value), constant(1)
    return None


class Objective:
    def __init__(
        self, parameterization: BoxParameterization, terms: Sequence[Term], *, with_jacobian: bool = False
    ) -> None:
        self.parameterization = parameterization
        self.lower, self.upper = parameterization.lower, parameterization.upper
        self.seconds = 0.0  # the estimated cost of all evaluations so far
        self._point, self._tangent = parameterization.point, placeholder(parameterization.point.shape)
        self._identity = np.eye(parameterization.point.size)
        structured = {term: pair for term in terms if (pair := gaussian_offsets(term))}
        if sum(offsets.size for offsets, _ in structured.values()) * parameterization.point.size > _MAX_IN_JACOBIAN:
            structured = {}
        means, scales = [], []
        for offsets, sigma in structured.values():
            means.append((offsets, broadcast_to(1 / sigma, offsets.shape)))
            if not sigma.is_constant:
                # Twice the count in expectation, as the information is; far off, one step reaches the right scale.
                information = 1 + 1.25 * ew.absolute(offsets / sigma)
                scales.append((sigma, ew.sqrt(information if sigma.shape else total(information)) / sigma))
        self.mean_rows = sum(offsets.size for offsets, _ in means)
        self.has_unknown_scales = bool(scales)
        pairs = [(broadcast_to(row, weight.shape), weight) for row, weight in means + scales]
        rows = [concatenate(nodes) for nodes in zip(*pairs, strict=True)] or [constant([0.0])] * 2
        sums = [added(term.pointwise for term in terms if (term in structured) == kind) for kind in (True, False)]
        squares, rest, self._offsets, self._weights = parameterization.place([*sums, *rows])
        self._rest = rest + parameterization.log_jacobian if with_jacobian else rest
        self._value = squares + self._rest
        self._gradient = gradient(self._value, self._point)
        self._trial = Program([self._point], [self._value, self._offsets])

    def _along(self, node: Node) -> Node:
        return push_forward(node, self._tangent, self._point)

    @cached_property
    def _values(self) -> Program:
        return Program([self._point], [self._value])

    @property
    def seconds_a_value(self) -> float:
        return estimated_seconds(0, self._values.operations)

    @cached_property
    def _linear(self) -> Program:
        outputs = [self._value, self._gradient, self._offsets, self._weights, self._along(self._offsets)]
        if not self._rest.is_constant:
            outputs.append(self._along(gradient(self._rest, self._point)))
        return Program([self._point, self._tangent], outputs)

    @cached_property
    def _second(self) -> Program:
        return Program([self._point, self._tangent], [self._value, self._gradient, self._along(self._gradient)])

    def _run(self, program: Program, *inputs: np.ndarray) -> list[np.ndarray]:
        self.seconds += estimated_seconds(len(program) + 30, program.operations * len(np.atleast_2d(inputs[-1])))
        return program.batch(*inputs)

    @property
    def seconds_an_iteration(self) -> float:
        size = self._point.size
        return estimated_seconds(len(self._linear) + 60, (self._linear.operations + 2 * size**2) * size)

    def values(self, points: np.ndarray) -> np.ndarray:
        """Minus infinity outside the bounds, and wherever the value is not finite."""
        values = self._run(self._values, points)[0]
        is_inside = ((self.lower < points) & (points < self.upper)).all(axis=-1)
        return np.where(is_inside & np.isfinite(values), values, -np.inf)

    def trial(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The value, and the offsets that `Linearisation` has."""
        value, offsets = self._run(self._trial, point)
        return (float(value[0]) if np.isfinite(value[0]) else -np.inf), offsets[0]

    def linearise(self, point: np.ndarray) -> Linearisation:
        value, slope, offsets, weights, tangents, *second = self._run(self._linear, point, self._identity)
        jacobian = (tangents * weights[0]).T
        if second:
            jacobian = np.vstack([jacobian, _square_root(second[0])])
        return Linearisation(float(value[0]), slope[0], jacobian, offsets[0], weights[0])

    def curvature(self, point: np.ndarray, basis: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The value, the gradient and minus the Hessian, along the columns of `basis`.

        Derivatives are taken along those columns: projecting a plain Hessian would lose twice the digits.
        """
        value, slope, products = self._run(self._second, point, basis.T)
        projected = products @ basis
        return float(value[0]), slope[0] @ basis, -(projected + projected.T) / 2


def _square_root(hessian: np.ndarray) -> np.ndarray:
    """Rows whose Gram matrix is the Hessian with every curvature made positive."""
    if not np.isfinite(hessian).all():
        return hessian
    scale = np.sqrt(np.abs(hessian.diagonal()))
    scale[scale < 1e-150] = 1
    stiffness, axes = np.linalg.eigh(np.nan_to_num(hessian / scale / scale[:, None]))
    rows: np.ndarray = np.sqrt(np.abs(stiffness))[:, None] * axes.T * scale
    return rows
