"""Writes the LLVM IR of `double f(double *x, double *out, double *scratch)` for a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayesd.compiler.graph.layout import Index
from bayesd.compiler.graph.node import MUTABLE_INPUT, Node
from bayesd.compiler.graph.reductions import TOTAL
from bayesd.compiler.native import scattering
from bayesd.compiler.native.lanes import BasicBlock, Lanes
from bayesd.compiler.native.schedule import Loop, Schedule, flat, is_tiled_product
from bayesd.execution.symbols import loop_address

PADDING = 8  # Every array ends in this many spare elements, so a loop's last vector may overhang.
_SHORTEST_USEFUL_RUN = 6
_SUMS_SIDE_BY_SIDE = 4


class Memory(NamedTuple):
    base: str
    offset: int = 0

    def plus(self, elements: int) -> Memory:
        return Memory(self.base, self.offset + elements)


def aligned_zeros(count: int, dtype: type = float) -> np.ndarray:
    """Padded, and starting on a cache line."""
    raw: np.ndarray = np.zeros(count + PADDING + 64 // np.dtype(dtype).itemsize, dtype)
    return raw[-raw.ctypes.data % 64 // raw.itemsize :]


class Emitter:
    """The function returns the scalar `result`, and writes the vector `written` to `out`."""

    def __init__(self, x: Node, result: Node, written: Node | None, width: int) -> None:
        self.arrays: list[object] = []  # the code holds their addresses
        self.scratch_size = 0
        self._width = width
        self._declarations = {
            "declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)",
            "declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)",
        }
        self._main = BasicBlock("s", 1, self._declarations)
        self._label = "entry"
        self._x = x
        self._scalars: dict[Node, Lanes] = {}
        self._memory: dict[Node, Memory] = {}
        self._tiles: dict[Node, Memory] = {}
        self._schedule = Schedule([result] if written is None else [result, written])
        for number, step in enumerate(self._schedule.steps):
            if isinstance(step, Loop):
                self._loop(step, f"l{number}")
            elif (value := step.op.emit(step, self)) is not None:
                self._scalars[step] = value
        if written is not None:
            self._copy(Memory("%out"), written)
        returned = self.value(result).double
        head = "define double @f(ptr noalias %x, ptr noalias %out, ptr noalias %scratch) nounwind {\nentry:"
        self.ir = "\n".join([head, *self._main.lines, f"ret double {returned}", "}", *sorted(self._declarations)])

    def _allocate(self, size: int) -> Memory:
        memory = Memory("%scratch", self.scratch_size)
        self.scratch_size += -(-size // PADDING) * PADDING
        return memory

    def _embed(self, values: np.ndarray) -> Memory:
        array = aligned_zeros(values.size, values.dtype.type)
        array[: values.size].reshape(values.shape)[...] = values
        return self._point_to(array)

    def _tiled(self, matrix: Node, width: int) -> Memory:
        """Lay a matrix out in the order of its use: for each vector of rows, column after column."""
        if matrix not in self._tiles:
            (rows, columns), array = matrix.shape, aligned_zeros(matrix.size + width * matrix.shape[1])
            tiles = array[: (rows // width + 1) * width * columns].reshape(-1, columns, width)
            for lane in range(width):
                tiles[: len(range(lane, rows, width)), :, lane] = matrix.value[lane::width]
            self._tiles[matrix] = self._point_to(array)
        return self._tiles[matrix]

    def _point_to(self, array: np.ndarray) -> Memory:
        self.arrays.append(array)
        # As an instruction, the address gets a register; as a literal it would be rebuilt at each use.
        return Memory(self._main.emit(f"inttoptr i64 {array.ctypes.data} to ptr"))

    def _pointer(self, memory: Memory) -> str:
        return self._main.emit(f"getelementptr double, ptr {memory.base}, i64 {memory.offset}")

    def _load(self, memory: Memory) -> Lanes:
        return Lanes(self._main, self._main.emit(f"load double, ptr {self._pointer(memory)}", repeatable=False))

    def _store(self, memory: Memory, value: Lanes) -> None:
        self._main.lines.append(f"store double {value.double}, ptr {self._pointer(memory)}")

    def _copy(self, target: Memory, node: Node) -> None:
        if node.size == 1:
            self._store(target, self.value(node))
        else:
            self._memcpy(target, self._memory_of(node), node.size)

    def _memcpy(self, target: Memory, source: Memory, size: int) -> None:
        pointers = f"ptr {self._pointer(target)}, ptr {self._pointer(source)}"
        self._main.lines.append(f"call void @llvm.memcpy.p0.p0.i64({pointers}, i64 {8 * size}, i1 false)")

    def _clear(self, target: Memory, size: int) -> None:
        zeros = f"ptr {self._pointer(target)}, i8 0, i64 {8 * size}, i1 false"
        self._main.lines.append(f"call void @llvm.memset.p0.i64({zeros})")

    def _call(self, loop: Callable[..., None], arrays: Sequence[Memory], sizes: Sequence[int]) -> None:
        args = [f"ptr {self._pointer(memory)}" for memory in arrays] + [f"i64 {size}" for size in sizes]
        self._main.lines.append(f"call void inttoptr (i64 {loop_address(loop)} to ptr)({', '.join(args)})")

    def value(self, node: Node) -> Lanes:
        node = flat(node)
        if node.is_constant:
            return self._main.number(node.value.item())
        if node not in self._scalars:
            self._scalars[node] = self._load(self._memory_of(node))
        return self._scalars[node]

    def _memory_of(self, node: Node) -> Memory:
        node = flat(node)
        if node is self._x:
            return Memory("%x")
        if node not in self._memory:
            if node.is_constant:
                self._memory[node] = self._embed(node.value)
            elif node.op is MUTABLE_INPUT:
                self._memory[node] = self._point_to(node.detail)
            else:
                self._memory[node] = self._allocate(1)
                self._store(self._memory[node], self._scalars[node])
        return self._memory[node]

    def gather(self, source: Node, index: Index) -> Lanes:
        return self._load(self._memory_of(source).plus(int(index.positions[0])))

    def call(self, loop: Callable[..., None], node: Node, sizes: Sequence[int]) -> None:
        target = self._memory[node] = self._allocate(node.size)
        self._call(loop, [target, self._memory_of(node.args[0]), self._memory_of(node.args[-1])], sizes)

    def scatter(self, node: Node) -> None:
        target = self._memory[node] = self._allocate(node.size)
        indices: Sequence[Index] = node.detail
        hits = np.bincount(np.concatenate([index.positions for index in indices]), minlength=node.size)
        copied = [bool(index.run and (hits[index.run] == 1).all()) for index in indices]
        if not (all(copied) and hits.all()):
            self._clear(target, node.size)
        for part, index, is_copied in zip(node.args, indices, copied, strict=True):
            first = target.plus(int(index.positions[0]))
            if is_copied:
                self._copy(first, part)
            elif part.size == 1:
                self._store(first, self._load(first) + self.value(part))
            else:
                runs = scattering.runs_of(index.positions)
                in_runs = part.size >= _SHORTEST_USEFUL_RUN * len(runs)
                loop, table = (scattering.add_runs, runs) if in_runs else (scattering.add_at, index.positions)
                self._call(loop, [target, self._memory_of(part), self._embed(table)], [len(table), 0, 0])

    def _loop(self, loop: Loop, label: str) -> None:
        width = min(self._width, 1 << (loop.size - 1).bit_length())
        repeats = loop.size > width
        body = _LoopBody(self, BasicBlock(label, width, self._declarations), f"%{label}.i" if repeats else "0")
        for node in loop.body:
            body.compute(node)
            if node in self._schedule.stored and node not in self._memory:
                self._memory[node] = self._allocate(node.size)
                body.store(self._memory[node], node)
        block, vector, lines = body.block, body.block.typed("double"), self._main.lines
        totals = [node for node in loop.totals if node.op is TOTAL]
        sums = [body.within(loop.size, node.args[0]) for node in totals]
        by_column = {node: self._allocate(width * node.size) for node in loop.totals if node.op is not TOTAL}
        for node, running_sums in by_column.items():
            self._clear(running_sums, width * node.size)
            body.add_to_columns(running_sums, body.within(loop.size, node.args[0]), node.args[1])
        if repeats:
            running = [f"%{label}.sum{number}" for number in range(len(sums))]
            sums = [Lanes(block, name) + term for name, term in zip(running, sums, strict=True)]
            following = block.emit(f"add nuw i64 %{label}.i, {width}")
            more = block.emit(f"icmp ult i64 {following}, {loop.size}")
            lines += [f"br label %{label}", f"{label}:"]
            lines.append(f"%{label}.i = phi i64 [0, %{self._label}], [{following}, %{label}]")
            for name, value in zip(running, sums, strict=True):
                lines.append(f"{name} = phi {vector} [zeroinitializer, %{self._label}], [{value.double}, %{label}]")
            self._label = f"{label}.end"
            block.lines += [f"br i1 {more}, label %{label}, label %{self._label}", f"{self._label}:"]
        reduce = f"@llvm.vector.reduce.fadd.v{width}f64"
        self._declarations.add(f"declare double {reduce}(double, {vector})")
        names = [value.double for value in sums]
        lines += block.lines
        for node, name in zip(totals, names, strict=True):
            added = self._main.emit(f"call reassoc double {reduce}(double -0.0, {vector} {name})")
            self._scalars[node] = Lanes(self._main, added)
        for node, running_sums in by_column.items():
            target = self._memory[node] = self._allocate(node.size)
            self._call(scattering.add_lanes, [target, running_sums, running_sums], [node.size, width, 0])


class _LoopBody:
    """One turn of a loop, at element `at`. What does not change between turns goes to the emitter's main block."""

    def __init__(self, emitter: Emitter, block: BasicBlock, at: str) -> None:
        self.block = block
        self._emitter = emitter
        self._at = at
        self._vector = block.typed("double")
        self._values: dict[Node, Lanes] = {}

    def _element(self, memory: Memory, element: str = "double") -> str:
        return self.block.emit(f"getelementptr {element}, ptr {self._emitter._pointer(memory)}, i64 {self._at}")

    def _load(self, memory: Memory) -> Lanes:
        return Lanes(self.block, self.block.emit(f"load {self._vector}, ptr {self._element(memory)}, align 8"))

    def _splat(self, block: BasicBlock, element: str, value: str) -> str:
        vector = self.block.typed(element)
        first = block.emit(f"insertelement {vector} poison, {element} {value}, i32 0")
        return block.emit(f"shufflevector {vector} {first}, {vector} poison, {self.block.typed('i32')} zeroinitializer")

    def value(self, node: Node) -> Lanes:
        node = flat(node)
        if node in self._values:
            return self._values[node]
        if node.size > 1:
            return self._load(self._emitter._memory_of(node))
        if node.is_constant:
            return self.block.number(node.value.item())
        return Lanes(self.block, self._splat(self._emitter._main, "double", self._emitter.value(node).double))

    def compute(self, node: Node) -> None:
        self._values[node] = self._product(*node.args) if is_tiled_product(node) else node.op.emit(node, self)

    def _read(self, pointer: str, offset: int, kind: str) -> tuple[str, str]:
        """Give an address and what it holds. It is volatile, or LLVM would hoist or keep it, and then spill it."""
        address = self.block.emit(f"getelementptr double, ptr {pointer}, i64 {offset}", repeatable=False)
        return address, self.block.emit(f"load volatile {kind}, ptr {address}, align 8", repeatable=False)

    def _columns(self, matrix: Node) -> Iterator[Lanes]:
        block, tiles = self.block, self._emitter._pointer(self._emitter._tiled(matrix, self.block.width))
        tile = block.emit(f"getelementptr [{matrix.shape[1]} x double], ptr {tiles}, i64 {self._at}")
        return (Lanes(block, self._read(tile, at * block.width, self._vector)[1]) for at in range(matrix.shape[1]))

    def _product(self, matrix: Node, vector: Node) -> Lanes:
        weights, sums = self._emitter._pointer(self._emitter._memory_of(vector)), list[Lanes]()
        for at, column in enumerate(self._columns(matrix)):
            term = column * Lanes(self.block, self._splat(self.block, "double", self._read(weights, at, "double")[1]))
            sums.append(term if at < _SUMS_SIDE_BY_SIDE else sums.pop(0) + term)
        return sum(sums[1:], sums[0])

    def add_to_columns(self, running_sums: Memory, weight: Lanes, matrix: Node) -> None:
        for at, column in enumerate(self._columns(matrix)):
            address, held = self._read(self._emitter._pointer(running_sums), at * self.block.width, self._vector)
            added = Lanes(self.block, held) + column * weight
            self.block.lines.append(f"store volatile {self._vector} {added.double}, ptr {address}, align 8")

    def gather(self, array: Node, index: Index) -> Lanes:
        """It goes lane by lane, which on most processors beats the gather instruction."""
        source = self._emitter._memory_of(array)
        if index.run:
            return self._load(source.plus(index.run.start))
        block = self.block
        positions = self._element(self._emitter._embed(index.positions.astype(np.uint32)), "i32")
        result = "poison"
        for lane in range(block.width):
            position = block.emit(f"load i32, ptr {block.emit(f'getelementptr i32, ptr {positions}, i64 {lane}')}")
            wide = block.emit(f"zext i32 {position} to i64")
            address = block.emit(f"getelementptr double, ptr {self._emitter._pointer(source)}, i64 {wide}")
            value = block.emit(f"load double, ptr {address}")
            result = block.emit(f"insertelement {self._vector} {result}, double {value}, i32 {lane}")
        return Lanes(block, result)

    def store(self, memory: Memory, node: Node) -> None:
        self.block.lines.append(f"store {self._vector} {self.value(node).double}, ptr {self._element(memory)}, align 8")

    def within(self, size: int, node: Node) -> Lanes:
        """The node's value, with zeros in the lanes that overhang."""
        block, value = self.block, self.value(node)
        if size % block.width == 0:
            return value
        left = self._splat(block, "i64", block.emit(f"sub i64 {size}, {self._at}"))
        lanes = ", ".join(f"i64 {lane}" for lane in range(block.width))
        inside = block.emit(f"icmp ult {block.typed('i64')} <{lanes}>, {left}")
        return Lanes(block, inside, is_truth=True).select(value, 0)
