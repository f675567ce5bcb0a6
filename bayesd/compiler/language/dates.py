"""The language's functions of dates, which arrive as ISO 8601 text."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesd.compiler.graph.node import constant
from bayesd.compiler.language.functions import function
from bayesd.compiler.language.rows import RowRule
from bayesd.compiler.language.scope import Scope
from bayesd.compiler.language.values import Value
from bayesd.core.errors import InputError

DATE = re.compile(r"(\d{4}-\d\d(?:-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(Z|[+-]\d\d:\d\d)?)?)?)", re.ASCII)
DAY = np.timedelta64(1, "D")


def utc_offset(suffix: str) -> np.timedelta64:
    minutes = int(suffix[1:3]) * 60 + int(suffix[4:]) if len(suffix) > 1 else 0
    return np.timedelta64(-minutes if suffix.startswith("-") else minutes, "m")


def moments_of(texts: Any, *, in_utc: bool = True) -> np.ndarray | None:
    """Give None unless all are dates. One with a UTC offset is taken in UTC, or else as its own clock shows it."""
    cells, clocks, suffixes = np.asarray(texts, object), [], []
    places: dict[Any, int] = {}  # a table of many series repeats each date
    codes = np.array([places.setdefault(cell, len(places)) for cell in cells.flat], np.int64)
    for cell in places:
        if not (match := isinstance(cell, str) and DATE.fullmatch(cell)):
            return None
        suffixes.append(suffix := match[2] or "")
        clocks.append(cell.removesuffix(suffix))
    try:
        moments = np.array(clocks, "datetime64[us]")
    except ValueError:
        return None
    if in_utc and any(suffixes):
        offsets = {suffix: utc_offset(suffix) for suffix in set(suffixes)}
        moments -= np.array([offsets[suffix] for suffix in suffixes])
    return moments[codes].reshape(cells.shape)


def _days(moments: np.ndarray) -> np.ndarray:
    return np.asarray((moments - np.datetime64(0, "D")) / DAY)


def _months(moments: np.ndarray) -> np.ndarray:
    return moments.astype("datetime64[M]").astype(np.int64)


def _numbers(dates: Value, convert: Callable[[np.ndarray], np.ndarray], *, in_utc: bool) -> Value:
    cells = dates.known("A date")
    if (moments := moments_of(cells, in_utc=in_utc)) is None:
        wrong = next(cell for cell in cells.ravel().tolist() if moments_of(cell) is None)
        raise InputError(
            f"{f'`{dates.column}` holds' if dates.column else 'This is'} {str(wrong)[:40]!r}, where a date is needed. "
            'Write dates as text, year first, as in "2024-03-31", "2024-03-31T14:30" or "2024-03-31T14:30+02:00".'
        )
    return Value(constant(convert(moments)), dates.axes)


def as_days(dates: Value) -> Value:
    return _numbers(dates, _days, in_utc=True)


def _add(name: str, meaning: str, convert: Callable[[np.ndarray], np.ndarray]) -> None:
    def apply(_scope: Scope, dates: Value) -> Value:
        return _numbers(dates, convert, in_utc=convert is _days)

    function(f"{name}(d)", meaning, RowRule.EACH)(apply)


_add("days", "The days from 1970-01-01 to the date `d`, in UTC; a time of day is a fraction.", _days)
_add(
    "hour",
    "The hour from 0 to 23, by the timestamp's own clock.",
    lambda moments: moments.astype("datetime64[h]").astype(np.int64) % 24,
)
_add("weekday", "The day of the week, with 0 for Monday.", lambda moments: (np.floor(_days(moments)) + 3) % 7)
_add("month", "The month, with 1 for January.", lambda moments: _months(moments) % 12 + 1)
_add("year", "The year.", lambda moments: _months(moments) // 12 + 1970)
