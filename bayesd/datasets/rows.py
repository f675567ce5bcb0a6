"""Splits and joins the rows of a request's data, before any model has read them."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from bayesd.compiler.formula.translation import translate
from bayesd.compiler.language.data import Table
from bayesd.compiler.language.lowering import lower_as_sent
from bayesd.compiler.language.row_order import columns_of_length
from bayesd.core.errors import InputError, listed, pointer_to, suggestion
from bayesd.core.problem import Data, Problem

_NAME = re.compile(r"""`([^`\n]+)`|"[^"\n]*"|'[^'\n]*'|#.*|([^\W\d][\w.]*)""")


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


def at_rows(columns: dict[str, Any], rows: list[int], count: int, tables: Collection[str]) -> dict[str, Any]:
    """Take some rows of each column of `count` rows. Lookup tables and constants stay whole."""
    return {
        name: [cells[row] for row in rows] if _length(cells) == count and name not in tables else cells
        for name, cells in columns.items()
    }


class Layout(NamedTuple):
    tables: set[str]  # the arrays that the model uses, but not as columns of its observed rows
    has_series: bool
    has_dependent_rows: bool


def layout_of(*problems: Problem) -> Layout:
    """Tell columns from lookup tables, by the first of these problems that the model can be evaluated on."""
    for problem in problems:
        with suppress(InputError):
            lowering = lower_as_sent(
                problem if problem.model else problem.model_copy(update={"model": translate(problem).model})
            )
            graph, alignment = lowering.graph, lowering.scope.alignment
            sides = (side for statement in graph.statements for side in (statement.left, statement.right))
            used = graph.reached_from(*sides, through="", outside=("mean", "sd", "min", "max", "len"))
            tables = {name for name in graph.columns if name in used and name not in alignment.in_rows}
            return Layout(
                tables,
                bool(alignment.ordered),
                not alignment.in_rows.isdisjoint(alignment.dependent | alignment.ordered),
            )
    return Layout(set(), has_series=False, has_dependent_rows=False)


def _times(problem: Problem, lengths: Collection[int | None]) -> set[str]:
    if problem.time is not None:
        return {problem.time} if problem.time else set()
    return {name for length in lengths if length for name in columns_of_length(Table(problem.data), length, dates=True)}


def with_new_rows(problem: Problem, data: Data, *, append: bool, also: str | None = None) -> dict[str, Any]:
    """Give the data of a refit. Constants, and tables of which no column is sent, stay as they were."""
    old, new, layout = by_column(problem.data), by_column(data), layout_of(problem)
    used = old.keys() & {
        also,
        *(match[1] or match[2] for match in _NAME.finditer(" ".join(problem.formulas) or problem.text)),
    }
    if not (sent := [name for name in new if name in used]):
        raise InputError(f"The new data have none of the model's columns, {listed(sorted(used))}.", pointer="/data")
    new |= {
        name: _as_text(new[name]) for name in sent if _length(old[name]) and any(isinstance(x, str) for x in old[name])
    }
    counts: dict[int | None, int] = {}  # of the new rows, by that of the old ones
    for name in (name for name in sent if _length(old[name]) and (name not in layout.tables or name == also)):
        counts[len(old[name])] = _length(new[name]) or counts.get(len(old[name]), 1)
    used |= _times(problem, counts) if layout.has_series and (append or problem.time) else set()
    found = dict(old)
    for name, values in old.items():
        count = None if name in layout.tables - {also} else counts.get(_length(values))
        if append and len(counts) == 1 and not isinstance(values, list) and _length(new.get(name)) in counts.values():
            ((size, count),) = counts.items()  # a constant becomes a column
            values = [values] * (size or 0)
        if name in new and count is None:
            begins_alike = _length(values) and _length(new[name]) and new[name][: len(values)] == values
            if append and name in used and new[name] != values and not begins_alike:
                message = (
                    f"`{name}` is no column of the rows, so its old values must stay. Send it whole, or not at all."
                )
                raise InputError(message, pointer=pointer_to("data", name))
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
