"""Evaluates vectors over rows at many draws, a few rows at a time, so that the arrays stay in the processor's cache."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import GATHER, RESHAPE, repeated_scalar
from bayesd.compiler.graph.linear_form import LinearTerm, linear_form
from bayesd.compiler.graph.node import Node, toposort
from bayesd.compiler.graph.rows import SOURCES, is_design_product

Rows = slice | np.ndarray
Reader = Callable[[Rows], np.ndarray]


class RowSlices:
    """`evaluate` gives whole nodes as (draw, ...). `at` gives arrays that broadcast to (row, draw)."""

    def __init__(self, outputs: Sequence[Node], evaluate: Callable[[Sequence[Node]], list[np.ndarray]]) -> None:
        self._outputs, self._evaluate = outputs, evaluate
        self._readers: dict[Node, Reader] = {}
        waiting, seen = [(node, True) for node in outputs], set(outputs)
        while waiting:
            node, may_be_sum = waiting.pop()
            is_sum = node.op in (ew.add, ew.subtract) and node not in SOURCES
            terms = linear_form(node) if (is_sum and may_be_sum) or is_design_product(node) else None
            if terms and (terms[1:] or not terms[0].is_grouped):
                self._readers[node] = self._linear(terms, node.size)
            elif node in SOURCES:
                self._readers[node] = self._source(node)
            else:  # trying each part of a long sum again would take quadratic time
                waiting += [(arg, not is_sum) for arg in node.args if arg not in seen]
                seen.update(node.args)
        self._steps = [node for node in toposort(outputs, self._readers) if node not in self._readers]

    def _by_element(self, node: Node) -> np.ndarray:
        (draws,) = self._evaluate([node])
        return draws.reshape(len(draws), -1).T

    def _source(self, node: Node) -> Reader:
        if scalar := repeated_scalar(node):
            draws = self._by_element(scalar)
            return lambda _rows: draws
        if node.op is not GATHER:
            return self._by_element(node).__getitem__
        table, positions = self._by_element(node.args[0]), node.detail.positions
        if not table.flags.c_contiguous:
            used, positions = np.unique(positions, return_inverse=True)
            table = np.ascontiguousarray(table[used])
        return lambda rows: table.take(positions[rows], axis=0)

    def _linear(self, terms: list[LinearTerm], size: int) -> Reader:
        """One matrix product takes the place of two passes for each coefficient."""
        fixed = [term for term in terms if not term.is_grouped]
        grouped = [(term.columns, RowSlices([term.coefficient], self._evaluate)) for term in terms if term.is_grouped]
        draws = self._evaluate([term.coefficient for term in fixed]) if fixed else []
        design = np.hstack(
            [np.empty((size, 0)), *(np.broadcast_to(it.columns, (size, it.columns.shape[1])) for it in fixed)]
        )
        coefficients = np.vstack([it.reshape(len(it), -1).T for it in draws]) if fixed else np.empty((0, 1))
        return partial(_sum_of_terms, design, coefficients, grouped)

    def at(self, rows: Rows) -> list[np.ndarray]:
        values = {node: read(rows) for node, read in self._readers.items()}
        for node in self._steps:
            op: Any = node.op
            values[node] = values[node.args[0]] if op is RESHAPE else op.numpy(*[values[arg] for arg in node.args])
        return [values[node] for node in self._outputs]


def _sum_of_terms(
    design: np.ndarray, coefficients: np.ndarray, grouped: list[tuple[np.ndarray, RowSlices]], rows: Rows
) -> np.ndarray:
    total: np.ndarray = design[rows] @ coefficients
    for column, coefficient in grouped:
        (values,) = coefficient.at(rows)
        factor = column if len(column) == 1 else column[rows]
        term = values if factor.size == 1 and factor.item() == 1 else factor * values
        total = np.add(total, term, out=total if total.shape[1] >= term.shape[1] else None)
    return total
