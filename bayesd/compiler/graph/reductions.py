"""Sums, and the reductions built on them."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.kernels import row_cumsum, row_max
from bayesd.compiler.graph.layout import (
    RESHAPE,
    Index,
    Linear,
    broadcast_to,
    positions_of,
    repeated_scalar,
    reshape,
    scatter,
    transpose,
)
from bayesd.compiler.graph.node import Node, Shape, make

_PUSH_DEPTH = 7


class _Total(Linear):
    name = "total"

    def compute(self, node: Node, *values: np.ndarray) -> np.ndarray:
        result: np.ndarray = np.add.reduce(values[0], axis=1, keepdims=True)
        return result

    def pull_back(self, node: Node, cotangent: Node, position: int) -> Node:
        return broadcast_to(cotangent, node.args[0].shape)

    def rebuild(self, node: Node, args: Sequence[Node]) -> Node:
        return total(args[0], splits=not node.detail)

    def vmap(self, node: Node, args: Sequence[Node], count: int) -> Node:
        return reshape(sum_over(args[0], 1), (count, 1))


TOTAL = _Total()


def total(node: Node, depth: int = _PUSH_DEPTH, *, splits: bool = True) -> Node:
    """The sum of all elements.

    Scalar factors are moved outside the sum. With `splits`, a sum of terms also becomes one sum for each term.
    """
    if (scalar := repeated_scalar(node)) is not None:
        return scalar * node.size
    return (_pushed_inward(node, depth - 1, splits) if depth else None) or make(TOTAL, [node], (), not splits)


def _pushed_inward(node: Node, depth: int, splits: bool) -> Node | None:
    op, args, inner = node.op, node.args, partial(total, depth=depth, splits=splits)
    if op is RESHAPE:
        return inner(args[0], depth=depth + 1)
    if op is ew.negative:
        return -inner(args[0])
    if splits and (op is ew.add or op is ew.subtract):
        return op(*(inner(broadcast_to(arg, node.shape)) for arg in args))
    if (op is ew.multiply or op is ew.divide) and not args[1].shape:
        return op(inner(args[0]), args[1])
    if op is ew.multiply and not args[0].shape:
        return args[0] * inner(args[1])
    if op is ew.square and args[0].op is ew.divide and not args[0].args[1].shape:
        numerator, denominator = args[0].args
        return inner(ew.square(numerator)) / ew.square(denominator)
    return None


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]


def along(node: Node, shape: Shape, axis: int | None) -> Node:
    """Reshape the reduction of an array of `shape` so that it broadcasts against that array again."""
    return node if axis is None else reshape(node, (*shape[:axis], 1, *shape[axis + 1 :]))


def sum_over(node: Node, axis: int | None) -> Node:
    if axis is None:
        return total(node)
    axis %= len(node.shape)
    shape = _without(node.shape, axis)
    if math.prod(shape) == 1:
        return reshape(total(node), shape)
    targets = np.broadcast_to(np.expand_dims(positions_of(shape), axis), node.shape)
    return scatter([(node, Index(targets))], shape)


def count_over(node: Node, axis: int | None) -> int:
    return node.size if axis is None else node.shape[axis]


def mean_over(node: Node, axis: int | None) -> Node:
    return sum_over(node, axis) / count_over(node, axis)


def sd_over(node: Node, axis: int | None) -> Node:
    deviation = node - along(mean_over(node, axis), node.shape, axis)
    return ew.sqrt(sum_over(ew.square(deviation), axis) / (count_over(node, axis) - 1))


def _as_rows(node: Node, axis: int | None) -> Node:
    """A matrix whose rows run along `axis` of a vector or matrix."""
    if axis is None or len(node.shape) == 1:
        return reshape(node, (1, node.size))
    return transpose(node) if axis == 0 else node


def max_over(node: Node, axis: int | None) -> Node:
    return reshape(row_max(_as_rows(node, axis)), () if axis is None else _without(node.shape, axis))


def min_over(node: Node, axis: int | None) -> Node:
    return -max_over(-node, axis)


def cumsum_over(node: Node, axis: int | None) -> Node:
    sums = row_cumsum(_as_rows(node, axis))
    if axis is None or len(node.shape) == 1:
        return reshape(sums, (node.size,))
    return transpose(sums) if axis == 0 else sums


def logsumexp_over(node: Node, axis: int | None) -> Node:
    peak = ew.stop_gradient(max_over(node, axis))
    shift = ew.where(ew.absolute(peak) < math.inf, peak, 0)
    return shift + ew.log(sum_over(ew.exp(node - along(shift, node.shape, axis)), axis))


def softmax_over(node: Node, axis: int | None) -> Node:
    return ew.exp(node - along(logsumexp_over(node, axis), node.shape, axis))
