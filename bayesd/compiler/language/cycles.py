"""Evaluates statements that depend on each other through `prev` or `ode`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from bayesd.compiler.distributions import FAMILIES, Distribution
from bayesd.compiler.graph.node import discrete_placeholder, is_discrete, placeholder
from bayesd.compiler.language import syntax
from bayesd.compiler.language.dependencies import DependencyGraph, Unit
from bayesd.compiler.language.earlier_rows import Prev
from bayesd.compiler.language.scope import Scope
from bayesd.compiler.language.syntax import Statement
from bayesd.compiler.language.values import Axes, Value
from bayesd.compiler.sequential.carries import Carry, solve_carries
from bayesd.core.errors import InputError, located

Distributions = dict[Statement, Distribution]


@dataclass
class OpenCycle:
    """While a cycle is evaluated, `prev` of its names gives a stand-in: a placeholder, and at last the solution."""

    names: set[str]
    calls: dict[syntax.Expression, Prev] = field(default_factory=dict)
    stand_ins: dict[syntax.Expression, Value] = field(default_factory=dict)
    discrete: set[syntax.Expression] = field(default_factory=set)

    def stand_in(self, scope: Scope, call: Prev) -> Value:
        self.calls[call.x] = call
        if call.x not in self.stand_ins:
            if all(use.name in scope.values for use in call.x.names() if use.name in self.names):
                x = call.with_rows(scope, scope.evaluate(call.x))
                axes = x.axes
                if not call.is_window and all(value.is_text or is_discrete(value.node) for value in (x, call.first)):
                    self.discrete.add(call.x)
            else:  # a guess, which evaluating the cycle corrects
                axes = (
                    call.first.axes if len(call.first.shape) == 2 else scope.evaluate(call.by).axes if call.by else ()
                )
            self.expect(call.x, call.axes_for(axes))
        return self.stand_ins[call.x]

    def expect(self, x: syntax.Expression, axes: Axes) -> None:
        fresh = discrete_placeholder if x in self.discrete else placeholder
        self.stand_ins[x] = Value(fresh(tuple(axis.size for axis in axes)), axes)


@contextmanager
def _opened(scope: Scope, cycle: OpenCycle) -> Iterator[None]:
    scope.cycle = cycle
    try:
        yield
    finally:
        scope.cycle = None


def _evaluated(scope: Scope, unit: Unit) -> Distributions:
    distributions = {}
    for statement in unit.statements:
        with located(statement.place):
            if statement.operator == "=":
                scope.define(statement)
            else:
                axes = scope.values[statement.name].axes
                distributions[statement] = scope.distribution(uncensored(statement.right), axes)[0]
    return distributions


def _carries(scope: Scope, cycle: OpenCycle) -> list[Carry] | None:
    """Give None if a stand-in had the wrong rows, which is then corrected."""
    sources: dict[object, Value] = {}
    while waiting := [call for key, call in cycle.calls.items() if key not in sources]:  # `x` may hold more calls
        sources |= {call.x: scope.evaluate(call.x) for call in waiting}
    found = {key: call.axes_for(sources[key].axes) for key, call in cycle.calls.items() if sources[key].shape}
    wrong = [key for key, axes in found.items() if axes != cycle.stand_ins[key].axes]
    for key in wrong:
        cycle.expect(key, found[key])
    carries = []
    for key, call in () if wrong else cycle.calls.items():
        with located(key.place):
            x = call.with_rows(scope, sources[key])
            cycle.stand_ins[key] = stand_in = replace(cycle.stand_ins[key], axes=call.axes_for(x.axes))
            if call.is_window:
                carries.append(Carry.of_window(stand_in.node, x.node, *call.window(scope, x)[:2]))
            else:
                above, first = call.links(scope, x)
                carries.append(Carry(stand_in.node, x.node, above, first.node))
    return None if wrong else carries


def _unrolled(scope: Scope, unit: Unit, cycle: OpenCycle) -> tuple[list[Carry], Distributions]:
    """Evaluate the statements with placeholders for their earlier rows, until those have the right shapes."""
    integrals = len(scope.trace.approximations)
    for _ in range(2 * len(unit.statements) + 10):
        cycle.calls.clear()
        scope.solutions = {}
        with _opened(scope, cycle):
            distributions = _evaluated(scope, unit)
            carries = _carries(scope, cycle)
        if cycle.calls:
            del scope.trace.approximations[integrals:]
        if carries is not None:
            if len({len(carry.above) for carry in carries}) > 1:
                break
            return carries, distributions
    raise InputError("The names in this cycle through `prev` must all have the same rows. Check their shapes.")


def define_all(scope: Scope, graph: DependencyGraph, statements: list[Statement]) -> None:
    """Evaluate these `=` statements, solving the recurrences among them."""
    for unit in graph.units(statements):
        cycle = OpenCycle({statement.name for statement in unit.statements} if unit.is_cycle else set())
        with located(place := unit.statements[0].place):
            if carries := _unrolled(scope, unit, cycle)[0]:
                for key, node in zip(cycle.calls, solve_carries(carries, place), strict=True):
                    cycle.stand_ins[key] = replace(cycle.stand_ins[key], content=node)
                scope.solutions = {}
                with _opened(scope, cycle):
                    _evaluated(scope, unit)
                    _carries(scope, cycle)


def row_by_row(scope: Scope, unit: Unit) -> tuple[list[Carry], Distributions]:
    """Prepare to draw a cycle's `~` names. Its `=` names are left as graphs of those, and of the carries."""
    with located(unit.statements[0].place):
        return _unrolled(scope, unit, OpenCycle({statement.name for statement in unit.statements}))


def uncensored(expression: syntax.Expression) -> syntax.Expression:
    """A new observation is the true value, so it needs no column that says how it would be censored."""
    if isinstance(expression, syntax.Call) and FAMILIES[expression.function].is_censored:
        return expression.positional[0] if expression.positional else expression.named["D"]
    return expression
