"""Draws values whose distributions depend on their own earlier rows, one row after another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesd.compiler.distributions.base import Distribution, Drawing
from bayesd.compiler.graph.layout import broadcast_to, reshape
from bayesd.compiler.graph.node import Node, placeholder, rewrite
from bayesd.compiler.graph.program import Program
from bayesd.compiler.sequential.carries import Carry
from bayesd.compiler.sequential.one_row import MixesRows, OneRow, numbers_in


@dataclass(eq=False)
class Member:
    """A placeholder to draw. Its distribution is a graph of the carries, and of the members before it."""

    node: Node
    distribution: Distribution
    fixed: np.ndarray | None = None  # NaN where it is drawn


class SeriesSampler:
    def __init__(self, members: Sequence[Member], carries: Sequence[Carry]) -> None:
        self._members, self._carries, self._rows = members, carries, len(carries[0].above)
        nodes = [each.node for each in carries] + [each.node for each in members]
        if any(node.shape[:1] != (self._rows,) for node in nodes):
            raise MixesRows
        self._moving = {node: placeholder((node.size // self._rows,)) for node in nodes}
        self._one_row = one_row = OneRow(self._moving, self._rows)
        # The placeholders in each member's one-row distribution, with their graphs.
        self._arguments: dict[Node, dict[Node, Node]] = {each.node: {} for each in members}
        self._laws = [self._for_one_row(each.distribution, each.node) for each in members]
        sources = [one_row.of(each.source) for each in carries]
        self._given = {key: placeholder((len(numbers),)) for key, numbers in one_row.given.items()}
        self._sources = self._program(sources)
        self._programs = [self._program(list(own.values())) for own in self._arguments.values()]

    def _program(self, outputs: list[Node]) -> Program:
        numbers = {
            number: reshape(own, ())
            for key, whole in self._given.items()
            for number, own in zip(self._one_row.given[key], numbers_in([whole]), strict=True)
        }
        return Program([*self._moving.values(), *self._given.values()], rewrite(outputs, numbers))

    def _for_one_row(self, distribution: Distribution, value: Node) -> Distribution:
        if not (batch_rank := len(value.shape) - distribution.event_rank) or distribution.is_chain:
            raise MixesRows

        def converted(own: Node, rank: int) -> Node:
            has_rows = len(own.shape) - rank == batch_rank and own.shape[0] == self._rows
            if own.is_constant and not has_rows:
                return own
            node = placeholder((1, *own.shape[1:]) if has_rows else own.shape)
            self._arguments[value][node] = self._one_row.of(own) if has_rows else self._one_row.whole(own)
            return node

        return distribution.with_arguments(converted)

    def draw(self, drawing: Drawing) -> None:
        """Add the members and the carries to what `drawing` knows."""
        rows, count = self._rows, drawing.count
        given = [
            np.broadcast_to(own.reshape(len(own), 1 if is_shared else rows, -1), (len(own), rows, whole.size))
            for ((node, is_shared), whole) in self._given.items()
            for own in drawing.evaluate([node])
        ]
        values = {node: np.zeros((count, rows, own.size)) for node, own in self._moving.items()}
        for each in self._carries:
            (first,) = drawing.evaluate([broadcast_to(each.first, each.node.shape)])
            values[each.node][:] = first.reshape(len(first), rows, -1)
        sources = [np.zeros_like(values[each.node]) for each in self._carries]
        for row in range(rows):
            for each, source in zip(self._carries, sources, strict=True):
                if each.above[row] >= 0:
                    values[each.node][:, row] = source[:, each.above[row]]
            inputs = [own[:, row] for own in (*values.values(), *given)]  # views, which see what is drawn below
            for member, law, program in zip(self._members, self._laws, self._programs, strict=True):
                known = dict(zip(self._arguments[member.node], program.batch(*inputs), strict=True))
                drawn = law.draw(Drawing(drawing.rng, count, known), (1, *member.node.shape[1:])).reshape(count, -1)
                fixed = np.nan if member.fixed is None else member.fixed[row]
                values[member.node][:, row] = np.where(np.isnan(fixed), drawn, fixed)
            for source, own in zip(sources, self._sources.batch(*inputs), strict=True):
                source[:, row] = own
        drawing.known.update({node: own.reshape(count, *node.shape) for node, own in values.items()})
