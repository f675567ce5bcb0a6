"""Splits and joins the rows of a request's data, before any model has read them."""

import re
from typing import Any

import numpy as np

from bayesd.compiler.language.data import Table
from bayesd.core.errors import InputError, listed, pointer_to, suggestion
from bayesd.core.problem import Data, Problem

_NAME = re.compile(r"""`([^`\n]+)`|"[^"\n]*"|'[^'\n]*'|#.*|([^\W\d][\w.]*)""")

_OBSERVED = re.compile(r"([^\W\d]\w*)`?(?:\[[^\]]*\])?\s*~")


def by_column(data: Data) -> dict[str, Any]:
    """Each column becomes a list, with None where a value is missing."""
    if isinstance(data, list):
        return {name: [row.get(name) for row in data] for name in Table(data).names}
    return {
        name: np.where(own != own, None, own).tolist() if isinstance(own, np.ndarray) else own  # type: ignore[call-overload]
        for name, own in data.items()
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


def at_rows(columns: dict[str, Any], rows: list[int], count: int) -> dict[str, Any]:
    """What is not a column of `count` rows stays whole."""
    return {name: [own[row] for row in rows] if _length(own) == count else own for name, own in columns.items()}


def with_new_rows(problem: Problem, data: Data, *, append: bool, also: str | None = None) -> dict[str, Any]:
    """Give the data of a refit. Constants, and tables of which no column is sent, stay as they were."""
    old, new = by_column(problem.data), by_column(data)
    text = problem.formula or (problem.model if isinstance(problem.model, str) else "\n".join(problem.model or ()))
    used = old.keys() & {also, *(match[1] or match[2] for match in _NAME.finditer(text))}
    if not (sent := [name for name in new if name in used]):
        raise InputError(f"The new data have none of the model's columns, {listed(sorted(used))}.", pointer="/data")
    new |= {
        name: _as_text(new[name]) for name in sent if _length(old[name]) and any(isinstance(x, str) for x in old[name])
    }
    lengths = {_length(old[name]) for name in sent} - {None, 0}
    if append:  # other lists than the longest and the observed ones are tables to look things up in
        observed = {match[1] for match in _OBSERVED.finditer(text)} & old.keys()
        lengths &= {max(_length(old[name]) or 0 for name in used), *(_length(old[name]) for name in observed)}
    counts = dict.fromkeys(lengths, 1)
    counts |= {
        size: len(new[name]) for name in sent if (size := _length(old[name])) in lengths and isinstance(new[name], list)
    }
    found = dict(old)
    for name, values in old.items():
        count = counts.get(_length(values))
        if name in new and count is None:
            begins_alike = _length(values) and _length(new[name]) and new[name][: len(values)] == values
            if append and new[name] != values and not begins_alike:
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
    return found
