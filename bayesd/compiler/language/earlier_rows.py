"""`prev` and `row`: which row lies above each row, also across the end of the fitted ones."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import broadcast_shapes, broadcast_to, select
from bayesd.compiler.graph.node import Node, constant, discrete_placeholder, is_discrete, placeholder
from bayesd.compiler.graph.recurrence import shifted
from bayesd.compiler.language import syntax
from bayesd.compiler.language.functions import function
from bayesd.compiler.language.rows import RowRule
from bayesd.compiler.language.values import Axes, Value, merged_axes, places_of
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError, listed
from bayesd.core.schema import WarningCode

if TYPE_CHECKING:
    from bayesd.compiler.language.expressions import Scope

Given = syntax.Expression | None


class Groups(NamedTuple):
    axis: Axis  # with their labels
    codes: np.ndarray  # of each row

    def followed_by(self, scope: Scope, new: Groups) -> np.ndarray:
        """The codes of these rows and then of the new ones."""
        places = places_of(new.axis.keys, self.axis)
        if unseen := [str(label) for label, at in zip(new.axis.keys, places, strict=True) if at < 0]:
            message = f"No fitted row of `{new.axis.name}` is {listed(unseen)}, so its series starts afresh."
            scope.notices[f"{message} If that is a slip, mend the label."] = WarningCode.UNSEEN_LABEL
        return np.append(self.codes, np.where(places < 0, self.axis.size + np.arange(len(places)), places)[new.codes])


class Earlier(NamedTuple):
    """What a prediction needs of the fitted rows, to go on from them."""

    value: Value
    groups: Groups


@dataclass(eq=False)
class Prev:
    """A call of `prev`, with all but `x` evaluated."""

    x: syntax.Expression
    first: Value
    lag: int
    by: Value | None

    def with_rows(self, x: Value) -> Value:
        if x.shape:
            return x
        if not self.by:
            raise InputError("`prev` needs a value with rows, but this is one number. Let it depend on a column.")
        return Value(broadcast_to(x.node, self.by.shape[:1]), self.by.axes[:1])

    def links(self, scope: Scope, x: Value) -> tuple[np.ndarray, Value]:
        """Give the row above each row or -1, and what stands in its place there: a fitted row's value, or `first`."""
        groups, past = _rows_in_order(scope, "prev", self.x, x, self.by)
        fitted = len(past.groups.codes) if past else 0
        order, numbers = _numbered(past.groups.followed_by(scope, groups) if past else groups.codes)
        above = np.full(len(order), -1)
        above[order[self.lag :]] = order[: -self.lag]
        above = np.where(numbers >= self.lag, above, -1)[fitted:]
        if broadcast_shapes(self.first.shape, x.shape) != x.shape:
            raise InputError(f"`first` has shape {self.first.shape}, which does not fit the shape {x.shape} of `prev`.")
        merged_axes(x.shape, [x.axes, self.first.axes])
        first, is_fitted = self.first, ((above >= 0) & (above < fitted)).reshape(-1, *[1] * (len(x.shape) - 1))
        if past and is_fitted.any():
            rows = above.clip(0, fitted - 1)
            if x.is_text:
                first = Value(np.where(is_fitted, past.value.known("")[rows], first.known("`first`")), x.axes)
            else:
                first = Value(ew.where(is_fitted, select(past.value.node, rows), first.node), x.axes)
        return np.maximum(above - fitted, -1), first


@dataclass
class OpenCycle:
    """While a cycle is evaluated, `prev` of its names gives a stand-in: a placeholder, and at last the solution."""

    names: set[str]
    calls: dict[syntax.Expression, Prev] = field(default_factory=dict)
    stand_ins: dict[syntax.Expression, Value] = field(default_factory=dict)
    discrete: set[syntax.Expression] = field(default_factory=set)

    def stand_in(self, scope: Scope, call: Prev) -> Value:
        self.calls[call.x] = call
        if call.x not in self.stand_ins:
            if all(use.name in scope.values for use in call.x.names() if use.name in self.names):
                x = call.with_rows(scope.evaluate(call.x))
                axes = x.axes
                if all(own.is_text or is_discrete(own.node) for own in (x, call.first)):
                    self.discrete.add(call.x)
            else:  # a guess, which evaluating the cycle corrects
                axes = call.first.axes if len(call.first.shape) == 2 else call.by.axes if call.by else ()
            self.expect(call.x, axes)
        return self.stand_ins[call.x]

    def expect(self, x: syntax.Expression, axes: Axes) -> None:
        self.stand_ins[x] = Value(
            (discrete_placeholder if x in self.discrete else placeholder)(tuple(axis.size for axis in axes)), axes
        )


def groups_of(scope: Scope, by: Value | None, rows: Axis) -> Groups:
    if by is None:
        return Groups(Axis(1), np.zeros(rows.size, np.int64))
    if by.shape != (rows.size,):
        raise InputError(
            f"`by` must be a column with a label for each of the {rows.size} rows, not of shape {by.shape}."
        )
    scope.alignment.align([rows, by.axes[0]])
    labels, codes = scope.labels_in(by, "`by`")
    return Groups(Axis(len(labels), by.column or "by", labels), codes)


def _numbered(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows group by group, and the number of each row within its group."""
    order, numbers = np.argsort(codes, kind="stable"), np.empty(len(codes), np.int64)
    numbers[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return order, numbers


def _rows_in_order(
    scope: Scope, name: str, key: syntax.Expression, x: Value, by: Value | None
) -> tuple[Groups, Earlier | None]:
    """Note that the rows' order matters, and give their groups and any fitted rows that they continue."""
    rows = x.axes[0]
    groups = groups_of(scope, by, rows)
    scope.earlier[key] = Earlier(x, groups)
    if rows.labels is not None:
        scope.combine([rows], RowRule.ACCUMULATES, name)
        return groups, None
    scope.alignment.ordered |= dict.fromkeys(rows.sources, key.place)
    _check_dates(scope, name, groups)
    fitted = scope.continued(rows)
    return groups, fitted.earlier[key] if fitted else None


def _check_dates(scope: Scope, name: str, groups: Groups) -> None:
    order = np.argsort(groups.codes, kind="stable")
    is_within = np.diff(groups.codes[order]) == 0
    columns = {key: own for key, own in scope.dates.items() if own.shape == order.shape}
    if columns and all((np.diff(own[order])[is_within] < np.timedelta64(0, "us")).any() for own in columns.values()):
        message = (
            f"`{name}` takes the rows as they stand, but {listed(list(columns))} does not rise from row to row. Sort "
            "the table by time, oldest first; if it holds several series, give `by=`."
        )
        scope.notices[message] = WarningCode.ROW_ORDER


@function(
    "prev(x, first?, lag?, by=)",
    "`x` one row up, or `lag` rows, among the rows with the same label in `by`; `first` (0) where there is none.",
    RowRule.EACH,
    takes_syntax=True,
)
def _prev(scope: Scope, written: syntax.Expression, first: Given, lag: Given, by: Given) -> Value:
    rows_up = scope.evaluate(lag).whole_number("`lag`") if lag else 1
    if rows_up < 1:
        raise InputError("`lag` must be at least 1: `prev` looks only at earlier rows.")
    call = Prev(
        written, scope.evaluate(first) if first else Value(constant(0), ()), rows_up, scope.evaluate(by) if by else None
    )
    if scope.cycle and any(use.name in scope.cycle.names for use in written.names()):
        return scope.cycle.stand_in(scope, call)
    x = call.with_rows(scope.evaluate(written))
    if x.levels and not x.truths:
        raise InputError('`prev` cannot take text that is not known. Compare it inside, as in prev(state == "wet").')
    if x.is_text and not call.first.is_text:
        if not x.truths:
            raise InputError('`prev` of text needs text for the first row, as in prev(state, "none").')
        x = replace(x, content=x.node)
    above, start = call.links(scope, x)
    if x.is_text:
        has_above = (above >= 0).reshape(-1, *[1] * (len(x.shape) - 1))
        return Value(np.where(has_above, x.known("")[above], start.known("")), x.axes)
    is_condition = x.is_condition and _is_truth(call.first.node)
    return Value(shifted(x.node, above, start.node), x.axes, is_condition=is_condition)


def _is_truth(node: Node) -> bool:
    return node.is_constant and bool(np.isin(node.value, (0, 1)).all())


@function("row(x, by=)", "The number of each row of `x` from 0, within its group.", RowRule.EACH, takes_syntax=True)
def _row(scope: Scope, written: syntax.Expression, by: Given) -> Value:
    if (rows := scope.rows_of(written)) is None:
        raise InputError("`row` needs a column, but this is one number.")
    blank = Value(broadcast_to(0, (rows.size,)), (replace(rows, holds_unknowns=False),))
    groups, past = _rows_in_order(scope, "row", written, blank, scope.evaluate(by) if by else None)
    numbers = _numbered(past.groups.followed_by(scope, groups) if past else groups.codes)[1]
    return Value(constant(numbers[-rows.size :]), blank.axes)
