"""Finds the expressions that keep their fitted values in a prediction, such as `mean(x)` in a centred predictor."""

from collections.abc import Iterator

from bayesd.compiler.language import syntax
from bayesd.compiler.language.functions import rule_of
from bayesd.compiler.language.lowering import Lowering
from bayesd.compiler.language.printer import expression_text
from bayesd.compiler.language.rows import REDUCTIONS, RowRule
from bayesd.compiler.language.syntax import Expression, Statement
from bayesd.core.draws import Axis


def _is_product(expression: Expression) -> bool:
    return isinstance(expression, syntax.OperatorChain) and any(operator == "@" for operator, _ in expression.operators)


def is_sum(expression: Expression) -> bool:
    return _is_product(expression) or getattr(expression, "function", "") in ("sum", "mean", "len")


class Summaries:
    def __init__(self, lowering: Lowering) -> None:
        self._lowering, self._axes = lowering, lowering.scope.trace.axes

    def _rows_in(self, expression: Expression) -> list[Axis]:
        axes = self._axes.get(expression, ())
        return [axis for axis in axes if axis.labels is None and self._lowering.dimensions.of(axis)]

    def _lost_axes(self, expression: Expression) -> list[Axis]:
        kept = self._axes[expression]
        axes = (axis for child in expression.children() for axis in self._axes.get(child, ()))
        return [axis for axis in axes if not any(axis == other and axis.sources <= other.sources for other in kept)]

    def _runs_over_data(self, axis: Axis) -> bool:
        scope = self._lowering.scope
        return axis.labels is None and any(name in scope.table.names for name in scope.alignment.beside(axis.sources))

    def _is_like_rows(self, axis: Axis) -> bool:
        """A column that the model only sums belongs to the table of its length, unless something is looked up in it."""
        alignment = self._lowering.scope.alignment
        is_as_long = any(axis.size == dimension.sent_size for dimension in self._lowering.dimensions)
        return is_as_long and alignment.beside(axis.sources).isdisjoint(alignment.dependent)

    def _is_summary(self, expression: Expression) -> bool:
        rule = rule_of(expression)
        if (
            expression not in self._axes
            or rule is RowRule.GROUPS
            or any(map(self._lowering.dimensions.of, self._axes[expression]))
        ):
            return False
        if any(map(self._rows_in, expression.children())):
            return True
        lost = self._lost_axes(expression) if rule in REDUCTIONS or _is_product(expression) else []
        return any(
            axis.labels or (self._runs_over_data(axis) and (rule is RowRule.SUMMARISES or self._is_like_rows(axis)))
            for axis in lost
        )

    def _looks_up_other_rows(self, expression: Expression) -> bool:
        """Say whether it takes rows of one dimension by an index that runs over something else."""
        if not isinstance(expression, syntax.Subscript) or not (rows := self._rows_in(expression.base)):
            return False
        dimension_of = self._lowering.dimensions.of
        return all(dimension_of(axis) is not dimension_of(rows[0]) for axis in self._axes[expression])

    def _in(
        self, expression: Expression, bound: frozenset[str], *, is_in_rows: bool = False
    ) -> Iterator[tuple[Expression, bool]]:
        """Yield the outermost summaries, each with whether it is a part of something that is computed row by row."""
        is_free = not bound or bound.isdisjoint(use.name for use in expression.names())
        children = expression.children()
        if is_free and self._is_summary(expression):
            yield expression, is_in_rows
            return
        if is_free and expression in self._axes and self._looks_up_other_rows(expression):
            yield children[0], True
            children = children[1:]
        if isinstance(expression, syntax.Call) and expression.variable:
            bound |= {expression.variable.name}
        for child in children:
            yield from self._in(child, bound, is_in_rows=is_in_rows or bool(self._rows_in(expression)))

    def _sums_unknowns(self, expression: Expression) -> bool:
        sums = (part for part in expression.walk() if is_sum(part) and part in self._axes and not self._rows_in(part))
        over_rows = (part for part in sums if any(map(self._runs_over_data, self._lost_axes(part))))
        graph = self._lowering.graph
        names = graph.reached_from(*(part for part in over_rows if getattr(part, "function", "") != "len"), through="=")
        return any(graph.definitions[name].operator == "~" for name in graph.definitions.keys() & names)

    def _without_sums(
        self, expression: Expression, in_likelihood: set[str], *, is_in_rows: bool = False
    ) -> Iterator[Expression]:
        """Sums run over the new rows here, except one that centres or scales a column as the likelihood does."""
        for summary, is_inner in self._in(expression, frozenset(), is_in_rows=is_in_rows):
            is_over_rows = is_sum(summary) and any(map(self._runs_over_data, self._lost_axes(summary)))
            if not is_over_rows or (is_inner and expression_text(summary) in in_likelihood):
                yield summary
            else:
                for child in summary.children():
                    yield from self._without_sums(child, in_likelihood, is_in_rows=True)

    def frozen(self, parts: dict[Statement, list[Expression]]) -> list[Expression]:
        """List the summaries in these parts of the statements."""
        graph = self._lowering.graph
        probabilistic = (statement for statement in graph.statements if statement.operator != "=")
        used = graph.reached_from(*(side for statement in probabilistic for side in (statement.left, statement.right)))
        outside = {
            name for name, statement in graph.definitions.items() if statement.operator == "=" and name not in used
        }
        averages = {name for name in outside if self._sums_unknowns(graph.definitions[name].right)}
        # An average, the quantities that use it, and their other parts all run over the new rows.
        over_new_rows = set[str]()
        for name in outside if averages else ():
            if averages & (names := {name, *graph.reached_from(graph.definitions[name].right, through="=")}):
                over_new_rows |= names & outside
        found = {
            statement: [summary for part in expressions for summary, _ in self._in(part, frozenset())]
            for statement, expressions in parts.items()
            if statement.name not in over_new_rows
        }
        inside = (summaries for statement, summaries in found.items() if averages and statement.name not in outside)
        in_likelihood = {expression_text(summary) for summaries in inside for summary in summaries}
        for name in sorted(over_new_rows):
            found[graph.definitions[name]] = list(self._without_sums(graph.definitions[name].right, in_likelihood))
        return [summary for summaries in found.values() for summary in summaries]
