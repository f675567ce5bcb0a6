"""SciPy's LAPACK and BLAS for compiled loops. A lower triangle in row-major order is Fortran's upper one."""

from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numba import types
from numba.extending import get_cython_function_address

from bayesd.execution.jit import compiled

_PLAIN, _RIGHT, _TRANSPOSED, _UPPER = b"NRTU"


def _routine(module: str, name: str, arguments: int) -> Any:
    """Bind a routine by its symbol.

    Compiled code that calls a symbol can be cached, unlike code that calls an address.
    """
    llvm.add_symbol(f"bayesd_{name}", get_cython_function_address(f"scipy.linalg.cython_{module}", name))
    return types.ExternalFunction(f"bayesd_{name}", types.void(*[types.uintp] * arguments))


_potrf, _potri, _trsm = _routine("lapack", "dpotrf", 5), _routine("lapack", "dpotri", 5), _routine("blas", "dtrsm", 11)


@compiled
def factorise(matrix: np.ndarray) -> bool:
    """Overwrite the lower triangle with its Cholesky factor, and say whether there is one."""
    words = np.array([_UPPER, len(matrix), 0], np.int32)
    at = words.ctypes.data
    _potrf(at, at + 4, matrix.ctypes.data, at + 4, at + 8)
    return bool(words[2] == 0)


@compiled
def invert(factor: np.ndarray) -> bool:
    """Overwrite a Cholesky factor with the lower triangle of its matrix's inverse, and say whether there is one."""
    words = np.array([_UPPER, len(factor), 0], np.int32)
    at = words.ctypes.data
    _potri(at, at + 4, factor.ctypes.data, at + 4, at + 8)
    return bool(words[2] == 0)


@compiled
def solve_triangular(factor: np.ndarray, sides: np.ndarray, is_transposed: bool) -> float:
    """Overwrite the sides with the solutions. The result only keeps the arguments alive during the call."""
    way, one = _TRANSPOSED if is_transposed else _PLAIN, np.ones(1)
    words = np.array([_RIGHT, _UPPER, way, _PLAIN, sides.shape[1], len(sides)], np.int32)
    at, matrix = words.ctypes.data, factor.ctypes.data
    _trsm(at, at + 4, at + 8, at + 12, at + 16, at + 20, one.ctypes.data, matrix, at + 20, sides.ctypes.data, at + 16)
    return float(one[0] * words[0])
