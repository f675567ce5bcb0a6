"""Puts the rows of a series in order of time, and refuses or inserts the steps that they lack."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NoReturn

import numpy as np

from bayesd.compiler.language.data import Table, is_null, is_text
from bayesd.compiler.language.dates import DATE, moments_of
from bayesd.compiler.language.syntax import Name
from bayesd.compiler.language.time_steps import TimeStep, clock_of, step_between
from bayesd.compiler.language.trace import Groups
from bayesd.core.errors import InputError, listed, pointer_to, suggestion
from bayesd.core.limits import LIMITS

_AS_THEY_STAND = 'To take the rows as they stand, one step apart, send "time": false.'


def _refuse(message: str) -> NoReturn:
    raise InputError(message, pointer="/time")


@dataclass
class RowOrder:
    """The rows of the sorted table. `rows` has the sent row of each, or for an inserted one the row before it."""

    column: str
    step: TimeStep
    rows: np.ndarray
    is_inserted: np.ndarray
    times: np.ndarray

    @property
    def numbers(self) -> np.ndarray | None:
        """The rows' own numbers, unless those are their positions. Inserted rows count on from the last sent one."""
        numbers = np.where(self.is_inserted, (~self.is_inserted).sum() + self.is_inserted.cumsum() - 1, self.rows)
        return None if (np.diff(numbers) == 1).all() and not self.is_inserted.any() else numbers


class _Times:
    """A column of times, with the neighbouring rows of each series."""

    def __init__(self, table: Table, column: str, groups: Groups) -> None:
        cells, self.column, self._groups = table.with_nulls(column), column, groups
        if (nulls := is_null(cells)).any():
            message = f"Row {np.argmax(nulls)} (counting from 0) has no `{column}`, the time of the series. Fill it in."
            raise InputError(message, pointer=pointer_to("data", column, int(np.argmax(nulls))))
        self.step = clock_of(cells)
        if (times := self.step.read(cells)) is None:
            _refuse(f'`time` needs numbers, or dates such as "2024-03-31", but `{column}` holds other text.')
        self.times, order = times, np.lexsort([times, groups.codes])
        is_within = np.diff(groups.codes[order]) == 0
        self.earlier, self.later = order[:-1][is_within], order[1:][is_within]

    def _where(self, row: int) -> str:
        axis = self._groups.axis
        return f" where `{axis.name}` is {axis.keys[self._groups.codes[row]]!r}" if axis.labels else ""

    def _shown(self, time: float) -> str:
        return str(self.step.write(np.array([time]))[0])

    def steps(self) -> np.ndarray:
        """Count the steps between the neighbours."""
        start, end = self.times[self.earlier], self.times[self.later]
        for at in np.flatnonzero(start == end)[:1]:
            _refuse(
                f"`{self.column}` is {self._shown(end[at])} in both rows {self.earlier[at]} and {self.later[at]} "
                f"(counting from 0){self._where(self.later[at])}. If the table holds several series, give `by=` to "
                f"each `prev`, `row` and `markov`, as in prev(y, by=store). {_AS_THEY_STAND}"
            )
        self.step = step_between(self.step, start, end)
        steps = np.fmax(self.step.between(start, end), -self.step.between(end, start))  # 31 March follows 28 February
        for at in np.flatnonzero(np.isnan(steps))[:1]:
            _refuse(
                f"`{self.column}` is not evenly spaced: its smallest spacing is {self.step.in_words}, and "
                f"{self._shown(end[at])} is no whole number of such steps after {self._shown(start[at])}"
                f"{self._where(self.later[at])}. {_AS_THEY_STAND}"
            )
        return steps

    def order(self, *, inserts: bool) -> RowOrder:
        absent = np.zeros(len(self.times))
        absent[self.earlier] = self.steps() - 1
        if absent.sum() > (LIMITS.max_parameters if inserts else 0):
            row = int(self.earlier[np.argmax(absent[self.earlier] > 0)])
            fix = "That is too many to impute." if inserts else 'Add its row, or send "missing": "impute".'
            _refuse(
                f"The series has steps of {self.step.in_words}, but no row at which `{self.column}` is "
                f"{self._shown(self.step.after(self.times[[row]], np.ones(1))[0])}{self._where(row)} "
                f"({absent.sum():,.0f} absent in all). {fix} {_AS_THEY_STAND}"
            )
        copies = 1 + absent.astype(np.int64)
        rows = np.repeat(np.arange(len(copies)), copies)
        ahead = np.arange(len(rows)) - np.repeat(copies.cumsum() - copies, copies)
        times = np.where(ahead > 0, self.step.after(self.times[rows], ahead), self.times[rows])
        order = np.arange(len(rows)) if (self.earlier < self.later).all() else np.argsort(times, kind="stable")
        return RowOrder(self.column, self.step, rows[order], ahead[order] > 0, times[order])


def columns_of_length(table: Table, length: int, *, dates: bool) -> list[str]:
    found = []
    for name in table.names:
        first = table.first_cell(name)
        if bool(isinstance(first, str) and DATE.fullmatch(first)) == dates:
            with suppress(InputError):  # the model does not use it, or lowering would have said so
                cells = table.with_nulls(name)
                is_kind = moments_of(cells[~is_null(cells)]) is not None if dates else not is_text(cells)
                found += [name] * (cells.shape == (length,) and is_kind)
    return found


def _agree(one: _Times, other: _Times) -> bool:
    with suppress(InputError):
        is_same_order = np.array_equal(one.earlier, other.earlier) and np.array_equal(one.later, other.later)
        return is_same_order and np.array_equal(one.steps(), other.steps())
    return False


def _check_not_newest_first(table: Table, groups: Groups, outcomes: Collection[str]) -> None:
    order = groups.numbering[0]
    is_within, directions = np.diff(groups.codes[order]) == 0, {}
    for name in columns_of_length(table, len(order), dates=False) if is_within.any() else ():
        signs = np.sign(np.diff(table.with_nulls(name)[order]))[is_within]
        if name not in outcomes and (signs == signs[0]).all():
            directions[name] = signs[0]
    if 1 not in directions.values() and (falling := [name for name, sign in directions.items() if sign < 0]):
        _refuse(
            f"{listed(falling)} falls from the first row to the last, so the series may be newest first. If that is "
            f'its time, send "time": "{falling[0]}". {_AS_THEY_STAND}'
        )


def row_order(
    table: Table,
    time: str | None,
    groups: Groups,
    outcomes: Collection[str],
    unrelated: Collection[str],
    *,
    inserts: bool,
) -> RowOrder | None:
    """Give None where the rows have no time. `unrelated` columns belong to other tables."""
    length = len(groups.codes)
    if time is not None:
        if table.with_nulls(time).shape != (length,):
            _refuse(f"`{time}` must have a time for each of the {length:,} rows of the series.")
        return _Times(table, time, groups).order(inserts=inserts)
    names = [name for name in columns_of_length(table, length, dates=True) if name not in unrelated]
    if not names:
        _check_not_newest_first(table, groups, {*outcomes, *unrelated})
        return None
    first, *others = (_Times(table, name, groups) for name in names)
    if not all(_agree(first, other) for other in others):
        _refuse(
            f'The dates in {listed(names)} differ in order or spacing. Name the time of the series, as in "time": '
            f'"{names[0]}".'
        )
    return first.order(inserts=inserts)


def check_time_exists(table: Table, time: str) -> None:
    if time not in table.names:
        _refuse(f"`time` names `{time[:100]}`, which is not in the data.{suggestion(time, table.names)}")


def time_named_by(written: Name, table: Table, requested: str | Literal[False] | None) -> str | Literal[False]:
    """Reconcile `time=` in the model's text with what the request, or an earlier such argument, has said."""
    if written.name not in table.names:
        message = f"The time `{written.name}` is not in the data.{suggestion(written.name, table.names)}"
        raise InputError(message, pointer="/model", place=written.place)
    if requested and requested != written.name:
        _refuse(f"The rows cannot be ordered both by `{requested[:100]}` and by `{written.name}`. Name one time.")
    return written.name if requested is None else requested


def check_rises(table: Table, time: str, groups: Groups) -> None:
    """Rows that are taken as they stand may be unevenly spaced, but must not contradict the model's time."""
    if table.with_nulls(time).shape == groups.codes.shape:
        times = _Times(table, time, groups)
        if (times.earlier > times.later).any() or (times.times[times.earlier] == times.times[times.later]).any():
            _refuse(f'With "time": false, `{time}` must rise from row to row within each series. Sort the data.')


def in_order(
    table: Table,
    order: RowOrder,
    groups: Groups,
    columns: Collection[str],
    outcomes: Collection[str],
    unrelated: Collection[str],
) -> Table:
    """Give the sorted table. An inserted row has its time, and what is the same throughout its series."""
    for name in (name for name in columns if table.with_nulls(name).shape == (len(groups.codes),) * 2):
        _refuse(
            f"The rows are not in the order of `{order.column}`, and the matrix `{name}` may describe pairs of them. "
            "Sort the data."
        )
    sorted_table = table.rearranged(order.rows, len(groups.codes), unrelated)
    if not order.is_inserted.any():
        return sorted_table
    firsts = np.unique(groups.codes, return_index=True)[1][groups.codes]
    for name in columns:
        cells = table.with_nulls(name)
        if name in outcomes:
            sorted_table.fill(name, order.is_inserted, None)
        elif name != order.column and (cells != cells[firsts]).any():
            _refuse(
                f"The step at which `{order.column}` is {order.step.write(order.times[order.is_inserted])[0]} is "
                f"absent, so its `{name}` is not known. Add that row, or give `{name}` a `~` statement to impute it by."
            )
    sorted_table.fill(order.column, order.is_inserted, order.step.write(order.times[order.is_inserted]))
    return sorted_table
