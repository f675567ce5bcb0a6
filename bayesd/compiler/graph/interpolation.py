"""Linear interpolation, also where the points depend on parameters."""

from typing import Any

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.kernels import Kernel
from bayesd.compiler.graph.layout import reshape
from bayesd.compiler.graph.lookup import take
from bayesd.compiler.graph.node import Node


def _numpy_segment(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    if len(knots) == 1:
        return np.searchsorted(knots[0, 0, 1:-1], x, side="right").astype(float)
    rows = np.broadcast_to(x, (len(knots), *x.shape[1:]))
    return np.array([_numpy_segment(row, row_knots[None]) for row, row_knots in zip(rows, knots, strict=True)])


def _segment_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    for at in range(k):
        low, high = 0, n - 1
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if a[at] < b[middle] else (middle, high)
        out[at] = low


# Finds each point's segment by bisection. It takes a single row, and its result is in range for any input.
_segment = Kernel("segment", lambda x, knots: x, _numpy_segment, _segment_loop, (None, None))


def _located(x: Node, knots: Node) -> tuple[Node, Node]:
    """Give each point's segment, and how far along that it lies, from 0 to 1."""
    segment = reshape(_segment(reshape(x, (1, x.size)), reshape(knots, (1, knots.size))), x.shape)
    start, end = take(knots, segment), take(knots, segment + 1)
    return segment, ew.minimum(ew.maximum((x - start) / (end - start), 0), 1)


def _between(values: Node, position: Node, fraction: Node) -> Node:
    return take(values, position) * (1 - fraction) + take(values, position + 1) * fraction


def interpolate(x: Node, knots: Node, values: Node) -> Node:
    """Interpolate as `numpy.interp` does: the result is constant beyond the ends."""
    return _between(values, *_located(x, knots))


def interpolate_table(x: Node, y: Node, row_knots: Node, column_knots: Node, table: Node) -> Node:
    """Bilinear interpolation, at points `x` and `y` of one shape."""
    (row, down), (column, across) = _located(x, row_knots), _located(y, column_knots)
    corner = row * column_knots.size + column
    return _between(table, corner, across) * (1 - down) + _between(table, corner + column_knots.size, across) * down
