"""A term of the log density as tables over discrete unknowns."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product as combinations

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.kernels import row_cumsum
from bayesd.compiler.graph.layout import RESHAPE, Index, broadcast_to, gather, positions_of, reshape, scatter
from bayesd.compiler.graph.node import Node
from bayesd.compiler.graph.reductions import TOTAL
from bayesd.compiler.marginal.scopes import Scopes, element_by_element
from bayesd.compiler.marginal.tables import Tables, Variables
from bayesd.compiler.marginal.tabulation import Tabulation
from bayesd.compiler.model.model import Term

_MIN_SHARING = 4  # elements for each set of variables, for cuts to be worth their running sums


@dataclass(eq=False)
class Potential:
    """`logs[places]` are the entries of `tables`. Unless `is_merged`, each element of the term has one."""

    term: Term
    tables: Tables
    tabulate: Callable[[], tuple[Node, np.ndarray]]  # put off until the whole sum is known to be within its limit
    is_merged: bool = False

    @cached_property
    def entries(self) -> tuple[Node, np.ndarray]:
        return self.tabulate()

    @property
    def logs(self) -> Node:
        return self.entries[0]

    @property
    def places(self) -> np.ndarray:
        return self.entries[1]


def _summands(node: Node) -> Iterator[Node]:
    """A total would tie together the unknowns of all its elements."""
    op, args = node.op, node.args
    if op is TOTAL or op is RESHAPE:
        yield from _summands(args[0])
    elif node.size == 1 and op in (ew.add, ew.subtract, ew.negative):
        for at, arg in enumerate(args):
            is_negated = op is ew.negative or (op is ew.subtract and at)
            yield from (-part if is_negated else part for part in _summands(arg))
    elif node.size == 1 and op is ew.multiply and any(arg.op is TOTAL for arg in args):
        whole, scale = sorted(args, key=lambda arg: arg.op is not TOTAL)
        yield from (part * scale for part in _summands(whole))
    else:
        yield node


def tabulated(node: Node, variables: Variables, scopes: Scopes, tables: Tables) -> tuple[Node, np.ndarray]:
    """Give the entries by value and then by element, the order in which they are summed, and the place of each."""
    order = np.argsort(np.arange(tables.size) - tables.starts[tables.owners], kind="stable")
    return Tabulation(variables, scopes, tables).of(node, order), np.argsort(order)


def factors_of(term: Term, variables: Variables, scopes: Scopes) -> Iterator[Potential]:
    (whole,) = element_by_element([term.pointwise], variables.numbers)
    for node in _summands(whole) if whole.size == 1 else [whole]:
        yield _factor(term, node, variables, scopes)


def _factor(term: Term, node: Node, variables: Variables, scopes: Scopes) -> Potential:
    if not scopes.reach(node):
        none = Tables(np.full((node.size, 1), -1), np.ones((node.size, 1), np.int64))
        return Potential(term, none, lambda: (reshape(node, (node.size,)), np.arange(node.size)))
    numbers, cuts = scopes.of(node)
    counts, is_cut = variables.counts[numbers], cuts.all(axis=0)
    shared, groups = np.unique(numbers, axis=0, return_inverse=True)
    is_merged = is_cut.any() and (counts == counts[0]).all() and counts.min() > 2
    is_merged = is_merged and len(shared) * _MIN_SHARING <= node.size
    tables = Tables(numbers, np.where(is_cut & is_merged, 2, counts))
    merged = Tables(shared, variables.counts[shared]) if is_merged else None

    def tabulate() -> tuple[Node, np.ndarray]:
        logs, places = tabulated(node, variables, scopes, tables)
        logs = ew.where(logs > -math.inf, logs, -math.inf)  # at an impossible value, an argument may be undefined
        if not merged:
            return logs, places
        sums = _running_sums(gather(logs, places), tables, np.where(is_cut, cuts, 0), groups.ravel(), merged)
        return sums, np.arange(merged.size)

    return Potential(term, merged or tables, tabulate, bool(is_merged))


def _running_sums(logs: Node, tables: Tables, cuts: np.ndarray, groups: np.ndarray, merged: Tables) -> Node:
    """Add each entry beside its cuts, and let it run on from there. Nothing is subtracted, so -inf is no harm."""
    entries, owners, counts = np.arange(tables.size), tables.owners, merged.counts[0]
    choices = np.column_stack([tables.choices(entries, scope[owners]) for scope in tables.scopes.T])
    places = np.where(cuts[owners] > 0, cuts[owners] - 1 + choices, choices)
    axes, result = np.flatnonzero(cuts[0]), broadcast_to(0, (merged.size,))
    grid = positions_of((len(merged.sizes), *counts[::-1]))
    for sides in combinations((0, 1), repeat=len(axes)):
        own = np.flatnonzero((choices[:, axes] == sides).all(axis=1) & (places < counts).all(axis=1))
        if not len(own):
            continue
        targets = merged.starts[groups[owners[own]]] + places[own] @ merged.strides[0]
        sums = scatter([(gather(logs, own), Index(targets))], (merged.size,))
        for axis, side in zip(axes, sides, strict=True):
            lines = np.moveaxis(grid, -1 - axis, -1).reshape(-1, counts[axis])[:, :: 1 if side else -1]
            sums = gather(row_cumsum(gather(sums, lines)), np.argsort(lines.ravel()))
        result = result + sums
    return result
