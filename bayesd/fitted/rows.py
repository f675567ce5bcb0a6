"""The rows that a prediction is for, and the values of the model's columns in them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field

from bayesd.compiler.graph.layout import concatenate, reshape
from bayesd.compiler.graph.node import Node, constant
from bayesd.compiler.language.indexing import positions_in
from bayesd.compiler.language.missing import renumbering
from bayesd.compiler.language.values import NotSent, Value, column_value, plain
from bayesd.core.draws import Axis, Label
from bayesd.core.errors import InputError, listed, nearest, pointer_to, suggestion
from bayesd.core.problem import Column, Data, DatasetId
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


def _stacked(upper: Value, lower: Value) -> Value:
    if upper.levels and lower.is_text:
        lower = Value(
            constant(positions_in(Axis(len(upper.levels), upper.column, upper.levels), lower)),
            lower.axes,
            levels=upper.levels,
        )
    if not upper.is_unknown and (upper.is_text or upper.exact is not None or lower.exact is not None):
        return replace(
            plain(np.concatenate([upper.labels(""), lower.labels("")]).astype(object)), is_condition=upper.is_condition
        )
    assert isinstance(upper.content, Node)
    joined = concatenate([upper.content, lower.content if isinstance(lower.content, Node) else lower.node])
    joined = reshape(joined, (upper.shape[0] + lower.shape[0], *upper.shape[1:]))
    return replace(plain(joined), is_condition=upper.is_condition, levels=upper.levels)


class PredictionRows:
    """`model` is the one that was given, or the same with its fitted rows if those are needed."""

    def __init__(self, model: FittedModel, request: RowsRequest, placeholders: Mapping[str, Value] = {}) -> None:
        self._placeholders = placeholders  # which stand for some sent columns in the graph
        self.model, self.request, spec = model, request, model.spec
        for name in request.set.keys() - spec.columns.keys():
            message = f"The model uses no column `{name[:100]}`.{suggestion(name, spec.columns)}"
            raise InputError(message, pointer=pointer_to("set", name))
        data = request.data if isinstance(request.data, dict) else by_column(request.data)
        self.sent, self.layouts = SentColumns(model, data | request.set), dict[str, RowLayout]()
        counts = self._counts(data)
        self.are_fitted = not counts
        self.new_labels = self._new_labels(counts) if request.groups else {}
        if self.new_labels:
            self.sent = SentColumns(model, data | request.set | self.new_labels)
        self.sent.check_factors()
        for dimension in counts or spec.dimensions:
            self.layouts[dimension] = (
                self._new_rows(dimension, *counts[dimension]) if counts else self._fitted_rows(dimension)
            )
        self.warnings = self._warnings()

    def _counts(self, data: dict[str, Any]) -> dict[str, tuple[int, bool]]:
        """Give the number of new rows of each dimension that has any, and whether that is only implied."""
        spec, sent, steps = self.model.spec, self.sent, self.request.steps
        if steps and not spec.dimensions:
            raise InputError("The model observes no column, so it has no rows to continue.", pointer="/steps")
        columns: dict[str, list[str]] = {name: [] for name in spec.dimensions if steps}
        for name in (name for name in data if name in sent and spec.columns[name].dimension):
            columns.setdefault(spec.columns[name].dimension or "", []).append(name)
        others = [
            name
            for name in data
            if isinstance(data[name], list | np.ndarray)
            and (
                name in sent.unused
                or (name in sent and not spec.columns[name].shape and not spec.columns[name].dimension)
            )
        ]
        if (
            data
            and not sent.nulls
            and (
                not others
                or any(nearest(name, spec.columns.keys() - self.model.outcome_columns) for name in sent.unused)
            )
        ):
            name = next(iter(data))
            fault = (
                f"`{name}` holds only nulls." if name in spec.columns else f"The model uses no column `{name[:100]}`."
            )
            hint = (
                suggestion(name, spec.columns.keys() - data.keys()) or f" Its columns are {listed(list(spec.columns))}."
            )
            raise InputError(fault + hint, pointer=pointer_to("data", name))
        if not columns and (others or self.request.groups):
            columns = {name: [] for name in list(spec.dimensions)[:1]}
        counts = {}
        for dimension, names in columns.items():
            lengths = {len(sent.nulls[name]) for name in names if not sent.is_single(name)}
            if steps and lengths - {steps}:
                message = f"`steps` is {steps}, but `data` has {max(lengths - {steps})} rows. Leave `steps` out."
                raise InputError(message, pointer="/steps")
            if len(lengths) > 1:
                raise InputError(f"The new columns {listed(names)} must have one length.", pointer="/data")
            counts[dimension] = max(lengths, default=steps or next((len(data[name]) for name in others), 1)) or 1, False
        tables = {spec.dimensions[name].sent_size: count for name, (count, _) in counts.items()}
        return {
            name: (tables[it.sent_size], True) for name, it in spec.dimensions.items() if it.sent_size in tables
        } | counts

    def _new_labels(self, dimensions: Collection[str]) -> dict[str, Label]:
        """Give each column of groups that is left out one label that the fit never saw."""
        labels = {
            name: column.new_label
            for name, column in self.model.spec.columns.items()
            if column.new_label is not None
            and column.dimension in dimensions
            and name not in self.sent
            and name not in self.model.observed
        }
        if not labels:
            raise InputError(
                "`groups` is for a column of groups that `data` leaves out, and none is.", pointer="/groups"
            )
        return labels

    def _new_rows(self, name: str, count: int, is_optional: bool) -> RowLayout:
        dimension, restart = self.model.spec.dimensions[name], self.request.restart
        fitted = dimension.size * (dimension.keeps_rows and not restart)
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
        size, numbers = model.spec.dimensions[name].size, model.row_numbers[name]
        order = None if (np.diff(numbers) > 0).all() else np.argsort(numbers)
        sent = None if order is None else np.argsort(order)
        for column in (column for column in self.request.set if model.spec.columns[column].dimension == name):
            if column not in self.sent or not (self.sent.is_single(column) or len(self.sent.nulls[column]) == size):
                raise InputError(
                    f"Give `{column}` one value, or one for each of the {size:,} fitted rows.",
                    pointer=pointer_to("set", column),
                )
            if column in model.inputs_of_gaussian_processes:  # such a process has other values there
                if model.spec.dimensions[name].time or model.has_series:
                    raise InputError(
                        f"`{column}` places the rows of both a series and a Gaussian process, so it cannot be set.",
                        pointer=pointer_to("set", column),
                    )
                rows = np.arange(-size, size)
                return RowLayout(2 * size, size, rows.clip(-1), size + np.arange(size), copies_fitted=True)
        return RowLayout(size, size, sent, order)

    def _warnings(self) -> dict[str, WarningCode]:
        model, found = self.model, dict[str, WarningCode]()
        times = {dimension.time.column for dimension in model.spec.dimensions.values() if dimension.time}
        for name in self.sent.nulls:
            if name in model.predictors and name not in times and model.spec.columns[name].dimension:
                found |= self.sent.warnings(name)
        if not self.are_fitted:
            return found | {warning.message: warning.code for warning in model.spec.warnings}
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
            value = _stacked(fitted, value) if fitted and layout.fitted else value
        elif name in sent:
            value, is_known = self._sent_rows(name, layout, fitted if layout.fitted else None)
        elif fitted and layout.fitted:
            rows = np.arange(layout.size)
            value = fitted.rows(rows % layout.fitted) if layout.new else fitted
            is_known = (
                rows < layout.fitted
                if layout.new and (name in self.model.outcome_columns or not layout.copies_fitted)
                else None
            )
        else:
            value, is_known = (
                plain(np.full((layout.size, *column.shape), column.example, object)),
                np.zeros(layout.size, bool),
            )
        return replace(value, axes=(self.axis(dimension), *value.axes[1:]), column=name), is_known

    def _sent_rows(self, name: str, layout: RowLayout, fitted: Value | None) -> tuple[Value, np.ndarray | None]:
        value, nulls, is_single = self.sent.value(name), self.sent.nulls[name], self.sent.is_single(name)
        if stand_in := self._placeholders.get(name):
            value = replace(value, content=stand_in.content, levels=stand_in.levels)
        rows = np.arange(layout.size) if layout.sent is None else layout.sent
        if is_single:
            value, nulls, rows = value.taken(None), nulls[None], rows.clip(max=0)
        elif len(nulls) <= rows.max():
            raise InputError(
                f"`{name}` needs a value for each of the {rows.max() + 1:,} rows.", pointer=pointer_to("data", name)
            )
        if name in self.model.outcome_columns and not self.are_fitted:
            rows = np.where(np.arange(layout.size) < layout.fitted, -1, rows)
        is_known = np.where(rows < 0, fitted is not None, ~np.asarray(nulls.reshape(len(nulls), -1).any(axis=1))[rows])
        is_same_throughout = is_single or self.model.spec.columns[name].is_constant_in_series
        if layout.is_skipped is not None and (name in self.model.outcome_columns or not is_same_throughout):
            is_known &= ~layout.is_skipped
        if fitted and (rows < 0).any():
            value = _stacked(fitted, value).taken(np.where(rows < 0, np.arange(layout.size), layout.fitted + rows))
        elif is_single or layout.sent is not None:
            value = value.taken(rows.clip(0))
        return value, None if is_known.all() else is_known

    def other_column(self, name: str, dimension: str | None) -> Value | None:
        """Give a column that the model may not use, in the rows of the answer."""
        if name in self.sent.unused:
            value = column_value(self.sent.table, name)
            return replace(
                value,
                axes=(
                    *(replace(axis, sources=frozenset([dimension or name])) for axis in value.axes[:1]),
                    *value.axes[1:],
                ),
            )
        if not (self.are_fitted and dimension and (found := self.model.fitted_column(name, dimension))):
            return None
        layout = self.layouts[dimension]
        is_by_row = found.shape and dimension in found.axes[0].sources
        return (
            found.rows(layout.asked % layout.fitted, found.axes[0]) if is_by_row and layout.asked is not None else found
        )

    @property
    def times(self) -> list[Any] | None:
        """The time of each row of a forecast."""
        for name, layout in self.layouts.items():
            if (time := self.model.spec.dimensions[name].time) and layout.times is not None:
                cells = self.column(time.column).labels("")[layout.asked_rows]
                return cells.tolist() if time.step.example else time.step.write(cells.astype(float))
        return None
