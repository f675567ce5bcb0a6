"""Vectorises a graph over many values of one of its inputs."""

from bayesd.compiler.graph.layout import broadcast_to, reshape
from bayesd.compiler.graph.node import Node, toposort


def vmap(output: Node, x: Node, values: Node) -> Node:
    """Evaluate `output` at each row of `values`, which holds a flattened `x`. The result has one row for each."""
    count, rows = values.shape[0], {x: values}

    def rows_of(node: Node) -> Node:
        return rows.get(node) or reshape(node, (1, node.size))

    for node in toposort([output], {x}):
        if node is not x and any(arg in rows for arg in node.args):
            rows[node] = broadcast_to(node.op.vmap(node, [*map(rows_of, node.args)], count), (count, node.size))
    return broadcast_to(rows_of(output), (count, output.size))
