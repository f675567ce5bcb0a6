"""`ode`: finds the equations that are solved together, and evaluates their rates in continuous time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesd.compiler.graph.layout import broadcast_to
from bayesd.compiler.language import syntax
from bayesd.compiler.language.functions import FUNCTIONS, function
from bayesd.compiler.language.rows import RowRule
from bayesd.compiler.language.scope import Scope
from bayesd.compiler.language.timeline import Timeline
from bayesd.compiler.language.values import Value
from bayesd.compiler.sequential.ode_system import OdeSystem
from bayesd.core.errors import InputError, located
from bayesd.core.schema import WarningCode

Expression = syntax.Expression


@dataclass(eq=False)
class Equation:
    rate: Expression
    initial: Expression
    t: Expression
    t0: Expression | None
    by: Expression | None
    jump: Expression | None


class System:
    """An equation and all that its rate reaches. An expression moves if it changes between two rows."""

    def __init__(self, scope: Scope, first: Equation) -> None:
        self._scope, self._time_name = scope, getattr(first.t, "name", None)
        self._equations = {first.rate: first}
        self._moving: set[Expression] = set()
        self._tables: set[Expression] = set()
        self._derived: dict[Expression, Value] = {}
        self._judged: set[Expression] = set()
        while waiting := [rate for rate in self._equations if rate not in self._judged]:
            for rate in waiting:
                self._moves(rate)
        first = min(self._equations.values(), key=lambda equation: equation.rate.place)  # whichever was met first
        for equation in self._equations.values():
            with located(equation.rate.place):
                self._check_same_rows(equation, first)
        assert first.t0
        self._timeline = Timeline(scope, first.t, first.t0, first.by)
        self._values = {key: self._timeline.placeholder() for key in (first.t, *self._equations)}
        self._time = self._values[first.t]

    def _check_same_rows(self, equation: Equation, first: Equation) -> None:
        if equation.t0 is None:
            raise InputError(
                "`ode` needs `t0`, the time at which the state is `initial`, as in ode(-k * u, 1, t, t0=0)."
            )
        for role in ("t", "t0", "by") if equation is not first else ():
            one, other = (
                part and self._scope.evaluate(part).labels(f"`{role}`")
                for part in (vars(equation)[role], vars(first)[role])
            )
            if not np.array_equal(one, other) or getattr(equation.t, "name", None) != self._time_name:
                raise InputError(
                    f"This `ode` is solved together with that on line {first.rate.place.line}, so both need the same "
                    "`t`, `t0` and `by`. Put all times in one column, and observe each state in its rows: `y[seen] ~`."
                )

    def _definition(self, name: syntax.Name) -> Expression | None:
        statement = self._scope.definitions.get(name.name)
        return statement.right if statement and statement.operator == "=" else None

    def _parts(self, expression: Expression) -> list[Expression]:
        """The parts that are taken at the same moment as the expression. Summaries and tables are of whole columns."""
        if isinstance(expression, syntax.Name):
            return [definition] if (definition := self._definition(expression)) else []
        if isinstance(expression, syntax.Call) and (called := FUNCTIONS.get(expression.function)):
            if called.name == "interp":
                x, *table = called.bind(expression)
                self._tables.update(table)
                return [x]
            if called.name == "integrate":
                return list(expression.names())
            is_within_rows = getattr(expression.named.get("axis"), "value", 1) != 0 and "axis" in expression.named
            if called.name in ("prev", "row", "len") or not (called.rule is RowRule.EACH or is_within_rows):
                return []
        return expression.children()

    def _moves(self, expression: Expression) -> bool:
        if expression not in self._judged:
            self._judged.add(expression)
            with located(expression.place):
                called = expression.function if isinstance(expression, syntax.Call) else None
                if isinstance(expression, syntax.Call) and called == "ode":
                    equation = Equation(*FUNCTIONS["ode"].bind(expression))
                    self._equations.setdefault(equation.rate, equation)
                    self._moving.add(expression)
                elif self._is_time(expression) or sum(map(self._moves, self._parts(expression))):
                    if called == "integrate":
                        raise InputError("In a rate, `integrate` cannot use time or a state. Add an `ode` for it.")
                    self._moving.add(expression)
        return expression in self._moving

    def _is_time(self, expression: Expression) -> bool:
        return isinstance(expression, syntax.Name) and expression.name == self._time_name

    def value_of(self, expression: Expression) -> Value | None:
        """Give the value within a rate, or None if it follows from its parts as it does anywhere."""
        if expression not in self._moving:
            with self._scope.overriding(None):
                value = self._scope.evaluate(expression)
            if expression not in self._tables:
                self._timeline.note_held(expression, value)
            return value
        if self._is_time(expression):
            return self._time
        if isinstance(expression, syntax.Name) and (definition := self._definition(expression)):
            if definition not in self._derived:
                self._derived[definition] = self._scope.evaluate(definition)
            return self._derived[definition]
        if isinstance(expression, syntax.Call) and expression.function == "ode":
            return self._values[FUNCTIONS["ode"].bind(expression)[0]]
        return None

    def solve(self) -> dict[Expression, Value]:
        scope, timeline, rates = self._scope, self._timeline, []
        for written in self._equations:
            with scope.overriding(self.value_of), located(written.place):
                rate = scope.evaluate(written)
                if rate.shape not in ((), self._time.shape):
                    raise InputError(f"A rate needs one number for each row of `t`, but this has shape {rate.shape}.")
            scope.axes_of(self._time.shape, [self._time, rate])
            rates.append(broadcast_to(rate.node, self._time.shape))
        place = next(iter(self._equations)).place
        flow = OdeSystem(self._time.node, [self._values[key].node for key in self._equations], rates, place)
        if flow.has_moving_switch:
            message = (
                f"The rate on line {place.line} switches at a moment that depends on unknowns, which gradients do not "
                "see. A fit and its errors may be wrong, and sampling is slow. Write it smoothly, with `inv_logit`."
            )
            scope.warnings[message] = WarningCode.MOVING_SWITCH
        jumps = [timeline.jump(equation.jump) if equation.jump else None for equation in self._equations.values()]
        intervals = timeline.intervals(jumps)
        initials = [timeline.at_start(equation.initial) for equation in self._equations.values()]
        solutions = zip(self._equations, flow.solve(intervals, initials, jumps), strict=True)
        return {rate: Value(solution, (timeline.rows,)) for rate, solution in solutions}


@function(
    "ode(rate, initial, t, t0=, by=, jump=)",
    "The state at the times `t`, which changes at `rate` and is `initial` at `t0`. `jump` is added after each row.",
    RowRule.EACH,
    takes_syntax=True,
)
def _ode(scope: Scope, rate: Expression, initial: Expression, t: Expression, *others: Expression | None) -> Value:
    if rate not in scope.solutions:
        try:
            scope.solutions |= System(scope, Equation(rate, initial, t, *others)).solve()
        except RecursionError:
            raise InputError("This rate passes through too many definitions, one inside another. Merge some.") from None
    return scope.solutions[rate]
