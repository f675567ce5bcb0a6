"""Graph nodes, and the interface that every operation implements."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bayesd.compiler.graph.budget import charge

Shape = tuple[int, ...]
# Arrays for native code end in this many spare elements, so that the last iteration of a vectorised loop may run past
# the end.
PADDING = 32


class Operation:
    """One kind of node.

    NumPy values are always `(batch, size)`: flat, with one row for each point evaluated, or one row that stands
    for all. So scalars, constants and batches combine by plain broadcasting.
    """

    name: str
    is_streamed = False  # whether native code computes it a few elements at a time, inside a loop

    def compute(self, node: Node, *values: np.ndarray) -> np.ndarray:
        raise TypeError(f"a value must be given for this {self.name}")

    def pull_back(self, node: Node, cotangent: Node, position: int) -> Node | None:
        """The cotangent of argument `position` as a graph, or None where it is zero.

        For a scalar that is broadcast, by an elementwise operation or a fill, it has the result's shape and the caller
        sums it.
        """
        raise NotImplementedError(f"{self.name} has no reverse derivative")

    def push_forward(self, node: Node, tangents: Sequence[Node | None]) -> list[Node]:
        """The terms whose sum is the node's tangent. An argument whose tangent is zero has None."""
        raise NotImplementedError(f"{self.name} has no forward derivative")

    def vmap(self, node: Node, args: Sequence[Node], count: int) -> Node:
        """Evaluate the node `count` times. Each flat argument has one row for each evaluation, or one row for all."""
        raise NotImplementedError(f"{self.name} has no batching rule")

    def emit(self, node: Node, code: Any) -> Any:
        """Write native code with the emitter `code`. Return the value, or None if it is left in memory."""
        raise NotImplementedError(f"{self.name} has no native form")

    def rebuild(self, node: Node, args: Sequence[Node]) -> Node:
        """The same operation on other arguments, simplified afresh."""
        return make(self, args, node.shape, node.detail)

    def identity(self, node: Node) -> Hashable:
        """What distinguishes two nodes of this operation that have the same arguments and shape."""
        return node.detail

    def cost(self, args: Sequence[Node], shape: Shape) -> int:
        """Roughly how many arithmetic operations one evaluation takes."""
        return max(math.prod(shape), 0, *(arg.size for arg in args))


class _Input(Operation):
    name = "input"

    def identity(self, node: Node) -> Hashable:
        return id(node)


class _Constant(Operation):
    name = "constant"

    def identity(self, node: Node) -> Hashable:
        return node.value.tobytes() if node.size <= 64 else id(node.value)


class _MutableInput(_Input):
    name = "mutable_input"

    def compute(self, node: Node, *values: np.ndarray) -> np.ndarray:
        setting: np.ndarray = node.detail
        return setting.reshape(1, -1)

    def cost(self, args: Sequence[Node], shape: Shape) -> int:
        return 0


INPUT = _Input()
MUTABLE_INPUT = _MutableInput()
CONSTANT = _Constant()
ELEMENTWISE: dict[str, Any] = {}


def _operator(name: str, *, is_reflected: bool = False) -> Callable[[Node, Operand], Node]:
    return lambda node, other: _apply(name, other, node) if is_reflected else _apply(name, node, other)


class Node:
    """An immutable array expression. `detail` holds what the operation needs besides arguments."""

    __slots__ = ("args", "detail", "op", "shape", "size")
    __array_ufunc__ = None  # so that NumPy defers `array * node` to this class

    def __init__(self, op: Operation, args: tuple[Node, ...], shape: Shape, detail: Any = None) -> None:
        self.op = op
        self.args = args
        self.shape = shape
        self.size: int = math.prod(shape)
        self.detail = detail

    @property
    def is_constant(self) -> bool:
        return self.op is CONSTANT

    @property
    def value(self) -> np.ndarray:
        assert self.op is CONSTANT
        value: np.ndarray = self.detail
        return value

    def equals(self, number: float) -> bool:
        """Whether this node is a constant scalar equal to `number`."""
        return self.op is CONSTANT and self.size == 1 and self.detail.item() == number

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.shape}>"

    __add__, __radd__ = _operator("add"), _operator("add", is_reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", is_reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", is_reflected=True)
    __lt__, __gt__ = _operator("less"), _operator("less", is_reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", is_reflected=True)
    __pow__, __and__, __or__ = _operator("power"), _operator("both"), _operator("either")

    def __neg__(self) -> Node:
        return _apply("negative", self)


Operand = Node | float | np.ndarray


def _apply(name: str, *operands: Operand) -> Node:
    node: Node = ELEMENTWISE[name](*operands)
    return node


def constant(value: Any) -> Node:
    array = np.asarray(value, dtype=float)
    return Node(CONSTANT, (), array.shape, array)


def as_node(operand: Operand) -> Node:
    return operand if isinstance(operand, Node) else constant(operand)


def placeholder(shape: Shape) -> Node:
    """A node whose value is given at evaluation."""
    return Node(INPUT, (), shape)


def discrete_placeholder(shape: Shape) -> Node:
    """A placeholder that takes finitely many values, and may therefore be used in an index."""
    return Node(INPUT, (), shape, "discrete")


def is_discrete(node: Node) -> bool:
    return all(source.detail for source in inputs_of(node))


def mutable_input(shape: Shape) -> Node:
    """An array of zeros, held in `detail`, that can be overwritten after compiling. It is padded for vector code."""
    size = math.prod(shape)
    return Node(MUTABLE_INPUT, (), shape, np.zeros(size + PADDING)[:size].reshape(shape))


def make(op: Operation, args: Sequence[Node], shape: Shape, detail: Any = None) -> Node:
    """Create a node, or fold it to a constant if all its arguments are constant.

    Work on the data alone is therefore done once.
    """
    charge(shape, op.cost(args, shape))
    node = Node(op, tuple(args), shape, detail)
    for arg in args:
        if arg.op is not CONSTANT:
            return node
    with np.errstate(all="ignore"):
        return constant(op.compute(node, *(arg.value.reshape(1, -1) for arg in args)).reshape(shape))


def toposort(outputs: Iterable[Node], stop_at: Container[Node] = ()) -> list[Node]:
    """Every node that the outputs need, each after its arguments. Not recursive: graphs can be deep."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(outputs))]
    while stack:
        user, args = stack[-1]
        for node in args:
            if node in seen:
                continue
            seen.add(node)
            if node.args and node not in stop_at:
                stack.append((node, iter(node.args)))
                break
            order.append(node)
        else:
            stack.pop()
            if user is not None:
                order.append(user)
    return order


def rewrite(
    outputs: Sequence[Node], replacements: Mapping[Node, Node], rule: Callable[[Node], Node] = lambda node: node
) -> list[Node]:
    """Rebuild the outputs from the leaves up, with some nodes replaced and `rule` applied to each of the others."""
    new = dict(replacements)
    for node in toposort(outputs, replacements):
        if node not in new:
            args = tuple([new[arg] for arg in node.args])
            new[node] = rule(node if args == node.args else node.op.rebuild(node, args))
    return [new[node] for node in outputs]


def eliminate_common_subexpressions(outputs: Sequence[Node]) -> list[Node]:
    """The same outputs, with equal subexpressions merged."""
    first: dict[Hashable, Node] = {}
    new: dict[Node, Node] = {}
    for node in toposort(outputs):
        args = tuple([new[arg] for arg in node.args])
        key = (node.op, args, node.shape, node.op.identity(node))
        if key not in first:
            first[key] = node if args == node.args else Node(node.op, args, node.shape, node.detail)
        new[node] = first[key]
    return [new[node] for node in outputs]


def inputs_of(*outputs: Node) -> set[Node]:
    return {node for node in toposort(outputs) if node.op is INPUT}
