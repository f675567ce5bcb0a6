"""Indexing by positions that are not known until evaluation.

A position that is out of range, or is not an integer, gives NaN.
"""

import math
from typing import Any

import numpy as np

from bayesd.compiler.graph.kernels import Kernel
from bayesd.compiler.graph.layout import broadcast_to, concatenate, gather, reshape, select
from bayesd.compiler.graph.node import Node
from bayesd.core.errors import InputError


def _is_inside(positions: np.ndarray, size: int) -> np.ndarray:
    return np.asarray((positions >= 0) & (positions < size) & (positions == np.floor(positions)))


def whole_positions(positions: np.ndarray, size: int) -> np.ndarray:
    if not _is_inside(positions, size).all():
        raise InputError(
            "A discrete unknown can take a value at which an index here is out of range, or is not one of the labels. "
            "Indices start at 0: narrow the unknown's range, or lengthen the array."
        )
    return positions.astype(np.int64)


def _numpy_take(positions: np.ndarray, table: np.ndarray) -> np.ndarray:
    is_inside = _is_inside(positions, table.shape[2])
    return np.where(is_inside, np.take_along_axis(table, np.where(is_inside, positions, 0).astype(int), axis=2), np.nan)


def _take_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    for at in range(k):
        out[at] = b[int(a[at])] if 0 <= a[at] < n and a[at] == int(a[at]) else math.nan


def _numpy_spread(pairs: np.ndarray, table: np.ndarray) -> np.ndarray:
    result, is_inside = np.zeros((len(pairs), table.shape[2])), _is_inside(pairs[:, 0], table.shape[2])
    places = np.arange(len(pairs))[:, None], np.where(is_inside, pairs[:, 0], 0).astype(np.int64)
    np.add.at(result, places, np.where(is_inside, pairs[:, 1], 0))
    return result


def _spread_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    for at in range(n):
        out[at] = 0.0
    for at in range(k):
        if 0 <= a[at] < n:
            out[int(a[at])] += a[k + at]


def _pair(positions: Node, values: Node) -> Node:
    return reshape(concatenate([positions, values]), (2, positions.size))


# Both work on single rows.
TAKE: Kernel = Kernel(
    "take",
    lambda positions, table: positions,
    _numpy_take,
    _take_loop,
    (None, lambda g, y, positions, table: _spread(_pair(positions, g), table)),
    simplify=lambda at, table: gather(table, whole_positions(at.value, table.size)) if at.is_constant else None,
)
_spread: Kernel = Kernel(
    "spread",
    lambda pairs, table: table,
    _numpy_spread,
    _spread_loop,
    (lambda g, y, pairs, table: _pair(broadcast_to(0, (pairs.shape[1],)), TAKE(select(pairs, np.s_[:1]), g)), None),
)


def take(table: Node, positions: Node) -> Node:
    """The table's elements at these flat positions, in the shape of the positions."""
    return reshape(TAKE(reshape(positions, (1, positions.size)), reshape(table, (1, table.size))), positions.shape)
