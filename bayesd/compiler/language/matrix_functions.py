"""The language's functions that make, rearrange and solve arrays."""

from dataclasses import replace

import numpy as np

from bayesd.compiler.distributions.structured import COVARIANCE
from bayesd.compiler.distributions.supports import violation
from bayesd.compiler.graph import linear_algebra
from bayesd.compiler.graph.layout import broadcast_to, reshape, transpose
from bayesd.compiler.language.functions import function
from bayesd.compiler.language.rows import RowRule
from bayesd.compiler.language.scope import Scope
from bayesd.compiler.language.values import Value
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError


def _filled(scope: Scope, value: float, sizes: tuple[Value | None, ...]) -> Value:
    axes = tuple(scope.axis_of_size(size, "A size") for size in sizes if size)
    return Value(broadcast_to(value, tuple(axis.size for axis in axes)), axes)


@function("transpose(x)", "Rows as columns.", RowRule.EACH)
def _transpose(_scope: Scope, x: Value) -> Value:
    exact = None if x.exact is None else x.exact.T
    return Value(transpose(x.node), x.axes[::-1], is_condition=x.is_condition, exact=exact)


@function("diag(x)", "The diagonal of a matrix, or the diagonal matrix of a vector.", RowRule.EACH)
def _diag(_scope: Scope, x: Value) -> Value:
    if not x.shape:
        raise InputError("`diag` needs a vector or a matrix. For a multiple of the identity, write `s * eye(n)`.")
    if len(x.shape) == 1:
        return Value(linear_algebra.diagonal_matrix(x.node), x.axes * 2)
    return Value(linear_algebra.diagonal_of(x.node), (min(x.axes, key=lambda axis: axis.size),))


@function("eye(n)", "The identity matrix.", RowRule.EACH)
def _eye(scope: Scope, n: Value) -> Value:
    axis = scope.axis_of_size(n, "A size")
    return Value(linear_algebra.identity(axis.size), (axis, axis))


@function("zeros(n, columns?)", "A vector of zeros, or a matrix.", RowRule.EACH)
def _zeros(scope: Scope, *sizes: Value | None) -> Value:
    return _filled(scope, 0, sizes)


@function("ones(n, columns?)", "A vector of ones, or a matrix.", RowRule.EACH)
def _ones(scope: Scope, *sizes: Value | None) -> Value:
    return _filled(scope, 1, sizes)


@function("cholesky(A)", "The lower-triangular L with L @ transpose(L) equal to A.", RowRule.MIXES)
def _cholesky(_scope: Scope, matrix: Value) -> Value:
    if violation(COVARIANCE, matrix.node):
        raise InputError(f"`cholesky` needs {COVARIANCE.describe()}; this one, of shape {matrix.shape}, is not.")
    return Value(linear_algebra.cholesky(matrix.node), matrix.axes)


@function("solve(A, b)", "The x with A @ x equal to b, a vector or a matrix.", RowRule.MIXES)
def _solve(scope: Scope, matrix: Value, side: Value) -> Value:
    if not side.shape or matrix.shape != side.shape[:1] * 2:
        raise InputError(
            f"`solve` needs a square matrix and a right side with as many rows, not {matrix.shape} and {side.shape}."
        )
    scope.alignment.align([matrix.axes[0], side.axes[0]])
    a, size = matrix.node, side.shape[0]
    solution = linear_algebra.solve(a, reshape(side.node, (size, side.node.size // size)))
    if a.is_constant and not (np.isfinite(a.value).all() and np.linalg.slogdet(a.value).sign):
        raise InputError("The matrix of `solve` is singular or not finite. Remove a row that repeats others.")
    return Value(reshape(solution, side.shape), matrix.axes[1:] + side.axes[1:])


@function(
    "per(group, u)",
    "The column `u`, which is constant within each group, as an array labelled by `group`.",
    RowRule.GROUPS,
)
def _per(scope: Scope, group: Value, column: Value) -> Value:
    groups, values = group.known("`group` of `per`"), column.labels("The column of `per`")
    if groups.ndim != 1 or values.shape[:1] != groups.shape:
        raise InputError(f"`per` needs two columns of one length, not the shapes {groups.shape} and {values.shape}.")
    labels, codes = scope.labels_in(group, "`group` of `per`")
    scope.alignment.align([group.axes[0], column.axes[0]])
    firsts = np.unique(codes, return_index=True)[1]
    differs = (values != values[firsts][codes]).reshape(len(codes), -1).any(axis=1)
    if differs.any():
        row = int(np.argmax(differs))
        raise InputError(
            f"`{column.column or 'u'}` is not constant within the group {labels[codes[row]]!r}: rows "
            f"{firsts[codes[row]]} and {row} (counting from 0) differ. Correct them, or use the column row by row."
        )
    return replace(column.taken(firsts), axes=(Axis(len(labels), group.column or "label", labels), *column.axes[1:]))
