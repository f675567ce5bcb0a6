"""`prev` and `row`: which row comes before each row, also across the end of the fitted ones."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.budget import charge
from bayesd.compiler.graph.layout import broadcast_shapes, broadcast_to, gather, reshape, select
from bayesd.compiler.graph.node import Node, constant
from bayesd.compiler.graph.recurrence import picked, shifted
from bayesd.compiler.language import syntax
from bayesd.compiler.language.functions import function
from bayesd.compiler.language.rows import RowRule
from bayesd.compiler.language.scope import Scope, SeriesEnd
from bayesd.compiler.language.trace import Groups, Series
from bayesd.compiler.language.values import Axes, Value, merged_axes, places_of
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError, listed
from bayesd.core.schema import WarningCode

Given = syntax.Expression | None


@dataclass(eq=False)
class Prev:
    """A call of `prev`, whose `x` may not have a value yet."""

    x: syntax.Expression
    first: Value
    lag: int
    by: Given
    is_window: bool = False  # it has a column for each lag up to `lag`

    def axes_for(self, x: Axes) -> Axes:
        return (*x, Axis(self.lag)) if self.is_window else x

    def _rows_above(self, scope: Scope, x: Value, lags: np.ndarray) -> tuple[np.ndarray, int, SeriesEnd | None]:
        """Give (row, lag): a row among the fitted end and then `x`, or -1. Also give the size of that end, and it."""
        groups, end = _series(scope, "prev", self.x, x, self.by, self.lag)
        fitted = len(end.groups.codes) if end else 0
        order, numbers = (groups._replace(codes=np.append(end.groups.codes, groups.codes)) if end else groups).numbering
        places = np.argsort(order)[fitted:, None] - lags
        return np.where(numbers[fitted:, None] >= lags, order[places.clip(0)], -1), fitted, end

    def window(self, scope: Scope, x: Value) -> tuple[np.ndarray, Node, np.ndarray]:
        """Give (row, lag): the row of `x` or -1; the value of a fitted row or 0; and whether there is neither."""
        if len(x.shape) != 1 or x.is_text or self.first.shape not in ((), x.shape):
            raise InputError("With `lags`, `prev` takes one column of numbers, and `first` is one number or a column.")
        charge((*x.shape, self.lag))
        above, fitted, end = self._rows_above(scope, x, np.arange(1, self.lag + 1))
        is_fitted, start = (above >= 0) & (above < fitted), broadcast_to(0, above.shape)
        if end and is_fitted.any():
            start = ew.where(is_fitted, gather(end.value.node, above.clip(0, fitted - 1)), 0)
        return np.maximum(above - fitted, -1), start, above < 0

    def with_first(self, scope: Scope, lagged: Value) -> Value:
        if len(lagged.shape) < 2 or self.first.node.equals(0):
            return lagged
        is_absent = self.window(scope, Value(broadcast_to(0, lagged.shape[:1]), lagged.axes[:1]))[2]
        first = reshape(self.first.node, (self.first.node.size, 1))
        return Value(ew.where(is_absent, first, lagged.node), lagged.axes)

    def with_rows(self, scope: Scope, x: Value) -> Value:
        if x.shape:
            return x
        if not (by := self.by and scope.evaluate(self.by)) or not by.shape:
            raise InputError("`prev` needs a value with rows, but this is one number. Let it depend on a column.")
        return Value(broadcast_to(x.node, by.shape[:1]), by.axes[:1])

    def links(self, scope: Scope, x: Value) -> tuple[np.ndarray, Value]:
        """Give the row above each row or -1, and what stands in its place there: a fitted row's value, or `first`."""
        above, fitted, end = self._rows_above(scope, x, np.array([self.lag]))
        above = above[:, 0]
        if broadcast_shapes(self.first.shape, x.shape) != x.shape:
            raise InputError(f"`first` has shape {self.first.shape}, which does not fit the shape {x.shape} of `prev`.")
        merged_axes(x.shape, [x.axes, self.first.axes])
        first, is_fitted = self.first, ((above >= 0) & (above < fitted)).reshape(-1, *[1] * (len(x.shape) - 1))
        if end and is_fitted.any():
            rows = above.clip(0, fitted - 1)
            if x.is_text:
                first = Value(np.where(is_fitted, end.value.known("")[rows], first.known("`first`")), x.axes)
            else:
                first = Value(ew.where(is_fitted, select(end.value.node, rows), first.node), x.axes)
        return np.maximum(above - fitted, -1), first


def groups_of(scope: Scope, written: Given, rows: Axis) -> Groups:
    """Evaluate the argument `by`."""
    axis, codes = Axis(1), np.zeros(rows.size, np.int64)
    if by := written and scope.evaluate(written):
        if by.shape != (rows.size,):
            raise InputError(
                f"`by` must be a column with a label for each of the {rows.size} rows, not of shape {by.shape}."
            )
        scope.alignment.align([rows, by.axes[0]])
        labels, codes = scope.labels_in(by, "`by`")
        axis = Axis(len(labels), by.column or "by", labels)
    if (fitted := scope.fitted_rows_in(rows)) and scope.restarts:
        return Groups(axis, codes + axis.size * (np.arange(rows.size) >= fitted))
    _warn_of_new_series(scope, axis, np.setdiff1d(codes, codes[:fitted]) if fitted else codes[:0])
    return Groups(axis, codes)


def _warn_of_new_series(scope: Scope, axis: Axis, positions: np.ndarray) -> None:
    if len(positions):
        labels = listed([str(axis.keys[at]) for at in positions])
        message = (
            f"No fitted row of `{axis.name}` is {labels}, so its series starts afresh. Check the label's spelling."
        )
        scope.row_warnings[message] = WarningCode.UNSEEN_LABEL


def _series(
    scope: Scope, name: str, key: syntax.Expression, x: Value, by: Given, lag: int
) -> tuple[Groups, SeriesEnd | None]:
    """Note that the rows' order matters. Where they continue fitted rows, their groups get the codes of those."""
    rows = x.axes[0]
    groups = groups_of(scope, by, rows)
    scope.trace.series[key] = Series(x, groups, lag, by)
    if rows.labels is not None:
        scope.combine([rows], RowRule.ACCUMULATES, name)
        return groups, None
    scope.alignment.ordered |= dict.fromkeys(rows.sources, key.place)
    if not (end := scope.series_end(key, rows)):
        return groups, None
    places = places_of(groups.axis.keys, end.groups.axis)
    _warn_of_new_series(scope, groups.axis, np.flatnonzero(places < 0))
    codes = np.where(places < 0, end.groups.axis.size + np.arange(len(places)), places)[groups.codes]
    return groups._replace(codes=codes), end


@function(
    "prev(x, first?, lag?, lags=, by=, time=)",
    "`x` one row earlier, or `lag` rows, among the rows with the same label in `by`; `first` (0) where there is none. "
    "With `lags`, a matrix whose column j is `x` j + 1 rows earlier. "
    "`time` names the column that orders the rows, as the request's `time` does.",
    RowRule.EACH,
    takes_syntax=True,
)
def _prev(
    scope: Scope, written: syntax.Expression, first: Given, lag: Given, lags: Given, by: Given, time: Given
) -> Value:
    if time and not isinstance(time, syntax.Name):
        raise InputError("`time` of `prev` must be the name of a column.")
    if lag and lags:
        raise InputError("Give `lag` for one earlier row, or `lags` for several, but not both.")
    name, given = ("`lags`", lags) if lags else ("`lag`", lag)
    rows_up = scope.evaluate(given).whole_number(name) if given else 1
    if rows_up < 1:
        raise InputError(f"{name} must be at least 1: `prev` looks only at earlier rows.")
    call = Prev(written, scope.evaluate(first) if first else Value(constant(0), ()), rows_up, by, bool(lags))
    in_cycle = scope.cycle and any(use.name in scope.cycle.names for use in written.names())
    if scope.cycle and in_cycle and not call.first.is_text:
        stand_in = scope.cycle.stand_in(scope, call)
        return call.with_first(scope, stand_in) if lags else stand_in
    x = call.with_rows(scope, scope.evaluate(written))
    if lags:
        rows, from_fit, _ = call.window(scope, x)
        lagged = call.with_first(scope, Value(picked(x.node, rows, from_fit), call.axes_for(x.axes)))
        scope.trace.series[written] = scope.trace.series[written]._replace(value=x)
        return lagged
    if in_cycle or (x.levels and (call.first.is_text or not x.truths)):
        raise InputError('`prev` cannot take text that is not known. Compare it inside, as in prev(state == "wet").')
    if (x.is_text or x.levels) and not call.first.is_text:
        if not x.truths:
            raise InputError('`prev` of text needs text for the first row, as in prev(state, "none").')
        x = replace(x, content=x.node, levels=None)
    above, start = call.links(scope, x)
    if x.is_text:
        has_above = (above >= 0).reshape(-1, *[1] * (len(x.shape) - 1))
        return Value(np.where(has_above, x.known("")[above], start.known("")), x.axes)
    is_condition = x.is_condition and not call.first.is_unknown and bool(np.isin(call.first.node.value, (0, 1)).all())
    return Value(shifted(x.node, above, start.node), x.axes, is_condition=is_condition)


@function("row(x, by=)", "The number of each row of `x` from 0, within its group.", RowRule.EACH, takes_syntax=True)
def _row(scope: Scope, written: syntax.Expression, by: Given) -> Value:
    if (rows := scope.rows_of(written)) is None:
        raise InputError("`row` needs a column, but this is one number.")
    blank = Value(broadcast_to(0, (rows.size,)), (replace(rows, holds_unknowns=False),))
    groups, end = _series(scope, "row", written, blank, by, 0)
    earlier = np.append(end.lengths, 0)[groups.codes.clip(max=len(end.lengths))] if end else 0
    return Value(constant(earlier + groups.numbering[1]), blank.axes)
