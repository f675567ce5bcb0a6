"""The arrays that generated code reads and writes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bayesd.compiler.graph.node import PADDING

LINE = 8  # doubles in a cache line


class Memory(NamedTuple):
    base: str | int  # a pointer in the code, or an address
    offset: int = 0

    def plus(self, elements: int) -> Memory:
        return Memory(self.base, self.offset + elements)


def rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def aligned_zeros(count: int, dtype: type = float) -> np.ndarray:
    """A padded array of zeros that starts on a cache line."""
    raw: np.ndarray = np.zeros(count + PADDING + 64 // np.dtype(dtype).itemsize, dtype)
    return raw[-raw.ctypes.data % 64 // raw.itemsize :]
