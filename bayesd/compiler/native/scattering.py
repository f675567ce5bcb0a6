"""The compiled loops that implement a scatter.

They have the signature of kernels, so indices arrive packed in doubles.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import carray


def add_at(out: Any, values: Any, positions: Any, count: int, _k: int, _n: int) -> None:
    targets = carray(positions, count).view(np.uint32)
    for at in range(count):
        out[targets[at]] += values[at]


def add_runs(out: Any, values: Any, runs: Any, count: int, _k: int, _n: int) -> None:
    """`runs` holds a target and an end for each run of equal positions. A run is added up in registers."""
    table = carray(runs, 2 * count).view(np.uint64)
    start = np.uint64(0)
    for run in range(count):
        end = table[2 * run + 1]
        subtotal = 0.0
        for at in range(start, end):
            subtotal += values[at]
        out[table[2 * run]] += subtotal
        start = end


def add_lanes(out: Any, lanes: Any, _same: Any, count: int, width: int, _n: int) -> None:
    for at in range(count):
        out[at] = 0.0
        for lane in range(width):
            out[at] += lanes[at * width + lane]


def add_rows(out: Any, rows: Any, _same: Any, count: int, stride: int, height: int) -> None:
    for at in range(count):
        out[at] = 0.0
    for row in range(height):
        for at in range(count):
            out[at] += rows[row * stride + at]


def runs_of(positions: np.ndarray) -> np.ndarray:
    ends = np.append(np.flatnonzero(np.diff(positions)) + 1, len(positions))
    return np.column_stack([positions[ends - 1], ends])
