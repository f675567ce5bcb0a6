"""A graph at each joint value of the discrete unknowns of each of its elements, as one graph without them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.elimination import ranges
from bayesd.compiler.graph.layout import (
    FILL,
    GATHER,
    RESHAPE,
    SCATTER,
    Index,
    broadcast_to,
    concatenate,
    gather,
    reshape,
    scatter,
)
from bayesd.compiler.graph.lookup import TAKE, whole_positions
from bayesd.compiler.graph.node import Node, constant, inputs_of, rewrite, toposort
from bayesd.compiler.graph.reductions import TOTAL
from bayesd.compiler.marginal.scopes import Scopes, links_of
from bayesd.compiler.marginal.tables import Tables, TooManyTerms, Variables, check_terms

_WORTH_MERGING = 0.5  # of the entries
_MAX_COPIES = 256  # of a matrix operation that discrete unknowns reach


class _Picked(NamedTuple):
    """Elements of a flat node, so that what many entries share is computed once."""

    source: Node
    places: np.ndarray

    def whole(self) -> Node:
        return gather(self.source, self.places)


@dataclass(eq=False)
class _Wanted:
    """Some elements of a node, each at the joint value of an entry. `inner` has the same for the node's arguments."""

    elements: np.ndarray
    entries: np.ndarray
    inner: dict[tuple[Node, int], tuple[_Wanted, np.ndarray | None]] = field(default_factory=dict)

    def of_argument(self, node: Node, position: int) -> tuple[_Wanted, np.ndarray | None]:
        """Also give which of these each of those belongs to, unless they are one for one."""
        is_alike = isinstance(node.op, ew.Elementwise) or node.op is RESHAPE or (node.op is TAKE and not position)
        if is_alike and node.args[position].size == node.size:
            return self, None
        if (node, position) not in self.inner:
            targets, sources = links_of(node, position)
            order = np.argsort(targets, kind="stable")
            firsts = np.searchsorted(targets[order], np.arange(node.size + 1))
            counts = np.diff(firsts)[self.elements]
            check_terms(counts.sum())
            owners = np.repeat(np.arange(len(counts)), counts)
            wanted = _Wanted(sources[order[ranges(firsts[self.elements], counts)]], self.entries[owners])
            self.inner[node, position] = wanted, owners
        return self.inner[node, position]


def _known(values: np.ndarray) -> _Picked:
    distinct, places = np.unique(values, return_inverse=True)
    return _Picked(constant(distinct), places)


def _flat(node: Node, places: np.ndarray) -> _Picked:
    if node.is_constant:
        distinct = _known(node.value.ravel())
        return _Picked(distinct.source, distinct.places[places])
    return _Picked(reshape(node, (node.size,)), places)


def _elementwise(op: ew.Elementwise, args: list[_Picked]) -> _Picked:
    count = len(args[0].places)
    codes, size, rows = np.zeros(count, np.int64), 1, np.zeros(1, np.int64)
    for arg in args:
        if arg.source.size > 1 and size <= _WORTH_MERGING * count:
            _, rows, codes = np.unique(codes * arg.source.size + arg.places, return_index=True, return_inverse=True)
            size = len(rows)
    if size > _WORTH_MERGING * count:
        rows = codes = np.arange(count)
    result = broadcast_to(op(*(gather(arg.source, arg.places[rows]) for arg in args)), rows.shape)
    return _flat(result, codes)


class Tabulation:
    """Each element of the output has one of `tables`. A variable with two values there takes its first and last."""

    def __init__(self, variables: Variables, scopes: Scopes, tables: Tables) -> None:
        self._variables, self._moving, self._tables = variables, scopes.marks, tables

    def _choices(self, entries: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        tables, owners = self._tables, self._tables.owners[entries]
        counts = np.where(tables.scopes[owners] == numbers[:, None], tables.counts[owners], 1).max(axis=1)
        return np.asarray(
            tables.choices(entries, numbers) * ((self._variables.counts[numbers] - 1) // np.maximum(counts - 1, 1))
        )

    def _is_followed(self, node: Node) -> bool:
        followed = RESHAPE, FILL, GATHER, SCATTER, TOTAL, TAKE
        return node in self._moving and (isinstance(node.op, ew.Elementwise) or node.op in followed)

    def of(self, output: Node, entries: np.ndarray) -> Node:
        order = [node for node in toposort([output]) if node in self._moving]
        root = _Wanted(self._tables.owners[entries], entries)
        wanted: dict[Node, dict[_Wanted, None]] = {node: {} for node in order} | {output: {root: None}}
        for node in filter(self._is_followed, reversed(order)):
            for at, arg in enumerate(node.args):
                for needed in wanted[node] if arg in self._moving else ():
                    if len((inner := needed.of_argument(node, at)[0]).elements):
                        wanted[arg][inner] = None
        self._found: dict[tuple[Node, _Wanted], _Picked] = {}
        for node in order:
            for request in wanted[node]:
                self._found[node, request] = self._evaluated(node, request)
        return broadcast_to(self._found[output, root].whole(), entries.shape)

    def _argument(self, node: Node, position: int, wanted: _Wanted) -> _Picked:
        arg = node.args[position]
        if arg.size == 1 and arg not in self._moving and isinstance(node.op, ew.Elementwise):
            return _flat(arg, np.zeros(len(wanted.elements), np.int64))
        inner = wanted.of_argument(node, position)[0]
        return self._found[arg, inner] if arg in self._moving else _flat(arg, inner.elements)

    def _evaluated(self, node: Node, wanted: _Wanted) -> _Picked:
        if parameter := self._variables.parameters.get(node):
            numbers = self._variables.numbers[node][wanted.elements]
            values = parameter.values[self._choices(wanted.entries, numbers)]
            return _known(
                values
                if parameter.fixed is None
                else np.where(numbers < 0, parameter.fixed.flat[wanted.elements], values)
            )
        if not self._is_followed(node):
            return self._by_copies(node, wanted)
        if isinstance(node.op, ew.Elementwise):
            return _elementwise(node.op, [self._argument(node, at, wanted) for at in range(len(node.args))])
        if node.op is TAKE:
            return self._taken(node, wanted)
        return self._summed(node, wanted) if node.op in (SCATTER, TOTAL) else self._argument(node, 0, wanted)

    def _taken(self, node: Node, wanted: _Wanted) -> _Picked:
        table, index = node.args[1], self._argument(node, 0, wanted).whole()
        if not index.is_constant:
            return self._by_copies(node, wanted)
        positions = whole_positions(index.value, table.size)
        if table not in self._moving:
            return _flat(table, positions)
        source, places = self._argument(node, 1, wanted)
        return _Picked(source, places[np.arange(len(positions)) * table.size + positions])

    def _summed(self, node: Node, wanted: _Wanted) -> _Picked:
        count, parts = len(wanted.elements), []
        for at in range(len(node.args)):
            inner, owners = wanted.of_argument(node, at)
            if len(inner.elements):
                parts.append((self._argument(node, at, wanted), np.arange(count) if owners is None else owners))
        if parts and np.bincount(np.concatenate([owners for _, owners in parts])).max() > 1:
            return _flat(scatter([(part.whole(), Index(owners)) for part, owners in parts], (count,)), np.arange(count))
        places, start = np.zeros(count, np.int64), 1
        for part, owners in parts:
            places[owners], start = start + part.places, start + part.source.size
        return _flat(concatenate([constant(0), *(part.source for part, _ in parts)]), places)

    def _by_copies(self, node: Node, wanted: _Wanted) -> _Picked:
        """Copy the node for each joint value of all the variables that reach it."""
        variables, marks = self._variables, self._moving[node]
        numbers = np.unique(marks.indices // (variables.counts.max() + 1))
        if variables.counts[numbers].prod(dtype=float) > _MAX_COPIES:
            raise TooManyTerms
        joint, copies = Tables(numbers[None], variables.counts[numbers][None]), []
        for entry in range(joint.size):
            given = {}
            for unknown in inputs_of(node) & variables.numbers.keys():
                needed, parameter = variables.numbers[unknown], variables.parameters[unknown]
                values = parameter.values[joint.choices(np.full(len(needed), entry), needed)].reshape(unknown.shape)
                given[unknown] = constant(
                    values if parameter.fixed is None else np.where(parameter.is_free, values, parameter.fixed)
                )
            copies += rewrite([node], given)
        places = wanted.elements
        for number, stride in zip(numbers, joint.strides[0], strict=True):
            places = places + node.size * stride * self._choices(wanted.entries, np.full(len(places), number))
        return _flat(concatenate(copies), places)
