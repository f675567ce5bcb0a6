"""The instructions of one iteration of a vectorised loop."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from bayesd.compiler.graph.layout import Index
from bayesd.compiler.graph.node import Node
from bayesd.compiler.native.lanes import BasicBlock, Lanes
from bayesd.compiler.native.memory import Memory
from bayesd.compiler.native.schedule import flat, is_tiled_product

_SUMS_SIDE_BY_SIDE = 4


class EnclosingFunction(Protocol):
    """What a loop body needs from the function around it: the loop-invariant values, and the arrays."""

    main: BasicBlock

    def value(self, node: Node) -> Lanes: ...
    def memory_of(self, node: Node) -> Memory: ...
    def embed(self, values: np.ndarray) -> Memory: ...
    def tiled(self, matrix: Node, width: int) -> Memory: ...
    def pointer(self, memory: Memory) -> str: ...


class LoopBody:
    """One iteration, at element `at`. Loop-invariant code goes to the enclosing function's main block."""

    def __init__(self, function: EnclosingFunction, block: BasicBlock, at: str) -> None:
        self.block = block
        self._function = function
        self._at = at
        self._vector = block.typed("double")
        self._values: dict[Node, Lanes] = {}

    def _element(self, memory: Memory, element: str = "double") -> str:
        return self.block.emit(f"getelementptr {element}, ptr {self._function.pointer(memory)}, i64 {self._at}")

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
            return self._load(self._function.memory_of(node))
        if node.is_constant:
            return self.block.number(node.value.item())
        return Lanes(self.block, self._splat(self._function.main, "double", self._function.value(node).double))

    def compute(self, node: Node) -> None:
        self._values[node] = self._product(*node.args) if is_tiled_product(node) else node.op.emit(node, self)

    def _read(self, pointer: str, offset: int, kind: str) -> tuple[str, str]:
        """Return an address and its contents.

        The load is volatile, or LLVM would hoist or keep it and then spill it.
        """
        address = self.block.emit(f"getelementptr double, ptr {pointer}, i64 {offset}", repeatable=False)
        return address, self.block.emit(f"load volatile {kind}, ptr {address}, align 8", repeatable=False)

    def _columns(self, matrix: Node) -> Iterator[Lanes]:
        block, tiles = self.block, self._function.pointer(self._function.tiled(matrix, self.block.width))
        tile = block.emit(f"getelementptr [{matrix.shape[1]} x double], ptr {tiles}, i64 {self._at}")
        return (Lanes(block, self._read(tile, at * block.width, self._vector)[1]) for at in range(matrix.shape[1]))

    def _product(self, matrix: Node, vector: Node) -> Lanes:
        weights, sums = self._function.pointer(self._function.memory_of(vector)), list[Lanes]()
        for at, column in enumerate(self._columns(matrix)):
            term = column * Lanes(self.block, self._splat(self.block, "double", self._read(weights, at, "double")[1]))
            sums.append(term if at < _SUMS_SIDE_BY_SIDE else sums.pop(0) + term)
        return sum(sums[1:], sums[0])

    def add_to_columns(self, running_sums: Memory, weight: Lanes, matrix: Node) -> None:
        for at, column in enumerate(self._columns(matrix)):
            address, held = self._read(self._function.pointer(running_sums), at * self.block.width, self._vector)
            added = Lanes(self.block, held) + column * weight
            self.block.lines.append(f"store volatile {self._vector} {added.double}, ptr {address}, align 8")

    def gather(self, array: Node, index: Index) -> Lanes:
        """Load lane by lane, which on most processors is faster than the gather instruction."""
        source = self._function.memory_of(array)
        if index.run:
            return self._load(source.plus(index.run.start))
        block = self.block
        positions = self._element(self._function.embed(index.positions.astype(np.uint32)), "i32")
        result = "poison"
        for lane in range(block.width):
            position = block.emit(f"load i32, ptr {block.emit(f'getelementptr i32, ptr {positions}, i64 {lane}')}")
            wide = block.emit(f"zext i32 {position} to i64")
            address = block.emit(f"getelementptr double, ptr {self._function.pointer(source)}, i64 {wide}")
            value = block.emit(f"load double, ptr {address}")
            result = block.emit(f"insertelement {self._vector} {result}, double {value}, i32 {lane}")
        return Lanes(block, result)

    def store(self, memory: Memory, node: Node) -> None:
        self.block.lines.append(f"store {self._vector} {self.value(node).double}, ptr {self._element(memory)}, align 8")

    def within(self, size: int, node: Node) -> Lanes:
        """The node's value, with zeros in the lanes that lie past the end of the array."""
        block, value = self.block, self.value(node)
        if size % block.width == 0:
            return value
        left = self._splat(block, "i64", block.emit(f"sub i64 {size}, {self._at}"))
        lanes = ", ".join(f"i64 {lane}" for lane in range(block.width))
        inside = block.emit(f"icmp ult {block.typed('i64')} <{lanes}>, {left}")
        return Lanes(block, inside, is_truth=True).select(value, 0)
