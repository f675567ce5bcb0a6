"""The fill-reducing (minimum-degree) ordering of a sparse symmetric matrix, and the sparsity pattern of its factor."""

import heapq
from functools import cached_property
from typing import Any

import numpy as np

from bayesd.compiler.graph.node import Node, constant

_DENSE_SPEEDUP = 4  # contiguous updates run in vector lanes
_MIN_BORDER = 6


class Elimination:
    """The pattern of L in `L D L' = Q`, column by column in the order of elimination.

    A column holds its element of D, those of L below it, and last that of the right-hand side, as row `size`.
    The last columns are dense. Before them come `bordered` ones, whose rows are exactly those of the dense part.
    """

    def __init__(self, order: list[int], below: list[set[int]], dense: int, bordered: int = 0) -> None:
        size = self.size = len(order)
        self.rank = np.append(np.argsort(order), size)  # of each unknown in the order, and of the right-hand side
        counts = np.array([len(neighbours) for neighbours in below]) + 2
        self.starts = np.append(0, np.cumsum(counts))
        self.columns = np.repeat(np.arange(size), counts)
        rows = [row for unknown, neighbours in zip(order, below, strict=True) for row in (unknown, *neighbours, size)]
        self._keys = np.sort(self.columns * (size + 1) + self.rank[rows])
        self.rows = self._keys % (size + 1)
        self.first_dense, self.first_bordered = size - dense, size - dense - bordered

    def positions(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The storage positions of the entries at these rows and columns, which are given in elimination order."""
        return np.searchsorted(self._keys, np.minimum(rows, columns) * (self.size + 1) + np.maximum(rows, columns))

    @cached_property
    def table(self) -> Node:
        """The pattern as the compiled loops read it.

        It has the size, the first bordered and the first dense column, how many updates the sparse columns make, the
        columns' starts, the entries' rows, and the entry that each of those updates goes to.
        """
        entries = np.arange(self.starts[self.first_bordered])
        firsts = entries[(self.rows[entries] > self.columns[entries]) & (self.rows[entries] < self.size)]
        lengths = self.starts[self.columns[firsts] + 1] - firsts
        targets = self.positions(np.repeat(self.rows[firsts], lengths), self.rows[ranges(firsts, lengths)])
        return packed([self.size, self.first_bordered, self.first_dense, len(targets)], self.starts, self.rows, targets)


def packed(*parts: Any) -> Node:
    """Pack integers for a compiled loop: 32 bits each, stored in the bits of a row of doubles."""
    numbers = np.concatenate(parts)
    return constant(np.append(numbers, np.zeros(len(numbers) % 2)).astype(np.uint32).view(float)[None])


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The concatenated integer ranges with these starts and lengths."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


def _with_border(sparse: list[int], dense: list[int], below: list[set[int]], *, may_fill: bool) -> Elimination:
    """Pad with zeros the columns that touch much of the dense part, so that one matrix product serves them all.

    Every column that such a column updates joins the dense part.
    """
    updated: set[int] = set()
    bordered = []
    for unknown in sparse if may_fill and len(dense) >= _MIN_BORDER else ():
        if unknown in updated or len(below[unknown]) >= max(len(dense) / 3, _MIN_BORDER):
            bordered += [unknown] * (unknown not in updated)
            updated |= below[unknown]
    joining = [unknown for unknown in sparse if unknown in updated]
    if len(joining) > len(dense) / 2:
        bordered, joining = [], []
    moved, dense = {*bordered, *joining}, joining + dense
    sparse = [unknown for unknown in sparse if unknown not in moved]
    rows = [below[unknown] for unknown in sparse] + [set(dense)] * len(bordered)
    rows += [set(dense[at + 1 :]) for at in range(len(dense))]
    return Elimination(sparse + bordered + dense, rows, len(dense) * (len(dense) >= _MIN_BORDER), len(bordered))


def minimum_degree(
    size: int, rows: np.ndarray, columns: np.ndarray, max_work: float, *, may_fill: bool = False
) -> Elimination | None:
    """Order a matrix with these nonzeros so that its factor stays sparse; None if it needs over `max_work` updates."""
    neighbours: list[set[int]] = [set() for _ in range(size)]
    for pair in np.unique((rows * size + columns)[rows != columns]).tolist():
        row, column = divmod(pair, size)
        neighbours[row].add(column)
        neighbours[column].add(row)
    waiting = sorted((len(adjacent), unknown) for unknown, adjacent in enumerate(neighbours))
    order: list[int] = []
    is_done, work = [False] * size, 0.0
    while len(order) < size and work <= max_work:
        degree, unknown = heapq.heappop(waiting)
        adjacent = neighbours[unknown]
        if is_done[unknown] or degree != len(adjacent):
            continue
        if degree == size - len(order) - 1:  # all that is left is dense
            if work + degree**3 / 6 / _DENSE_SPEEDUP > max_work:
                return None
            return _with_border(order, [unknown, *sorted(adjacent)], neighbours, may_fill=may_fill)
        order.append(unknown)
        is_done[unknown], work = True, work + degree * (degree + 3) / 2
        for other in adjacent:
            neighbours[other] |= adjacent
            neighbours[other] -= {other, unknown}
            heapq.heappush(waiting, (len(neighbours[other]), other))
    return None
