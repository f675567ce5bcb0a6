"""Forward- and reverse-mode automatic differentiation.

A derivative is a graph like any other, so it can be compiled or differentiated again.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.kernels import Kernel
from bayesd.compiler.graph.layout import FILL, GATHER, Index, broadcast_to, scatter
from bayesd.compiler.graph.node import Node, constant, placeholder, rewrite, toposort
from bayesd.compiler.graph.reductions import total


def gradient(output: Node, wrt: Node) -> Node:
    """The gradient of a scalar."""
    return pull_back(output, constant(1), wrt)


def push_forward(output: Node, tangent: Node, wrt: Node) -> Node:
    """The Jacobian of `output` times `tangent` (a Jacobian-vector product)."""
    tangents = {wrt: tangent}
    for node in toposort([output], {wrt}):
        moving = [tangents.get(arg) for arg in node.args]
        if node is not wrt and any(moving) and (terms := _tangent_terms(node, moving)):
            tangents[node] = broadcast_to(reduce(ew.add, terms), node.shape)
    return tangents.get(output) or broadcast_to(0, output.shape)


def _tangent_terms(node: Node, tangents: Sequence[Node | None]) -> list[Node]:
    """The terms of a node's tangent. A kernel has only reverse rules, which are linear and are transposed here."""
    if not isinstance(node.op, Kernel):
        return node.op.push_forward(node, tangents)
    cotangent = placeholder(node.shape)
    terms = [
        pull_back(pulled, tangent, cotangent)
        for position, tangent in enumerate(tangents)
        if tangent and (pulled := node.op.pull_back(node, cotangent, position))
    ]
    # The terms do not depend on the placeholder's value, but may refer to it where it was packed with positions.
    return rewrite(terms, {cotangent: broadcast_to(0, node.shape)})


def pull_back(output: Node, cotangent: Node, wrt: Node) -> Node:
    """`cotangent` times the Jacobian of `output` (a vector-Jacobian product)."""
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
                if term := op.pull_back(node, incoming, position, is_guarded=is_guarded):
                    # The sum is not split, so that all derivatives share a residual's rounding error, which cancels.
                    terms[arg].append(term if arg.shape == node.shape else total(term, splits=False))
            elif term := op.pull_back(node, incoming, position):
                terms[arg].append(total(term) if op is FILL else term)
    return broadcast_to(0, wrt.shape)


def _overflows(node: Node) -> bool:
    """Whether some elements can be infinite while the final result is finite, as `log(dose)` is at a dose of zero."""
    if not isinstance(node.op, ew.Elementwise):
        return False
    if node.op is ew.divide and node.args[1].is_constant and not node.args[1].value.all():
        return True
    if node.op.unbounded and node.size > 1:
        return True
    return any(arg.is_constant and not np.isfinite(arg.value).all() for arg in node.args)
