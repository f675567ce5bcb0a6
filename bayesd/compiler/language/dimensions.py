"""The named dimensions over which a model's observed rows run. They answer every question about what a row is."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bayesd.compiler.language.data import Table
from bayesd.compiler.language.dependencies import DependencyGraph
from bayesd.compiler.language.row_order import RowOrder, in_order, row_order
from bayesd.compiler.language.rows import Sources
from bayesd.compiler.language.scope import Scope
from bayesd.compiler.language.syntax import Call
from bayesd.compiler.language.trace import Series
from bayesd.core.draws import Axis
from bayesd.core.problem import Problem


@dataclass(eq=False)
class Dimension:
    """Columns and unknowns that meet element by element, of which at least one column is observed."""

    name: str  # that of its first column
    sources: Sources
    columns: list[str]
    size: int
    sent_size: int  # before rows were dropped or inserted
    numbers: np.ndarray  # of its rows in the data as they were sent
    order: RowOrder | None = None  # if it has a time


class Dimensions(list[Dimension]):
    def of(self, axis: Axis) -> Dimension | None:
        """Find the dimension over whose rows an axis runs, perhaps over a part of them."""
        found = [dimension for dimension in self if not dimension.sources.isdisjoint(axis.sources)]
        return next((dimension for dimension in found if dimension.size == axis.size), found[0] if found else None)

    def of_column(self, name: str) -> Dimension | None:
        return next((dimension for dimension in self if name in dimension.columns), None)


def dimensions_of(scope: Scope, used: Iterable[str], orders: dict[int, RowOrder]) -> Dimensions:
    """`orders` are by the size of the sorted rows."""
    alignment, table = scope.alignment, scope.table
    observed = alignment.in_rows
    by_rows: dict[tuple[Sources, int], Dimension] = {}
    for name in (name for name in used if name in observed and table.with_nulls(name).ndim):
        sources, length = alignment.beside([name]), len(table.with_nulls(name))
        numbers = table.kept_rows.get(name, np.arange(length))
        dimension = by_rows.setdefault((sources, length), Dimension(name, sources, [], len(numbers), length, numbers))
        dimension.columns.append(name)
        if (order := orders.get(length)) and name in table.moved and order.numbers is not None:
            dimension.numbers, dimension.sent_size = order.numbers, int((~order.is_inserted).sum())
        dimension.order = order if order and order.column in sources else None
    return Dimensions(sorted(by_rows.values(), key=lambda dimension: -dimension.size))


def series_by_length(scope: Scope) -> dict[int, list[Series]]:
    """List the uses of `prev`, `row` and `markov` over whole columns, those with the fewest groups first."""
    found: dict[int, list[Series]] = {}
    for series in sorted(scope.trace.series.values(), key=lambda series: series.groups.axis.size):
        rows = series.value.axes[0]
        if rows.labels is None and _columns_among(scope.table, scope.alignment.beside(rows.sources), rows.size):
            found.setdefault(rows.size, []).append(series)
    return found


def _columns_among(table: Table, sources: Iterable[str], length: int) -> list[str]:
    return sorted(name for name in sources if name in table.names and table.with_nulls(name).shape[:1] == (length,))


def sorted_by_time(scope: Scope, graph: DependencyGraph, problem: Problem) -> tuple[Table, dict[int, RowOrder]]:
    """Sort each table that holds a series. Lookup tables stay as they are, whatever their length."""
    alignment, table, orders = scope.alignment, scope.table, {}
    observed = [statement.name for statement in graph.observations]
    calls = (part for statement in graph.statements for part in statement.right.walk() if isinstance(part, Call))
    scored = (call.children()[-1] for call in calls if call.function in ("log_density", "log_cdf", "log_sf"))
    outcomes = graph.reached_from(*(statement.left for statement in graph.observations), *scored, through="=")
    for length, uses in series_by_length(scope).items():
        in_series = alignment.beside(source for series in uses for source in series.value.axes[0].sources)
        movable = in_series | (alignment.in_rows - alignment.beside(alignment.dependent) - table.kept_rows.keys())
        unmoved = set(graph.columns) - movable - {problem.time}
        tables = unmoved & alignment.beside(alignment.dependent)
        groups, inserts = uses[0].groups, problem.missing == "impute"
        if order := row_order(scope.table, problem.time or None, groups, outcomes, tables, inserts=inserts):
            orders[len(order.rows)] = order
            if order.numbers is not None:
                columns = _columns_among(scope.table, movable, length)
                table = in_order(table, order, groups, columns, observed, unmoved - {order.column})
    return table, orders
