"""The columns that a request sends, read as the fitted ones were, and checked against those."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesd.compiler.language.data import Table, is_null
from bayesd.compiler.language.dates import moments_of
from bayesd.compiler.language.operators import as_integers
from bayesd.compiler.language.parser import one_expression
from bayesd.compiler.language.syntax import Expression
from bayesd.compiler.language.values import Value, column_value, places_of, plain
from bayesd.core.draws import Axis, Label, label_key
from bayesd.core.errors import InputError, listed, pointer_to, suggestion
from bayesd.core.schema import WarningCode
from bayesd.fitted.model import FittedModel

_MAX_LISTED = 20


def _shown(labels: tuple[Label, ...]) -> str:
    more = f" and {len(labels) - _MAX_LISTED:,} more" if len(labels) > _MAX_LISTED else ""
    return ", ".join(f"`{str(label)[:60]}`" for label in labels[:_MAX_LISTED]) + more


def _unseen(value: Value, fitted: Axis | tuple[Label, ...]) -> list[Label]:
    labels = value.coded[0]
    places = places_of(labels, fitted if isinstance(fitted, Axis) else Axis(len(fitted), labels=fitted))
    return [label for label, at in zip(labels, places, strict=True) if at < 0]


class SentColumns:
    def __init__(self, model: FittedModel, columns: Mapping[str, Any]) -> None:
        self._model, self.table = model, Table(columns, "Fill it in, or leave the row out.")
        self.table.levels = model.spec.levels
        used = [name for name in columns if name in model.spec.columns]
        # A sheet of new rows often has the outcome's column too, left empty.
        imputed = {name for name, variable in model.spec.variables.items() if variable.is_imputation}
        nulls = {name: is_null(self.table.with_nulls(name)) for name in used}
        self.nulls = {name: it for name, it in nulls.items() if not it.all() or (name in imputed and it.size)}
        self.unused = [name for name in columns if name not in model.spec.columns]
        self.table.imputed = {name for name, nulls in self.nulls.items() if nulls.any()}
        self._values: dict[str, Value] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.nulls

    def is_single(self, name: str) -> bool:
        """Say whether it is one value, which stands for every row."""
        return self.nulls[name].ndim <= len(self._model.spec.columns[name].shape)

    def refuse_nulls(self, name: str) -> None:
        if name in self.table.imputed:
            Table({name: self.table.with_nulls(name)}, "Fill it in, or leave the row out.").complete(name)

    def value(self, name: str) -> Value:
        """Give the column with another of its values in the place of each null."""
        if name not in self._values:
            column, table = self._model.spec.columns[name], self.table
            if self.nulls[name].all():
                table = Table({name: np.full(self.nulls[name].shape, column.example, object).tolist()})
            value = column_value(table, name)
            shape = value.shape if self.is_single(name) else value.shape[1:]
            if column.dimension and shape != column.shape and not self._pairs_rows(name, value):
                message = (
                    f"Each row of `{name}` has shape {shape}, but had {column.shape} in the fit. Send the same columns."
                )
                raise InputError(message, pointer=pointer_to("data", name))
            self._values[name] = self._as_fitted(name, value)
        return self._values[name]

    def _pairs_rows(self, name: str, value: Value) -> bool:
        """Say whether it is square, as it was in the fit: a covariance of the rows, or their distances."""
        column, dimensions = self._model.spec.columns[name], self._model.spec.dimensions
        return column.shape == (dimensions[column.dimension or ""].size,) and value.shape == value.shape[:1] * 2

    def _as_fitted(self, name: str, value: Value) -> Value:
        """The labels 308 and "308" are the same, and so are the spellings of a truth value."""
        column = self._model.spec.columns[name]
        if column.kind in ("number", "boolean"):
            value = replace(value, content=value.truths) if value.truths else as_integers(value)
            if value.is_text and column.new_label is None:
                message = (
                    f"`{name}` held numbers in the fit, but is sent as text, such as {value.known('').flat[0][:40]!r}."
                )
                raise InputError(f"{message} Send numbers.", pointer=pointer_to("data", name))
            return replace(value, is_condition=column.kind == "boolean")
        labels, codes = value.coded
        places = places_of(labels, column.axis) if column.labels else [-1] * len(labels)
        texts = [
            column.labels[at] if column.labels and at >= 0 else label_key(label)
            for label, at in zip(labels, places, strict=True)
        ]
        value = replace(plain(np.asarray(np.array(texts, object)[codes], object), name), axes=value.axes)
        return replace(value, is_condition=value.truths is not None)

    def evaluate(self, expression: Expression) -> Value | None:
        """Give an expression of the data alone, or None if it needs a column that is not sent."""
        columns = self._model.spec.columns
        names = [name for name in self._model.written.reached_from(expression, through="=") if name in columns]
        if any(name not in self and columns[name].dimension for name in names):
            return None
        return self._model.evaluate_data(
            expression, self._model.values | {name: self.value(name) for name in names if name in self}
        )

    def check_labels(self) -> None:
        """Refuse a label of an outcome, or of a formula's factor, that the fit knows nothing of."""
        for name in filter(self.__contains__, self._model.outcomes):
            variable = self._model.spec.variables[name]
            if variable.labels and (unseen := _unseen(self.value(name), variable.labels)):
                message = f"`{name}` has no category {unseen[0]!r:.60} in the fit, only {_shown(variable.labels)}."
                raise InputError(f"{message} Use one of those.", pointer=pointer_to("data", name))
        for factor in self._model.spec.factors:
            with one_expression(factor.expression, "/data") as expression:
                value = self.evaluate(expression)
            for label in _unseen(value, factor.labels) if value else ():
                hint = suggestion(str(label), map(str, factor.labels))
                raise InputError(
                    f"The fit has no coefficient for {label!r:.60} of `{factor.name}`, whose labels are "
                    f"{_shown(factor.labels)}.{hint} Use one of those, or refit with rows that have the new one.",
                    pointer="/data",
                )

    def warnings(self, name: str) -> dict[str, WarningCode]:
        """Say how a predictor's values are unlike the fitted ones."""
        column, value = self._model.spec.columns[name], self.value(name)
        if column.is_compared and column.labels and (unseen := list(map(str, _unseen(value, column.axis)))):
            message = f"No fitted row of `{name}` is {listed(unseen)}, so it matches no label in the model."
            return {f"{message} Check its spelling.": WarningCode.UNSEEN_LABEL}
        if column.range is None or column.new_label is not None or column.kind == "boolean":
            return {}
        cells, ends = value.known(""), np.array(column.range)
        numbers, limits = (
            (moments_of(cells), moments_of(ends.astype(object))) if column.kind == "date" else (cells, ends)
        )
        if numbers is None or limits is None or not (beyond := (numbers < limits[0]) | (numbers > limits[1])).any():
            return {}
        low, high, first = (
            text if isinstance(text, str) else f"{text:g}" for text in (*column.range, cells[beyond].flat[0])
        )
        message = (
            f"The fitted rows have `{name}` from {low} to {high}, so the answer at {first} rests on the model's form "
            "alone."
        )
        return {message: WarningCode.EXTRAPOLATED}
