"""A sparse symmetric system, factorised as L D L' and solved. Values are one row, laid out by an `Elimination`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import carray, uint64

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.bordered import factorise_full, factorise_full_adjoint
from bayesd.compiler.graph.elimination import Elimination
from bayesd.compiler.graph.kernels import Kernel
from bayesd.compiler.graph.layout import Index, concatenate, gather, reshape, scatter
from bayesd.compiler.graph.node import Node, make
from bayesd.execution.jit import compiled, compiled_in_place, inlined
from bayesd.execution.symbols import call_loop, loop_address

# Indices are unsigned, so that numba does not test for negative ones. A sparse column is walked until its last row is
# met, which stops the compiler from unrolling loops of two or three iterations at three times the cost.
_ONE = np.uint64(1)


@inlined
def _pattern(table: np.ndarray) -> tuple[Any, Any, Any, np.ndarray, np.ndarray, np.ndarray]:
    size = table[0]
    starts = table[4 : size + 5]
    return size, table[1], table[2], starts, table[size + 5 :], table[size + 5 + starts[size] :]


@compiled
def _factorise(out: np.ndarray, given: np.ndarray, table: np.ndarray) -> None:
    size, first_bordered, first_dense, starts, rows, targets = _pattern(table)
    for at in range(len(out)):
        out[at] = given[at]
    update = first = uint64(0)
    for _ in range(first_bordered):
        inverse, first = 1 / out[first], first + _ONE
        while rows[first] < size:
            share, second = out[first] * inverse, first - _ONE
            while second < first or rows[second] < size:
                second += _ONE
                out[targets[update]] -= share * out[second]
                update += _ONE
            out[first], first = share, first + _ONE
        out[first] *= inverse
        first += _ONE
    if first_dense < size:
        factorise_full(out, starts[first_bordered:], np.int64(size - first_dense))


@compiled
def _factorise_adjoint(out: np.ndarray, given: np.ndarray, table: np.ndarray) -> None:
    """`given` is the cotangent of the factor, and then the factor."""
    size, first_bordered, first_dense, starts, rows, targets = _pattern(table)
    factor = given[len(out) :]
    if first_dense < size:
        factorise_full_adjoint(out, given, factor, starts[first_bordered:], np.int64(size - first_dense))
    update = uint64(table[3])
    for column in range(first_bordered - 1, -1, -1):
        pivot, last = uint64(starts[column]), uint64(starts[column + 1]) - _ONE
        inverse, first = 1 / factor[pivot], last - _ONE
        out[last] = given[last] * inverse
        of_pivot = given[pivot] - out[last] * factor[last]
        while rows[first] > column:
            share, along, second, row = factor[first], 0.0, last, rows[first]
            while rows[second] > row:
                update -= _ONE
                pulled = out[targets[update]]
                along += pulled * factor[second]
                out[second] -= pulled * share
                second -= _ONE
            update -= _ONE
            direct, pulled = given[first] * inverse, out[targets[update]] * share
            out[first] = direct - along - 2 * pulled
            of_pivot += (along + pulled - direct) * share
            first -= _ONE
        out[pivot] = of_pivot


@compiled_in_place
def _solve_upper(out: np.ndarray, given: np.ndarray, table: np.ndarray) -> None:
    """Solve L' x = b, where `given` is b and then the factor."""
    size, first_bordered, first_dense, starts, rows, _ = _pattern(table)
    factor = given[size:]
    for full in range(size - 1, first_bordered - 1, -1):
        solved, shares, rest = out[max(full + 1, first_dense) : size], factor[starts[full] + 1 :], given[full]
        for step in range(len(solved)):
            rest -= shares[step] * solved[step]
        out[full] = rest
    for back in range(first_bordered):
        column = uint64(first_bordered - 1 - back)
        rest, at = given[column], starts[column] + _ONE
        while rows[at] < size:
            rest, at = rest - factor[at] * out[rows[at]], at + _ONE
        out[column] = rest


@compiled_in_place
def _solve_lower(out: np.ndarray, given: np.ndarray, table: np.ndarray) -> None:
    """Solve L x = b, where `given` is b and then the factor."""
    size, first_bordered, first_dense, starts, rows, _ = _pattern(table)
    factor = given[size:]
    for column in range(size):
        out[column] = given[column]
    for column in range(first_bordered):
        solved, at = out[column], starts[column] + _ONE
        while rows[at] < size:
            out[rows[at]] -= factor[at] * solved
            at += _ONE
    for full in range(first_bordered, size):
        later, shares, solved = out[max(full + 1, first_dense) : size], factor[starts[full] + 1 :], out[full]
        for step in range(len(later)):
            later[step] -= shares[step] * solved


def _factorise_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    _factorise(carray(out, k), carray(a, k), carray(b, n).view(np.uint32))


def _factorise_adjoint_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    _factorise_adjoint(carray(out, k // 2), carray(a, k), carray(b, n).view(np.uint32))


def _solve_upper_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    _solve_upper(carray(out, k), carray(a, k), carray(b, n).view(np.uint32))


def _solve_lower_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    _solve_lower(carray(out, k), carray(a, k), carray(b, n).view(np.uint32))


@compiled
def each_row(loop: int, results: np.ndarray, rows: np.ndarray, table: np.ndarray) -> None:
    for at in range(len(rows)):
        call_loop(loop, results[at].ctypes.data, rows[at].ctypes.data, table.ctypes.data, 1, rows.shape[1], len(table))


class TableKernel(Kernel):
    """A kernel whose second argument is a packed index table.

    NumPy has no such routine, so both engines run the compiled loop.
    """

    def __init__(
        self, name: str, loop: Callable[..., None], length: Callable[[int, int], int], *cotangent: Any
    ) -> None:
        """`length` computes the length of the result from the length of the argument and the size of the system."""
        super().__init__(name, tuple, np.empty, loop, (*cotangent, None), work=lambda m, k, n: k + 2 * n)
        self._length = length

    def __call__(self, *args: Node) -> Node:
        return make(self, args, (1, self._length(args[0].size, int(args[1].value[0].view(np.uint32)[0]))))

    def compute(self, node: Node, *values: np.ndarray) -> np.ndarray:
        results = np.empty((len(values[0]), node.size))
        each_row(loop_address(self.loop), results, np.array(values[0], order="C"), values[1][0])
        return results


def as_row(*nodes: Node) -> Node:
    joined = concatenate(nodes)
    return reshape(joined, (1, joined.size))


def _off_diagonal(table: Node) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The positions, the rows and the columns of the entries of L."""
    size, _, _, starts, rows, _ = _pattern.py_func(table.value[0].view(np.uint32).astype(np.int64))  # type: ignore[attr-defined]
    rows, columns = rows[: starts[-1]], np.repeat(np.arange(size), np.diff(starts))
    positions = np.flatnonzero((columns < rows) & (rows < size))
    return positions, rows[positions], columns[positions]


def _solve_upper_cotangent(g: Node, x: Node, given: Node, table: Node) -> Node:
    of_side = _lower(as_row(g, gather(given, np.arange(x.size, given.size))), table)
    positions, rows, columns = _off_diagonal(table)
    of_factor = -gather(x, rows) * gather(of_side, columns)
    return scatter([(of_side, Index(np.arange(x.size))), (of_factor, Index(x.size + positions))], given.shape)


def _factor_cotangent(g: Node, factor: Node, _entries: Node, table: Node) -> Node:
    return _factor_adjoint(as_row(g, factor), table)


_factor = TableKernel("sparse_factor", _factorise_loop, lambda given, size: given, _factor_cotangent)
_factor_adjoint = TableKernel("sparse_factor_adjoint", _factorise_adjoint_loop, lambda given, size: given // 2)
_upper = TableKernel("sparse_upper", _solve_upper_loop, lambda given, size: size, _solve_upper_cotangent)
_lower = TableKernel("sparse_lower", _solve_lower_loop, lambda given, size: size)


class SparseGaussian:
    """The density proportional to exp(h'x - x'Qx / 2), where `entries` holds Q and h. All is in elimination order."""

    def __init__(self, entries: Node, pattern: Elimination) -> None:
        self._pattern = pattern
        self._is_diagonal = len(pattern.rows) == 2 * pattern.size
        self._factor = entries if self._is_diagonal else _factor(as_row(entries), pattern.table)
        self._pivots, side = gather(self._factor, pattern.starts[:-1]), gather(self._factor, pattern.starts[1:] - 1)
        self._solved_side = side / self._pivots if self._is_diagonal else side
        self.log_volume = -0.5 * ew.log(self._pivots)

    def _solved(self, side: Node) -> Node:
        return (
            side if self._is_diagonal else reshape(_upper(as_row(side, self._factor), self._pattern.table), side.shape)
        )

    @property
    def mean(self) -> Node:
        return self._solved(self._solved_side)

    def value_at(self, standardised: Node) -> Node:
        return self._solved(self._solved_side + standardised / ew.sqrt(self._pivots))

    def scores_of(self, x: Node) -> Node:
        positions, rows, columns = _off_diagonal(self._pattern.table)
        if len(positions):
            x = x + scatter([(gather(self._factor, positions) * gather(x, rows), Index(columns))], x.shape)
        return (x - self._solved_side) * ew.sqrt(self._pivots)
