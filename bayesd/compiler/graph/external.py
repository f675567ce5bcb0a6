"""A call of an operator's Python function, as a node. Only NumPy can evaluate it, and only in a worker."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesd.compiler.graph.kernels import matmul
from bayesd.compiler.graph.layout import gather, reshape
from bayesd.compiler.graph.node import Node, Operation, Shape, toposort
from bayesd.core.errors import InputError
from bayesd.execution.plugins import current_caller, operator_functions


class Callee(NamedTuple):
    name: str
    shape: Shape  # of its result
    with_jacobians: bool = False  # the node holds those for all arguments, flat and one after another


class _External(Operation):
    name = "external"

    def compute(self, node: Node, *values: np.ndarray) -> np.ndarray:
        callee, count = node.detail, max(map(len, values))
        arrays = [
            np.broadcast_to(value, (count, arg.size)).reshape(count, *arg.shape)
            for value, arg in zip(values, node.args, strict=True)
        ]
        calls = [tuple(np.asarray(array[row]) for array in arrays) for row in range(count)]
        shapes = [callee.shape + arg.shape for arg in node.args] if callee.with_jacobians else [callee.shape]
        return current_caller(callee.name).results(callee.name, calls, shapes, with_jacobians=callee.with_jacobians)

    def _jacobian(self, node: Node, position: int) -> Node:
        if not has_derivatives(node):
            current_caller(node.detail.name)  # outside a worker, that is the first obstacle
            raise InputError(
                f"The function `{node.detail.name}` has no derivatives of this order, which this method needs."
            )
        ends = np.cumsum([0, *(node.size * arg.size for arg in node.args)])
        flat = Node(self, node.args, (int(ends[-1]),), node.detail._replace(with_jacobians=True))
        return gather(flat, np.arange(*ends[position : position + 2]).reshape(node.size, -1))

    def pull_back(self, node: Node, cotangent: Node, position: int) -> Node:
        return reshape(
            matmul(reshape(cotangent, (node.size,)), self._jacobian(node, position)), node.args[position].shape
        )

    def push_forward(self, node: Node, tangents: Sequence[Node | None]) -> list[Node]:
        given = ((at, reshape(tangent, (tangent.size,))) for at, tangent in enumerate(tangents) if tangent)
        return [reshape(matmul(self._jacobian(node, at), tangent), node.shape) for at, tangent in given]

    def vmap(self, node: Node, args: Sequence[Node], count: int) -> Node:
        raise InputError(f"The function `{node.detail.name}` cannot be used here. Call it in a statement of its own.")

    def emit(self, node: Node, code: object) -> None:
        current_caller(node.detail.name)
        raise InputError(f"This method cannot call the function `{node.detail.name}`.")

    def rebuild(self, node: Node, args: Sequence[Node]) -> Node:
        """Unlike other nodes, it is not computed at once if its arguments are known."""
        return Node(self, tuple(args), node.shape, node.detail)

    def cost(self, args: Sequence[Node], shape: Shape) -> int:
        return 1_000_000 + math.prod(shape)


_EXTERNAL = _External()


def external(name: str, args: Sequence[Node], shape: Shape) -> Node:
    return Node(_EXTERNAL, tuple(args), shape, Callee(name, shape))


def has_derivatives(call: Node) -> bool:
    return hasattr(operator_functions()[call.detail.name], "jacobian") and not call.detail.with_jacobians


def external_calls(*outputs: Node) -> list[Node]:
    return [node for node in toposort(outputs) if node.op is _EXTERNAL] if operator_functions() else []
