"""The rows that a prediction is for, and the values of the model's columns in them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field

from bayesd.compiler.graph.layout import concatenate, reshape
from bayesd.compiler.graph.node import Node, constant
from bayesd.compiler.language.functions import FUNCTIONS
from bayesd.compiler.language.indexing import positions_in
from bayesd.compiler.language.missing import renumbering
from bayesd.compiler.language.values import NotSent, Value, column_value, plain
from bayesd.core.draws import Axis, Label
from bayesd.core.errors import InputError, listed, nearest, pointer_to, suggestion
from bayesd.core.problem import PRIOR_ONLY, Column, Data, DatasetId
from bayesd.core.schema import Request, WarningCode
from bayesd.datasets.rows import by_column
from bayesd.fitted.forecast import Forecast
from bayesd.fitted.layout import RowLayout
from bayesd.fitted.model import FittedModel
from bayesd.fitted.sent import SentColumns


class RowsRequest(Request):
    data: Data = Field(default_factory=dict, description="The new rows. By default, the fitted ones.")
    dataset: DatasetId | None = None
    set: dict[str, Column] = Field(default_factory=dict, description="A value for a column, in all rows.")
    steps: int | None = Field(None, ge=1, le=1_000_000, description="So many new rows, where no column is needed.")
    restart: bool = Field(False, description="Start a series afresh, in place of continuing the fitted rows.")
    groups: Literal["typical", "average"] | None = Field(
        None, description="For a group column that is left out: effects at their centre, or a mean over new groups."
    )


class NotAsked(NotSent):
    """A statement runs over a table of which the request sends no row."""


def stacked(upper: Value, lower: Value) -> Value:
    """Give the rows of one value and then those of the other. The upper one may hold imputed values."""
    if upper.levels and lower.is_text:
        positions = positions_in(Axis(len(upper.levels), upper.column, upper.levels), lower)
        lower = Value(constant(positions), lower.axes, levels=upper.levels)
    if not upper.is_unknown and (upper.is_text or upper.exact is not None or lower.exact is not None):
        cells = np.concatenate([upper.labels(""), lower.labels("")]).astype(object)
        return replace(plain(cells), is_condition=upper.is_condition)
    assert isinstance(upper.content, Node)
    joined = concatenate([upper.content, lower.content if isinstance(lower.content, Node) else lower.node])
    joined = reshape(joined, (upper.shape[0] + lower.shape[0], *upper.shape[1:]))
    return replace(plain(joined), is_condition=upper.is_condition, levels=upper.levels)


class PredictionRows:
    """`model` is the one that was given, or the same with its fitted rows if those are needed."""

    def __init__(self, model: FittedModel, request: RowsRequest, placeholders: Mapping[str, Value] = {}) -> None:
        self._placeholders = placeholders  # which stand for some sent columns in the graph
        self.model, self.request, spec = model, request, model.spec
        data = request.data if isinstance(request.data, dict) else by_column(request.data)
        for name in request.set.keys() - spec.columns.keys() - data.keys():
            message = f"The model uses no column `{name[:100]}`.{suggestion(name, spec.columns)}"
            raise InputError(message, pointer=pointer_to("set", name))
        self.sent, self.layouts = SentColumns(model, data | request.set), dict[str, RowLayout]()
        counts = self._counts(data)
        self.are_fitted = not counts
        self.new_labels: dict[str, set[Label]] = {}  # by column, those of the groups that `groups` stands in for
        if request.groups:
            self.sent = SentColumns(model, data | request.set | self._new_groups(counts))
        self.sent.check_labels()
        for dimension in counts or spec.dimensions:
            self.layouts[dimension] = (
                self._new_rows(dimension, *counts[dimension]) if counts else self._fitted_rows(dimension)
            )
        self.warnings = self._warnings()

    def _rows_in(self, name: str, cells: Any) -> int | None:
        """Count the rows of a sent name, unless it is one value for all rows or a lookup table."""
        column = self.model.spec.columns.get(name)
        if not (isinstance(cells, list) or (isinstance(cells, np.ndarray) and cells.ndim)):
            return None
        if column is None or not column.shape:
            return len(cells)
        if column.dimension is None:
            return len(cells) if self.model.dimension_of_column(name) else None
        return len(cells) if any(isinstance(cell, list | np.ndarray) for cell in cells) else None

    def _check_some_column_is_used(self, data: dict[str, Any], *, has_other_rows: bool) -> None:
        """Columns that the model does not use may only say how many rows there are, unless they look misspelt."""
        columns = self.model.spec.columns.keys()
        if self.sent.nulls or not data:
            return
        if has_other_rows and not any(nearest(name, columns - self.model.outcome_columns) for name in self.sent.unused):
            return
        name = next(iter(data))
        fault = f"`{name}` holds only nulls." if name in columns else f"The model uses no column `{name[:100]}`."
        hint = suggestion(name, columns - data.keys()) or f" Its columns are {listed(list(columns))}."
        raise InputError(fault + hint, pointer=pointer_to("data", name))

    def _counts(self, data: dict[str, Any]) -> dict[str, tuple[int, bool]]:
        """Give the number of new rows of each dimension that has any, and whether only its table's rows imply that."""
        model, dimensions, steps = self.model, self.model.spec.dimensions, self.request.steps
        if steps and not dimensions:
            raise InputError("The model observes no column, so it has no rows to continue.", pointer="/steps")
        lengths = {name: self._rows_in(name, cells) for name, cells in data.items()}
        lengths |= {name: rows for name, cells in self.request.set.items() if (rows := self._rows_in(name, cells))}
        dimension_of = {name: model.dimension_of_column(name) for name in data if name in model.spec.columns}
        other_length = next((lengths[name] for name in data if lengths[name] and not dimension_of.get(name)), None)
        self._check_some_column_is_used(data, has_other_rows=bool(other_length))
        asked = list(dimensions) if steps else [dimension_of[name] for name in dimension_of if name in self.sent]
        if not any(asked) and (other_length or self.request.groups):
            asked = list(dimensions)[:1]
        counts = {}
        for dimension in filter(None, dict.fromkeys(asked)):
            names = [name for name in dimension_of if dimension_of[name] == dimension]
            found = {length for name in names if (length := lengths[name])}
            if steps and found - {steps}:
                message = f"`steps` is {steps}, but `data` has {max(found - {steps})} rows. Leave `steps` out."
                raise InputError(message, pointer="/steps")
            if len(found) > 1:
                raise InputError(f"The new columns {listed(names)} must have one length.", pointer="/data")
            counts[dimension] = max(found, default=0)
        # Single values stand for every row of their table.
        by_table = {dimensions[name].sent_size: counts[name] for name in sorted(counts, key=counts.__getitem__)}
        return {
            name: (counts.get(name) or by_table[dimension.sent_size] or steps or other_length or 1, name not in counts)
            for name, dimension in dimensions.items()
            if dimension.sent_size in by_table
        }

    def _new_groups(self, dimensions: Collection[str]) -> dict[str, Any]:
        """Give each column of groups that is left out a label that the fit never saw.

        Rows that differ in a group-level predictor cannot be of one group, so they get different labels.
        """
        columns: dict[str, Any] = {}
        for name, column in self.model.spec.columns.items():
            is_left_out = column.dimension in dimensions and name not in self.sent and name not in self.model.observed
            if not is_left_out or (first := column.new_label) is None:
                continue
            arguments = map(FUNCTIONS["per"].bind, self.model.calls_of("per"))
            predictors = [self.sent.evaluate(x) for group, x in arguments if getattr(group, "name", None) == name]
            codes = [value.coded[1] for value in predictors if value and len(value.shape) == 1]
            kinds = np.unique(codes, axis=1, return_inverse=True)[1].ravel().tolist() if codes else [0]
            labels = [first + (str(kind or "") if isinstance(first, str) else kind) for kind in kinds]  # type: ignore[operator]
            columns[name], self.new_labels[name] = labels if codes else labels[0], set(labels)
        if not columns:
            message = "`groups` is for a column of groups that `data` leaves out, and none is."
            raise InputError(message, pointer="/groups")
        return columns

    def _new_rows(self, name: str, count: int, is_optional: bool) -> RowLayout:
        model, dimension, restart = self.model, self.model.spec.dimensions[name], self.request.restart
        # `restart` is about the series of a model that has both a series and a Gaussian process.
        stays_conditioned = model.inputs_of_gaussian_processes and (model.has_series or model.calls_of("ode"))
        fitted = dimension.size if dimension.keeps_rows and (stays_conditioned or not restart) else 0
        if dimension.time:
            forecast = Forecast(self.model, name, self.sent, count, restart=restart)
            if forecast.asks_for_fitted_rows:
                self.model, fitted = self.model.with_rows(), dimension.size
            return replace(forecast.layout(fitted, self.model), is_optional=is_optional)
        if not fitted:
            return RowLayout(count, is_optional=is_optional)
        rows = np.arange(fitted + count) - fitted
        return RowLayout(fitted + count, fitted, rows.clip(-1), fitted + np.arange(count), is_optional=is_optional)

    def _fitted_rows(self, name: str) -> RowLayout:
        model = self.model = self.model.with_rows()
        size, numbers, time = (
            model.spec.dimensions[name].size,
            model.row_numbers[name],
            model.spec.dimensions[name].time,
        )
        columns = [
            column for column in self.request.set if getattr(model.spec.columns.get(column), "dimension", None) == name
        ]
        for column in columns:
            if column not in self.sent or not (self.sent.is_single(column) or len(self.sent.nulls[column]) == size):
                fault = f"Give `{column}` one value, or one for each of the {size:,} fitted rows."
            elif column in model.labels_of_series or (time and column == time.column):
                fault = f"`{column}` says where each fitted row stands in its series. Send new rows as `data` instead."
            elif column in model.inputs_of_gaussian_processes and model.has_series:
                fault = f"`{column}` places the rows of both a series and a Gaussian process, so it cannot be set."
            else:
                continue
            raise InputError(fault, pointer=pointer_to("set", column))
        if model.inputs_of_gaussian_processes.intersection(columns):  # the process has other values there
            rows = np.arange(-size, size)
            return RowLayout(2 * size, size, rows.clip(-1), size + np.arange(size), copies_fitted=True)
        order = None if (np.diff(numbers) > 0).all() else np.argsort(numbers)
        return RowLayout(size, size, None if order is None else np.argsort(order), order)

    def _warnings(self) -> dict[str, WarningCode]:
        model, found = self.model, dict[str, WarningCode]()
        times = {dimension.time.column for dimension in model.spec.dimensions.values() if dimension.time}
        for name in self.sent.nulls:
            if name in model.predictors and name not in times and model.spec.columns[name].dimension:
                found |= self.sent.warnings(name)
        if not self.are_fitted:
            return found | {warning.message: warning.code for warning in model.spec.warnings}
        if PRIOR_ONLY in model.spec.warnings:
            found[PRIOR_ONLY.message] = PRIOR_ONLY.code
        if model.spec.dropped_rows:
            found[renumbering(model.spec.dropped_rows)] = WarningCode.DROPPED_ROWS
        return found

    def layout(self, dimension: str) -> RowLayout:
        if dimension not in self.layouts:
            columns = [name for name, column in self.model.spec.columns.items() if column.dimension == dimension]
            raise NotAsked(f"`data` has no row of the table of {listed(columns)}.", pointer="/data")
        return self.layouts[dimension]

    def axis(self, dimension: str) -> Axis:
        return Axis(self.layout(dimension).size, sources=frozenset([dimension]))

    def not_sent(self, name: str) -> NotSent:
        hint = f" Is `{meant[:100]}` meant?" if (meant := nearest(name, self.sent.unused)) else ""
        for outcome in filter(self.model.dimension_of_variable, self.model.outcomes):
            if name != outcome and name in self.model.columns_of(outcome):
                hint = f" The model can simulate `{outcome}`, but not the columns that it is computed from."
        return NotSent(
            f"The new rows have no `{name}`.{hint} Send it in `data`, or give it one value with `set`.", pointer="/data"
        )

    def column(self, name: str) -> Value:
        """Give a name of the data, which must be known in every row that needs it."""
        value, is_known = self.partly_known(name)
        if is_known is None:
            return value
        self.sent.refuse_nulls(name)
        if name not in self.sent and name not in self.model.initial_conditions:
            raise self.not_sent(name)
        if name in self.sent and name in self.model.inputs_of_series:
            message = (
                f"The rows skip steps of the series, at which the model needs `{name}` too. Send a row for every step."
            )
            raise NotSent(message, pointer=pointer_to("data", name))
        return value

    def partly_known(self, name: str) -> tuple[Value, np.ndarray | None]:
        """Give a name of the data, with made-up values in some rows, and which rows are known unless all are."""
        column, sent, fitted = self.model.spec.columns[name], self.sent, self.model.values.get(name)
        if column.dimension is None:
            sent.refuse_nulls(name)
            value = sent.value(name) if name in sent else self.model.values[name]
            if column.shape or not value.shape or not self.layouts:
                return replace(value, axes=tuple(Axis(axis.size) for axis in value.axes)), None
            fitted = fitted and plain(np.full(next(iter(self.layouts.values())).fitted or 1, fitted.labels("")))
        dimension = column.dimension or next(name for name, layout in self.layouts.items() if not layout.is_optional)
        layout, time = self.layout(dimension), self.model.spec.dimensions[dimension].time
        if time and name == time.column and layout.times is not None and layout.new:
            value, is_known = plain(np.array(time.step.write(layout.times), object)), None
            if layout.fitted:  # whose times are stored only if the model uses them
                value = stacked(fitted or self._made_up(name, layout.fitted), value)
        elif name in sent:
            value, is_known = self._sent_rows(name, layout, fitted if layout.fitted else None)
        elif fitted and layout.fitted:
            rows = np.arange(layout.size)
            value = fitted.rows(rows % layout.fitted) if layout.new else fitted
            is_copied = layout.copies_fitted and name not in self.model.outcome_columns
            is_known = rows < layout.fitted if layout.new and not is_copied else None
        else:
            value, is_known = self._made_up(name, layout.size), np.zeros(layout.size, bool)
        return replace(value, axes=(self.axis(dimension), *value.axes[1:]), column=name), is_known

    def _made_up(self, name: str, count: int) -> Value:
        column = self.model.spec.columns[name]
        return plain(np.full((count, *column.shape), column.example, object))

    def _sources(self, name: str, layout: RowLayout) -> tuple[np.ndarray, np.ndarray]:
        """Give for each row the sent row that has its value, or -1, and whether that value is not null."""
        nulls, rows = self.sent.nulls[name], np.arange(layout.size) if layout.sent is None else layout.sent
        if self.sent.is_single(name):
            nulls, rows = nulls[None], rows.clip(max=0)
        elif len(nulls) <= rows.max():
            message = f"`{name}` needs a value for each of the {rows.max() + 1:,} rows."
            raise InputError(message, pointer=pointer_to("data", name))
        return rows, (rows >= 0) & ~np.asarray(nulls.reshape(len(nulls), -1).any(axis=1))[rows]

    def is_sent(self, name: str) -> np.ndarray:
        """Say for each row of a column whether it is a row of the request's `data`, with a value."""
        layout = self.layout(self.model.spec.columns[name].dimension or "")
        if self.are_fitted or name not in self.sent:
            return np.zeros(layout.size, bool)
        has_value = self._sources(name, layout)[1]
        return has_value if layout.is_skipped is None else has_value & ~layout.is_skipped

    def is_revised(self, name: str) -> bool:
        """Say whether a row at a fitted time is sent with another value than the fit had."""
        layout = self.layout(self.model.spec.columns[name].dimension or "")
        if not len(rows := np.flatnonzero(self.is_sent(name)[: layout.fitted])):
            return False
        now, before = (value.rows(rows) for value in (self.partly_known(name)[0], self.model.values[name]))
        return now.is_unknown or before.is_unknown or not np.array_equal(now.labels(""), before.labels(""))

    def _sent_rows(self, name: str, layout: RowLayout, fitted: Value | None) -> tuple[Value, np.ndarray | None]:
        value, is_single, (rows, is_known) = (
            self.sent.value(name),
            self.sent.is_single(name),
            self._sources(name, layout),
        )
        if stand_in := self._placeholders.get(name):
            value = replace(value, content=stand_in.content, levels=stand_in.levels)
        value, is_outcome = value.taken(None) if is_single else value, name in self.model.outcome_columns
        if is_outcome and not self.are_fitted:  # a null at a fitted time leaves the fitted value
            rows = np.where(~is_known & (np.arange(layout.size) < layout.fitted), -1, rows)
        is_same_throughout = is_single or self.model.spec.columns[name].is_constant_in_series
        if layout.is_skipped is not None and (is_outcome or not is_same_throughout):
            is_known &= ~layout.is_skipped
        if fitted and (rows < 0).any():
            is_known |= rows < 0
            value = stacked(fitted, value).taken(np.where(rows < 0, np.arange(layout.size), layout.fitted + rows))
        elif is_single or layout.sent is not None:
            value = value.taken(rows.clip(0))
        return value, None if is_known.all() else is_known

    def other_column(self, name: str, dimension: str | None) -> Value | None:
        """Give a column that the model may not use, in the rows of the answer."""
        if name in self.sent.unused:
            value = column_value(self.sent.table, name)
            rows = [replace(axis, sources=frozenset([dimension or name])) for axis in value.axes[:1]]
            return replace(value, axes=(*rows, *value.axes[1:]))
        if not (self.are_fitted and dimension and (found := self.model.fitted_column(name, dimension))):
            return None
        layout = self.layouts[dimension]
        if layout.asked is None or not found.shape or dimension not in found.axes[0].sources:
            return found
        return found.rows(layout.asked % layout.fitted, found.axes[0])

    @property
    def times(self) -> list[Any] | None:
        """The time of each row of a forecast."""
        for name, layout in self.layouts.items():
            if (time := self.model.spec.dimensions[name].time) and layout.times is not None:
                cells = self.column(time.column).labels("")[layout.asked_rows]
                return cells.tolist() if time.step.example else time.step.write(cells.astype(float))
        return None
