"""A graph behind a C function pointer, for compiled samplers to call."""

from __future__ import annotations

import ctypes
import math
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from bayesd.compiler.graph.gradient import gradient
from bayesd.compiler.graph.layout import concatenate, gather
from bayesd.compiler.graph.node import PADDING, Node, eliminate_common_subexpressions, placeholder, rewrite, toposort
from bayesd.compiler.graph.program import Program
from bayesd.compiler.graph.shortcuts import with_shortcuts
from bayesd.compiler.native.emit import Emitter
from bayesd.compiler.native.memory import aligned_zeros
from bayesd.execution.jit import compiled
from bayesd.execution.runtime import Engine

# Optimising doubles LLVM's time. That is done if each line of code will run at least so many operations.
_OPERATIONS_A_LINE = 150_000
_Signature = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


class CompiledFunction:
    """`double f(x, out, scratch)` returns the scalar `result` at `x`, and writes the vector `written` to `out`.

    It may read `PADDING` elements past the end of `x`. Each thread needs its own `new_scratch()`.
    A `fallback` is a scalar condition, and a factory for the function that native code calls where it is not zero.
    """

    address: int

    def __init__(
        self,
        x: Node,
        result: Node,
        written: Node,
        engine: Engine,
        width: int | None = None,
        fallback: tuple[Node, Callable[[], CompiledFunction]] | None = None,
        expected_calls: float = math.inf,
    ) -> None:
        result, written, *unless = eliminate_common_subexpressions([result, written, *(fallback or ())[:1]])
        self.assist: Callable[[np.ndarray], None] | None = None  # helps with long loops, until `flag[0]` is set
        self.dimension = x.size
        self.out_size = written.size
        self.operations = sum(node.op.cost(node.args, node.shape) for node in toposort([result, written]) if node.args)
        self._scratch_size, self._unoptimised = 0, ""
        if engine == "native":
            callback = fallback and _callback(_on_first_use(fallback[1]), x.size, written.size)
            emitter = Emitter(x, result, written, width or _host()[2], callback and (unless[0], _address(callback)))
            self._scratch_size = emitter.scratch_size
            self._keep_alive: list[Any] = [emitter.arrays, callback]
            is_shared = emitter.mailboxes is not None
            jit = self._load(emitter.ir, is_optimised=is_shared or self._repays_optimising(emitter.ir, expected_calls))
            if is_shared:
                self.assist = partial(_assist, jit, emitter.arrays)
        else:
            self._keep_alive = [_callback(Program([x], [result, written]), x.size, written.size)]
            self.address = _address(self._keep_alive[0])

    def _repays_optimising(self, code: str, calls: float) -> bool:
        return calls * (self.operations + 1) > _OPERATIONS_A_LINE * code.count("\n")

    def _load(self, code: str, *, is_optimised: bool) -> Any:
        machine = llvm.Target.from_default_triple().create_target_machine(*_host()[:2], opt=is_optimised, jit=True)
        jit = llvm.create_mcjit_compiler(llvm.parse_assembly(code), machine)
        jit.finalize_object()
        self.address = jit.get_function_address("f")
        self._keep_alive.append(jit)
        self._unoptimised = "" if is_optimised else code
        return jit

    def expect_calls(self, calls: float) -> None:
        """Compile again, with optimisation, if so many calls repay that. The address and the rounding then change."""
        if self._unoptimised and self._repays_optimising(self._unoptimised, calls):
            self._load(self._unoptimised, is_optimised=True)

    @staticmethod
    def of_arguments(arguments: Sequence[Node], result: Node, outputs: Sequence[Node]) -> CompiledFunction:
        """Compile natively. `x` holds the arguments, and `out` the outputs, one after another."""
        ends = np.cumsum([argument.size for argument in arguments])
        x = placeholder((int(ends[-1]),))
        parts = {
            argument: gather(x, np.arange(end - argument.size, end).reshape(argument.shape))
            for argument, end in zip(arguments, ends, strict=True)
        }
        result, written = rewrite([result, concatenate(outputs)], parts)
        return CompiledFunction(x, result, written, "native")

    @staticmethod
    def with_gradient(x: Node, density: Node, engine: Engine, expected_calls: float = math.inf) -> CompiledFunction:
        """Compile a log density and its gradient, using its fast paths wherever they hold."""

        def general(calls: float = math.inf) -> CompiledFunction:
            return CompiledFunction(x, density, gradient(density, x), engine, expected_calls=calls)

        if engine != "native" or not (taken := with_shortcuts(density)):
            return general(expected_calls)
        quick, failures = taken
        return CompiledFunction(
            x, quick, gradient(quick, x), engine, fallback=(failures, general), expected_calls=expected_calls
        )

    def new_scratch(self) -> np.ndarray:
        return aligned_zeros(self._scratch_size)

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        padded, out, scratch = np.append(x, np.zeros(PADDING)), np.empty(self.out_size), self.new_scratch()
        return _Signature(self.address)(padded.ctypes.data, out.ctypes.data, scratch.ctypes.data), out

    def at_rows(self, points: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The result and the written vector at each row of `points`.

        Short rows are padded with zeros. Rows that remain once `stop` is set give NaN.
        """
        out, scratch = np.empty((len(points), self.out_size)), self.new_scratch()
        padded = np.zeros(self.dimension + PADDING)
        return _evaluate_rows(self.address, scratch.ctypes.data, np.ascontiguousarray(points), padded, out, stop), out


@cache
def _host() -> tuple[str, str, int]:
    """The processor's name, its features, and how many doubles a vector register holds."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    width = 8 if features.get("avx512f") else 4 if features.get("avx") else 2
    return llvm.get_host_cpu_name(), features.flatten(), width


def _assist(jit: Any, _arrays: object, flag: np.ndarray) -> None:
    """The arguments keep the code and its arrays alive, as a thread may still be here when the function is dropped."""
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(jit.get_function_address("assist"))(flag.ctypes.data)


def _on_first_use(make: Callable[[], CompiledFunction]) -> Callable[[np.ndarray], Any]:
    made, lock = cache(make), threading.Lock()

    def evaluate(x: np.ndarray) -> Any:
        with lock:
            function = made()
        return function(x)

    return evaluate


def _address(callback: Any) -> int:
    return ctypes.cast(callback, ctypes.c_void_p).value or 0


def _callback(program: Callable[[np.ndarray], Any], dimension: int, out_size: int) -> Any:
    point_type: Any = ctypes.c_double * dimension
    out_type: Any = ctypes.c_double * out_size

    def evaluate(x: int, out: int, _scratch: int) -> float:
        result, written = program(np.frombuffer(point_type.from_address(x)))
        np.frombuffer(out_type.from_address(out))[:] = written.ravel()
        return float(result)

    return _Signature(evaluate)


@intrinsic
def call(_typing: Any, address: Any, x: Any, out: Any, scratch: Any) -> Any:
    """Call a `CompiledFunction` from compiled code, with the addresses of its arrays.

    Addresses are plain integers, so that numba can cache the caller and counts no references.
    """

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        doubles = ir.DoubleType().as_pointer()
        function = builder.inttoptr(args[0], ir.FunctionType(ir.DoubleType(), [doubles] * 3).as_pointer())
        return builder.call(function, [builder.inttoptr(arg, doubles) for arg in args[1:]])

    return types.float64(types.int64, types.int64, types.int64, types.int64), generate


@compiled
def _evaluate_rows(
    address: int, scratch: int, points: np.ndarray, padded: np.ndarray, out: np.ndarray, stop: np.ndarray
) -> np.ndarray:
    results = np.full(len(points), np.nan)
    for row in range(len(points)):
        if stop[0]:
            out[row:] = np.nan
            break
        for at in range(points.shape[1]):
            padded[at] = points[row, at]
        results[row] = call(address, padded.ctypes.data, out[row].ctypes.data, scratch)
    return results
