"""Lagged rows, and linear recurrences: each element is a known term plus multiples of earlier elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import carray

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.elimination import packed
from bayesd.compiler.graph.kernels import row_cumsum
from bayesd.compiler.graph.layout import Index, broadcast_to, gather, positions_of, repeated_scalar, reshape, scatter
from bayesd.compiler.graph.node import Node, Operand
from bayesd.compiler.graph.sparse import TableKernel, as_row

Slopes = Sequence[Sequence[Node | None]]  # derivatives of each column by each lagged column; None means zero


def shifted(x: Node, above: np.ndarray, first: Operand = 0) -> Node:
    """Row i of the result is row `above[i]` of `x`, or row i of `first` where `above[i]` is negative."""
    places, has_previous, first = positions_of(x.shape), above >= 0, broadcast_to(first, x.shape)
    if not has_previous.any():
        return first
    parts = [(gather(x, places[above[has_previous]]), Index(places[has_previous]))]
    if not has_previous.all() and not (repeated_scalar(first) or first).equals(0):
        parts.append((gather(first, places[~has_previous]), Index(places[~has_previous])))
    return scatter(parts, x.shape)


def picked(x: Node, positions: np.ndarray, otherwise: Node) -> Node:
    """Give the elements of `x` at these positions, and those of `otherwise` where a position is negative."""
    return ew.where(positions >= 0, gather(x, positions.clip(0)), otherwise)


def _recurrence_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    """The table has the size, the count of links, and then each link's target, source and slope, in their order."""
    table = carray(b, n).view(np.uint32)
    size, latest, value = table[0], table[0], 0.0
    for at in range(size):
        out[at] = a[at]
    for link in range(table[1]):
        target, source = table[2 + 3 * link], table[3 + 3 * link]
        slope = a[size + table[4 + 3 * link]]
        if source == latest and slope != 0:  # the usual link then waits only for one multiply-add, in a register
            value = out[target] + slope * value
        else:
            value = out[target] + (0.0 if slope == 0 else slope * out[source])
        out[target], latest = value, target


def _table(size: int, links: np.ndarray) -> Node:
    return packed([size, len(links)], links.ravel())


def _transposed(links: np.ndarray) -> np.ndarray:
    return links[::-1, [1, 0, 2]]


def _cotangent(g: Node, x: Node, given: Node, table: Node) -> Node:
    numbers = table.value[0].view(np.uint32)
    links = numbers[2 : 2 + 3 * int(numbers[1])].reshape(-1, 3)
    of_terms = recurrence(as_row(g, gather(given, np.arange(x.size, given.size))), _table(x.size, _transposed(links)))
    targets, sources, _ = links[np.argsort(links[:, 2])].T
    return as_row(of_terms, ew.multiply_no_nan(gather(of_terms, targets), gather(x, sources)))


recurrence = TableKernel("recurrence", _recurrence_loop, lambda given, size: size, _cotangent)


def solve_links(terms: Node, slopes: Node, targets: np.ndarray, sources: np.ndarray) -> Node:
    """Start from `terms`, and add each slope times its source element to its target element, in their order."""
    links = np.column_stack([targets, sources, np.arange(len(targets))])
    return reshape(recurrence(as_row(terms, slopes), _table(terms.size, links)), terms.shape)


def columns_of(joined: Node, rows: int) -> list[Node]:
    """Split an array into the columns that are concatenated in it."""
    return [gather(joined, np.arange(start, start + rows)) for start in range(0, joined.size, rows)]


def solve_recurrence(
    terms: Sequence[Node], slopes: Slopes, above: np.ndarray, origins: np.ndarray, *, is_transposed: bool = False
) -> Node:
    """Solve `x[j][i] = terms[j][i] + sum(slopes[j][k][i] * x[origins[k]][above[k, i]])`, giving columns end to end."""
    count, rows = above.shape
    known, entries, pairs = as_row(*(broadcast_to(term, (rows,)) for term in terms)), [], []
    for j, k in np.ndindex(len(terms), count):
        if (slope := slopes[j][k]) and len(lagged := np.flatnonzero(above[k] >= 0)):
            entries.append(gather(broadcast_to(slope, (rows,)), lagged))
            pairs.append(np.column_stack([j * rows + lagged, origins[k] * rows + above[k, lagged]]))
    if not entries:
        return reshape(known, (known.size,))
    is_running_sum = count == 1 and entries[0].is_constant and (entries[0].value == 1).all()
    if is_running_sum and not is_transposed and np.array_equal(above[0], np.arange(rows) - 1):
        return reshape(row_cumsum(known), (rows,))  # in this form the sampler recognises a random walk
    links = np.vstack(pairs)
    links = np.column_stack([links, np.arange(len(links))])[np.argsort(links[:, 0] % rows, kind="stable")]
    table = _table(known.size, _transposed(links) if is_transposed else links)
    return reshape(recurrence(as_row(known, *entries), table), (known.size,))
