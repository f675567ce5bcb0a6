"""The dense part of a sparse LDL' factorisation and the columns that border it, with their adjoint.

These columns are too short for BLAS, or for the loops that numba would generate, to be efficient.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bayesd.execution.jit import compiled, inlined

_LANES = 32


@intrinsic
def _add_up_rows(_typing: Any, out: Any, weights: Any, weight_step: Any, rows: Any, row_step: Any, count: Any) -> Any:
    """Write a weighted sum of rows of `_LANES` elements, which is accumulated in registers.

    Arrays are passed as addresses, and strides in bytes.
    """

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        out, weights, weight_step, rows, row_step, count = args
        vector, lanes = ir.VectorType(ir.DoubleType(), _LANES), ir.VectorType(ir.IntType(32), _LANES)
        total = cgutils.alloca_once_value(builder, vector(None))

        def load(kind: Any, first: Any, step: Any) -> Any:
            address = builder.add(first, builder.mul(step, loop.index))
            return builder.load(builder.inttoptr(address, kind.as_pointer()), align=8)

        with cgutils.for_range(builder, count) as loop:
            weight = builder.insert_element(vector(None), load(vector.element, weights, weight_step), lanes.element(0))
            weight = builder.shuffle_vector(weight, weight, lanes(None))
            term = builder.fmul(weight, load(vector, rows, row_step), flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        builder.store(builder.load(total), builder.inttoptr(out, vector.as_pointer()), align=8)
        return context.get_dummy_value()

    return types.void(*[types.int64] * 6), generate


@inlined
def _combine(
    out: np.ndarray, weights: np.ndarray, step: int, rows: np.ndarray, width: int, count: int, length: int
) -> None:
    """Sum `count` rows with stride `width`, using weights with stride `step`.

    `out` and `rows` must be padded by `_LANES` elements.
    """
    for first in range(0, length, _LANES):
        _add_up_rows(out[first:].ctypes.data, weights.ctypes.data, 8 * step, rows[first:].ctypes.data, 8 * width, count)


@compiled
def factorise_full(out: np.ndarray, starts: np.ndarray, dense: int) -> None:
    """Left-looking factorisation of the full columns, which begin at `starts`.

    The last `dense` of them form the dense part.
    """
    count, width = len(starts) - 1, dense + 1
    size = count * width + _LANES
    work = np.zeros(2 * size + width + _LANES)
    entries, shares, update = work[:size], work[size:], work[2 * size :]
    for column in range(count):
        values = out[starts[column] : starts[column + 1]]
        first = width + 1 - len(values)  # the first dense row below the pivot
        if first:
            _combine(update, entries[first - 1 :], width, shares[first - 1 :], width, column, len(values))
            for at in range(len(values)):
                values[at] -= update[at]
        inverse, below = 1 / values[0], values[1:]
        column_entries, column_shares = entries[column * width + first :], shares[column * width + first :]
        for at in range(len(below)):
            column_entries[at] = below[at]
            column_shares[at] = below[at] = below[at] * inverse


@compiled
def factorise_full_adjoint(
    out: np.ndarray, of_factor: np.ndarray, factor: np.ndarray, starts: np.ndarray, dense: int
) -> None:
    width = dense + 1
    work = np.zeros(width * width + width + 2 * _LANES)
    of_dense, pulled = work, work[width * width + _LANES :]  # symmetric, with its diagonal doubled
    for column in range(len(starts) - 2, -1, -1):
        start, end = np.int64(starts[column]), np.int64(starts[column + 1])
        of_entries, shares, of_shares = out[start + 1 : end], factor[start + 1 : end], of_factor[start + 1 : end]
        first, inverse, of_pivot = width - len(of_entries), 1 / factor[start], of_factor[start]
        _combine(pulled, shares, 1, of_dense[first * (width + 1) :], width, len(of_entries), len(of_entries))
        for at in range(len(of_entries)):
            of_pivot += (0.5 * pulled[at] - of_shares[at] * inverse) * shares[at]
            of_entries[at] = of_shares[at] * inverse - pulled[at]
        out[start] = of_pivot
        if first:
            corner = of_dense[(first - 1) * (width + 1) :]
            corner[0] = 2 * of_pivot
            for at in range(len(of_entries)):
                corner[at + 1] = corner[(at + 1) * width] = of_entries[at]
