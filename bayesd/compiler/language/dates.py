"""The language's functions of dates, which arrive as ISO 8601 text."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesd.compiler.graph.node import constant
from bayesd.compiler.language.data import Table
from bayesd.compiler.language.functions import function
from bayesd.compiler.language.rows import RowRule
from bayesd.compiler.language.values import Value
from bayesd.core.errors import InputError

if TYPE_CHECKING:
    from bayesd.compiler.language.expressions import Scope

DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?Z?)?)?", re.ASCII)
_DAY = np.timedelta64(1, "D")


def moments_of(texts: Any) -> np.ndarray | None:
    """None unless all are dates."""
    cells = np.asarray(texts, object)
    if not all(isinstance(cell, str) and DATE.fullmatch(cell) for cell in cells.flat):
        return None
    try:
        return np.array([cell.removesuffix("Z") for cell in cells.flat], "datetime64[us]").reshape(cells.shape)
    except ValueError:
        return None


def date_columns(table: Table) -> dict[str, np.ndarray]:
    found = {}
    for name in table.names:
        if isinstance(first := table.first_cell(name), str) and DATE.fullmatch(first):
            with suppress(InputError):
                found[name] = moments_of(table.with_nulls(name))
    return {name: moments for name, moments in found.items() if moments is not None}


def _days(moments: np.ndarray) -> np.ndarray:
    return np.asarray((moments - np.datetime64(0, "D")) / _DAY)


def _months(moments: np.ndarray) -> np.ndarray:
    return moments.astype("datetime64[M]").astype(np.int64)


def steps_of(texts: Any) -> np.ndarray | None:
    """Dates as numbers whose differences are even if the dates are: months if they share a day of the month."""
    if (moments := moments_of(texts)) is None:
        return None
    is_monthly = any(
        np.ptp((own := moments + shift * _DAY) - own.astype("datetime64[M]")) == 0 * _DAY for shift in (0, 1)
    )
    return _months(moments) if is_monthly else _days(moments)


def _numbers(dates: Value, convert: Callable[[np.ndarray], np.ndarray]) -> Value:
    cells = dates.known("A date")
    if (moments := moments_of(cells)) is None:
        wrong = next(cell for cell in cells.ravel().tolist() if moments_of(cell) is None)
        raise InputError(
            f"{f'`{dates.column}` holds' if dates.column else 'This is'} {str(wrong)[:40]!r}, where a date is needed. "
            'Write dates as text, year first and without a time zone, as in "2024-03-31" or "2024-03-31T14:30".'
        )
    return Value(constant(convert(moments)), dates.axes)


def as_days(dates: Value) -> Value:
    return _numbers(dates, _days)


def _add(name: str, meaning: str, convert: Callable[[np.ndarray], np.ndarray]) -> None:
    def apply(_scope: Scope, dates: Value) -> Value:
        return _numbers(dates, convert)

    function(f"{name}(d)", meaning, RowRule.EACH)(apply)


_add("days", "The days from 1970-01-01 to the date `d`; a time of day is a fraction.", _days)
_add("weekday", "The day of the week, with 0 for Monday.", lambda moments: (np.floor(_days(moments)) + 3) % 7)
_add("month", "The month, with 1 for January.", lambda moments: _months(moments) % 12 + 1)
_add("year", "The year.", lambda moments: _months(moments) // 12 + 1970)
