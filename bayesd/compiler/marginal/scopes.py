"""Which discrete unknowns each element of a graph depends on."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from functools import reduce

import numpy as np
from scipy import sparse

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.elimination import ranges
from bayesd.compiler.graph.gaussian import GAUSSIAN_DENSITY
from bayesd.compiler.graph.kernels import product, row_cumsum, row_max
from bayesd.compiler.graph.layout import FILL, GATHER, RESHAPE, SCATTER, Index, broadcast_to, gather, reshape, scatter
from bayesd.compiler.graph.linear_algebra import identity, solve_lower
from bayesd.compiler.graph.lookup import TAKE
from bayesd.compiler.graph.node import Node, constant, inputs_of, toposort
from bayesd.compiler.graph.program import Program
from bayesd.compiler.graph.reductions import TOTAL
from bayesd.compiler.marginal.tables import TooManyTerms, Variables, check_terms
from bayesd.compiler.sequential.one_row import split_rows

_MAX_SCOPE = 64


def element_by_element(outputs: Sequence[Node], moving: Container[Node]) -> list[Node]:
    """Rewrite the matrix operations that these inputs reach, so that each element shows what it is made of."""
    new: dict[Node, Node] = {}
    moved: set[Node] = set()
    for node in toposort(outputs):
        args = [new[arg] for arg in node.args]
        new[node] = node if args == list(node.args) else node.op.rebuild(node, args)
        if node in moving or not moved.isdisjoint(node.args):
            moved.add(node)
            new[node] = _expanded(new[node], is_first_known=bool(node.args) and node.args[0] not in moved)
    return [new[node] for node in outputs]


def _expanded(node: Node, *, is_first_known: bool) -> Node:
    op, args = node.op, node.args
    if op is GAUSSIAN_DENSITY:
        return args[-1]
    if op is row_max and args[0].shape[1] <= _MAX_SCOPE:
        return reshape(reduce(ew.maximum, split_rows(args[0], node.size)), node.shape)
    if op is row_cumsum and node.shape[1] <= _MAX_SCOPE:
        op, args = product, (args[0], constant(np.tri(node.shape[1]).T))
    if op is solve_lower and is_first_known:
        op, args = product, (solve_lower(args[0], identity(node.shape[0])), args[1])
    if op is not product:
        return node
    (left, right), shape = args, (*args[0].shape, node.shape[1])
    check_terms(math.prod(shape))
    is_used = np.ones(shape, bool)
    for side, selection in ((left, np.s_[:, :, None]), (right, np.s_[None])):
        is_used &= side.value[selection] != 0 if side.is_constant else True
    rows, inner, columns = np.nonzero(is_used)
    if not len(rows):
        return broadcast_to(0, node.shape)
    terms = gather(left, rows * shape[1] + inner) * gather(right, inner * shape[2] + columns)
    return scatter([(terms, Index(rows * shape[2] + columns))], node.shape)


def links_of(node: Node, position: int) -> tuple[np.ndarray, np.ndarray]:
    """Give pairs of an element of the node and an element of this argument that it uses."""
    selection, arg = np.arange(node.size), node.args[position]
    if node.op is GATHER:
        return selection, node.detail.positions
    if node.op is SCATTER:
        return node.detail[position].positions, np.arange(arg.size)
    if isinstance(node.op, ew.Elementwise) or node.op in (RESHAPE, FILL) or (node.op is TAKE and not position):
        return selection, selection % arg.size
    check_terms(node.size * arg.size)
    return np.repeat(selection, arg.size), np.tile(np.arange(arg.size), node.size)


class Scopes:
    """A node's scope is a sparse matrix. An element's row has a mark for each variable, with a cut.

    A cut above 0 says that it only matters whether the variable has one of so many first values, or a later one.
    """

    def __init__(self, variables: Variables) -> None:
        self._variables, self._cuts = variables, int(variables.counts.max()) + 1
        self._width = self._cuts * max(len(variables), 1)
        self.marks: dict[Node, sparse.csr_array] = {}
        self._seen: set[Node] = set()

    def _matrix(self, size: int, elements: np.ndarray, marks: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(elements), bool), (elements, marks)), (size, self._width))

    def reach(self, output: Node) -> bool:
        """Find the scopes up to this node, and say whether it has any."""
        for node in toposort([output], self._seen):
            if node in self._seen:
                continue
            self._seen.add(node)
            if (numbers := self._variables.numbers.get(node)) is not None:
                self.marks[node] = self._matrix(
                    node.size, np.flatnonzero(numbers >= 0), numbers[numbers >= 0] * self._cuts
                )
            elif any(arg in self.marks for arg in node.args):
                cut = self._cut(node) if node.op in (ew.less, ew.less_equal) else None
                self.marks[node] = self._joined(node) if cut is None else cut
        return output in self.marks

    def _joined(self, node: Node) -> sparse.csr_array:
        if isinstance(node.op, ew.Elementwise) or node.op is RESHAPE:
            selection = {id(self.marks[arg]): self.marks[arg] for arg in node.args if arg in self.marks}
            if len(selection) == 1 and (only := selection.popitem()[1]).shape[0] == node.size:
                return only
        elements, marks = [], []
        for at, arg in enumerate(node.args):
            if arg in self.marks:
                given = self.marks[arg]
                if node.op not in (GATHER, SCATTER, TOTAL, TAKE) and not isinstance(node.op, ew.Elementwise):
                    whole = np.unique(given.indices)  # any element may use any other
                    check_terms(node.size * len(whole) if len(whole) <= _MAX_SCOPE or node.op is RESHAPE else math.inf)
                    if node.op is not RESHAPE:
                        elements.append(np.repeat(np.arange(node.size), len(whole)))
                        marks.append(np.tile(whole, node.size))
                        continue
                targets, sources = links_of(node, at)
                counts = np.diff(given.indptr)[sources]
                check_terms(counts.sum())
                elements.append(np.repeat(targets, counts))
                marks.append(given.indices[ranges(given.indptr[sources], counts)])
        return self._matrix(node.size, np.concatenate(elements), np.concatenate(marks))

    def _cut(self, node: Node) -> sparse.csr_array | None:
        """A known number that is compared with a rising function of one variable cuts its values in two."""
        if not any(arg.is_constant for arg in node.args):
            return None
        is_left = node.args[1].is_constant
        side, limits = node.args[not is_left], np.broadcast_to(node.args[is_left].value.ravel(), node.size)
        places = np.arange(node.size) % side.size
        while side.op in (GATHER, RESHAPE, FILL):
            side, places = side.args[0], links_of(side, 0)[1][places]
        (unknown, *others), marks = inputs_of(side), self.marks[side]
        if others or side.size > node.size / 2 or (np.diff(marks.indptr) != 1).any() or unknown.size != side.size:
            return None
        values = self._variables.parameters[unknown].values
        check_terms(len(values) * side.size)
        levels = Program([unknown], [side]).batch(np.repeat(values, unknown.size))[0].reshape(len(values), -1)
        if not (np.diff(levels, axis=0) >= 0).all() or self._variables.parameters[unknown].fixed is not None:
            return None
        cuts, order = np.empty(node.size, np.int64), np.argsort(places, kind="stable")
        for place, selection in enumerate(np.split(order, np.searchsorted(places[order], np.arange(1, side.size)))):
            cuts[selection] = np.searchsorted(
                levels[:, place], limits[selection], "left" if is_left == (node.op is ew.less) else "right"
            )
        first_marks = marks.indices[places] // self._cuts * self._cuts
        return self._matrix(node.size, np.arange(node.size), first_marks + np.where(cuts, cuts, len(values)))

    def of(self, node: Node) -> tuple[np.ndarray, np.ndarray]:
        """Give each element's variables, filled up with -1, and the one cut of each or else 0."""
        elements, marks = sparse.coo_array(self.marks[node]).coords
        stride = max(len(self._variables), 1)
        keys, firsts, uses = np.unique(
            elements.astype(np.int64) * stride + marks // self._cuts, return_index=True, return_counts=True
        )
        elements, variables = np.divmod(keys, stride)
        columns = np.arange(len(keys)) - np.searchsorted(elements, elements)
        if (width := columns.max(initial=0) + 1) > _MAX_SCOPE:
            raise TooManyTerms
        scopes, cuts = np.full((node.size, width), -1), np.zeros((node.size, width), np.int64)
        scopes[elements, columns], cuts[elements, columns] = (
            variables,
            np.where(uses == 1, marks[firsts] % self._cuts, 0),
        )
        return scopes, cuts
