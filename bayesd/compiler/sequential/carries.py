"""Solves recurrences: values that are defined by their own earlier rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesd.compiler.graph.gradient import gradient, push_forward
from bayesd.compiler.graph.layout import Index, broadcast_to, concatenate, gather, positions_of, reshape, scatter
from bayesd.compiler.graph.linearity import is_affine_in
from bayesd.compiler.graph.node import Node, constant, inputs_of, placeholder, rewrite
from bayesd.compiler.graph.recurrence import picked, shifted, solve_links, solve_recurrence
from bayesd.compiler.graph.reductions import total
from bayesd.compiler.sequential.one_row import OneRow, numbers_in, split_rows
from bayesd.compiler.sequential.scan import Scan
from bayesd.compiler.sequential.step import RowStep
from bayesd.core.errors import Place


@dataclass(eq=False)
class Carry:
    """The placeholder `node` stands for `shifted(source, above, first)`, and a source is a graph of such nodes."""

    node: Node
    source: Node
    above: np.ndarray
    first: Node
    window: tuple[Node, np.ndarray] | None = None  # a column, and for each element of `node` the row of it, or -1

    @staticmethod
    def of_window(node: Node, x: Node, rows: np.ndarray, first: Node) -> Carry:
        """Each row of `node` holds the latest values of `x`, so the next row is this one moved along by one."""
        places = positions_of(node.shape)
        moved = [(gather(node, places[:, :-1]), Index(places[:, 1:]))] if node.shape[1] > 1 else []
        return Carry(node, scatter([(x, Index(places[:, 0])), *moved], node.shape), rows[:, 0], first, (x, rows))


def solve_carries(carries: Sequence[Carry], place: Place) -> list[Node]:
    """The value of each placeholder."""
    rows = len(carries[0].above)
    states = [[placeholder(()) for _ in range(carry.node.size // rows)] for carry in carries]
    one_row = OneRow({carry.node: concatenate(state) for carry, state in zip(carries, states, strict=True)}, rows)
    sources = [carry.window[0] if carry.window else carry.source for carry in carries]
    outputs = numbers_in(list(map(one_row.of, sources)))
    starts = [it.first if it.window else shifted(broadcast_to(0, it.node.shape), it.above, it.first) for it in carries]
    # For each element of each placeholder, its place among the columns of all the sources, or -1.
    positions, done = [], 0
    for carry, source in zip(carries, sources, strict=True):
        earlier = carry.window[1] if carry.window else carry.above[:, None]
        positions.append(np.where(earlier >= 0, done + earlier + np.arange(0, source.size, rows), -1))
        done += source.size
    firsts = np.cumsum([0, *(source.size // rows for source in sources)])
    origins = np.concatenate(
        [first + np.arange(len(its)) * (not it.window) for first, its, it in zip(firsts, states, carries, strict=False)]
    )
    above = np.where((joined := np.hstack(positions).T) >= 0, joined % rows, -1)
    if not is_affine_in(sources, [carry.node for carry in carries]):
        numbers, (inputs, columns) = [state for of_carry in states for state in of_carry], one_row.inputs()
        active = numbers + [given for given, column in zip(inputs, columns, strict=True) if not column.is_constant]
        scan = Scan(RowStep(numbers, inputs, outputs, active, place), rows, above, origins)
        solution = scan([column for start in starts for column in split_rows(start, rows)] + columns)
    elif any(carry.window for carry in carries):
        solution = _linear_with_windows(carries, sources, starts, positions)
    else:
        solution = _linear(carries, starts, above)
    values = []
    for carry, first, places, start in zip(carries, firsts, positions, starts, strict=False):
        if carry.window:
            values.append(picked(solution, places, start))
        else:
            source = gather(solution, first * rows + np.arange(carry.node.size).reshape(-1, rows).T)
            values.append(shifted(reshape(source, carry.node.shape), carry.above, carry.first))
    return values


def _linear_with_windows(
    carries: Sequence[Carry], sources: list[Node], starts: list[Node], positions: list[np.ndarray]
) -> Node:
    """Rows do not mix, so one gradient holds each row's slopes in all its lags, however many those are."""
    rows = len(positions[0])
    columns = [column for source in sources for column in split_rows(source, rows)]
    at_start, slopes, links = {carry.node: start for carry, start in zip(carries, starts, strict=True)}, [], []
    for at, column in enumerate(columns):
        for carry, places in zip(carries, positions, strict=True):
            if carry.node in inputs_of(column) and len(linked := np.flatnonzero(places >= 0)):
                slopes.append(gather(broadcast_to(gradient(total(column), carry.node), carry.node.shape), linked))
                links.append(np.column_stack([at * rows + linked // places.shape[1], places.flat[linked]]))
    terms = concatenate(rewrite(columns, at_start))
    if not links:
        return terms
    targets, origins = np.vstack(links).T
    order = np.argsort(targets % rows, kind="stable")
    return solve_links(terms, gather(concatenate(rewrite(slopes, at_start)), order), targets[order], origins[order])


def _linear(carries: Sequence[Carry], starts: list[Node], above: np.ndarray) -> Node:
    """Terms and slopes are computed for all rows at once, which leaves one multiplication a row to do in turn."""
    rows = above.shape[1]
    sources = [column for carry in carries for column in split_rows(carry.source, rows)]
    slopes: list[list[Node | None]] = [[] for _ in sources]
    at_start = {carry.node: start for carry, start in zip(carries, starts, strict=True)}
    for carry in carries:
        for unit in np.eye(carry.node.size // rows):
            tangent = broadcast_to(constant(unit), carry.node.shape)
            for of_carry, source in zip(slopes, sources, strict=True):
                (slope,) = rewrite([push_forward(source, tangent, carry.node)], at_start)
                of_carry.append(None if slope.is_constant and not slope.value.any() else slope)
    return solve_recurrence(rewrite(sources, at_start), slopes, above, np.arange(len(above)))
