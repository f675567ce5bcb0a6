"""A graph that treats each row by itself, as a graph of one row."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayesd.compiler.graph.elementwise import Elementwise
from bayesd.compiler.graph.kernels import Kernel
from bayesd.compiler.graph.layout import (
    FILL,
    GATHER,
    RESHAPE,
    SCATTER,
    Index,
    broadcast_to,
    concatenate,
    gather,
    repeated_scalar,
    reshape,
    scatter,
)
from bayesd.compiler.graph.node import Node, placeholder, toposort
from bayesd.compiler.graph.reductions import TOTAL, total
from bayesd.core.errors import InputError

_ON_EACH_ROW = ("product", "row_max", "row_cumsum")
_ON_EACH_ELEMENT = ("segment", "take")


class MixesRows(InputError):
    def __init__(self) -> None:
        super().__init__(
            "A value that is computed row by row is here summed, indexed or otherwise taken across its rows, so a row "
            "could depend on later ones. Reach earlier rows with `prev` alone, and take summaries of data only."
        )


class OneRow:
    """`moving` gives the one-row form, flat, of some nodes with `rows` rows. What does not use them is `given`."""

    def __init__(self, moving: Mapping[Node, Node], rows: int) -> None:
        self.rows = rows
        self._moving = dict(moving)
        self._still: set[Node] = set()
        self._stacks: set[Node] = set()  # columns one after another, as `[a, b]` is, whose transpose has the rows
        # A placeholder for each number of a row; the key also says whether all rows share those numbers.
        self.given: dict[tuple[Node, bool], list[Node]] = {}

    def moves(self, output: Node) -> bool:
        for node in toposort([output], self._moving):
            if node not in self._moving and node not in self._still:
                if self._moving.keys().isdisjoint(node.args) and self._stacks.isdisjoint(node.args):
                    self._still.add(node)
                elif node.op is SCATTER and self.rows > 1 and len(node.args) > 1 and all(at.run for at in node.detail):
                    self._stacks.add(node)
                else:
                    self._moving[node] = reshape(own := self._converted(node), (own.size,))
        if output in self._stacks:
            raise MixesRows
        return output in self._moving

    def of(self, node: Node) -> Node:
        """One row of the node, flat."""
        return self._moving[node] if self.moves(node) else broadcast_to(self._row(node), (self._width(node),))

    def _width(self, node: Node) -> int:
        if node.size % self.rows:
            raise MixesRows
        return node.size // self.rows

    def _given(self, node: Node, *, is_shared: bool) -> Node:
        if (node, is_shared) not in self.given:
            self.given[node, is_shared] = [
                placeholder(()) for _ in range(node.size if is_shared else self._width(node))
            ]
        return concatenate(self.given[node, is_shared])

    def whole(self, node: Node) -> Node:
        if node in self._moving:
            raise MixesRows
        return node if node.is_constant else reshape(self._given(node, is_shared=True), node.shape)

    def _row(self, node: Node) -> Node:
        if node in self._moving:
            return self._moving[node]
        scalar = repeated_scalar(node)
        return self.whole(scalar) if scalar else self._given(node, is_shared=False)

    def _within_rows(self, index: Index, width: int) -> np.ndarray:
        """The columns that the index takes from each row."""
        if len(index.positions) % self.rows:
            raise MixesRows
        columns = index.positions.reshape(self.rows, -1) - width * np.arange(self.rows)[:, None]
        if (columns != columns[0]).any() or columns.max() >= width:
            raise MixesRows
        first: np.ndarray = columns[0]
        return first

    def _converted(self, node: Node) -> Node:
        op, args, width = node.op, node.args, self._width(node)
        if not self._stacks.isdisjoint(args):
            if op is not GATHER or not np.array_equal(np.sort(node.detail.positions), np.arange(args[0].size)):
                raise MixesRows
            targets = np.argsort(node.detail.positions)
            places = [Index(self._within_rows(Index(targets[index.positions]), width)) for index in args[0].detail]
            return scatter([*zip(map(self.of, args[0].args), places, strict=True)], (width,))
        if isinstance(op, Elementwise):
            return op(*map(self._row, args))
        if op is RESHAPE or op is FILL:
            return broadcast_to(self._row(args[0]), (width,))
        if op is GATHER:
            return gather(self._row(args[0]), self._within_rows(node.detail, self._width(args[0])))
        if op is SCATTER:
            places = [Index(self._within_rows(index, width)) for index in node.detail]
            return scatter([*zip(map(self.of, args), places, strict=True)], (width,))
        if op is TOTAL:
            return total(self._row(args[0]))
        is_by_row = op.name in _ON_EACH_ELEMENT or (op.name in _ON_EACH_ROW and args[0].shape[0] == self.rows)
        if isinstance(op, Kernel) and is_by_row:
            return op(reshape(self.of(args[0]), (1, self._width(args[0]))), *map(self.whole, args[1:]))
        raise MixesRows

    def inputs(self) -> tuple[list[Node], list[Node]]:
        """The placeholders of all that is given, and a column of values for each."""
        numbers, columns = [], []
        for (node, is_shared), own in self.given.items():
            numbers += own
            columns += [gather(node, at) for at in range(node.size)] if is_shared else split_rows(node, self.rows)
        return numbers, [broadcast_to(column, (self.rows,)) for column in columns]


def split_rows(node: Node, rows: int) -> list[Node]:
    """The columns of an array with so many rows."""
    return [gather(node, np.arange(at, node.size, node.size // rows)) for at in range(node.size // rows)]


def numbers_in(nodes: Sequence[Node]) -> list[Node]:
    return [gather(node, at) for node in nodes for at in range(node.size)]
