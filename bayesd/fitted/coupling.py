"""Says which new rows depend on each other, so that a long table can be predicted in blocks."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from bayesd.compiler.language.functions import FUNCTIONS, rule_of
from bayesd.compiler.language.printer import expression_text
from bayesd.compiler.language.rows import RowRule
from bayesd.compiler.language.scope import Scope
from bayesd.compiler.language.syntax import Call, Expression, NewAxis, OperatorChain, Slice, Subscript
from bayesd.core.draws import Axis


class Coupling(NamedTuple):
    """The rows with the same value of `by` depend on each other; without it, all rows do."""

    cause: str
    by: Expression | None = None


def picks_by_position(subscript: Subscript, masks: Collection[Expression]) -> bool:
    first = subscript.items[0]
    is_whole = isinstance(first, NewAxis) or (isinstance(first, Slice) and not any(first.bounds))
    return not (is_whole or first in masks)


class Couplings:
    """Looks at expressions that the scope has evaluated. `masks` are the indices that pick rows by a condition."""

    def __init__(self, scope: Scope, is_rows: Callable[[Axis], object], masks: Collection[Expression]) -> None:
        self._scope, self._is_rows, self._masks = scope, is_rows, masks

    def _has_rows(self, expression: Expression, among: slice = slice(None)) -> bool:
        return any(map(self._is_rows, self._scope.trace.axes.get(expression, ())[among]))

    def _mixes_rows(self, part: Expression) -> bool:
        if isinstance(part, Subscript):
            return self._has_rows(part.base, slice(1)) and picks_by_position(part, self._masks)
        if isinstance(part, OperatorChain):
            pairs = zip(part.operators, part.operands[1:], strict=True)
            return any(operator == "@" and self._has_rows(right, slice(1)) for (operator, _), right in pairs)
        if not isinstance(part, Call) or rule_of(part) in (RowRule.EACH, RowRule.GROUPS):
            return False
        axis = self._scope.evaluate(part.named["axis"]).whole_number("`axis`") if "axis" in part.named else None
        among = slice(None) if axis is None else slice(axis, axis + 1 or None)
        return any(self._has_rows(child, among) for child in part.children())

    def within(self, expressions: Iterable[Expression], ignored: Collection[Expression] = ()) -> Iterator[Coupling]:
        trace = self._scope.trace
        for part in (part for it in expressions for part in it.walk()):
            if (series := trace.series.get(part)) and self._is_rows(series.value.axes[0]):
                yield Coupling("they are one series", series.by)
            if part in trace.axes and isinstance(part, Call) and part.function == "ode":
                yield Coupling("they share the solution of an `ode`", FUNCTIONS["ode"].bind(part)[4])
            if part in trace.axes and part not in ignored and self._mixes_rows(part):
                yield Coupling(f"`{expression_text(part)[:100]}` takes them together")


def strictest(couplings: Iterable[Coupling]) -> Coupling | None:
    by_text = {it.by and expression_text(it.by): it for it in couplings}
    if None not in by_text and len(by_text) > 1:
        return Coupling("they form series by different columns")
    return by_text.get(None) or next(iter(by_text.values()), None)
