"""Generators that stand in for NumPy's where a prediction can do with fewer random numbers, or with better ones."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy.special import ndtri

_POOL_SIZE = 1 << 21


class _Generator:
    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rng, name)


class Stratified(_Generator):
    """A generator whose normal numbers are a mirrored Latin hypercube within each run of `repeats` draws.

    A mean over the repeats is then exact for what is linear in them, and nearly so for what is smooth.
    """

    def __init__(self, rng: np.random.Generator, count: int, repeats: int) -> None:
        super().__init__(rng)
        self._count, self._half = count, repeats // 2

    def standard_normal(self, size: Any) -> np.ndarray:
        if np.ndim(size) == 0 or size[0] != self._count:
            return np.asarray(self._rng.standard_normal(size))
        shape = (self._count // (2 * self._half), *size[1:], self._half)
        strata = self._rng.permuted(np.broadcast_to(np.arange(self._half), shape), axis=-1)
        normals = ndtri((strata + 1 - self._rng.random(shape)) / (2 * self._half)) * self._rng.choice(
            [-1.0, 1.0], shape
        )
        return np.moveaxis(np.concatenate([normals, -normals], axis=-1), -1, 1).reshape(size)


class CommonToRows(_Generator):
    """Gives all rows the same stratified numbers (common random numbers), for a size of (row, draw).

    Each row's own distribution is then right, and its quantiles are much steadier. Sums over rows would be wrong.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__(rng)
        self._numbers: list[np.ndarray] = []
        self._calls = 0

    def start_again(self) -> None:
        """Give the same numbers to the calls that follow, which are for other rows."""
        self._calls = 0

    def _common(self, quantile: Callable[[np.ndarray], np.ndarray], size: tuple[int, ...]) -> np.ndarray:
        if self._calls == len(self._numbers):
            self._numbers.append(quantile((self._rng.permutation(size[1]) + 0.5) / size[1]))
        self._calls += 1
        return self._numbers[self._calls - 1]

    def random(self, size: tuple[int, ...]) -> np.ndarray:
        return self._common(np.asarray, size)

    def standard_normal(self, size: tuple[int, ...]) -> np.ndarray:
        return self._common(ndtri, size)


@cache
def _pool() -> np.ndarray:
    """Its mean is exactly zero, so that a long random walk does not drift."""
    half = np.random.default_rng(0).standard_normal(_POOL_SIZE // 2)
    pool = np.concatenate([half, -half])
    pool.flags.writeable = False
    return pool


class Pooled(_Generator):
    """Gives normal numbers as a random stretch of one long sample, which costs nothing."""

    def standard_normal(self, size: Any) -> np.ndarray:
        if not 1000 < (count := math.prod(np.atleast_1d(size))) < _POOL_SIZE // 8:
            return np.asarray(self._rng.standard_normal(size))
        start = self._rng.integers(_POOL_SIZE - count)
        return _pool()[start : start + count].reshape(size)
