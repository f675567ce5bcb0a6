"""Matrix factorisations and linear solves. Where one fails the result is NaN, so that a sampler rejects the point."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import carray
from scipy.linalg import lapack

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.budget import charge
from bayesd.compiler.graph.kernels import Kernel, product
from bayesd.compiler.graph.layout import Index, gather, scatter, transpose
from bayesd.compiler.graph.node import Node, constant
from bayesd.compiler.graph.reductions import total
from bayesd.execution.lapack import factorise, invert, solve_triangular

_MIN_FOR_LAPACK = 32


def identity(size: int) -> Node:
    charge((size, size))
    # A strided view, which takes no memory until it is used. The size limits are checked at that point.
    return constant(np.lib.stride_tricks.sliding_window_view(np.eye(1, 2 * size - 1, size - 1)[0], size)[::-1])


def diagonal_of(matrix: Node) -> Node:
    return gather(matrix, np.arange(min(matrix.shape)) * (matrix.shape[1] + 1))


def diagonal_matrix(vector: Node) -> Node:
    size = vector.size
    charge((size, size))
    return scatter([(vector, Index(np.arange(size) * (size + 1)))], (size, size))


def lower_part(matrix: Node, diagonal: float = 1.0) -> Node:
    """The lower triangle, with its diagonal scaled."""
    size = matrix.shape[0]
    return ew.multiply_no_nan(np.tri(size, k=-1) + diagonal * np.eye(size), matrix)


def log_determinant(factor: Node) -> Node:
    """The log determinant of the matrix that has this Cholesky factor."""
    return 2 * total(ew.log(diagonal_of(factor)))


def _one_by_one(routine: Callable[..., tuple[Any, ...]], *batches: np.ndarray) -> np.ndarray:
    """Apply a LAPACK routine to each matrix of a batch. Its last two return values are the result and the status."""
    count = max(map(len, batches))
    results = np.empty((count, *batches[-1].shape[1:]))
    for at in range(count):
        *_, result, status = routine(*(batch[at % len(batch)] for batch in batches))
        results[at] = np.nan if status else result
    return results


def _numpy_cholesky(a: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return _one_by_one(lambda matrix: lapack.dpotrf(matrix, lower=True), a)


def _cholesky_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    factor, matrix = carray(out, (m, m)), carray(a, (m, m))
    if m >= _MIN_FOR_LAPACK:
        for row in range(m):
            for column in range(m):
                factor[row, column] = matrix[row, column] if column <= row else 0.0
        if not factorise(factor):
            factor[:] = math.nan
        return
    for row in range(m):
        for column in range(row + 1):
            rest = matrix[row, column]
            for inner in range(column):
                rest -= factor[row, inner] * factor[column, inner]
            if column < row:
                factor[row, column], factor[column, row] = rest / factor[column, column], 0.0
            elif rest > 0:
                factor[row, row] = math.sqrt(rest)
            else:
                factor[:] = math.nan
                return


def _cholesky_cotangent(g: Node, factor: Node, a: Node) -> Node:
    inner = lower_part(product(transpose(factor), lower_part(g)), 0.5)
    whole = solve_transposed(factor, transpose(solve_transposed(factor, inner)))
    return lower_part(whole + transpose(whole), 0.5)


# Reads only the lower triangle.
cholesky = Kernel(
    "cholesky",
    lambda a: a,
    _numpy_cholesky,
    _cholesky_loop,
    (_cholesky_cotangent,),
    work=lambda m, k, n: m**3 // 3 + 1,
    simplify=lambda a: a.args[0] if a.op in (gram, unit_gram) else None,
)


def _gram_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    for row in range(m):
        for column in range(row + 1):
            entry = 0.0
            for inner in range(column + 1):
                entry += a[row * m + inner] * a[column * m + inner]
            out[row * m + column] = out[column * m + row] = entry


def _unit_gram_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    for row in range(m):
        out[row * m + row] = 1.0
        for column in range(row):
            entry = 0.0
            for inner in range(column + 1):
                entry += a[row * m + inner] * a[column * m + inner]
            out[row * m + column] = out[column * m + row] = entry


def _numpy_gram(a: np.ndarray) -> np.ndarray:
    return a @ a.swapaxes(1, 2)


# L L' for a Cholesky factor L, from which `cholesky` recovers L directly. `unit_gram` has a diagonal of exactly one.
gram: Kernel = Kernel(
    "gram",
    lambda a: a,
    _numpy_gram,
    _gram_loop,
    (lambda g, y, a: product(g + transpose(g), a),),
    work=lambda m, k, n: m**3,
)
unit_gram: Kernel = Kernel(
    "unit_gram",
    lambda a: a,
    lambda a: np.where(np.eye(a.shape[1]), 1.0, _numpy_gram(a)),
    _unit_gram_loop,
    (lambda g, y, a: product((g + transpose(g)) * (1 - np.eye(a.shape[0])), a),),
    work=lambda m, k, n: m**3,
)


def _numpy_triangular(factors: np.ndarray, sides: np.ndarray, *, is_transposed: bool) -> np.ndarray:
    def routine(factor: np.ndarray, side: np.ndarray) -> Any:
        return lapack.dtrtrs(factor.T, side, lower=False, trans=not is_transposed)

    count, size, _ = sides.shape
    if len(factors) == 1:
        together = _one_by_one(routine, factors, sides.swapaxes(0, 1).reshape(1, size, -1))
        return together.reshape(size, count, -1).swapaxes(0, 1)
    if len(factors) < 4 * size:
        return _one_by_one(routine, factors, sides)
    result = np.zeros((len(factors), *sides.shape[1:]))
    triangles = np.tril(factors).swapaxes(1, 2) if is_transposed else np.tril(factors)
    for row in range(size)[:: -1 if is_transposed else 1]:
        result[:, row] = (sides[:, row] - (triangles[:, row, None] @ result)[:, 0]) / triangles[:, row, row, None]
    return result


def _solve_lower_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    result, factor, side = carray(out, (m, n)), carray(a, (m, m)), carray(b, (m, n))
    if min(m, n) >= _MIN_FOR_LAPACK:
        for at in range(m * n):
            out[at] = b[at]
        solve_triangular(factor, result, False)
        return
    for row in range(m):
        if n == 1:
            rest = b[row]
            for inner in range(row):
                rest -= factor[row, inner] * out[inner]
            out[row] = rest / factor[row, row]
            continue
        for column in range(n):
            result[row, column] = side[row, column]
        for inner in range(row):
            weight = factor[row, inner]
            for column in range(n):
                result[row, column] -= weight * result[inner, column]
        scale = 1 / factor[row, row]
        for column in range(n):
            result[row, column] *= scale


def _solve_transposed_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    result, factor = carray(out, (m, n)), carray(a, (m, m))
    for at in range(m * n):
        out[at] = b[at]
    if min(m, n) >= _MIN_FOR_LAPACK:
        solve_triangular(factor, result, True)
        return
    for row in range(m - 1, -1, -1):
        scale = 1 / factor[row, row]
        for column in range(n):
            result[row, column] *= scale
        if n == 1:
            solved = out[row]
            for inner in range(row):
                out[inner] -= factor[row, inner] * solved
            continue
        for inner in range(row):
            weight = factor[row, inner]
            for column in range(n):
                result[inner, column] -= weight * result[row, column]


# For a lower-triangular L: the solutions of L x = b and of L' x = b.
solve_lower: Kernel = Kernel(
    "solve_lower",
    lambda a, b: b,
    lambda a, b: _numpy_triangular(a, b, is_transposed=False),
    _solve_lower_loop,
    (
        lambda g, x, a, b: -lower_part(product(solve_transposed(a, g), transpose(x))),
        lambda g, x, a, b: solve_transposed(a, g),
    ),
    work=lambda m, k, n: m * m * n,
)
solve_transposed: Kernel = Kernel(
    "solve_transposed",
    lambda a, b: b,
    lambda a, b: _numpy_triangular(a, b, is_transposed=True),
    _solve_transposed_loop,
    (lambda g, x, a, b: -lower_part(product(x, transpose(solve_lower(a, g)))), lambda g, x, a, b: solve_lower(a, g)),
    work=lambda m, k, n: m * m * n,
)


def _numpy_inverse(factors: np.ndarray) -> np.ndarray:
    lower = _one_by_one(lambda factor: lapack.dpotri(factor, lower=True), factors)
    return np.tril(lower) + np.tril(lower, -1).swapaxes(1, 2)


def _inverse_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    result = carray(out, (m, m))
    for at in range(m * m):
        out[at] = a[at]
    if not invert(result):
        result[:] = math.nan
    for start in range(0, m, 16):  # in strips, which stay in the cache
        for row in range(start, m):
            for column in range(start, min(start + 16, row)):
                result[column, row] = result[row, column]


# The inverse of the matrix that has this Cholesky factor.
inverse_of_factored: Kernel = Kernel(
    "inverse_of_factored",
    lambda a: a,
    _numpy_inverse,
    _inverse_loop,
    (lambda g, y, a: -lower_part(product(y, product(g + transpose(g), product(y, a)))),),
    work=lambda m, k, n: 2 * m**3 // 3 + 1,
)


def _numpy_solve(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        return _one_by_one(lapack.dgesv, a, b)


def _solve_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    """Gaussian elimination with partial pivoting."""
    matrix, result = carray(a, (m, m)).copy(), carray(out, (m, n))
    for at in range(m * n):
        out[at] = b[at]
    for step in range(m):
        pivot = step
        for row in range(step + 1, m):
            if abs(matrix[row, step]) > abs(matrix[pivot, step]):
                pivot = row
        if matrix[pivot, step] == 0:
            result[:] = math.nan
            return
        for column in range(m):
            matrix[step, column], matrix[pivot, column] = matrix[pivot, column], matrix[step, column]
        for column in range(n):
            result[step, column], result[pivot, column] = result[pivot, column], result[step, column]
        for row in range(step + 1, m):
            weight = matrix[row, step] / matrix[step, step]
            for column in range(step, m):
                matrix[row, column] -= weight * matrix[step, column]
            for column in range(n):
                result[row, column] -= weight * result[step, column]
    for step in range(m - 1, -1, -1):
        for column in range(n):
            result[step, column] /= matrix[step, step]
        for row in range(step):
            for column in range(n):
                result[row, column] -= matrix[row, step] * result[step, column]


def _solve_with_known_matrix(a: Node, b: Node) -> Node | None:
    """A matrix of data is factorised once."""
    if not a.is_constant or b.is_constant:
        return None
    charge(a.shape, a.shape[0] ** 3)
    orthogonal, upper = np.linalg.qr(a.value)
    return solve_transposed(constant(upper.T), product(constant(orthogonal.T), b))


solve: Kernel = Kernel(
    "solve",
    lambda a, b: b,
    _numpy_solve,
    _solve_loop,
    (lambda g, x, a, b: -product(solve(transpose(a), g), transpose(x)), lambda g, x, a, b: solve(transpose(a), g)),
    work=lambda m, k, n: m * m * (m + n),
    simplify=_solve_with_known_matrix,
)
