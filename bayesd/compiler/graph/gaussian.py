"""The multivariate normal log density, with a closed-form derivative that needs one factorisation and one inverse."""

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
    """Is differentiated in its first two arguments: the covariance and the residuals.

    The others are precomputed: the Cholesky factor, the standardised residuals and the value.
    """

    name = "gaussian_density"

    def compute(self, node: Node, *values: np.ndarray) -> np.ndarray:
        return values[-1]

    def pull_back(self, node: Node, cotangent: Node, position: int) -> Node | None:
        if position > 1:
            return None
        precision_weighted = solve_transposed(factor := node.args[2], node.args[3])
        if position:
            return -cotangent * precision_weighted
        return (product(precision_weighted, transpose(precision_weighted)) - inverse_of_factored(factor)) * (
            cotangent / 2
        )

    def push_forward(self, node: Node, tangents: Sequence[Node | None]) -> list[Node]:
        slopes = (tangent and self.pull_back(node, constant(1), at) for at, tangent in enumerate(tangents))
        return [total(tangent * slope) for tangent, slope in zip(tangents, slopes, strict=True) if tangent and slope]

    def vmap(self, node: Node, args: Sequence[Node], count: int) -> Node:
        return args[-1]

    def emit(self, node: Node, code: Any) -> Any:
        return code.value(node.args[-1])


GAUSSIAN_DENSITY = _GaussianDensity()


def gaussian_log_density(cov: Node, offsets: Node) -> Node:
    offsets, factor = reshape(offsets, (offsets.size, 1)), cholesky(cov)
    standardised = solve_lower(factor, offsets)
    value = -0.5 * (total(ew.square(standardised)) + log_determinant(factor)) - offsets.size * ew.LOG_SQRT_2PI
    return make(GAUSSIAN_DENSITY, [cov, offsets, factor, standardised, value], ())
