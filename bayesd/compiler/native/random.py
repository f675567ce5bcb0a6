"""Random numbers for compiled code, from xoshiro256++. Its state is four integers, and each chain has its own."""

from __future__ import annotations

import math

import numpy as np

from bayesd.execution.jit import inlined


def new_state(rng: np.random.Generator) -> np.ndarray:
    return rng.integers(1, 2**64, 4, dtype=np.uint64)


@inlined
def _rotated(bits: np.uint64, by: int) -> np.uint64:
    return (bits << np.uint64(by)) | (bits >> np.uint64(64 - by))


@inlined
def uniform(state: np.ndarray) -> float:
    """Draw a uniform number strictly between 0 and 1."""
    bits = _rotated(state[0] + state[3], 23) + state[0]
    shifted = state[1] << np.uint64(17)
    state[2] ^= state[0]
    state[3] ^= state[1]
    state[1] ^= state[2]
    state[0] ^= state[3]
    state[2] ^= shifted
    state[3] = _rotated(state[3], 45)
    return (np.int64(bits >> np.uint64(12)) + 0.5) * 2.0**-52


@inlined
def fill_normal(state: np.ndarray, out: np.ndarray, count: int) -> None:
    """Draw by Marsaglia's polar method. `out` needs room for one more than `count`."""
    for at in range(0, count, 2):
        while True:
            a, b = 2 * uniform(state) - 1, 2 * uniform(state) - 1
            radius = a * a + b * b
            if radius < 1:
                break
        scale = math.sqrt(-2 * math.log(radius) / radius)
        out[at], out[at + 1] = a * scale, b * scale
