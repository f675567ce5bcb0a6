"""Evaluates statements that depend on each other through `prev` or `ode`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from bayesd.compiler.distributions import FAMILIES, Distribution
from bayesd.compiler.graph.node import Node
from bayesd.compiler.language import syntax
from bayesd.compiler.language.earlier_rows import OpenCycle
from bayesd.compiler.language.expressions import Scope
from bayesd.compiler.language.outline import Outline, Unit
from bayesd.compiler.language.syntax import Statement
from bayesd.compiler.language.values import Value
from bayesd.compiler.model.series import Member, SeriesSampler
from bayesd.compiler.sequential.carries import Carry, solve_carries
from bayesd.core.errors import InputError, located

Laws = dict[Statement, tuple[Distribution, list[Value]]]


@contextmanager
def _opened(scope: Scope, cycle: OpenCycle) -> Iterator[None]:
    scope.cycle = cycle
    try:
        yield
    finally:
        scope.cycle = None


def _evaluated(scope: Scope, unit: Unit) -> Laws:
    laws = {}
    for statement in unit.statements:
        with located(statement.place):
            if statement.operator == "=":
                scope.define(statement)
            else:
                laws[statement] = scope.distribution(uncensored(statement.right), scope.values[statement.name].axes)
    return laws


def _carries(scope: Scope, cycle: OpenCycle) -> list[Carry] | None:
    """Give None if a stand-in had the wrong rows, which is then corrected."""
    sources: dict[object, Value] = {}
    while waiting := [call for key, call in cycle.calls.items() if key not in sources]:  # `x` may hold more calls
        sources |= {call.x: scope.evaluate(call.x) for call in waiting}
    wrong = [key for key in cycle.calls if sources[key].shape and sources[key].axes != cycle.stand_ins[key].axes]
    for key in wrong:
        cycle.expect(key, sources[key].axes)
    carries = []
    for key, call in () if wrong else cycle.calls.items():
        with located(key.place):
            x = call.with_rows(sources[key])
            above, first = call.links(scope, x)
            cycle.stand_ins[key] = replace(cycle.stand_ins[key], axes=x.axes)
            carries.append(Carry(cycle.stand_ins[key].node, x.node, above, first.node))
    return None if wrong else carries


def _unrolled(scope: Scope, unit: Unit, cycle: OpenCycle) -> tuple[list[Carry], Laws]:
    """Evaluate the statements with placeholders for their earlier rows, until those have the right shapes."""
    summaries, integrals = dict(scope.summaries), len(scope.approximations)
    for _ in range(2 * len(unit.statements) + 10):
        cycle.calls.clear()
        scope.solutions = {}
        with _opened(scope, cycle):
            laws = _evaluated(scope, unit)
            carries = _carries(scope, cycle)
        if cycle.calls:
            scope.summaries, scope.approximations[integrals:] = dict(summaries), []
        if carries is not None:
            if len({len(each.above) for each in carries}) > 1:
                break
            return carries, laws
    raise InputError("The names in this cycle through `prev` must all have the same rows. Check their shapes.")


def define_all(scope: Scope, outline: Outline, statements: list[Statement]) -> None:
    """Evaluate these `=` statements, solving the recurrences among them."""
    for unit in outline.units(statements):
        cycle = OpenCycle({statement.name for statement in unit.statements} if unit.is_cycle else set())
        with located(place := unit.statements[0].place):
            if carries := _unrolled(scope, unit, cycle)[0]:
                for key, node in zip(cycle.calls, solve_carries(carries, place), strict=True):
                    cycle.stand_ins[key] = replace(cycle.stand_ins[key], content=node)
                scope.solutions = {}
                with _opened(scope, cycle):
                    _evaluated(scope, unit)
                    _carries(scope, cycle)


def series_of(
    scope: Scope, unit: Unit, drawn: Mapping[str, tuple[Node, np.ndarray | None]]
) -> tuple[SeriesSampler | None, Laws]:
    """Prepare to draw placeholders row by row. The unit's `=` names are left as graphs of what that makes known."""
    with located(unit.statements[0].place):
        carries, laws = _unrolled(scope, unit, OpenCycle({statement.name for statement in unit.statements}))
        members = []
        for statement, (distribution, _) in laws.items():
            if statement.name in drawn:
                node, fixed = drawn[statement.name]
                distribution.check_fits(node.shape, statement.name)
                members.append(Member(node, distribution, fixed))
        return SeriesSampler(members, carries) if carries else None, laws


def uncensored(expression: syntax.Expression) -> syntax.Expression:
    """A new observation is the true value, so it needs no column that says how it would be censored."""
    if isinstance(expression, syntax.Call) and FAMILIES[expression.function].is_censored:
        return expression.positional[0] if expression.positional else expression.named["D"]
    return expression
