"""Derivatives. The result is a graph like any other, so it can be compiled or differentiated again."""

from collections import defaultdict
from functools import reduce

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import GATHER, Index, broadcast_to, scatter
from bayesd.compiler.graph.node import Node, constant, toposort


def gradient(output: Node, wrt: Node) -> Node:
    """The gradient of a scalar."""
    return pull_back(output, constant(1), wrt)


def push_forward(output: Node, tangent: Node, wrt: Node) -> Node:
    """The Jacobian of `output` times `tangent`."""
    tangents = {wrt: tangent}
    for node in toposort([output], {wrt}):
        moving = [tangents.get(arg) for arg in node.args]
        if node is not wrt and any(moving) and (terms := node.op.push_forward(node, moving)):
            tangents[node] = broadcast_to(reduce(ew.add, terms), node.shape)
    return tangents.get(output) or broadcast_to(0, output.shape)


def pull_back(output: Node, cotangent: Node, wrt: Node) -> Node:
    """`cotangent` times the Jacobian of `output`."""
    order = toposort([output], {wrt})
    active = {wrt}
    may_be_infinite: set[Node] = set()
    for node in order:
        if not active.isdisjoint(node.args):
            active.add(node)
            if _overflows(node) or not may_be_infinite.isdisjoint(node.args):
                may_be_infinite.add(node)

    terms: defaultdict[Node, list[Node]] = defaultdict(list, {output: [cotangent]})
    gathered: defaultdict[Node, list[tuple[Node, Index]]] = defaultdict(list)
    masked: set[Node] = set()
    for node in reversed(order):
        if node in gathered:
            terms[node].append(scatter(gathered[node], node.shape))
        if not terms.get(node) or node not in active:
            continue
        incoming = reduce(ew.add, terms[node])
        if node is wrt:
            return incoming
        op = node.op
        if node in masked or (isinstance(op, ew.Elementwise) and op.masks):
            masked.update(node.args, [node])
        for position, arg in enumerate(node.args):
            if arg not in active:
                continue
            if op is GATHER:  # all gathers from one array are pulled back in one scatter
                gathered[arg].append((incoming, node.detail))
            elif isinstance(op, ew.Elementwise):
                is_guarded = node in masked or node in may_be_infinite
                terms[arg] += filter(None, [op.pull_back(node, incoming, position, is_guarded=is_guarded)])
            else:
                terms[arg] += filter(None, [op.pull_back(node, incoming, position)])
    return broadcast_to(0, wrt.shape)


def _overflows(node: Node) -> bool:
    """Whether some elements can be infinite while the result is fine, as `log(dose)` is at a dose of zero."""
    if not isinstance(node.op, ew.Elementwise):
        return False
    if node.op is ew.divide and node.args[1].is_constant and not node.args[1].value.all():
        return True
    if node.op.unbounded and node.size > 1:
        return True
    return any(arg.is_constant and not np.isfinite(arg.value).all() for arg in node.args)
