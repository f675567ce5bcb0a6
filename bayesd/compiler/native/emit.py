"""Writes the LLVM IR of `double f(double *x, double *out, double *scratch)` for a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from bayesd.compiler.graph.layout import Index
from bayesd.compiler.graph.node import MUTABLE_INPUT, PADDING, Node
from bayesd.compiler.graph.reductions import TOTAL
from bayesd.compiler.native import scattering, sharing
from bayesd.compiler.native.lanes import BasicBlock, Lanes
from bayesd.compiler.native.loop_body import LoopBody
from bayesd.compiler.native.memory import LINE, Memory, aligned_zeros, rounded_up
from bayesd.compiler.native.schedule import Loop, Schedule, flat
from bayesd.compiler.native.vector_forms import VECTOR_FORMS
from bayesd.execution.symbols import loop_address

_SHORTEST_USEFUL_RUN = 6


class Emitter:
    """The function returns the scalar `result`, and writes the vector `written` to `out`.

    A `fallback` is a scalar and an address: where the scalar is not zero, the function at that address answers instead.
    """

    def __init__(
        self, x: Node, result: Node, written: Node, width: int, fallback: tuple[Node, int] | None = None
    ) -> None:
        self.arrays: list[object] = []  # the code holds their addresses
        self.scratch_size = 0
        self.mailboxes: np.ndarray | None = None  # where loops that are shared among threads are posted
        self._functions: list[str] = []
        self._width = width
        self._declarations = {
            "declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)",
            "declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)",
        }
        self.main = BasicBlock("s", 1, self._declarations)
        self._label = "entry"
        self._x = x
        self._scalars: dict[Node, Lanes] = {}
        self._memory: dict[Node, Memory] = {}
        self._tiles: dict[tuple[Node, int], Memory] = {}
        self._schedule = Schedule([result, written, *(fallback[:1] if fallback else ())])
        for number, step in enumerate(self._schedule.steps):
            if isinstance(step, Loop):
                (self._shared_loop if step.blocks > 1 else self._serial_loop)(step, f"l{number}")
            elif (value := step.op.emit(step, self)) is not None:
                self._scalars[step] = value
        self._copy(Memory("%out"), written)
        returned = self.value(result).double
        if fallback:
            self.main.lines += [
                f"br i1 {self.value(fallback[0]).truth}, label %fallback, label %end",
                "fallback:",
                f"%instead = call double inttoptr (i64 {fallback[1]} to ptr)(ptr %x, ptr %out, ptr %scratch)",
                "ret double %instead",
                "end:",
            ]
        head = "define double @f(ptr noalias %x, ptr noalias %out, ptr noalias %scratch) nounwind {\nentry:"
        lines = [head, *self.main.lines, f"ret double {returned}", "}", *self._functions]
        self.ir = "\n".join([*lines, *sorted(self._declarations)])

    def _allocate(self, size: int, unit: int = LINE) -> Memory:
        memory = Memory("%scratch", self.scratch_size)
        self.scratch_size += rounded_up(size, max(unit, LINE))
        return memory

    def embed(self, values: np.ndarray) -> Memory:
        array = aligned_zeros(values.size, values.dtype.type)
        array[: values.size].reshape(values.shape)[...] = values
        return self._point_to(array)

    def tiled(self, matrix: Node, width: int) -> Memory:
        """Lay a matrix out in the order in which it is read: for each vector of rows, column after column."""
        if (matrix, width) not in self._tiles:
            (rows, columns), array = matrix.shape, aligned_zeros(matrix.size + width * matrix.shape[1])
            tiles = array[: (rows // width + 1) * width * columns].reshape(-1, columns, width)
            for lane in range(width):
                tiles[: len(range(lane, rows, width)), :, lane] = matrix.value[lane::width]
            self._tiles[matrix, width] = self._point_to(array)
        return self._tiles[matrix, width]

    def _point_to(self, array: np.ndarray) -> Memory:
        self.arrays.append(array)
        return Memory(array.ctypes.data)

    def pointer(self, memory: Memory) -> str:
        # As an instruction, an address gets a register; as a literal it would be rebuilt at each use.
        base = memory.base if isinstance(memory.base, str) else self.main.emit(f"inttoptr i64 {memory.base} to ptr")
        return self.main.emit(f"getelementptr double, ptr {base}, i64 {memory.offset}")

    def _load(self, memory: Memory) -> Lanes:
        return Lanes(self.main, self.main.emit(f"load double, ptr {self.pointer(memory)}", repeatable=False))

    def _store(self, memory: Memory, value: Lanes) -> None:
        self.main.lines.append(f"store double {value.double}, ptr {self.pointer(memory)}")

    def _copy(self, target: Memory, node: Node) -> None:
        if node.size == 1:
            self._store(target, self.value(node))
        else:
            self._memcpy(target, self.memory_of(node), node.size)

    def _memcpy(self, target: Memory, source: Memory, size: int) -> None:
        pointers = f"ptr {self.pointer(target)}, ptr {self.pointer(source)}"
        self.main.lines.append(f"call void @llvm.memcpy.p0.p0.i64({pointers}, i64 {8 * size}, i1 false)")

    def _clear(self, target: Memory, size: int) -> None:
        zeros = f"ptr {self.pointer(target)}, i8 0, i64 {8 * size}, i1 false"
        self.main.lines.append(f"call void @llvm.memset.p0.i64({zeros})")

    def _call(self, loop: Callable[..., None], arrays: Sequence[Memory], sizes: Sequence[int]) -> None:
        args = [f"ptr {self.pointer(memory)}" for memory in arrays] + [f"i64 {size}" for size in sizes]
        self.main.lines.append(f"call void inttoptr (i64 {loop_address(loop)} to ptr)({', '.join(args)})")

    def value(self, node: Node) -> Lanes:
        node = flat(node)
        if node.is_constant:
            return self.main.number(node.value.item())
        if node not in self._scalars:
            self._scalars[node] = self._load(self.memory_of(node))
        return self._scalars[node]

    def memory_of(self, node: Node) -> Memory:
        node = flat(node)
        if node is self._x:
            return Memory("%x")
        if node not in self._memory:
            if node.is_constant:
                self._memory[node] = self.embed(node.value)
            elif node.op is MUTABLE_INPUT:
                self._memory[node] = self._point_to(node.detail)
            else:
                self._memory[node] = self._allocate(1)
                self._store(self._memory[node], self._scalars[node])
        return self._memory[node]

    def gather(self, source: Node, index: Index) -> Lanes:
        return self._load(self.memory_of(source).plus(int(index.positions[0])))

    def call(self, loop: Callable[..., None], node: Node, sizes: Sequence[int]) -> None:
        target = self._memory[node] = self._allocate(node.size)
        self._call(loop, [target, self.memory_of(node.args[0]), self.memory_of(node.args[-1])], sizes)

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
                loop, table = (
                    (scattering.add_runs, runs) if in_runs else (scattering.add_at, index.positions.astype(np.uint32))
                )
                self._call(loop, [target, self.memory_of(part), self.embed(table)], [len(table), 0, 0])

    def _serial_loop(self, loop: Loop, label: str) -> None:
        for node, added in self._loop(loop, label, self._allocate, 0, loop.size).items():
            if isinstance(added, Lanes):
                self._scalars[node] = added
            else:
                self._memory[node] = self._allocate(node.size)
                self._add_lanes(self._memory[node], added, node, loop)

    def _shared_loop(self, loop: Loop, label: str) -> None:
        """Emit the loop as a function of one block of rows, for threads to share.

        The blocks' totals are added in order.
        """
        for arg in (arg for node in loop.body + loop.totals for arg in node.args):
            if arg.size == 1 and not arg.is_constant:
                self.memory_of(arg)
        outer = self.main, self._scalars, self._label
        self.main, self._scalars, self._label = BasicBlock("s", 1, self._declarations), {}, "entry"
        count = sum(node.size for node in loop.totals)
        stride = rounded_up(count, LINE) + PADDING * count
        first, rows = self._allocate(stride * loop.blocks), rounded_up(-(-loop.size // loop.blocks), PADDING)
        block_memory = Memory(
            self.main.emit(f"getelementptr [{stride} x double], ptr {self.pointer(first)}, i64 %block")
        )
        start = self.main.emit(f"mul i64 %block, {rows}")
        end = self.main.emit(f"add i64 {start}, {rows}")
        end = self.main.emit(
            f"select i1 {self.main.emit(f'icmp ult i64 {end}, {loop.size}')}, i64 {end}, i64 {loop.size}"
        )
        free = [rounded_up(count, LINE)]

        def allocate(size: int) -> Memory:
            free.append(free[-1] + size)
            return block_memory.plus(free[-2])

        totals, offset = self._allocate(count), 0
        for node, added in self._loop(loop, label, allocate, start, end).items():
            if isinstance(added, Lanes):
                self._store(block_memory.plus(offset), added)
            else:
                self._add_lanes(block_memory.plus(offset), added, node, loop)
            self._memory[node], offset = totals.plus(offset), offset + node.size
        head = f"define internal void @{label}.block(ptr noalias %x, ptr noalias %scratch, i64 %block) nounwind {{"
        self._functions += [head, "entry:", *self.main.lines, "ret void", "}"]
        self.main, self._scalars, self._label = outer
        if self.mailboxes is None:
            self.mailboxes = aligned_zeros(sharing.MAILBOXES * sharing.MAILBOX_SIZE, np.int64)
            self._functions.append(sharing.functions(self._point_to(self.mailboxes).base))
        blocks = -(-loop.size // rows)
        self.main.lines.append(f"call void @share(ptr @{label}.block, ptr %x, ptr %scratch, i64 {blocks})")
        self._call(scattering.add_rows, [totals, first, first], [count, stride, blocks])

    def _lanes_of(self, loop: Loop) -> int:
        return min(self._width * loop.interleaving, 1 << (loop.size - 1).bit_length())

    def _add_lanes(self, target: Memory, running_sums: Memory, node: Node, loop: Loop) -> None:
        self._call(scattering.add_lanes, [target, running_sums, running_sums], [node.size, self._lanes_of(loop), 0])

    def _loop(
        self, loop: Loop, label: str, allocate: Callable[[int], Memory], start: int | str, end: int | str
    ) -> dict[Node, Lanes | Memory]:
        """Emit a loop, and return each of its totals.

        For a total with many columns, return the memory from `allocate` that holds its sums by lane.
        """
        width = self._lanes_of(loop)
        repeats = loop.size > width
        block = BasicBlock(label, width, self._declarations, VECTOR_FORMS)
        body = LoopBody(self, block, f"%{label}.i" if repeats else "0")
        for node in loop.body:
            body.compute(node)
            if node in self._schedule.stored and node not in self._memory:
                self._memory[node] = self._allocate(node.size, width)
                body.store(self._memory[node], node)
        vector, lines = block.typed("double"), self.main.lines
        totals = [node for node in loop.totals if node.op is TOTAL]
        sums = [body.within(loop.size, node.args[0]) for node in totals]
        by_column = {node: allocate(width * node.size) for node in loop.totals if node.op is not TOTAL}
        for node, running_sums in by_column.items():
            self._clear(running_sums, width * node.size)
            body.add_to_columns(running_sums, body.within(loop.size, node.args[0]), node.args[1])
        if repeats:
            running = [f"%{label}.sum{number}" for number in range(len(sums))]
            sums = [Lanes(block, name) + term for name, term in zip(running, sums, strict=True)]
            following = block.emit(f"add nuw i64 %{label}.i, {width}")
            more = block.emit(f"icmp ult i64 {following}, {end}")
            lines += [f"br label %{label}", f"{label}:"]
            lines.append(f"%{label}.i = phi i64 [{start}, %{self._label}], [{following}, %{label}]")
            for name, value in zip(running, sums, strict=True):
                lines.append(f"{name} = phi {vector} [zeroinitializer, %{self._label}], [{value.double}, %{label}]")
            self._label = f"{label}.end"
            block.lines += [f"br i1 {more}, label %{label}, label %{self._label}", f"{self._label}:"]
        reduce = f"@llvm.vector.reduce.fadd.v{width}f64"
        self._declarations.add(f"declare double {reduce}(double, {vector})")
        names = [value.double for value in sums]
        lines += block.lines
        calls = [self.main.emit(f"call reassoc double {reduce}(double -0.0, {vector} {name})") for name in names]
        return {**{node: Lanes(self.main, name) for node, name in zip(totals, calls, strict=True)}, **by_column}
