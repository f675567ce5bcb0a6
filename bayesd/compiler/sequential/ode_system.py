"""Solves differential equations as a scan over the intervals between rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.budget import charge
from bayesd.compiler.graph.elimination import ranges
from bayesd.compiler.graph.layout import broadcast_to, concatenate, gather
from bayesd.compiler.graph.linearity import is_affine_in
from bayesd.compiler.graph.node import Node, constant, inputs_of, placeholder, rewrite, toposort
from bayesd.compiler.sequential.exponential import closed_form
from bayesd.compiler.sequential.integrator import MAX_STEPS
from bayesd.compiler.sequential.one_row import OneRow, numbers_in
from bayesd.compiler.sequential.scan import Scan
from bayesd.compiler.sequential.step import Rates
from bayesd.core.errors import InputError, Place

_COMPARISONS = (ew.less, ew.less_equal)
FAILURE = (
    f"its solution blows up, its rate is not a number, or it needs over {MAX_STEPS:,} steps between two rows. Check "
    "the signs in the rate and that no log, sqrt or power meets a negative state"
)


class Intervals(NamedTuple):
    """They follow each other in time, group by group."""

    row: np.ndarray  # that is read at its end
    before: np.ndarray  # the row whose columns hold during it
    is_first: np.ndarray  # of its group
    start: np.ndarray
    end: np.ndarray


def _with_sign(sign: int, node: Node) -> Node:
    return sign * node.args[0] if node.op is ew.absolute else node


@dataclass
class OdeSystem:
    """The rates are graphs of the placeholders `time` and `states`. All have an element for each row."""

    time: Node
    states: list[Node]
    rates: list[Node]
    place: Place

    @property
    def has_moving_switch(self) -> bool:
        used = [inputs_of(node) for node in toposort(self.rates) if node.op in _COMPARISONS]
        return any(entry - {self.time} and not entry.isdisjoint([self.time, *self.states]) for entry in used)

    def _breaks(self, intervals: Intervals) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield intervals and known times in them at which the rate switches, so that each side is solved apart."""
        start, end = intervals.start, intervals.end
        for node in toposort(self.rates):
            if node.op.name == "segment" and node.args[1].is_constant:
                knots = node.args[1].value[0]
                if node.args[0] is self.time or node.args[0].args == (self.time,):
                    firsts = np.searchsorted(knots, start, "right")
                    counts = np.maximum(np.searchsorted(knots, end) - firsts, 0)
                    charge((int(counts.sum()),))
                    yield np.repeat(np.arange(len(end)), counts), knots[ranges(firsts, counts)]
            elif node.op in (*_COMPARISONS, ew.absolute) and node.shape[:1] == self.time.shape:
                gap = node.args[0] - node.args[1] if node.op in _COMPARISONS else node.args[0]
                for sign in (1, -1):  # as in `abs(t - 5) < 1`
                    (side,) = rewrite([gap], {}, partial(_with_sign, sign))
                    if inputs_of(side) == {self.time} and is_affine_in([side], [self.time]):
                        roots = self._roots(side, end.max() or 1)[intervals.before]
                        inside, column = np.nonzero((start[:, None] < roots) & (roots < end[:, None]))
                        yield inside, roots[inside, column]
                    if side is gap:
                        break

    @np.errstate(all="ignore")
    def _roots(self, line: Node, far: float) -> np.ndarray:
        first, second = (rewrite([line], {self.time: broadcast_to(at, self.time.shape)})[0].value for at in (0, far))
        return np.asarray(first / (first - second) * far).reshape(self.time.size, -1)

    def solve(self, intervals: Intervals, initials: Sequence[Node], jumps: Sequence[Node | None]) -> list[Node]:
        """Give each state in the order of the rows. A row that ends no interval gets any value."""
        count, breaks = len(intervals.row), list(self._breaks(intervals))
        owners = np.concatenate([*(entry for entry, _ in breaks), np.arange(count)])
        ends = np.concatenate([*(times for _, times in breaks), intervals.end])
        order = np.lexsort([ends, owners])
        owners, ends = owners[order], ends[order]
        opens = np.append(True, np.diff(owners) != 0)
        is_first, before = opens & intervals.is_first[owners], intervals.before[owners]
        starts = np.where(opens, intervals.start[owners], np.roll(ends, 1))

        time, *states = numbers = [placeholder(()) for _ in range(1 + len(self.states))]
        moving = {node: concatenate([number]) for node, number in zip([self.time, *self.states], numbers, strict=True)}
        one_row = OneRow(moving, self.time.size)
        rates = numbers_in([one_row.of(rate) for rate in self.rates])
        inputs, columns = one_row.inputs()
        active = states + [given for given, column in zip(inputs, columns, strict=True) if not column.is_constant]
        inputs, blocks = [placeholder(()), placeholder(()), *inputs], np.arange(len(states))[None]
        system = Rates(states, inputs, rates, active, self.place, time, blocks)
        step = closed_form(system) or system
        added = [
            ew.where(is_first, gather(initial, before), ew.where(opens, gather(jump, before), 0) if jump else 0)
            for initial, jump in zip(initials, jumps, strict=True)
        ]
        scan = Scan(step, len(ends), np.tile(np.where(is_first, -1, np.arange(len(ends)) - 1), (len(states), 1)))
        solution = scan([*added, constant(starts), constant(ends), *(gather(column, before) for column in columns)])
        if solution.is_constant and not np.isfinite(solution.value).all():
            raise InputError(f"This `ode` cannot be solved: {FAILURE}.")
        read = np.zeros(self.time.size, np.int64)
        read[intervals.row] = np.flatnonzero(np.roll(opens, -1))
        return [gather(solution, at * len(ends) + read) for at in range(len(states))]
