"""The rows of a differential equation in order of time. In a prediction, the fitted rows come before the new ones.

The fitted doses and columns of a group hold until a new row gives a dose, or another value to a column of the rate.
"""

import numpy as np

from bayesd.compiler.graph.layout import broadcast_to, gather
from bayesd.compiler.graph.node import Node, constant, placeholder
from bayesd.compiler.graph.program import probed
from bayesd.compiler.language import syntax
from bayesd.compiler.language.earlier_rows import groups_of
from bayesd.compiler.language.printer import expression_text
from bayesd.compiler.language.scope import Scope
from bayesd.compiler.language.values import NotSent, Value, plain
from bayesd.compiler.sequential.ode_system import Intervals
from bayesd.core.errors import InputError, located
from bayesd.core.schema import WarningCode


class Timeline:
    def __init__(self, scope: Scope, t: syntax.Expression, t0: syntax.Expression, by: syntax.Expression | None) -> None:
        self._scope, self._t, self._t0, times = scope, t, t0, scope.evaluate(t)
        times.known("`t` of `ode`")
        if len(times.shape) != 1 or not np.isfinite(times.node.value).all():
            raise InputError("`t` of `ode` must be one column of finite times. For dates, write `days(date)`.")
        self.rows, self._times = times.axes[0], times.node.value
        scope.trace.integrated_rows |= self.rows.sources
        self._codes, self._fitted = groups_of(scope, by, self.rows).codes, scope.fitted_rows_in(self.rows)
        self._is_new = np.arange(len(self._times)) >= self._fitted
        self._columns: dict[syntax.Expression, Node] = {}  # those of the rate

    def placeholder(self) -> Value:
        return Value(placeholder(self._times.shape), (self.rows,))

    def note_held(self, written: syntax.Expression, value: Value) -> None:
        """Note a part of the rate that stays the same from one row until the next."""
        if value.shape[:1] == (self.rows.size,) and not value.is_text:
            self._columns[written] = value.node

    def _column(self, written: syntax.Expression) -> Node:
        value = self._scope.evaluate(written)
        if value.shape not in ((), (self.rows.size,)):
            with located(written.place):
                raise InputError(
                    f"One number is needed here, or one for each row of `t`, not the shape {value.shape}. Index an "
                    "array by its column, as in `start[subject]`."
                )
        self._scope.axes_of((self.rows.size,), [Value(value.node, (self.rows,)), value])
        return broadcast_to(value.node, (self.rows.size,))

    def jump(self, written: syntax.Expression) -> Node:
        """New rows add nothing unless they say so."""
        self._scope.alignment.ordered |= dict.fromkeys(self.rows.sources, written.place)
        column = self._column(written)
        return column * ~self._is_new if self._scope.is_left_out(written) else column

    def _firsts(self, rows: np.ndarray) -> np.ndarray:
        """Give, for each row, the first of its group among `rows`, or -1."""
        firsts = np.full(self._codes.max() + 1, -1)
        codes, places = np.unique(self._codes[rows], return_index=True)
        firsts[codes] = rows[places]
        return np.asarray(firsts[self._codes])

    def at_start(self, written: syntax.Expression) -> Node:
        """Give each row the value of its group's earliest row. New rows may change a value that is one a group."""
        order, column = np.lexsort([self._times, self._codes]), self._column(written)
        old, new = (self._firsts(order[self._is_new[order] == is_new]) for is_new in (False, True))
        if self._scope.is_left_out(written):
            if old.min() < 0:
                raise NotSent(f"A solution that starts afresh needs `{expression_text(written)}`. Send it in `data`.")
            return gather(column, old)
        values = probed(column) if self._fitted else np.empty(0)
        is_by_group = (values[: self._fitted] == values[old[: self._fitted]]).all()
        return gather(column, np.where((old < 0) | (is_by_group & (new >= 0)), new, old))

    def _changes(self, order: np.ndarray) -> np.ndarray:
        """Say of each row whether a column of the rate differs from the fitted row in force, or else the first."""
        latest = np.maximum.accumulate(np.where(self._is_new[order], 0, np.arange(len(order))))
        in_force = np.empty_like(order)
        in_force[order] = order[latest]
        is_in_group = ~self._is_new[in_force] & (self._codes[in_force] == self._codes)
        in_force = np.where(is_in_group, in_force, self._firsts(order[~self._is_new[order]]))
        changes = np.zeros(len(order), bool)
        for values in map(probed, self._columns.values()):
            changes |= (values != values[in_force]).any(axis=1)
        return changes

    def _kept(self, jumps: list[Node | None]) -> np.ndarray:
        """Say which rows count, once new rows have taken over from the fitted ones."""
        has_jump = np.any([probed(jump or constant(0 * self._times))[:, 0] != 0 for jump in jumps], axis=0)
        takes_over = self._is_new & (has_jump | self._changes(np.lexsort([self._times, self._codes])))
        since = np.full(self._codes.max() + 1, np.inf)
        np.minimum.at(since, self._codes[takes_over], self._times[takes_over])
        is_asked = np.isin(self._codes, self._codes[self._is_new])
        is_kept = self._is_new | (is_asked & (self._times < since[self._codes]))
        if (has_jump & ~self._is_new & (since[self._codes] < np.inf)).any():
            message = (
                "The fitted doses count until the first new row with a dose or a changed column, and from then on "
                'only the new rows\' do. For a course that owes nothing to the fitted one, send "restart": true.'
            )
            self._scope.row_warnings[message] = WarningCode.MIXED_DOSES
        return np.asarray(is_kept)

    def intervals(self, jumps: list[Node | None]) -> Intervals:
        order = np.lexsort([~self._is_new, self._times, self._codes])  # a new row is read before a fitted dose
        if self._fitted:
            order = order[self._kept(jumps)[order]]
        elif self._scope.table.kept_rows and any(
            (values != values[self._firsts(order)]).any() for values in map(probed, self._columns.values())
        ):
            self._scope.alignment.ordered |= dict.fromkeys(self.rows.sources, self._t.place)
        with located(self._t0.place):
            origins = plain(self.at_start(self._t0)).known("`t0`")[order]
            if not (is_later := (self._times[order] >= origins) & np.isfinite(origins)).all():
                time, origin = self._times[order][~is_later][0], origins[~is_later][0]
                raise InputError(
                    f"The time {time:.15g} lies before `t0`, {origin:.15g}. Start at the first time or earlier."
                )
        is_first = np.append(True, np.diff(self._codes[order]) != 0)
        self._check_known_from_start(order[is_first & (origins < self._times[order])], order)
        before = np.where(is_first, order, np.roll(order, 1))
        return Intervals(order, before, is_first, np.where(is_first, origins, self._times[before]), self._times[order])

    def _check_known_from_start(self, late_firsts: np.ndarray, order: np.ndarray) -> None:
        """Between `t0` and a group's first row, a column of the rate is known only if it never changes."""
        firsts = self._firsts(order)[order]
        is_late = np.isin(firsts, late_firsts) & ~np.isin(self._codes[order], self._codes[: self._fitted])
        for written, column in self._columns.items() if is_late.any() else ():
            values = probed(column)
            if (differs := is_late & (values[order] != values[firsts]).any(axis=1)).any():
                message = (
                    f"`{expression_text(written)}` changes from row to row, so its value between `t0` and the first "
                    f"row, at the time {self._times[firsts[differs][0]]:.15g}, is not known. Add a row at "
                    "`t0` that gives it."
                )
                self._scope.trace.objections.append(InputError(message, pointer="/model", place=written.place))
