"""Evaluates graphs at many draws: with NumPy at first, and natively once a graph has shown itself worth compiling."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from bayesd.compiler.graph.budget import metered
from bayesd.compiler.graph.elementwise import Elementwise
from bayesd.compiler.graph.external import external_calls
from bayesd.compiler.graph.node import Node, constant, toposort
from bayesd.compiler.graph.program import Program
from bayesd.compiler.native.function import CompiledFunction
from bayesd.core.errors import InputError

_VALUES_TO_COMPILE = 1_000_000  # NumPy computes so many values of a node in the time that compiling the node takes
_MIN_DRAWS = 20  # fewer do not repay copying the data
_MAX_MATRIX_WORK = 20  # for each elementwise operation: NumPy is the quicker at matrix arithmetic over many draws
_MAX_GRAPHS = 8  # each holds on to its data


class _Graph:
    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        self._inputs, self._outputs = inputs, outputs
        self._program, self._draws = Program(inputs, outputs), 0

    @cached_property
    def _native(self) -> CompiledFunction | None:
        inputs = set(self._inputs)
        nodes = (node for node in toposort(self._outputs, inputs) if node not in inputs)
        elementwise = sum(node.size for node in nodes if isinstance(node.op, Elementwise))
        if self._program.operations < _MAX_MATRIX_WORK * elementwise and not external_calls(*self._outputs):
            # The copy of the graph does not count against the request's limits. If it exceeds them, NumPy goes on.
            with suppress(InputError), metered():
                return CompiledFunction.of_arguments(self._inputs, constant(0), self._outputs)
        return None

    def batch(self, *values: np.ndarray) -> list[np.ndarray]:
        rows = [np.reshape(value, (-1, node.size or 1)) for value, node in zip(values, self._inputs, strict=True)]
        self._draws += (count := max(map(len, rows), default=1))
        is_costly = self._draws * self._program.operations > _VALUES_TO_COMPILE * len(self._program)
        if not (is_costly and self._draws >= _MIN_DRAWS and self._native):
            return self._program.batch(*rows)
        points = np.hstack([np.broadcast_to(row, (count, row.shape[1])) for row in rows], dtype=float)
        _, written = self._native.at_rows(points, np.zeros(1, np.int64))
        parts = np.split(written, np.cumsum([node.size for node in self._outputs])[:-1], axis=1)
        return [part.reshape(count, *node.shape) for part, node in zip(parts, self._outputs, strict=True)]


class Evaluator:
    """It counts the draws at which it has evaluated each graph, so batches of the same draws should share one."""

    def __init__(self) -> None:
        self._recent: dict[tuple[tuple[Node, ...], tuple[Node, ...]], _Graph] = {}

    def __call__(self, known: Mapping[Node, np.ndarray], outputs: Sequence[Node]) -> list[np.ndarray]:
        """Give what `Program.batch` gives."""
        key = tuple(known), tuple(outputs)
        graph = self._recent[key] = self._recent.pop(key) if key in self._recent else _Graph(*key)
        if len(self._recent) > _MAX_GRAPHS:
            del self._recent[next(iter(self._recent))]
        return graph.batch(*known.values())
