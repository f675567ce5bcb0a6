"""Sorts draws and tells where each came from, several times faster than `argsort`."""

from __future__ import annotations

import numpy as np

from bayesd.execution.jit import compiled


def ranked(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row sorted, with NaN last, and its `argsort`.

    Sorting plain integers is quick, so each value's place rides in its lowest bits. That can misorder values which
    differ only in those bits; such a row is sorted again.
    """
    rows = np.require(rows, float, ["C", "W"])
    mask = (1 << rows.shape[1].bit_length()) - 1
    orders, ordered = _keys(rows.view(np.int64), mask), np.empty_like(rows)
    orders.sort(axis=1)
    orders &= mask
    for at in np.flatnonzero(_gather(rows, orders, ordered)):
        repair = ordered[at].argsort(kind="stable")
        ordered[at], orders[at] = ordered[at, repair], orders[at, repair]
    return ordered, orders


@compiled
def _keys(bits: np.ndarray, mask: int) -> np.ndarray:
    keys = np.empty_like(bits)
    for row in range(len(bits)):
        for at in range(bits.shape[1]):
            # The bits of a negative float fall as it rises.
            rising = bits[row, at] ^ ((bits[row, at] >> 63) & 0x7FFF_FFFF_FFFF_FFFF)
            keys[row, at] = rising & ~mask | at
    return keys


@compiled
def _gather(rows: np.ndarray, orders: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Fill `ordered`; gives how many of each row's values are out of order."""
    misplaced = np.zeros(len(rows), np.int64)
    for row in range(len(rows)):
        previous, count = -np.inf, 0
        for at in range(rows.shape[1]):
            value = ordered[row, at] = rows[row, np.uint64(orders[row, at])]
            count += not previous <= value
            previous = value
        misplaced[row] = count
    return misplaced
