"""Operations that rearrange elements. Slices, transposes and broadcasts are all gathers by a constant index."""

import math
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bayesd.compiler.graph.budget import charge
from bayesd.compiler.graph.node import Node, Operand, Operation, Shape, as_node, constant, make
from bayesd.core.errors import InputError


class Index:
    """Flat positions in an array, all of which are in range."""

    def __init__(self, positions: Any) -> None:
        self.positions = np.ascontiguousarray(positions, dtype=np.int64).ravel()

    @cached_property
    def run(self) -> slice | None:
        """The positions as a slice, if they are consecutive."""
        first, count = int(self.positions[0]), len(self.positions)
        if self.positions[-1] == first + count - 1 and (count < 3 or (np.diff(self.positions) == 1).all()):
            return slice(first, first + count)
        return None

    def is_apart_from(self, run: slice) -> bool:
        return bool(self.run and (self.run.stop <= run.start or run.stop <= self.run.start))

    def repeated(self, count: int, stride: int) -> np.ndarray:
        """The same positions in each of `count` rows that lie `stride` apart."""
        charge((count, len(self.positions)))
        return stride * np.arange(count)[:, None] + self.positions

    @cached_property
    def key(self) -> Hashable:
        return (self.run.start, self.run.stop) if self.run else self.positions.tobytes()

    @cached_property
    def adder(self) -> Any:
        """The sparse matrix that adds each element into its position."""
        count = len(self.positions)
        return sparse.csr_array((np.ones(count), (self.positions, np.arange(count))))


class Linear(Operation):
    """An operation that is linear in all its arguments together is its own forward derivative."""

    def push_forward(self, node: Node, tangents: Sequence[Node | None]) -> list[Node]:
        filled = [tangent or broadcast_to(0, arg.shape) for tangent, arg in zip(tangents, node.args, strict=True)]
        return [self.rebuild(node, filled)]


class _Reshape(Linear):
    name = "reshape"

    def compute(self, node: Node, *values: np.ndarray) -> np.ndarray:
        return values[0]

    def pull_back(self, node: Node, cotangent: Node, position: int) -> Node:
        return reshape(cotangent, node.args[0].shape)

    def rebuild(self, node: Node, args: Sequence[Node]) -> Node:
        return reshape(args[0], node.shape)

    def vmap(self, node: Node, args: Sequence[Node], count: int) -> Node:
        return args[0]


class _Fill(Linear):
    """An array of one repeated scalar.

    Elementwise operations use the scalar itself, so the array is rarely computed.
    """

    name = "fill"
    is_streamed = True

    def compute(self, node: Node, *values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values[0], (len(values[0]), node.size))

    def pull_back(self, node: Node, cotangent: Node, position: int) -> Node:
        return cotangent

    def vmap(self, node: Node, args: Sequence[Node], count: int) -> Node:
        return args[0]

    def emit(self, node: Node, code: Any) -> Any:
        return code.value(node.args[0])


class _Gather(Linear):
    name = "gather"
    is_streamed = True

    def compute(self, node: Node, *values: np.ndarray) -> np.ndarray:
        index: Index = node.detail
        return values[0][:, index.run] if index.run else values[0].take(index.positions, axis=1)

    def pull_back(self, node: Node, cotangent: Node, position: int) -> Node:
        return scatter([(cotangent, node.detail)], node.args[0].shape)

    def vmap(self, node: Node, args: Sequence[Node], count: int) -> Node:
        return gather(args[0], node.detail.repeated(count, node.args[0].size))

    def emit(self, node: Node, code: Any) -> Any:
        return code.gather(node.args[0], node.detail)

    def rebuild(self, node: Node, args: Sequence[Node]) -> Node:
        return gather_by(args[0], node.detail, node.shape)

    def identity(self, node: Node) -> Hashable:
        key: Hashable = node.detail.key
        return key

    def cost(self, args: Sequence[Node], shape: Shape) -> int:
        return math.prod(shape)


class _Scatter(Linear):
    """Adds the elements of each argument into an array of zeros, at that argument's index."""

    name = "scatter"

    def compute(self, node: Node, *values: np.ndarray) -> np.ndarray:
        result = np.zeros((max(map(len, values)), node.size))
        for value, index in zip(values, node.detail, strict=True):
            if index.run:
                result[:, index.run] += value
            elif len(value) == 1:
                result += np.bincount(index.positions, value[0], node.size)
            else:
                result[:, : index.adder.shape[0]] += (index.adder @ value.T).T
        return result

    def pull_back(self, node: Node, cotangent: Node, position: int) -> Node:
        return gather_by(cotangent, node.detail[position], node.args[position].shape)

    def vmap(self, node: Node, args: Sequence[Node], count: int) -> Node:
        indices = (Index(index.repeated(count, node.size)) for index in node.detail)
        parts = (broadcast_to(arg, (count, arg.shape[1])) for arg in args)
        return scatter([*zip(parts, indices, strict=True)], (count, node.size))

    def emit(self, node: Node, code: Any) -> None:
        code.scatter(node)

    def identity(self, node: Node) -> Hashable:
        return tuple(index.key for index in node.detail)


RESHAPE, FILL, GATHER, SCATTER = _Reshape(), _Fill(), _Gather(), _Scatter()


def repeated_scalar(node: Node) -> Node | None:
    """The scalar that all elements of `node` equal, or None unless the node's construction shows that there is one."""
    if node.size == 1:
        return reshape(node, ())
    if node.op is FILL:
        return node.args[0]
    if node.is_constant and not any(node.value.strides):
        return constant(node.value.flat[0])
    return None


def reshape(node: Node, shape: Shape) -> Node:
    if node.op is RESHAPE:
        node = node.args[0]
    if node.shape == shape:
        return node
    assert node.size == math.prod(shape)
    if node.op in (GATHER, FILL):
        return Node(node.op, node.args, shape, node.detail)
    return make(RESHAPE, [node], shape)


def positions_of(shape: Shape) -> np.ndarray:
    """The flat position of each element."""
    return np.arange(math.prod(shape)).reshape(shape)


def gather(source: Node, positions: np.ndarray | int) -> Node:
    """The elements of `source` at these flat positions, in the shape of the positions."""
    return gather_by(source, Index(positions), np.shape(positions))


def gather_by(source: Node, index: Index, shape: Shape) -> Node:
    if (scalar := repeated_scalar(source)) is not None:
        return broadcast_to(scalar, shape)
    if source.op is RESHAPE:
        source = source.args[0]
    if source.op is SCATTER and index.run:
        sharing = [at for at, part in enumerate(source.detail) if not part.is_apart_from(index.run)]
        if len(sharing) == 1 and source.detail[sharing[0]].run == index.run:
            return reshape(source.args[sharing[0]], shape)
    if source.op is GATHER:
        source, index = source.args[0], Index(source.detail.positions[index.positions])
    if len(index.positions) == source.size and index.run:
        return reshape(source, shape)
    return make(GATHER, [source], shape, index)


def select(source: Node, key: Any) -> Node:
    """NumPy's `source[key]`."""
    if source.is_constant:
        return constant(source.value[key])
    return gather(source, positions_of(source.shape)[key])


def transpose(source: Node) -> Node:
    if len(source.shape) < 2 or 1 in source.shape:
        return reshape(source, source.shape[::-1])
    return gather(source, positions_of(source.shape).T)


def scatter(parts: Sequence[tuple[Node, Index]], shape: Shape) -> Node:
    nodes, indices = zip(*parts, strict=True)
    if len(parts) == 1 and indices[0].run == slice(0, math.prod(shape)):
        return reshape(nodes[0], shape)
    return make(SCATTER, nodes, shape, indices)


def concatenate(nodes: Sequence[Node]) -> Node:
    """All elements of the nodes, as one vector."""
    size = sum(node.size for node in nodes)
    charge((size,))
    parts, start = [], 0
    for node in nodes:
        parts.append((node, Index(np.arange(start, start + node.size))))
        start += node.size
    return scatter(parts, (size,))


def broadcast_shapes(*shapes: Shape) -> Shape:
    distinct = set(shapes) - {()}
    if len(distinct) < 2:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(shape) for shape in dict.fromkeys(shapes) if shape)
        raise InputError(
            f"The shapes {listed} do not match. Give the arrays the same length, or index the shorter by a column, "
            "as in `a[group]`."
        ) from None


def broadcast_to(operand: Operand, shape: Shape) -> Node:
    node = as_node(operand)
    if node.shape == shape:
        return node
    if node.size == math.prod(shape):
        return reshape(node, shape)
    charge(shape)
    scalar = repeated_scalar(node)
    if scalar is None:
        return gather(node, np.broadcast_to(positions_of(node.shape), shape))
    return constant(np.broadcast_to(scalar.value, shape)) if scalar.is_constant else Node(FILL, (scalar,), shape)
