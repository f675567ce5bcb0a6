"""How the samplers' loops are compiled: once, cached on disk, and without the global interpreter lock."""

from collections.abc import Callable
from typing import Any

import numba

from bayesd.execution.jit_cache import with_cache

# Flags that assume finite numbers would break every test for infinity.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return with_cache(numba.njit(**_OPTIONS)(function), function)


def compiled_in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that allocates nothing. It skips reference counting, which would dominate a small model."""
    return with_cache(numba.njit(_nrt=False, **_OPTIONS)(function), function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a small step of a `compiled_in_place` function into its caller."""
    return numba.njit(forceinline=True, _nrt=False, **_OPTIONS)(function)
