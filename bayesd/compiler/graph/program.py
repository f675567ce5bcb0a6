"""Evaluates a graph with NumPy, at one point or at many at once."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from bayesd.compiler.graph.elementwise import Elementwise
from bayesd.compiler.graph.layout import RESHAPE
from bayesd.compiler.graph.node import Node, inputs_of, toposort

_ELEMENTS_AT_ONCE = 1 << 16  # few enough to stay in the processor's cache


class Program:
    """The outputs as a function of the inputs. Any node may be an input: what it depends on is then not needed."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        self._inputs = inputs
        self._outputs = outputs
        slots = {node: slot for slot, node in enumerate(inputs)}
        computed = [node for node in toposort(outputs, slots) if node not in slots]
        slots.update({node: slot for slot, node in enumerate(computed, len(inputs))})
        self._blank: list[Any] = [None] * len(inputs)
        self._blank += [node.value.reshape(1, -1) if node.is_constant else None for node in computed]
        self._output_slots = [slots[node] for node in outputs]
        self._steps: list[tuple[Any, list[int], int, list[int]]] = []
        needed_later = set(self._output_slots)
        self.largest = 1
        self.operations = 0
        for node in reversed(computed):
            if node.is_constant:
                continue
            args = [slots[arg] for arg in node.args]
            finished = [slot for slot in args if slot not in needed_later]
            needed_later.update(args)
            function = node.op.numpy if isinstance(node.op, Elementwise) else partial(node.op.compute, node)
            self._steps.append((function, args, slots[node], finished))
            self.largest = max(self.largest, 1 if node.op is RESHAPE else node.size)
            self.operations += node.op.cost(node.args, node.shape)
        self._steps.reverse()

    def __len__(self) -> int:
        return len(self._steps)

    def __call__(self, *values: np.ndarray | float) -> list[np.ndarray]:
        """The outputs at one point."""
        results = self._run([np.asarray(value, dtype=float).reshape(1, -1) for value in values])
        return [result.reshape(node.shape) for result, node in zip(results, self._outputs, strict=True)]

    def batch(self, *values: np.ndarray) -> list[np.ndarray]:
        """The outputs at many points, along a leading axis. An input without that axis stands for every point."""
        rows = [np.asarray(value).reshape(-1, node.size or 1) for value, node in zip(values, self._inputs, strict=True)]
        count = max(map(len, rows), default=1)
        results = [np.empty((count, node.size)) for node in self._outputs]
        step = max(1, _ELEMENTS_AT_ONCE // max(self.largest, 1))
        for start in range(0, count, step):
            part = slice(start, start + step)
            pieces = self._run([row if len(row) == 1 else row[part] for row in rows])
            for result, piece in zip(results, pieces, strict=True):
                result[part] = piece
        return [result.reshape(count, *node.shape) for result, node in zip(results, self._outputs, strict=True)]

    def _run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        values = self._blank.copy()
        values[: len(inputs)] = inputs
        with np.errstate(all="ignore"):
            for function, args, target, finished in self._steps:
                values[target] = function(*[values[slot] for slot in args])
                for slot in finished:
                    values[slot] = None
        return [values[slot] for slot in self._output_slots]


def work_of(outputs: Sequence[Node]) -> int:
    """Estimate the cost of a NumPy evaluation in elementwise operations.

    Matrix arithmetic is discounted, as it is much faster.
    """
    return sum(node.size + node.op.cost(node.args, node.shape) // 50 for node in toposort(outputs) if node.args)


def probed(node: Node) -> np.ndarray:
    """Evaluate the node at arbitrary inputs, so that two rows come out equal only if they are always equal."""
    inputs, rng = list(inputs_of(node)), np.random.default_rng(0)
    (values,) = Program(inputs, [node])(*(rng.uniform(0.5, 0.9, source.shape) for source in inputs))
    return np.nan_to_num(values).reshape(len(values), -1)
