"""Restates what an earlier release stored, so that it means today what it meant then."""

from contextlib import suppress
from typing import Any, TypeVar

from bayesd.compiler.language import syntax
from bayesd.compiler.language.data import Table, is_text
from bayesd.compiler.language.parser import parse
from bayesd.compiler.language.values import alphabetical
from bayesd.core.errors import InputError
from bayesd.core.problem import Problem

_Request = TypeVar("_Request")


def _labels_in(problem: Problem) -> tuple[list[str], set[str]]:
    """Give the columns of text that the model names, and all of its labels."""
    parts = [
        part for statement in parse(problem.text) for side in (statement.left, statement.right) for part in side.walk()
    ]
    table, names = Table(problem.data), {part.name for part in parts if isinstance(part, syntax.Name)}
    columns = [name for name in table.names if name in names and is_text(table.with_nulls(name))]
    labels = {label for name in columns for label in table.with_nulls(name).flat if label is not None}
    return columns, labels | {part.value for part in parts if isinstance(part, syntax.Text)}


def migrated(request: _Request, stored_format: int) -> _Request:
    """In format 1, capital letters sorted before small ones, and a series took its rows as they stood."""
    if stored_format > 1 or not isinstance(request, Problem) or not request.model:
        return request
    changes: dict[str, Any] = {"time": False}
    with suppress(InputError):  # a part of an `each` job may have been stored with a fault
        columns, labels = _labels_in(request)
        if (order := sorted(labels)) != sorted(labels, key=alphabetical):
            changes["levels"] = dict.fromkeys(columns, order)
    return request.model_copy(update=changes)
