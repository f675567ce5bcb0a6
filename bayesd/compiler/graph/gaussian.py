"""The log density of a Gaussian vector, with its derivative in closed form: one factorisation and one inverse."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.kernels import product
from bayesd.compiler.graph.layout import reshape, transpose
from bayesd.compiler.graph.linear_algebra import (
    cholesky,
    inverse_of_factored,
    log_determinant,
    solve_lower,
    solve_transposed,
)
from bayesd.compiler.graph.node import Node, Operation, constant, make
from bayesd.compiler.graph.reductions import total


class _GaussianDensity(Operation):
    """Its arguments are the covariance and the offsets; then, with no derivative, the factor, the scores and itself."""

    name = "gaussian_density"

    def compute(self, node: Node, *values: np.ndarray) -> np.ndarray:
        return values[-1]

    def pull_back(self, node: Node, cotangent: Node, position: int) -> Node | None:
        if position > 1:
            return None
        pulls = solve_transposed(factor := node.args[2], node.args[3])
        if position:
            return -cotangent * pulls
        return (product(pulls, transpose(pulls)) - inverse_of_factored(factor)) * (cotangent / 2)

    def push_forward(self, node: Node, tangents: Sequence[Node | None]) -> list[Node]:
        slopes = (own and self.pull_back(node, constant(1), at) for at, own in enumerate(tangents))
        return [total(own * slope) for own, slope in zip(tangents, slopes, strict=True) if own and slope]

    def vmap(self, node: Node, args: Sequence[Node], count: int) -> Node:
        return args[-1]

    def emit(self, node: Node, code: Any) -> Any:
        return code.value(node.args[-1])


GAUSSIAN_DENSITY = _GaussianDensity()


def gaussian_log_density(cov: Node, offsets: Node) -> Node:
    offsets, factor = reshape(offsets, (offsets.size, 1)), cholesky(cov)
    scores = solve_lower(factor, offsets)
    value = -0.5 * (total(ew.square(scores)) + log_determinant(factor)) - offsets.size * ew.LOG_SQRT_2PI
    return make(GAUSSIAN_DENSITY, [cov, offsets, factor, scores, value], ())
