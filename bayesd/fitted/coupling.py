"""Says which new rows depend on each other, so that a long table can be predicted in blocks."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from bayesd.compiler.language.functions import FUNCTIONS, rule_of
from bayesd.compiler.language.printer import expression_text
from bayesd.compiler.language.rows import RowRule
from bayesd.compiler.language.scope import Scope
from bayesd.compiler.language.syntax import Call, Expression, Subscript
from bayesd.core.draws import Axis


class Coupling(NamedTuple):
    """The rows with the same value of `by` depend on each other; without it, all rows do."""

    cause: str
    by: Expression | None = None


def couplings_in(
    scope: Scope,
    expressions: Iterable[Expression],
    is_rows: Callable[[Axis], object],
    ignored: Collection[Expression] = (),
) -> Iterator[Coupling]:
    """Look at expressions that the scope has evaluated."""
    trace, picked = scope.trace, {place for place, _ in scope.alignment.dependent.values()}
    for part in (part for it in expressions for part in it.walk() if part in trace.axes or part in trace.series):
        if (series := trace.series.get(part)) and is_rows(series.value.axes[0]):
            yield Coupling("they are one series", series.by)
        if isinstance(part, Call) and part.function == "ode":
            yield Coupling("they share the solution of an `ode`", FUNCTIONS["ode"].bind(part)[4])
        axes = [axis for child in part.children() for axis in trace.axes.get(child, ())]
        is_combined = any(map(is_rows, trace.combined.get(part.place, ()))) and rule_of(part) is not RowRule.GROUPS
        is_picked = part.place in picked and isinstance(part, Subscript) and is_rows(trace.axes[part.base][0])
        if (is_picked or (is_combined and any(map(is_rows, axes)))) and part not in ignored:
            yield Coupling(f"`{expression_text(part)[:100]}` takes them together")


def strictest(couplings: Iterable[Coupling]) -> Coupling | None:
    by_text = {it.by and expression_text(it.by): it for it in couplings}
    if None not in by_text and len(by_text) > 1:
        return Coupling("they form series by different columns")
    return by_text.get(None) or next(iter(by_text.values()), None)
