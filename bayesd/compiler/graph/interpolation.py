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


def interpolate(x: Node, knots: Node, values: Node) -> Node:
    """Interpolate as `numpy.interp` does: the result is constant beyond the ends."""
    segment = _segment(reshape(x, (1, x.size)), reshape(knots, (1, knots.size)))

    def at(table: Node, offset: int) -> Node:
        return reshape(take(table, segment + offset), x.shape)

    fraction = ew.minimum(ew.maximum((x - at(knots, 0)) / (at(knots, 1) - at(knots, 0)), 0), 1)
    return at(values, 0) * (1 - fraction) + at(values, 1) * fraction
