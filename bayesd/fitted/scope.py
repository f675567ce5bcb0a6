"""Evaluates a fitted model's expressions on the rows of a prediction."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.elementwise import Elementwise
from bayesd.compiler.graph.layout import GATHER, broadcast_to
from bayesd.compiler.graph.node import Node
from bayesd.compiler.graph.rows import on_rows
from bayesd.compiler.language import syntax
from bayesd.compiler.language.data import Table
from bayesd.compiler.language.expressions import Evaluator
from bayesd.compiler.language.functions import FUNCTIONS, rule_of
from bayesd.compiler.language.operators import INTEGER
from bayesd.compiler.language.rows import RowRule
from bayesd.compiler.language.scope import SeriesEnd
from bayesd.compiler.language.time_steps import clock_of, step_between
from bayesd.compiler.language.trace import Groups
from bayesd.compiler.language.values import Axes, NotSent, Value, places_of
from bayesd.core.draws import Axis, Label
from bayesd.core.errors import InputError, listed
from bayesd.core.schema import WarningCode
from bayesd.fitted.layout import RowLayout
from bayesd.fitted.rows import PredictionRows, stacked
from bayesd.fitted.simulation import Simulation


class Undefined(InputError):
    """The model does not say what a statement would be for these rows."""


def _continues(axis: Axis, fitted: int) -> bool:
    """Say whether the new labels follow the fitted ones step by step, as the next years do."""
    clock = clock_of(cells := np.array(axis.keys, object))
    if fitted < 2 or (times := clock.read(cells)) is None or (np.diff(times) <= 0).any():
        return False
    step = step_between(clock, times[: fitted - 1], times[1:fitted])
    return bool(np.array_equal(step.between(times[[fitted - 1]], times[fitted:]), 1 + np.arange(axis.size - fitted)))


class PredictionScope(Evaluator):
    """A labelled array keeps all its fitted labels, and grows by those that the fit never saw."""

    def __init__(self, rows: PredictionRows) -> None:
        super().__init__(Table({}), rows.model.written.definitions)
        self.rows, self.model, self.table.levels = rows, rows.model, rows.model.spec.levels
        self.row_warnings = dict(rows.warnings)
        self.simulation = Simulation(rows.model)
        self.failures: dict[str, InputError] = {}  # why a name has no value
        self.asked_labels: dict[Axis, tuple[Label, ...]] = {}
        self.fitted_sizes: dict[Axis, int] = {}  # of the labelled axes that have grown
        self.ignored_masks: set[syntax.Expression] = set()  # conditions that are taken to pick every row
        self.restarts = rows.request.restart and not rows.are_fitted

    def trial_values(self) -> JointDraws:
        return self.simulation.trial_values()

    def layout_of(self, axis: Axis) -> RowLayout | None:
        dimension = self.model.dimension_of(axis)
        return self.rows.layouts.get(dimension) if dimension and axis.labels is None else None

    def look_up(self, name: str) -> Value:
        if name in self.failures:
            raise self.failures[name]
        if name not in self.values and name in self.model.spec.columns:
            self.values[name] = self.rows.column(name)
        return super().look_up(name)

    def evaluate(self, expression: syntax.Expression) -> Value:
        if not self._override:
            if summary := self.model.state_of("summary", expression):
                return summary
            if rule_of(expression) is RowRule.GROUPS and (fitted := self.model.state_of("transform", expression)):
                return self._regrouped(expression, fitted)
        return super().evaluate(expression)

    def indexed(self, base: Value, expressions: list[syntax.Expression]) -> Value:
        """Compute only the elements that are looked up, so that a row costs the same for any number of groups."""
        items = [syntax.Slice(item.place, (None,)) if item in self.ignored_masks else item for item in expressions]
        value = super().indexed(base, items)
        if not isinstance(node := value.content, Node) or node.op is not GATHER:
            return value
        if not isinstance(node.args[0].op, Elementwise) or node.size >= node.args[0].size:
            return value
        (picked,) = on_rows(node.args, node.detail.positions)
        return replace(value, content=broadcast_to(picked, node.shape))

    def is_sent(self, expression: syntax.Expression) -> bool:
        return any(name in self.rows.sent for name in self.model.graph.reached_from(expression, through="="))

    def grown(self, fitted: Axis, labels: Value) -> Axis:
        """Add the labels of these rows that the axis lacks."""
        keys = labels.coded[0]
        unseen = tuple(key for key, at in zip(keys, places_of(keys, fitted), strict=True) if at < 0)
        if unseen and fitted.numbers is not None and all(INTEGER.fullmatch(str(key)) for key in unseen):
            unseen = tuple(sorted(map(int, unseen)))
        axis = replace(fitted, size=fitted.size + len(unseen), labels=fitted.keys + unseen) if unseen else fitted
        self.asked_labels[axis] = self.rows_to_reduce(labels).coded[0]
        if unseen:
            self.fitted_sizes[axis] = fitted.size
        return axis

    def _regrouped(self, call: syntax.Expression, fitted: Value) -> Value:
        """Give `per` a value for each label: the one that is sent, or else the fitted one."""
        group, column = call.children()
        if not self.is_sent(column):
            labels = self.evaluate(group).coded[0] if self.is_sent(group) else ()
            if labels and places_of(labels, fitted.axes[0]).min() < 0:
                wanted = listed(
                    [name for name in self.model.graph.reached_from(column) if name in self.model.spec.columns]
                )
                raise NotSent(f"A group that the fit never saw needs its {wanted}. Send it in `data` too.")
            return fitted
        labels_by_row, values = self.rows_to_reduce(self.evaluate(group)), self.rows_to_reduce(self.evaluate(column))
        sent = FUNCTIONS["per"].apply(self, labels_by_row, values)
        axis = self.grown(fitted.axes[0], self.evaluate(group))
        places = places_of(axis.keys, sent.axes[0])
        merged = stacked(fitted, sent).taken(np.where(places < 0, np.arange(axis.size), fitted.shape[0] + places))
        is_comparable = not (self.rows.are_fitted or fitted.is_unknown)
        if is_comparable and not np.array_equal(merged.labels("")[: fitted.shape[0]], fitted.labels("")):
            message = (
                f"A fitted label of `{axis.name}` has another value in `per` than in the fit, but keeps its fitted "
                "unknowns. For a group that is like it but for that value, send a new label."
            )
            self.row_warnings[message] = WarningCode.NOT_CONDITIONED
        return replace(merged, axes=(axis, *fitted.axes[1:]), is_condition=fitted.is_condition)

    def compare_groups(self, prior: syntax.Expression) -> None:
        """Compare the groups' values with the fitted ones, also in a prior that no new label needs."""
        for call in (part for part in prior.walk() if rule_of(part) is RowRule.GROUPS):
            if all(map(self.is_sent, call.children())):
                self.evaluate(call)

    def combine(self, axes: Iterable[Axis], rule: RowRule, name: str) -> None:
        for axis in axes if rule not in (RowRule.GROUPS, RowRule.SUMMARISES) else ():
            if axis in self.fitted_sizes:
                self._check_new_labels(axis, rule, name)
            layout = self.layout_of(axis)
            if not (layout and layout.new) or rule is RowRule.SUMS:
                continue
            if layout.fitted and name in ("cholesky", "cumsum"):  # their first rows do not depend on later ones
                continue
            if axis.holds_unknowns or layout.fitted:
                raise Undefined(
                    f"`{name}` takes the unknowns of all fitted rows together, so it has no value for other rows. "
                    "Leave out `data` for the fitted rows. To forecast, write it with `prev`, as in "
                    "`level[len(y)] ~ normal(prev(level), drift)`."
                )
            message = f"`{name}` is computed over the new rows alone, as if they were a separate data set."
            self.row_warnings[message] = WarningCode.NOT_CONDITIONED

    def _check_new_labels(self, axis: Axis, rule: RowRule, name: str) -> None:
        fitted, fix = self.fitted_sizes[axis], "Predict for fitted labels, or fit again with this one."
        if rule is RowRule.ACCUMULATES:
            has_outcomes = any(column in self.rows.sent for column in self.model.outcome_columns)
            if _continues(axis, fitted) and not (has_outcomes and axis.size > fitted + 1):
                return
            fix = "Send every step from the last fitted one on, as evenly spaced numbers or dates."
            fix = (
                "Its later steps cannot be conditioned on outcomes that are sent: refit with `append`."
                if _continues(axis, fitted)
                else fix
            )
        raise Undefined(
            f"`{name}` takes the labels of `{axis.name}` together, so it has no value for a new one such as "
            f"{axis.keys[-1]!r}. {fix}"
        )

    def _is_mask(self, expression: syntax.Expression, index: Value, axes: Axes) -> bool:
        """An index is read as in the fit, whatever the number of new rows."""
        if expression not in self.model.masks:
            return False
        if not self.rows.are_fitted and axes[0].labels is not None and any(map(self.layout_of, index.axes)):
            raise NotSent(f"The labels of `{axes[0].name}` cannot be matched with new rows by position.")
        return True

    def axis_of_size(self, size: Value, role: str) -> Axis:
        dimension = size.counted and size.counted.labels is None and self.model.dimension_of(size.counted)
        return self.rows.axis(dimension) if dimension else super().axis_of_size(size, role)

    def rows_of(self, expression: syntax.Expression) -> Axis | None:
        """A column need not be sent to be counted."""
        lengths = self.model.state_of("lengths", expression)
        return self.axis_of_size(lengths, "") if lengths else super().rows_of(expression)

    def rows_to_reduce(self, value: Value) -> Value:
        layout = self.layout_of(value.axes[0]) if value.axes else None
        if not layout or layout.asked is None:
            return value
        if value.shape[0] == layout.size:
            return value.rows(layout.asked, replace(value.axes[0], size=len(layout.asked)))
        if len(layout.asked) < layout.size:
            raise Undefined("This runs over a part of the rows, in which the new ones cannot be told from the others.")
        return value

    def fitted_state(self, key: syntax.Expression) -> Value | None:
        return self.model.state_of("transform", key)

    def series_end(self, key: syntax.Expression, rows: Axis) -> SeriesEnd | None:
        layout, kinds = self.layout_of(rows), ("end", "end_groups", "lengths")
        value, codes, lengths = (self.model.state_of(kind, key) for kind in kinds)  # type: ignore[arg-type]
        if not (value and codes and lengths and layout) or layout.fitted or self.restarts:
            return None
        groups = Groups(lengths.axes[0], codes.node.value.astype(np.int64))
        return SeriesEnd(value, groups, lengths.node.value.astype(np.int64))

    def fitted_rows_in(self, rows: Axis) -> int:
        layout = self.layout_of(rows)
        return layout.fitted if layout and layout.new and rows.size == layout.size else 0

    def is_left_out(self, expression: syntax.Expression) -> bool:
        optional = [
            name
            for name in self.model.graph.reached_from(expression, through="=")
            if name in self.model.initial_conditions
        ]
        absent = [name for name in optional if name not in self.rows.sent and not self.rows.are_fitted]
        if absent and absent != optional:
            raise self.rows.not_sent(absent[0])
        return bool(absent)
