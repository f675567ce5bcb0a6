"""A step applied to each row in turn, as one operation. Its derivatives are linear recurrences in each row's slopes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesd.compiler.graph.layout import Index, broadcast_to, concatenate, scatter
from bayesd.compiler.graph.node import Node, Operation, constant, make
from bayesd.compiler.graph.recurrence import columns_of, shifted, solve_recurrence
from bayesd.compiler.graph.sparse import each_row
from bayesd.compiler.sequential.integrator import scan_loop
from bayesd.compiler.sequential.step import Rates, RowStep, dot
from bayesd.core.errors import InputError
from bayesd.execution.symbols import loop_address


@dataclass(eq=False)
class Scan(Operation):
    """Takes a column for each state and input of the step, end to end, and gives one for each output likewise.

    State k enters row i as its own column plus an output of row `above[k, i]`, if that is not negative.
    """

    step: RowStep
    rows: int
    above: np.ndarray | None = None  # without it, the rows are independent
    origins: np.ndarray | None = None  # the output that each state takes. By default, that with its own number
    name = "scan"

    def __call__(self, columns: Sequence[Node]) -> Node:
        return self.on_packed(concatenate([broadcast_to(column, (self.rows,)) for column in columns]))

    def on_packed(self, packed: Node) -> Node:
        return make(self, [packed, self._table], (self._width * self.rows,))

    @property
    def _width(self) -> int:
        return self.step.function.out_size

    @property
    def _count(self) -> int:
        return sum(state.size for state in self.step.states)

    @property
    def _origins(self) -> np.ndarray:
        return np.arange(len(() if self.above is None else self.above)) if self.origins is None else self.origins

    @cached_property
    def _table(self) -> Node:
        step, function = self.step, self.step.function
        sizes = self._count, len(step.inputs), self._width, *step.settings
        links: Any = ()
        if self.above is not None:
            links = np.where(self.above >= 0, self.above + self.rows * self._origins[:, None], -1).ravel()
        return constant(np.concatenate([[function.address, len(function.new_scratch()), *sizes], links]))

    def tightened(self, factor: float) -> Scan:
        assert isinstance(self.step, Rates)
        return replace(self, step=replace(self.step, tolerance=self.step.tolerance * factor))

    def compute(self, node: Node, *values: np.ndarray) -> np.ndarray:
        results = np.empty((len(values[0]), node.size))
        each_row(loop_address(scan_loop), results, np.array(values[0], order="C"), values[1][0])
        return results

    def emit(self, node: Node, code: Any) -> None:
        code.arrays.append(self)  # the table holds the address of the step's code
        code.call(scan_loop, node, (1, node.args[0].size, node.args[1].size))

    def cost(self, args: Sequence[Node], shape: tuple[int, ...]) -> int:
        return self.rows * (10 + self.step.operations)

    def vmap(self, node: Node, args: Sequence[Node], count: int) -> Node:
        raise InputError("`integrate` cannot run over a recurrence or an `ode`. For an area, add an `ode` of its own.")

    @cached_property
    def _of_slopes(self) -> Scan:
        return Scan(self.step.differentiated[0], self.rows)

    @cached_property
    def _active(self) -> list[int]:
        states, inputs = self.step.states, self.step.inputs
        return [
            states.index(entry) if entry in states else self._count + inputs.index(entry) for entry in self.step.active
        ]

    def _slopes(self, node: Node) -> list[list[Node]]:
        """The slopes of each row's outputs, for each active column."""
        count, active = self._count, len(self._active)
        columns = columns_of(node.args[0], self.rows)
        if self.above is not None:
            outputs, links = columns_of(node, self.rows), zip(self._origins, self.above, columns, strict=False)
            columns[:count] = [shifted(outputs[origin], above) + entry for origin, above, entry in links]
        columns[count:count] = map(constant, self.step.differentiated[1])
        slopes = columns_of(self._of_slopes(columns), self.rows)[-self._width * active :]
        return [slopes[at::active] for at in range(active)]

    def _carried(self, terms: list[Node], slopes: list[list[Node]], *, is_transposed: bool) -> Node:
        if self.above is None:
            return concatenate([broadcast_to(term, (self.rows,)) for term in terms])
        in_states = [*zip(*slopes[: len(self.above)], strict=True)]
        return solve_recurrence(terms, in_states, self.above, self._origins, is_transposed=is_transposed)

    def pull_back(self, node: Node, cotangent: Node, position: int) -> Node:
        slopes = self._slopes(node)
        adjoint = columns_of(self._carried(columns_of(cotangent, self.rows), slopes, is_transposed=True), self.rows)
        places = (Index(at * self.rows + np.arange(self.rows)) for at in self._active)
        parts = (broadcast_to(dot(adjoint, slope), (self.rows,)) for slope in slopes)
        return scatter([*zip(parts, places, strict=True)], node.args[0].shape)

    def push_forward(self, node: Node, tangents: Sequence[Node | None]) -> list[Node]:
        assert tangents[0]
        slopes, columns = self._slopes(node), columns_of(tangents[0], self.rows)
        terms = [dot([columns[at] for at in self._active], entry) for entry in zip(*slopes, strict=True)]
        return [self._carried(terms, slopes, is_transposed=False)]

    def group_slopes(self, node: Node) -> list[tuple[Node, np.ndarray]]:
        """Give the slopes in each active column as if it changed alike within a group, and the elements that change."""
        assert self.above is not None
        firsts, found = np.arange(self.rows), []
        for row, above in enumerate(self.above[0].tolist()):
            firsts[row] = row if above < 0 else firsts[above]
        for at in self._active:
            is_state, tangent = at < len(self.above), np.zeros((node.args[0].size // self.rows, self.rows))
            tangent[at] = self.above[at] < 0 if is_state else 1
            sources = np.tile(at * self.rows + (firsts if is_state else np.arange(self.rows)), self._width)
            found.append((self.push_forward(node, [constant(tangent.ravel())])[0], sources))
        return found
