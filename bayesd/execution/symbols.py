"""The addresses of the compiled functions that generated code calls."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.ccallback import CFunc
from numba.extending import get_cython_function_address, intrinsic
from scipy.special import cython_special

from bayesd.execution.jit_cache import with_cache

_DOUBLES = types.CPointer(types.float64)
_LOOP = types.void(_DOUBLES, _DOUBLES, _DOUBLES, types.int64, types.int64, types.int64)
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))


@cache
def c_library_address(name: str) -> int:
    return ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value or 0


@cache
def special_address(name: str, arity: int) -> int:
    """Find, among the variants that SciPy exports under one name, the one on real doubles."""
    wanted = f"double ({'double, ' * arity}int __pyx_skip_dispatch)".encode()
    for exported, capsule in cython_special.__pyx_capi__.items():
        if exported.removeprefix("__pyx_fuse_").lstrip("0123456789_") == name and _capsule_name(capsule) == wanted:
            return int(get_cython_function_address("scipy.special.cython_special", exported))
    raise LookupError(f"scipy.special exports no real {name}")


@cache
def _compiled(loop: Callable[..., None]) -> Any:
    options = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    function = with_cache(CFunc(loop, (_LOOP.args, _LOOP.return_type), locals={}, options=options), loop)
    function.compile()
    return function


def loop_address(loop: Callable[..., None]) -> int:
    """Compile a loop with the signature of `Kernel.loop`."""
    return int(_compiled(loop).address)


@intrinsic
def call_loop(_typing: Any, address: Any, out: Any, a: Any, b: Any, m: Any, k: Any, n: Any) -> Any:
    """Call such a loop from compiled code, with the addresses of its arrays."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        doubles = ir.DoubleType().as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [doubles] * 3 + [ir.IntType(64)] * 3)
        pointers = [builder.inttoptr(arg, doubles) for arg in args[1:4]]
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), [*pointers, *args[4:]])

    return types.void(*[types.int64] * 7), generate
