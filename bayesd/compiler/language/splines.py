"""B-splines, and penalised splines of one or two columns."""

import math
from collections.abc import Sequence
from functools import cache, reduce

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.budget import charge
from bayesd.compiler.graph.kernels import matmul
from bayesd.compiler.graph.layout import Index, gather, reshape, scatter, select
from bayesd.compiler.graph.node import Node, constant
from bayesd.compiler.language import syntax
from bayesd.compiler.language.functions import function
from bayesd.compiler.language.rows import RowRule
from bayesd.compiler.language.scope import Scope
from bayesd.compiler.language.smooth_inputs import SmoothInputs
from bayesd.compiler.language.values import Value, plain
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError
from bayesd.core.schema import WarningCode

CUBIC = 3
_MAX_DEGREE = 10
_LINE = 2  # the dimension of the weights that second differences do not penalise


def sparse_basis(shares: np.ndarray, columns: int, degree: int = CUBIC) -> sparse.csr_array:
    """Give B-splines on even knots, at places from 0 to 1."""
    return BSpline.design_matrix(shares * (columns - degree), np.arange(-degree, columns + 1.0), degree)


def _basis(scope: Scope, x: Node, ends: np.ndarray, columns: int, degree: int = CUBIC) -> Node:
    """Beyond the `ends` of the fitted range, the splines go on in straight lines."""
    (low, high), last = ends, columns - degree
    charge((x.size + columns, columns))
    steps = reshape((x - low) / (high - low) * last, (x.size, 1))
    inside = ew.minimum(ew.maximum(steps, 0), last)
    is_beyond = ew.absolute(steps - inside) > 1e-9
    if x.is_constant:
        basis = constant(sparse_basis(inside.value[:, 0] / last, columns, degree).toarray())
        if not is_beyond.value.any():
            return basis
        message = (
            f"A spline was fitted from {low:.6g} to {high:.6g}. Beyond that it goes on in a straight line, of which "
            "the data say nothing. Predict within that range, or fit a `gp`, whose band widens outside it."
        )
        scope.row_warnings[message] = WarningCode.EXTRAPOLATED
    else:  # on even knots, each B-spline is a sum of truncated powers of the distance from its middle
        scope.trace.beyond_splines.append(is_beyond)
        reach = (degree + 1) / 2 - ew.absolute(inside - (np.arange(columns) - (degree - 1) / 2))
        weights = [(-1) ** at * math.comb(degree + 1, at) / math.factorial(degree) for at in range(degree // 2 + 1)]
        basis = sum((weight * ew.maximum(reach - at, 0) ** degree for at, weight in enumerate(weights)), constant(0))
    if not degree:
        return basis
    slopes = BSpline(np.arange(-degree, columns + 1.0), np.eye(columns), degree)([0, last], nu=1)
    return basis + (steps - inside) * ew.where(steps < 0, slopes[0], slopes[1])


@function(
    "bspline(x, df, degree?)",
    "`df` columns of B-splines (cubic by default) that sum to 1, on even knots over the fitted range of `x`.",
    RowRule.EACH,
    takes_syntax=True,
)
def _bspline(scope: Scope, written: syntax.Expression, df: syntax.Expression, order: syntax.Expression | None) -> Value:
    inputs, columns = SmoothInputs(scope, "bspline", [written]), scope.evaluate(df).whole_number("`df`")
    degree = scope.evaluate(order).whole_number("`degree`") if order else CUBIC
    if not 0 <= degree < min(columns, _MAX_DEGREE + 1):
        raise InputError(f"`bspline` needs a `degree` from 0 to {_MAX_DEGREE}, and a `df` above it.")
    (x,) = inputs.columns
    if not degree and not x.is_constant:
        raise InputError("`bspline` of degree 0 jumps, so its `x` must be known. Use a higher `degree`.")
    ends = scope.learned(written, lambda: plain(inputs.ranges()[0])).node.value
    return Value(_basis(scope, x, ends, columns, degree), (inputs.rows, Axis(columns)))


@cache
def _penalty_modes(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the eigenvalues and eigenvectors of the sum of squared second differences.

    The first two vectors are a constant, and a line that rises by 1 over the fitted range.
    """
    differences = np.diff(np.eye(size), 2, axis=0)
    values, vectors = np.linalg.eigh(differences.T @ differences)
    vectors *= np.sign(vectors[0])  # stored draws must meet the same signs under any linear algebra library
    values[:_LINE], vectors[:, 0], vectors[:, 1] = 0, 1, (np.arange(size) - (size - 1) / 2) / (size - CUBIC)
    return values, vectors


def _row_products(bases: Sequence[Node]) -> Node:
    """Multiply each column of one basis with each of the other."""

    def crossed(left: Node, right: Node) -> Node:
        first, second = np.divmod(np.arange(left.shape[1] * right.shape[1]), right.shape[1])
        if left.is_constant and right.is_constant:
            return constant((left.value[:, :, None] * right.value[:, None]).reshape(left.shape[0], -1))
        return select(left, np.s_[:, first]) * select(right, np.s_[:, second])

    return reduce(crossed, bases)


def _coefficients(size: int, dimensions: int, linear: Node, sds: Node, scores: Node) -> Node:
    """Give the coefficient of each product of modes but the constant one."""
    penalties, vectors = _penalty_modes(size)
    modes = np.indices((size,) * dimensions).reshape(dimensions, -1)[:, 1:]
    is_linear = (modes < _LINE).all(axis=0)
    bending = modes[:, ~is_linear]
    squared_lengths = np.square(vectors).sum(axis=0)[bending].prod(axis=0)
    precisions = sum(
        (penalties[mode] * squared_lengths / ew.square(gather(sds, at)) for at, mode in enumerate(bending)), constant(0)
    )
    parts = [(linear, np.flatnonzero(is_linear)), (scores / ew.sqrt(precisions), np.flatnonzero(~is_linear))]
    return scatter([(reshape(node, places.shape), Index(places)) for node, places in parts], is_linear.shape)


@function(
    "pspline(x, linear, sd, scores)",
    "A penalised cubic spline of a column, or of two as in `[x, z]`, with a mean of zero over the fitted rows. It is a "
    "line that rises by `linear` over their range, and bends by k - 2 standard normal `scores`: the second differences "
    "of its k weights have the standard deviation `sd`. Two columns take two `sd`, k^2 - 4 `scores`, and three "
    "`linear`: for z, x and their product.",
    RowRule.EACH,
    takes_syntax=True,
)
def _pspline(scope: Scope, written: syntax.Expression, *arguments: syntax.Expression) -> Value:
    inputs = SmoothInputs(scope, "pspline", written.children() if isinstance(written, syntax.Array) else [written])
    linear, sds, scores = (scope.evaluate(argument).node for argument in arguments)
    dimensions = len(inputs.columns)
    size = round((scores.size + _LINE**dimensions) ** (1 / dimensions))
    wanted = (_LINE**dimensions - 1, dimensions, size**dimensions - _LINE**dimensions)
    if dimensions > 2 or size <= CUBIC or (linear.size, sds.size, scores.size) != wanted:
        raise InputError(
            "`pspline` of one column takes one `linear`, one `sd` and k - 2 `scores`, for a k from 4. Of two columns "
            "it takes three, two and k^2 - 4."
        )
    modes = constant(_penalty_modes(size)[1])

    def design(places: Sequence[Node], ranges: np.ndarray) -> Node:
        bases = [matmul(_basis(scope, x, ends, size), modes) for x, ends in zip(places, ranges, strict=True)]
        return _row_products(bases)

    def ranges_and_means() -> Value:
        ranges, known = inputs.ranges(), inputs.known_values()
        bases = [sparse_basis((x - low) / (high - low), size) for x, (low, high) in zip(known, ranges, strict=True)]
        sums = modes.value.T @ (bases[0].T @ (bases[1] @ modes.value if dimensions == 2 else np.ones(len(known[0]))))
        return plain(np.append(ranges, sums / len(known[0])))

    ranges, means = np.split(scope.learned(written, ranges_and_means).node.value, [2 * dimensions])
    coefficients = scatter(
        [(_coefficients(size, dimensions, linear, sds, scores), Index(np.arange(1, size**dimensions)))], means.shape
    )
    return inputs.curve(lambda places: design(places, ranges.reshape(-1, 2)) - means, coefficients)
