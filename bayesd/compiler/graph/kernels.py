"""Operations on whole matrices. Each is one record: shape, NumPy value, derivative and a compiled loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import carray

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import concatenate, reshape, select, transpose
from bayesd.compiler.graph.node import Node, Operation, Shape, constant, make
from bayesd.core.errors import InputError

KERNELS: list[Kernel] = []


@dataclass(eq=False)
class Kernel(Operation):
    """An operation on one or two matrices.

    `numpy` takes them as `(batch, rows, columns)`. `loop(out, a, b, m, k, n)` is compiled by numba and gets
    pointers: `a` is m by k, and `b` has n columns. `cotangents` has a function of `(cotangent, result, *arguments)`
    for each argument, or None where the derivative is zero. The forward derivative is derived from them.
    """

    name: str
    shape: Callable[..., Shape]
    numpy: Callable[..., np.ndarray]
    loop: Callable[..., None]
    cotangents: tuple[Callable[..., Node] | None, ...]
    work: Callable[[int, int, int], int] = lambda m, k, n: m * k
    simplify: Callable[..., Node | None] | None = None

    def __post_init__(self) -> None:
        KERNELS.append(self)

    def __call__(self, *args: Node) -> Node:
        simpler = self.simplify(*args) if self.simplify else None
        return simpler or make(self, args, self.shape(*(arg.shape for arg in args)))

    def compute(self, node: Node, *values: np.ndarray) -> np.ndarray:
        result = self.numpy(*(value.reshape(-1, *arg.shape) for value, arg in zip(values, node.args, strict=True)))
        return result.reshape(-1, node.size)

    def pull_back(self, node: Node, cotangent: Node, position: int) -> Node | None:
        rule = self.cotangents[position]
        return rule(cotangent, node, *node.args) if rule else None

    def vmap(self, node: Node, args: Sequence[Node], count: int) -> Node:
        def at(row: int) -> Node:
            pairs = zip(args, node.args, strict=True)
            return self(*(reshape(select(rows, row) if rows.shape[0] > 1 else rows, arg.shape) for rows, arg in pairs))

        return reshape(concatenate([at(row) for row in range(count)]), (count, node.size))

    def emit(self, node: Node, code: Any) -> None:
        code.call(self.loop, node, dimensions(node.args))

    def rebuild(self, node: Node, args: Sequence[Node]) -> Node:
        return self(*args)

    def cost(self, args: Sequence[Node], shape: Shape) -> int:
        return self.work(*dimensions(args))


def dimensions(args: Sequence[Node]) -> tuple[int, int, int]:
    rows, columns = args[0].shape
    return rows, columns, args[-1].shape[1]


def _product_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    if m * k * n > 400:
        if n == 1:
            np.dot(carray(a, (m, k)), carray(b, k), carray(out, m))
        elif m == 1:
            np.dot(carray(a, k), carray(b, (k, n)), carray(out, n))
        else:
            np.dot(carray(a, (m, k)), carray(b, (k, n)), carray(out, (m, n)))
        return
    for row in range(m):
        for column in range(n):
            entry = 0.0
            for inner in range(k):
                entry += a[row * k + inner] * b[inner * n + column]
            out[row * n + column] = entry


def _numpy_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Where one operand is the same for the whole batch, a single large product is used."""
    if len(b) == 1:
        return np.dot(a.reshape(-1, a.shape[2]), b[0])
    if len(a) == 1 and b.shape[2] == 1:
        return np.dot(b[:, :, 0], a[0].T)
    return np.matmul(a, b)


product: Kernel = Kernel(
    "product",
    lambda a, b: (a[0], b[1]),
    _numpy_product,
    _product_loop,
    # The second is written so that a large data matrix is never transposed.
    (lambda g, y, a, b: product(g, transpose(b)), lambda g, y, a, b: transpose(product(transpose(g), a))),
    work=lambda m, k, n: m * k * n,
)


def matmul(a: Node, b: Node) -> Node:
    """NumPy's `@`."""
    if not a.shape or not b.shape or a.shape[-1] != b.shape[0]:
        raise InputError(
            f"`@` cannot multiply the shapes {a.shape} and {b.shape}: the last length of the first must be the first "
            "length of the second. For a product element by element, use `*`."
        )
    inner = b.shape[0]
    result = product(reshape(a, (a.size // inner, inner)), reshape(b, (inner, b.size // inner)))
    return reshape(result, a.shape[:-1] + b.shape[1:])


def _max_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    for row in range(m):
        largest = -math.inf
        for at in range(row * k, row * k + k):
            if a[at] > largest or math.isnan(a[at]):
                largest = a[at]
        out[row] = largest


def _max_cotangent(g: Node, y: Node, a: Node) -> Node:
    is_largest = ew.equal(a, y)
    return is_largest * (g / product(is_largest, constant(np.ones((a.shape[1], 1)))))


row_max = Kernel("row_max", lambda a: (a[0], 1), lambda a: a.max(axis=2), _max_loop, (_max_cotangent,))


def _cumsum_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    for row in range(m):
        running = 0.0
        for at in range(row * k, row * k + k):
            running += a[at]
            out[at] = running


def _reversed(rows: Node) -> Node:
    return select(rows, np.s_[:, ::-1])


row_cumsum: Kernel = Kernel(
    "row_cumsum",
    lambda a: a,
    lambda a: a.cumsum(axis=2),
    _cumsum_loop,
    (lambda g, y, a: _reversed(row_cumsum(_reversed(g))),),
)
