"""Derivatives. The result is a graph like any other, so it can be compiled or differentiated again."""

from __future__ import annotations

from collections import defaultdict
from functools import reduce

import numpy as np

from bayesd.graph import elementwise as ew
from bayesd.graph.kernels import Kernel
from bayesd.graph.layout import GATHER, Index, broadcast_to, scatter
from bayesd.graph.node import Node, constant, in_order, placeholder
from bayesd.graph.reductions import total


def gradient(output: Node, wrt: Node) -> Node:
    """The gradient of a scalar."""
    return pull_back(output, constant(1), wrt)


def push_forward(output: Node, tangent: Node, wrt: Node) -> Node:
    """The Jacobian of `output` times `tangent`."""
    tangents = {wrt: tangent}
    for node in in_order([output], {wrt}):
        moving = [(position, tangents[arg]) for position, arg in enumerate(node.args) if arg in tangents]
        if node is wrt or not moving:
            continue
        op = node.op
        if isinstance(op, ew.Elementwise):
            terms = [ew.times(moved, partial(node, *node.args)) for at, moved in moving if (partial := op.partials[at])]
        elif isinstance(op, Kernel):
            terms = [term for at, moved in moving if (term := _through_kernel(node, at, moved))]
        else:  # all the others are linear
            terms = [op.rebuild(node, [tangents.get(arg) or broadcast_to(0, arg.shape) for arg in node.args])]
        if terms:
            tangents[node] = broadcast_to(reduce(ew.add, terms), node.shape)
    return tangents.get(output) or broadcast_to(0, output.shape)


def _through_kernel(node: Node, position: int, tangent: Node) -> Node | None:
    """The transpose of the linear map that the kernel's `pull_back` is."""
    cotangent = placeholder(node.shape)
    pulled = node.op.pull_back(node, cotangent, position)
    return pulled and pull_back(pulled, tangent, cotangent)


def pull_back(output: Node, cotangent: Node, wrt: Node) -> Node:
    """`cotangent` times the Jacobian of `output`."""
    order = in_order([output], {wrt})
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
        if node not in terms or node not in active:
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
            if op is GATHER:
                gathered[arg].append((incoming, node.detail))
            elif isinstance(op, ew.Elementwise):
                if partial := op.partials[position]:
                    # The plain product is quicker, and right wherever 0 cannot meet infinity.
                    chain = ew.times if node in masked or node in may_be_infinite else ew.multiply
                    term = chain(incoming, partial(node, *node.args))
                    # Unsplit, so that all derivatives share the rounding of a residual, which then cancels.
                    terms[arg].append(term if arg.shape == node.shape else total(term, splits=False))
            elif (pulled := op.pull_back(node, incoming, position)) is not None:
                terms[arg].append(pulled)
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
