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
    is_linear = is_affine_in([carry.source for carry in carries], [carry.node for carry in carries])
    if is_linear and any(carry.window for carry in carries):
        for carry in carries:
            one_row.of(carry.window[0] if carry.window else carry.source)  # which refuses one that mixes rows
        return _with_windows(carries, rows)
    outputs = numbers_in([one_row.of(carry.source) for carry in carries])
    above = np.array([carry.above for carry, state in zip(carries, states, strict=True) for _ in state])
    starts = [shifted(broadcast_to(0, carry.node.shape), carry.above, carry.first) for carry in carries]
    if is_linear:
        solution = _linear(carries, starts, above)
    else:
        numbers, (inputs, columns) = [state for of_carry in states for state in of_carry], one_row.inputs()
        active = numbers + [given for given, column in zip(inputs, columns, strict=True) if not column.is_constant]
        scan = Scan(RowStep(numbers, inputs, outputs, active, place), rows, above)
        solution = scan([column for start in starts for column in split_rows(start, rows)] + columns)
    values, done = [], 0
    for carry in carries:
        source = gather(solution, done + np.arange(carry.node.size).reshape(-1, rows).T)
        values.append(shifted(reshape(source, carry.node.shape), carry.above, carry.first))
        done += carry.node.size
    return values


def _with_windows(carries: Sequence[Carry], rows: int) -> list[Node]:
    """Solve a linear recurrence by a graph whose size does not depend on the number of lags.

    Rows do not mix, so one gradient holds each row's slopes in all its lags.
    """
    sources, positions, starts, count = list[Node](), [], [], 0
    for carry in carries:
        if carry.window:
            (source, above), start = carry.window, carry.first
        else:
            source, start = carry.source, shifted(broadcast_to(0, carry.node.shape), carry.above, carry.first)
            above = carry.above.reshape(rows, 1)
        columns = split_rows(source, rows)
        places = np.where(above >= 0, count + above + rows * np.arange(len(columns)), -1)
        sources, count = sources + columns, count + source.size
        positions.append(places.reshape(carry.node.shape))
        starts.append(start)
    at_start, slopes, links = {carry.node: start for carry, start in zip(carries, starts, strict=True)}, [], []
    for at, source in enumerate(sources):
        for carry, places in zip(carries, positions, strict=True):
            if carry.node in inputs_of(source) and len(linked := np.flatnonzero(places >= 0)):
                slopes.append(gather(broadcast_to(gradient(total(source), carry.node), carry.node.shape), linked))
                links.append(np.column_stack([at * rows + linked // (places.size // rows), places.flat[linked]]))
    solution = concatenate(rewrite(sources, at_start))
    if links:
        targets, origins = np.vstack(links).T
        order = np.argsort(targets % rows, kind="stable")
        in_order = gather(concatenate(rewrite(slopes, at_start)), order)
        solution = solve_links(solution, in_order, targets[order], origins[order])
    return [picked(solution, places, start) for places, start in zip(positions, starts, strict=True)]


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
    return solve_recurrence(rewrite(sources, at_start), slopes, above)
