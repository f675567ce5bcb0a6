"""Linear interpolation, with the look-ups that it needs where positions depend on parameters."""

from typing import Any

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.kernels import Kernel
from bayesd.compiler.graph.layout import broadcast_to, concatenate, gather, reshape, select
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


def _take_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    for at in range(k):
        out[at] = b[int(a[at])]


def _numpy_spread(pairs: np.ndarray, table: np.ndarray) -> np.ndarray:
    result = np.zeros((len(pairs), table.shape[2]))
    np.add.at(result, (np.arange(len(pairs))[:, None], pairs[:, 0].astype(np.int64)), pairs[:, 1])
    return result


def _spread_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    for at in range(n):
        out[at] = 0.0
    for at in range(k):
        out[int(a[at])] += a[k + at]


def _pair(positions: Node, values: Node) -> Node:
    return reshape(concatenate([positions, values]), (2, positions.size))


# All work on single rows. Positions only ever come from `_segment`, which keeps them in range whatever it is given.
_segment = Kernel("segment", lambda x, knots: x, _numpy_segment, _segment_loop, (None, None))
_take: Kernel = Kernel(
    "take",
    lambda positions, table: positions,
    lambda positions, table: np.take_along_axis(table, positions.astype(np.int64), axis=2),
    _take_loop,
    (None, lambda g, y, positions, table: _spread(_pair(positions, g), table)),
)
_spread: Kernel = Kernel(
    "spread",
    lambda pairs, table: table,
    _numpy_spread,
    _spread_loop,
    (lambda g, y, pairs, table: _pair(broadcast_to(0, (pairs.shape[1],)), _take(select(pairs, np.s_[:1]), g)), None),
)


def interpolate(x: Node, knots: Node, values: Node) -> Node:
    """Interpolate as `numpy.interp` does, level beyond the ends."""
    segment = _segment(reshape(x, (1, x.size)), reshape(knots, (1, knots.size)))

    def at(table: Node, offset: int) -> Node:
        positions = segment + offset
        if positions.is_constant:
            return gather(table, positions.value.astype(np.int64).reshape(x.shape))
        return reshape(_take(positions, reshape(table, (1, table.size))), x.shape)

    share = ew.minimum(ew.maximum((x - at(knots, 0)) / (at(knots, 1) - at(knots, 0)), 0), 1)
    return at(values, 0) * (1 - share) + at(values, 1) * share
