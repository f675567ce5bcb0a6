"""Solves recurrences: values that are defined by their own earlier rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesd.compiler.graph.gradient import push_forward
from bayesd.compiler.graph.layout import broadcast_to, concatenate, gather, reshape
from bayesd.compiler.graph.linearity import is_affine_in
from bayesd.compiler.graph.node import Node, constant, placeholder, rewrite
from bayesd.compiler.graph.recurrence import shifted, solve_recurrence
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


def solve_carries(carries: Sequence[Carry], place: Place) -> list[Node]:
    """The value of each placeholder."""
    rows = len(carries[0].above)
    states = [[placeholder(()) for _ in range(carry.node.size // rows)] for carry in carries]
    one_row = OneRow({carry.node: concatenate(state) for carry, state in zip(carries, states, strict=True)}, rows)
    outputs = numbers_in([one_row.of(carry.source) for carry in carries])
    above = np.array([carry.above for carry, state in zip(carries, states, strict=True) for _ in state])
    starts = [shifted(broadcast_to(0, carry.node.shape), carry.above, carry.first) for carry in carries]
    if is_affine_in([carry.source for carry in carries], [carry.node for carry in carries]):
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
