"""Splits and joins the rows of a request's data, before any model has read them."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from bayesd.compiler.formula.translation import translate
from bayesd.compiler.language.data import Table
from bayesd.compiler.language.functions import FUNCTIONS
from bayesd.compiler.language.lowering import Lowering, lower_as_sent
from bayesd.compiler.language.operators import INTEGER
from bayesd.compiler.language.row_order import columns_of_length
from bayesd.compiler.language.syntax import Call, Expression, Name
from bayesd.core.errors import InputError, listed, pointer_to, suggestion
from bayesd.core.problem import Data, Problem

# A name in a model, unless it is that of a function or an argument. Text and comments are passed over.
_NAME = re.compile(r"""`([^`\n]+)`|"[^"\n]*"|'[^'\n]*'|#.*|([^\W\d][\w.]*+)(?!\s*(?:\(|=[^=]))|[\w.]+""")
_SUMMARIES = ("mean", "sd", "min", "max", "len", "sum")


def by_column(data: Data) -> dict[str, Any]:
    """Each column becomes a list, with None where a value is missing."""
    if isinstance(data, list):
        return {name: [row.get(name) for row in data] for name in Table(data).names}
    return {
        name: np.where(cells != cells, None, cells).tolist() if isinstance(cells, np.ndarray) else cells  # type: ignore[call-overload]
        for name, cells in data.items()
    }


def _length(values: Any) -> int | None:
    return len(values) if isinstance(values, list) else None


def label_text(cell: Any) -> str:
    """The labels 7, 7.0 and "7" are the same."""
    if isinstance(cell, bool):
        return str(cell).lower()
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _as_text(cells: Any) -> Any:
    """Labels stay labels, though the new ones all look like numbers."""
    if isinstance(cells, list):
        return [_as_text(cell) for cell in cells]
    return label_text(cells) if type(cells) in (int, float) else cells


def rows_by_label(
    columns: dict[str, Any], name: str, pointer: str, *, drops_nulls: bool = False
) -> dict[str, list[int]]:
    if not _length(columns.get(name)):
        hint = suggestion(name, columns.keys() - {name})
        raise InputError(f"The data need a column `{name[:100]}`, with a label in each row.{hint}", pointer=pointer)
    found: dict[str, list[int]] = {}
    for row, cell in enumerate(columns[name]):
        if isinstance(cell, str | int | float):
            found.setdefault(label_text(cell), []).append(row)
        elif not (cell is None and drops_nulls):
            message = f"Row {row} (counting from 0) of `{name}` has no label. Give it one, or remove that row."
            raise InputError(message, pointer=pointer_to("data", name, row))
    return found


class Layout(NamedTuple):
    """What a model makes of the names in its data."""

    tables: Collection[str] = ()  # the lookup tables and constants, which are no columns of the rows
    row_counts: Collection[str] = ()  # the numbers that size an unknown with an element for each row
    pairwise: Collection[str] = ()  # the matrices with a row and a column for each row, such as a covariance
    has_series: bool = False
    has_dependent_rows: bool = False


def at_rows(columns: dict[str, Any], rows: list[int], count: int, layout: Layout) -> dict[str, Any]:
    """Take some rows of each column of `count` rows. Lookup tables and constants stay whole."""
    found = columns | {name: len(rows) for name in layout.row_counts if columns[name] == count}
    for name, cells in columns.items():
        if _length(cells) == count and name in layout.pairwise:
            found[name] = [[cells[row][other] for other in rows] for row in rows]
        elif _length(cells) == count and name not in layout.tables:
            found[name] = [cells[row] for row in rows]
    return found


def _tables_of(call: Call) -> list[Expression]:
    first = {"interp": 1, "interp2": 2}.get(call.function)
    return FUNCTIONS[call.function].bind(call)[first:] if first else []


def _layout(lowering: Lowering) -> Layout:
    graph, alignment, table = lowering.graph, lowering.scope.alignment, lowering.scope.table
    in_rows, dependent = alignment.in_rows, alignment.beside(alignment.dependent)
    # The names in the brackets of an unknown that has an element for each row.
    declaring = {
        item.name
        for statement in graph.definitions.values()
        for at, item in enumerate(statement.index)
        if isinstance(item, Name) and item.name in table.names and f"{statement.name}[{at}]" in in_rows
    }
    # A column that is only summarised, or used only in a derived quantity, belongs to the table of its length.
    sides = (side for statement in graph.statements if statement.operator != "=" for side in statement.sides)
    calls = (part for statement in graph.statements for part in statement.right.walk() if isinstance(part, Call))
    interpolated = (part for call in calls for part in _tables_of(call))
    needed_whole = {*graph.reached_from(*sides, *interpolated, outside=_SUMMARIES), *dependent}
    needed_whole |= {name for name in graph.columns if not alignment.beside([name]) <= set(graph.columns)}
    shapes = {name: table.with_nulls(name).shape for name in graph.columns}
    return Layout(
        {name for name, shape in shapes.items() if not shape or name in needed_whole - in_rows - declaring},
        [name for name in declaring if not shapes[name]],
        {name for name, shape in shapes.items() if name in in_rows & dependent and shape[:1] * 2 == shape},
        bool(alignment.ordered),
        not in_rows.isdisjoint(alignment.dependent | alignment.ordered),
    )


def layout_of(*problems: Problem) -> Layout:
    """Tell columns from lookup tables, by the first of these problems that the model can be evaluated on."""
    for problem in problems:
        with suppress(InputError):
            return _layout(
                lower_as_sent(problem.model_copy(update={"model": problem.model or translate(problem).model}))
            )
    return Layout()


def _times(problem: Problem, lengths: Collection[int | None]) -> set[str]:
    if problem.time is not None:
        return {problem.time} if problem.time else set()
    return {name for length in lengths if length for name in columns_of_length(Table(problem.data), length, dates=True)}


def _like(old: Any, new: Any) -> Any:
    """Labels stay text, though the new ones all look like numbers; and numbers stay numbers."""
    if not isinstance(old, list):
        return new
    if any(isinstance(cell, str) for cell in old):
        return _as_text(new)
    if isinstance(new, list):
        return [int(cell) if isinstance(cell, str) and INTEGER.fullmatch(cell) else cell for cell in new]
    return new


def _check_extends(name: str, old: Any, new: Any) -> None:
    """The old rows still look their values up in it."""
    if new != old and not (_length(old) and _length(new) and new[: len(old)] == old):
        fix = "Send it whole" if _length(old) else "Send all its values without `append`"
        message = f"`{name}` is no column of the rows, so its old values must stay. {fix}, or leave it out."
        raise InputError(message, pointer=pointer_to("data", name))


def with_new_rows(problem: Problem, data: Data, *, append: bool, also: str | None = None) -> dict[str, Any]:
    """Give the data of a refit. Constants, and tables of which no column is sent, stay as they were.

    `also` is a column that the job needs, though its model may not.
    """
    old, new, layout = by_column(problem.data), by_column(data), layout_of(problem)
    used = old.keys() & {
        also,
        *(match[1] or match[2] for match in _NAME.finditer(" ".join(problem.formulas) or problem.text)),
    }
    if not (sent := [name for name in new if name in used]):
        raise InputError(f"The new data have none of the model's columns, {listed(sorted(used))}.", pointer="/data")
    new |= {name: _like(old[name], new[name]) for name in sent}
    whole = {*layout.tables, *layout.pairwise} - {also}
    counts: dict[int | None, int] = {}  # of the new rows, by that of the old ones
    for name in (name for name in sent if _length(old[name]) and name not in whole):
        counts[len(old[name])] = _length(new[name]) or counts.get(len(old[name]), 1)
    used |= _times(problem, counts) if layout.has_series and (append or problem.time) else set()
    found = dict(old)
    for name, values in old.items():
        count = None if name in whole else counts.get(_length(values))
        if append and len(counts) == 1 and not isinstance(values, list) and _length(new.get(name)) in counts.values():
            ((size, count),) = counts.items()  # a constant becomes a column
            values = [values] * (size or 0)
        if name in layout.row_counts and values in counts:
            found[name] = counts[values] + (values if append else 0)
        elif name in new and count is None:
            if append and name in used and name not in layout.pairwise:
                _check_extends(name, values, new[name])
            found[name] = new[name]
        elif name in new:
            rows = new[name] if isinstance(new[name], list) else [new[name]] * (count or 0)
            found[name] = values + rows if append else rows
        elif count is not None and name in used:
            message = f"The new rows lack the column `{name}`, which the model uses.{suggestion(name, new)}"
            raise InputError(message, pointer="/data")
        elif count is not None:
            del found[name]
    return found if append else new | found
