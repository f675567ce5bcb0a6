"""Evaluates a fitted model's expressions on new rows.

Whatever summarised the fitted rows, such as `mean(x)` in a centred predictor, keeps the value that it had in the fit.
A labelled array keeps all its fitted labels, and grows by those that the fit never saw.
"""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from bayesd.compiler.graph.layout import concatenate, reshape
from bayesd.compiler.language import syntax
from bayesd.compiler.language.cycles import define_all
from bayesd.compiler.language.data import Table, is_null, is_text
from bayesd.compiler.language.dates import date_columns, steps_of
from bayesd.compiler.language.expressions import INTEGER, Scope, rule_of
from bayesd.compiler.language.lowering import Lowering
from bayesd.compiler.language.rows import RowRule, Sources
from bayesd.compiler.language.values import Axes, NotSent, Value, distinct, places_of, plain
from bayesd.core.draws import Axis, Label
from bayesd.core.errors import InputError, listed, pointer_to, suggestion
from bayesd.core.problem import Data
from bayesd.core.schema import WarningCode

_MAX_CODES = 300


class Undefined(InputError):
    """The model does not say what a statement would be for the new rows."""


@dataclass
class Asked:
    """The rows that a prediction is for. Without `data` and `steps` they are the fitted ones."""

    data: Data = field(default_factory=dict)
    steps: int | None = None
    restart: bool = False
    groups: Literal["typical", "average"] | None = None
    are_fitted: bool = False  # whether `data` only changes columns of the fitted rows, which keep their unknowns


def _stacked_rows(upper: Value, lower: Value) -> Value:
    axes = (replace(upper.axes[0], size=upper.shape[0] + lower.shape[0]), *upper.axes[1:])
    if upper.is_text and lower.is_text:
        return Value(np.concatenate([upper.known(""), lower.known("")]), axes)
    joined = reshape(concatenate([upper.node, lower.node]), tuple(axis.size for axis in axes))
    return Value(joined, axes, is_condition=upper.is_condition)


def _texts(value: Value) -> set[Label]:
    return set(value.known("").flat if value.is_text else value.levels or ())


class NewRowScope(Scope):
    def __init__(self, fitted: Lowering, asked: Asked) -> None:
        self.outline, self.old, self.asked = fitted.outline, fitted.scope, asked
        given = Table(asked.data, "Fill it in, or leave the row out.")
        columns = self._sent_columns(given, fitted.outline.columns)
        alignment = self.old.alignment
        observed = alignment.beside(alignment.observed) - alignment.beside(alignment.categories)
        sets: dict[tuple[Sources, int], list[str]] = {}
        for name in columns:
            if name in observed and not asked.are_fitted:
                sets.setdefault((alignment.beside([name]), self.old.values[name].shape[0]), []).append(name)
        for name in fitted.outline.columns if asked.steps or (asked.groups and not sets) else ():
            if name in alignment.observed and name in observed:
                sets.setdefault((alignment.beside([name]), self.old.values[name].shape[0]), [])
        if asked.steps and not sets:
            raise InputError("The model observes no column, so it has no rows to go on from.", pointer="/steps")
        self._counts = {key: self._give_one_length(names, columns) for key, names in sets.items()}
        self.stand_in_labels = self._fill_groups(columns) if asked.groups else {}
        super().__init__(Table(columns), fitted.outline.definitions)
        self.dates = date_columns(given)
        self.is_finished = False  # from then on, expressions are about the new rows alone
        self.has_rows = bool(sets)
        # Data that are not rows describe another case of the same shape.
        self.changed = {name for name in columns if name not in observed or asked.are_fitted}
        self.failures: dict[str, InputError] = {}
        self.borrowed: set[str] = set()
        self.asked_labels: dict[Axis, tuple[Label, ...]] = {}
        self._fitted_sizes: dict[Axis, int] = {}  # of the axes that have grown
        self.notices = {fitted.renumbering: WarningCode.DROPPED_ROWS} if fitted.dropped_rows and not sets else {}

    @staticmethod
    def _sent_columns(given: Table, used: list[str]) -> dict[str, np.ndarray]:
        # A sheet of new rows often has the outcome's column too, left empty.
        known = [name for name in given.names if name in used]
        columns = {name: given.exact(name) for name in known if not is_null(given.with_nulls(name)).all()}
        if given.names and not columns:
            name = next((name for name in given.names if name not in known), known[0] if known else "")
            fault = f"`{name}` holds only nulls." if name in known else f"The model uses no column `{name}`."
            hint = suggestion(name, set(used) - set(known)) or f" The model's columns are {listed(used)}."
            raise InputError(fault + hint, pointer=pointer_to("data", name))
        return columns

    def _give_one_length(self, names: list[str], columns: dict[str, np.ndarray]) -> int:
        singles = [name for name in names if columns[name].ndim < len(self.old.values[name].shape)]
        for name in names:
            sent, fitted = columns[name].shape[name not in singles :], self.old.values[name].shape[1:]
            if sent != fitted:
                message = f"Each row of `{name}` has shape {sent}, but had {fitted} in the fit. Send the same columns."
                raise InputError(message, pointer=pointer_to("data", name))
        lengths = {len(columns[name]) for name in names if name not in singles}
        if (steps := self.asked.steps) and lengths - {steps}:
            message = f"`steps` is {steps}, but `data` has {max(lengths - {steps})} rows. Leave `steps` out."
            raise InputError(message, pointer="/steps")
        if len(lengths) > 1:
            raise InputError(f"The new columns {listed(names)} must have one length.", pointer="/data")
        count = max(lengths, default=steps or 1)
        columns.update({name: np.repeat(columns[name][None], count, axis=0) for name in singles})
        return count

    def _fill_groups(self, columns: dict[str, np.ndarray]) -> dict[str | None, Label]:
        """Give each column of groups that is left out one label that the fit never saw."""
        labels: dict[str | None, Label] = {}
        for name in self.old.label_sources:
            if name and name in self.old.table.names and name not in columns and name not in self.old.alignment.steps:
                value = self.old.values[name]
                if count := self.count_of(value.axes[0]):
                    cells = self.old.table.exact(name)
                    labels[name] = f"{max(cells, key=len)}+" if is_text(cells) else int(cells.max()) + 1
                    columns[name] = np.full(count, labels[name], cells.dtype)
        if not labels:
            raise InputError(
                "`groups` is for a column of groups that `data` leaves out, and none is.", pointer="/groups"
            )
        return labels

    def _are_new(self, rows: Axis) -> bool:
        return rows.labels is None and any(rows.sources & group for group, _ in self._counts)

    def continued(self, rows: Axis) -> Scope | None:
        return self.old if self._are_new(rows) and not (self.asked.restart or self.is_finished) else None

    def object_to_rows(self, error: InputError) -> None:
        if self.has_rows:
            raise error

    def fitted_range(self, x: syntax.Expression) -> tuple[float, float] | None:
        return self.old.ranges.get(x)

    def is_left_out(self, expression: syntax.Expression, rows: Axis) -> bool:
        return self._are_new(rows) and not self.is_sent(expression)

    def rows_of(self, expression: syntax.Expression) -> Axis | None:
        """A column need not be sent to be counted."""
        rows = earlier.value.axes[0] if (earlier := self.old.earlier.get(expression)) else None
        if rows and rows.labels is None and (self.count_of(rows) or not self._are_new(rows)):
            return replace(rows, size=self.count_of(rows) or rows.size)
        return super().rows_of(expression)

    def count_of(self, fitted: Axis) -> int | None:
        """How many new rows take the place of those of this axis, if any do."""
        return self._counts.get((self.old.alignment.beside(fitted.sources), fitted.size))

    def axis_of_size(self, size: Value, role: str) -> Axis:
        axis = super().axis_of_size(size, role)
        return replace(axis, size=self.count_of(axis) or axis.size)

    def after_fitted(self, expression: syntax.Expression) -> NewRowScope:
        """Give a scope whose rows are the fitted ones and then the new ones, with what the expression needs."""
        both, names = copy(self), self.outline.reached_from(expression, through="=")
        both.values, both.failures, both.notices, both.earlier = {}, dict(self.failures), {}, {}
        both.asked, both._counts = (
            replace(self.asked, restart=True),
            {key: key[1] + own for key, own in self._counts.items()},
        )
        derived = [own for name in names if (own := self.definitions.get(name)) and own.operator == "="]
        for name in (set(names) - {each.name for each in derived}) & self.old.values.keys():
            try:
                old, new = self.old.values[name], self._look_up(name)
            except InputError as error:
                both.failures[name] = error
                continue
            is_by_row = old.shape and old.axes[0].labels is None and self.count_of(old.axes[0])
            both.values[name] = _stacked_rows(old, new) if is_by_row else new
        define_all(both, self.outline, derived)
        return both

    def moves(self, prior: syntax.Expression) -> bool:
        """Say whether a prior follows a column that is changed in the fitted rows, so that its draws no longer hold."""
        waiting, seen = [prior] * self.asked.are_fitted, set(self.old.label_sources) - {None}
        for part in waiting:  # grows as it is read
            if isinstance(part, syntax.Name) and part.name not in seen:
                seen.add(part.name)
                if part.name in self.changed:
                    return True
                waiting += [own.right for own in [self.definitions.get(part.name)] if own]
            elif rule_of(part) is not RowRule.SUMMARISES and getattr(part, "function", "") not in ("row", "g_prior"):
                waiting += part.children()
        return False

    def is_sent(self, expression: syntax.Expression) -> bool:
        """Whether it uses any of the new data."""
        return any(name in self.table.names for name in self.outline.reached_from(expression))

    def grown(self, fitted: Axis, labels: tuple[Label, ...]) -> Axis:
        unseen = tuple(label for label, at in zip(labels, places_of(labels, fitted), strict=True) if at < 0)
        if fitted.numbers is not None and all(INTEGER.fullmatch(str(label)) for label in unseen):
            unseen = tuple(sorted(map(int, unseen)))
        axis = replace(fitted, size=fitted.size + len(unseen), labels=fitted.keys + unseen)
        self.asked_labels[axis] = labels
        if unseen:
            self._fitted_sizes[axis] = fitted.size
        return axis

    def evaluate(self, expression: syntax.Expression) -> Value:
        earlier, rule = self.old.summaries.get(expression), rule_of(expression)
        if earlier is None or self._system:
            return super().evaluate(expression)
        if rule is RowRule.GROUPS:
            return self._regrouped(expression, earlier)
        grown_from = {(axis.name, size) for axis, size in self._fitted_sizes.items()}

        def have_changed(axes: Iterable[Axis]) -> bool:
            return any(self.count_of(axis) or (axis.name, axis.size) in grown_from for axis in axes)

        is_same_case = rule is RowRule.SUMMARISES or self.changed.isdisjoint(self.outline.reached_from(expression))
        if have_changed(earlier.axes) or not is_same_case:
            return super().evaluate(expression)
        if rule is RowRule.SUMS and not earlier.node.is_constant and have_changed(self.old.summed[expression.place]):
            message = f"The sum on line {expression.place.line} runs over the fitted rows and labels, not the new ones."
            self.notices[message] = WarningCode.NOT_CONDITIONED
        return earlier

    def check_groups(self, prior: syntax.Expression) -> None:
        """Compare the groups' values with the fitted ones, also in a prior that no new label needs."""
        if rule_of(prior) is RowRule.GROUPS and all(map(self.is_sent, prior.children())):
            self.evaluate(prior)
        for child in prior.children():
            self.check_groups(child)

    def _regrouped(self, call: syntax.Expression, earlier: Value) -> Value:
        """A value for each label: the one that was sent, or else the fitted one."""
        group, column = call.children()
        if self.asked.are_fitted and self.is_sent(column) and not self.is_sent(group):
            return super().evaluate(call)
        if not self.is_sent(column):
            labels = self.labels_in(self.evaluate(group), "A column of labels")[0] if self.is_sent(group) else ()
            if labels and places_of(labels, earlier.axes[0]).min() < 0:
                wanted = listed([name for name in self.outline.reached_from(column) if name in self.old.table.names])
                raise NotSent(f"A group that the fit never saw needs its {wanted}. Send it in `data` too.")
            return earlier
        sent = super().evaluate(call)
        axis = self.grown(earlier.axes[0], sent.axes[0].keys)
        places = places_of(axis.keys, sent.axes[0])
        both = np.concatenate([earlier.labels(""), sent.labels("")])
        merged = plain(both[np.where(places < 0, np.arange(axis.size), earlier.shape[0] + places)])
        if not (self.asked.are_fitted or np.array_equal(merged.labels("")[: earlier.shape[0]], earlier.labels(""))):
            message = (
                f"A fitted label of `{axis.name}` has another value in `per` than in the fit, but keeps its fitted "
                "unknowns. For a group that is like it but for that value, send a new label."
            )
            self.notices[message] = WarningCode.NOT_CONDITIONED
        return replace(merged, axes=(axis, *earlier.axes[1:]), is_condition=earlier.is_condition)

    def _continues(self, axis: Axis) -> bool:
        """Whether the unseen labels follow the fitted ones at their own spacing, as the next years do."""
        numbers = steps_of(axis.keys) if axis.numbers is None else axis.numbers
        if numbers is None:
            return False
        steps, fitted = np.diff(numbers), self._fitted_sizes[axis]
        return fitted > 1 and bool(np.allclose(steps[fitted - 1 :], steps[: fitted - 1].min(), rtol=1e-6, atol=0))

    def combine(self, axes: Iterable[Axis], rule: RowRule, name: str) -> None:
        for axis in axes if rule is not RowRule.GROUPS and not self.is_finished else ():
            if axis in self._fitted_sizes and not (rule is RowRule.ACCUMULATES and self._continues(axis)):
                steps = " Send every step from the last fitted one on, as evenly spaced numbers or dates."
                mend = steps if rule is RowRule.ACCUMULATES else ""
                raise Undefined(
                    f"`{name}` takes the labels of `{axis.name}` together, so it has no value for a new one such as "
                    f"{axis.keys[-1]!r}.{mend or ' Predict for fitted labels, or fit again with this one.'}"
                )
            if self._are_new(axis):
                if axis.holds_unknowns:
                    raise Undefined(
                        f"`{name}` takes the unknowns of all fitted rows together, so it has no value for other rows. "
                        "Leave out `data` for the fitted rows. To forecast, write it with `prev`, as in "
                        "`level[len(y)] ~ normal(prev(level), drift)`."
                    )
                message = f"`{name}` is computed over the new rows alone, as if they were a separate data set."
                self.notices[message] = WarningCode.NOT_CONDITIONED

    def _check_compared_text(self, column: Value, wanted: Value) -> None:
        if column.column and column.column in self.table.names and (fitted := _texts(self.old.values[column.column])):
            unseen = sorted(set(column.known("").flat) - fitted)
            if unseen:
                message = f"No fitted row of `{column.column}` is {listed(unseen)}. If that is a slip, mend the label."
                self.notices[message] = WarningCode.UNSEEN_LABEL

    def _check_compared_code(self, column: Value) -> None:
        if column.column in self.table.names and not (self.is_finished or column.is_text):
            fitted = np.unique(self.old.table.exact(column.column or ""))
            if len(fitted) <= _MAX_CODES and len(unseen := np.setdiff1d(column.labels(""), fitted)):
                codes = listed(list(map(str, distinct(unseen)[0])))
                message = (
                    f"`{column.column}` is compared as a code, and no fitted row of it is {codes}. Check the code."
                )
                self.notices[message] = WarningCode.UNSEEN_LABEL

    def _is_mask(self, expression: syntax.Expression, index: Value, axes: Axes) -> bool:
        """An index is read as in the fit, whatever the number of new rows and however they write a boolean."""
        if expression not in self.old.masks:
            return False
        if self.has_rows and axes[0].labels is not None and all(axis.labels is None for axis in index.axes):
            raise NotSent(f"The labels of `{axes[0].name}` cannot be matched with new rows by position.")
        return True

    def _look_up(self, name: str) -> Value:
        if name in self.failures:
            raise self.failures[name]
        if name in self.bound or name in self.values or name in self.table.names or name not in self.old.table.names:
            return super()._look_up(name)
        value = self.old.values[name]
        if value.shape and (count := self.count_of(value.axes[0])):
            if count != value.shape[0] or self.asked.steps:
                raise NotSent(f"The new rows have no `{name}`. Send it in `data` too.", pointer="/data")
            self.borrowed.add(name)
        return value
