"""A graph at many values of one of its inputs, as one graph."""

from __future__ import annotations

import numpy as np

from bayesd.graph.budget import charge
from bayesd.graph.elementwise import Elementwise
from bayesd.graph.layout import (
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
    select,
)
from bayesd.graph.node import Node, in_order
from bayesd.graph.reductions import TOTAL, sum_over


def at_each(output: Node, x: Node, values: Node) -> Node:
    """`values` and the result have a row for each evaluation, with `x` and `output` flat along it."""
    count = values.shape[0]
    rows = {x: values}

    def rows_of(node: Node) -> Node:
        return rows.get(node) or reshape(node, (1, node.size))

    def repeated(index: Index, stride: int) -> np.ndarray:
        charge((count, len(index.positions)))
        return stride * np.arange(count)[:, None] + index.positions

    for node in in_order([output], {x}):
        if node is x or not any(arg in rows for arg in node.args):
            continue
        op, args, shape = node.op, [rows_of(arg) for arg in node.args], (count, node.size)
        if isinstance(op, Elementwise):
            result = op(*args)
        elif op is RESHAPE or op is FILL:
            result = args[0]
        elif op is GATHER:
            result = gather(args[0], repeated(node.detail, node.args[0].size))
        elif op is TOTAL:
            result = reshape(sum_over(args[0], 1), shape)
        elif op is SCATTER:
            parts = [
                (broadcast_to(arg, (count, arg.shape[1])), Index(repeated(index, node.size)))
                for arg, index in zip(args, node.detail, strict=True)
            ]
            result = scatter(parts, shape)
        else:
            each = [
                op.rebuild(node, [reshape(select(rows[a], at), a.shape) if a in rows else a for a in node.args])
                for at in range(count)
            ]
            result = reshape(concatenate(each), shape)
        rows[node] = broadcast_to(result, shape)
    return broadcast_to(rows_of(output), (count, output.size))
