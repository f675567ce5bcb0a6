"""A fast path for residuals under a large known covariance.

With few parameters, the residuals of a smooth model all lie in a subspace of few dimensions, up to rounding. That is
found from trial points, and whitened once. Each evaluation checks that its own residuals lie there too.
"""

import numpy as np
from scipy import linalg

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.kernels import matmul, product
from bayesd.compiler.graph.layout import RESHAPE, reshape
from bayesd.compiler.graph.linear_algebra import solve_lower
from bayesd.compiler.graph.node import Node, constant, inputs_of
from bayesd.compiler.graph.program import Program
from bayesd.compiler.graph.reductions import TOTAL, total

_MIN_ROWS = 300
_ROWS_A_TRIAL = 4
_MAX_TRIALS = 160
_ROUNDING = 1e-14  # of a singular value, as a share of the largest
_MAX_ERROR = 1e-8  # of the whitened residuals, as a share of their length


def _unshaped(node: Node) -> Node:
    return _unshaped(node.args[0]) if node.op is RESHAPE else node


def whitened_residuals(node: Node) -> Node | None:
    """Give them if this is their sum of squares, and they are many."""
    if node.op is not TOTAL or (squares := _unshaped(node.args[0])).op is not ew.square or squares.size < _MIN_ROWS:
        return None
    white = _unshaped(squares.args[0])
    if white.op is solve_lower or white.op is product:
        matrix, residuals = white.args if white.op is solve_lower else white.args[::-1]
        if matrix.is_constant and matrix.shape == (white.size, white.size) and residuals.size == white.size:
            return white
    return None


def _basis(residuals: Node) -> np.ndarray | None:
    """Give orthonormal rows that span the residuals at trial points; None unless half of the points are enough."""
    inputs, rng = list(inputs_of(residuals)), np.random.default_rng(0)
    count = min(residuals.size // _ROWS_A_TRIAL, _MAX_TRIALS)
    (values,) = Program(inputs, [residuals]).batch(*(rng.normal(0, 1.5, (count, it.size)) for it in inputs))
    values = values / np.linalg.norm(values, axis=1, keepdims=True)
    if len(values := values[np.isfinite(values).all(axis=1)]) < count / 4:
        return None
    _, sizes, rows = np.linalg.svd(values, full_matrices=False)
    basis: np.ndarray = rows[sizes > _ROUNDING * sizes[0]]
    return basis if 2 * len(basis) <= len(values) else None


@np.errstate(all="ignore")
def in_subspace(white: Node) -> tuple[Node, Node] | None:
    """Give the sum of squares of the `whitened_residuals`, and whether it fails to be accurate."""
    is_solved = white.op is solve_lower
    matrix, residuals = white.args if is_solved else white.args[::-1]
    if not np.isfinite(matrix.value).all() or (basis := _basis(residuals := reshape(residuals, (white.size,)))) is None:
        return None
    whitening = linalg.lapack.dtrtri(np.tril(matrix.value), lower=True)[0] if is_solved else matrix.value.T
    coordinates = matmul(constant(basis), residuals)
    squares = total(ew.square(matmul(constant(np.linalg.qr(whitening @ basis.T, "r")), coordinates)))
    left_out = total(ew.square(residuals - matmul(coordinates, constant(basis))))
    # The product of two norms bounds the square of the most that whitening can stretch a vector.
    stretch = min(np.linalg.norm(whitening) ** 2, np.linalg.norm(whitening, 1) * np.linalg.norm(whitening, np.inf))
    return squares, left_out * float(stretch) > _MAX_ERROR**2 * (squares + 1)
