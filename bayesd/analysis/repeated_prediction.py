"""Predicts a few rows many times over, from a model that stays in memory.

Building the graph takes most of such a prediction's time. So it is built once with placeholders for the columns, and
serves every request whose values are like the fitted ones. Any other request is answered in the ordinary way, which
also gives its warnings and errors.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pydantic_core import to_json

from bayesd.analysis.prediction import PredictionGraph, PredictRequest, PredictResult, predict
from bayesd.compiler.graph.node import Node, discrete_placeholder, inputs_of, placeholder
from bayesd.compiler.language.data import LONG_INTEGER
from bayesd.compiler.language.values import Value, plain
from bayesd.core.draws import Label
from bayesd.core.errors import InputError
from bayesd.datasets.rows import by_column
from bayesd.fitted.inputs import labels_of, time_columns
from bayesd.fitted.model import FittedModel

_MAX_ROWS, _MAX_EVALUATED_ROWS, _MAX_KEY_BYTES, _MAX_KEPT = 100, 400, 2000, 1000


@dataclass
class _Column:
    """A column that a placeholder can stand for. Text and groups are held as positions among their labels."""

    labels: tuple[Label, ...] | None
    ends: tuple[Any, Any]  # its first and last label, or its range
    is_coded: bool
    is_boolean: bool

    @cached_property
    def _numbers(self) -> dict[Label, float]:
        return {label: at if self.is_coded else float(label) for at, label in enumerate(self.labels or ())}

    def numbers(self, cells: list[Any]) -> list[float] | None:
        """Give None unless all are like the fitted ones."""
        if not all(type(cell) in ((bool,) if self.is_boolean else (str, int, float)) for cell in cells):
            return None
        if self.labels:
            return [self._numbers[cell] for cell in cells] if self._numbers.keys() >= set(cells) else None
        return cells if all(type(cell) is not str and self.ends[0] <= cell <= self.ends[1] for cell in cells) else None

    @property
    def examples(self) -> tuple[Any, Any]:
        return self.ends if self.labels else (self.ends[0], (self.ends[0] + self.ends[1]) / 2)

    def placeholder(self, rows: int) -> Value:
        node = discrete_placeholder((rows,)) if self.labels else placeholder((rows,))
        return Value(node, plain(node).axes, levels=self.labels if self.is_coded else None)


def _columns_of(model: FittedModel) -> Iterator[tuple[str, _Column]]:
    spec, graph = model.spec, model.written
    # These are read before the graph is built, where no placeholder could stand in.
    read = {name for it in model.observed for name in model.columns_of(it)} | time_columns(model)
    series = (model.expressions[it.time.by] for it in spec.dimensions.values() if it.time and it.time.by is not None)
    read.update(graph.reached_from(*series, through="="))
    for factor in (factor for factor in spec.factors if factor.expression.strip("`") not in spec.columns):
        read.update(name for name in spec.columns if name in factor.expression)
    for name, column in spec.columns.items():
        is_coded = column.kind == "text" or column.new_label is not None
        labels = (False, True) if column.kind == "boolean" else labels_of(model, name)
        is_listed = labels or not (is_coded or column.is_compared)
        is_exact = column.kind != "number" or (
            column.range and max(abs(float(it)) for it in column.range) < LONG_INTEGER
        )
        is_plain = column.dimension and not column.shape and column.kind != "date" and is_listed and is_exact
        if is_plain and name in model.predictors and name not in read and (ends := labels or column.range):
            ends = tuple(map(bool, column.range or ())) if column.kind == "boolean" else ends
            labels = ends if column.kind == "boolean" else labels
            yield name, _Column(labels, (ends[0], ends[-1]), is_coded, column.kind == "boolean")


def _numbers_in(content: Any) -> Iterator[Any]:
    """Of a summary, only the mean and the sd: what depends on ranks can jump with a rounding error."""
    if isinstance(content, dict) and isinstance(content.get("hdi"), list):
        yield from (content["mean"], content["sd"])
    elif isinstance(content, dict | list | tuple):
        for item in content.items() if isinstance(content, dict) else content:
            yield from _numbers_in(item)
    else:
        yield content


def _agree(first: PredictResult, second: PredictResult) -> bool:
    ours, theirs = (list(_numbers_in(result.model_dump())) for result in (first, second))
    return len(ours) == len(theirs) and all(
        math.isclose(a, b, rel_tol=1e-7) or (math.isnan(a) and math.isnan(b)) if type(a) is type(b) is float else a == b
        for a, b in zip(ours, theirs, strict=True)
    )


class RepeatedPrediction:
    """`cache` may be shared by several models, which then share its limit."""

    def __init__(self, model: FittedModel, cache: dict[Hashable, Any]) -> None:
        self._model, self._cache = model, cache
        self._columns: dict[str, _Column] = self._keep("columns", lambda: (dict(_columns_of(model)),))[0]

    def __call__(self, request: PredictRequest) -> PredictResult:
        data = request.data if isinstance(request.data, dict) else by_column(request.data)
        lengths = {len(cells) for cells in data.values() if isinstance(cells, list)} or {request.steps or 0}
        has_arrays = any(isinstance(cells, np.ndarray) for cells in data.values())
        if len(lengths) == 1 and 0 < (rows := lengths.pop()) <= _MAX_ROWS and not has_arrays:
            with suppress(InputError):
                if result := self._predict(request, data, rows):
                    return result
        return predict(self._model, request)

    def _predict(self, request: PredictRequest, data: dict[str, Any], rows: int) -> PredictResult | None:
        if not request.quantities and any(name in self._model.spec.columns for name in data):
            data = {name: cells for name, cells in data.items() if name in self._model.spec.columns}  # without ids
        numbers = {
            name: self._columns[name].numbers(cells)
            for name, cells in data.items()
            if name in self._columns and name not in request.set and isinstance(cells, list)
        }
        options = to_json([request.set, request.steps, request.restart, request.groups, request.quantities])
        form = (tuple(data), tuple(name for name in numbers if numbers[name]), rows, options)
        names, outline = self._keep(form, lambda: self._replaceable(request, data, rows, list(form[1])))
        if (
            len(others := to_json([cells for name, cells in data.items() if name not in names]) + options)
            > _MAX_KEY_BYTES
        ):
            return None
        graph, nodes = self._keep((form, others), lambda: self._graph(request, data, rows, names))
        if any(layout.size > _MAX_EVALUATED_ROWS for layout in graph.predictor.rows.layouts.values()):
            del self._cache[self._model, (form, others)]  # as for a Gaussian process, whose graph is large
        if names and graph.outline != outline:
            return None
        return graph.result_if_ordinary(request, {nodes[name]: np.array([numbers[name]], float) for name in names})

    def _keep(self, key: Hashable, make: Any) -> Any:
        """The entry that was used longest ago gives way."""
        self._cache[self._model, key] = found = self._cache.pop((self._model, key), None) or make()
        if len(self._cache) > _MAX_KEPT:
            del self._cache[next(iter(self._cache))]
        return found

    def _with_examples(
        self, request: PredictRequest, data: dict[str, Any], rows: int, names: list[str], which: int
    ) -> PredictRequest:
        columns = {name: [self._columns[name].examples[which]] * rows for name in names}
        return request.model_copy(update={"data": data | columns, "seed": 0, "draws": None})

    def _graph(
        self, request: PredictRequest, data: dict[str, Any], rows: int, names: list[str]
    ) -> tuple[PredictionGraph, dict[str, Node]]:
        values = {name: self._columns[name].placeholder(rows) for name in names}
        graph = PredictionGraph(self._model, self._with_examples(request, data, rows, names, 0), values)
        return graph, {name: value.content for name, value in values.items() if isinstance(value.content, Node)}

    def _replaceable(
        self, request: PredictRequest, data: dict[str, Any], rows: int, names: list[str]
    ) -> tuple[list[str], Hashable]:
        """Find the columns that placeholders can stand for, and the outline of that graph.

        It is built on one example of each, and must give the ordinary answer for another.
        """

        def outline_with(tried: list[str]) -> Hashable:
            with suppress(InputError):
                graph, nodes = self._graph(request, data, rows, tried)
                arguments = (inputs_of(node) for node in graph.predictor.simulation.nodes)
                if any(inputs and inputs <= set(nodes.values()) for inputs in arguments):
                    return None  # as known values, they would be checked
                trial = self._with_examples(request, data, rows, tried, 1)
                given = {
                    nodes[name]: np.array([self._columns[name].numbers(vars(trial)["data"][name])]) for name in tried
                }
                if (result := graph.result_if_ordinary(trial, given)) and _agree(result, predict(self._model, trial)):
                    return graph.outline
            return None

        if names and not (outline := outline_with(names)):
            PredictionGraph(self._model, request)  # a faulty request says nothing about later ones
            names = [name for name in names if names[1:] and outline_with([name])]
            outline = outline_with(names) if names else None
        return (names, outline) if names and outline else ([], None)
