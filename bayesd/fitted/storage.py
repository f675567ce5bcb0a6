"""A fitted model as one zip of JSON and arrays, with fitted rows only where predictions need them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import BinaryIO

import numpy as np
from pydantic import BaseModel

from bayesd.compiler.graph.layout import Index, gather, scatter
from bayesd.compiler.graph.node import Node, constant, discrete_placeholder, inputs_of, is_discrete, placeholder
from bayesd.compiler.language.dependencies import DependencyGraph
from bayesd.compiler.language.parser import parse
from bayesd.compiler.language.values import Value, distinct
from bayesd.core.draws import Axis, Label
from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS
from bayesd.fitted.model import MAX_DRAWS, FittedModel, arguments_of
from bayesd.fitted.spec import ModelSpec

# Gives the job's draws of some variables, each as (chain, draw, *shape).
ReadVariables = Callable[[Iterable[str]], dict[str, np.ndarray]]


class _StoredValue(BaseModel):
    """It is a `variable` of the job's draws, or else the array `fixed`, with draws at the positions `varying`."""

    axes: tuple[Axis, ...]
    column: str | None
    is_condition: bool
    counted: Axis | None
    levels: tuple[Label, ...] | None
    is_discrete: bool = False
    variable: str | None = None
    cells: tuple[Label, ...] | None = None  # for text and long integers, among which `fixed` has positions
    fixed: int | None = None
    varying: int | None = None
    draws: int | None = None


class _Head(BaseModel):
    spec: ModelSpec
    values: dict[str, _StoredValue]
    state: dict[str, _StoredValue]


def _needed_values(model: FittedModel) -> dict[str, Value]:
    spec, graph = model.spec, model.graph
    conditioned_on = (
        statement.left
        for statement in graph.observations
        if spec.variables[statement.name].is_gaussian_process or not model.dimension_of_variable(statement.name)
    )
    used = set(graph.reached_from(*arguments_of(graph.statements), *conditioned_on))

    def is_needed(name: str, value: Value) -> bool:
        dimensions = [
            dimension for axis in value.axes if axis.labels is None and (dimension := model.dimension_of(axis))
        ]
        if name in spec.columns and not dimensions:
            return name in used or not value.shape
        is_input = name in spec.variables or name in spec.columns
        return all(spec.dimensions[dimension].keeps_rows and is_input and name in used for dimension in dimensions)

    return {name: value for name, value in model.values.items() if is_needed(name, value)}


class _Writer:
    def __init__(self, model: FittedModel) -> None:
        self._model, self.arrays = model, list[np.ndarray]()

    def _added(self, array: np.ndarray) -> int:
        self.arrays.append(array)
        return len(self.arrays) - 1

    def stored(self, value: Value) -> _StoredValue:
        node, model = value.content, self._model
        found = _StoredValue(
            axes=value.axes,
            column=value.column,
            is_condition=value.is_condition,
            counted=value.counted,
            levels=value.levels,
        )
        if not isinstance(node, Node) or value.exact is not None:
            found.cells, codes = distinct(value.labels(""))
            found.fixed = self._added(codes)
        elif node.is_constant:
            found.fixed = self._added(node.value)
        elif node in model.variables:
            found.variable, found.is_discrete = model.variables[node], is_discrete(node)
        else:
            if node.size * math.prod(model.shape) + sum(array.size for array in self.arrays) > LIMITS.max_stored_values:
                raise InputError("What the model keeps of its fitted rows is over the limit max_stored_values.")
            draws = model.posterior(inputs_of(node), MAX_DRAWS * 2, np.random.default_rng(0)).evaluate([node])[0]
            draws = draws.reshape(len(draws), -1)
            varying = np.flatnonzero((draws != draws[0]).any(axis=0) | (np.arange(node.size) == 0))
            found.fixed, found.varying = self._added(draws[0]), self._added(varying)
            found.draws = self._added(draws[:, varying].reshape(*model.shape, -1))
            found.is_discrete = is_discrete(node)
        return found


def save(model: FittedModel, file: BinaryIO) -> None:
    """The draws of the job's own variables are left out."""
    writer = _Writer(model)
    values = {name: writer.stored(value) for name, value in _needed_values(model).items()}
    head = _Head(
        spec=model.spec, values=values, state={key: writer.stored(value) for key, value in model.state.items()}
    )
    np.savez(file, *writer.arrays, head=np.frombuffer(head.model_dump_json(exclude_defaults=True).encode(), np.uint8))


def load(file: BinaryIO, read_variables: ReadVariables) -> FittedModel:
    with np.load(file, allow_pickle=False) as stored:
        head = _Head.model_validate_json(stored["head"].tobytes())
        arrays = [stored[f"arr_{at}"] for at in range(len(stored.files) - 1)]
    nodes: dict[str, Node] = {}
    computed: dict[Node, np.ndarray] = {}

    def loaded(stored: _StoredValue) -> Value:
        shape, exact = tuple(axis.size for axis in stored.axes), None
        fresh = discrete_placeholder if stored.is_discrete else placeholder
        content: Node | np.ndarray
        if stored.variable is not None or stored.fixed is None:
            content = nodes.setdefault(stored.variable or "", fresh(shape))
        elif stored.cells:
            content = np.asarray(np.array(stored.cells, object)[arrays[stored.fixed]], object)
            if not isinstance(stored.cells[0], str):
                exact = content
                content = constant(exact)
        elif stored.varying is None or stored.draws is None:
            content = constant(arrays[stored.fixed])
        else:
            varying, fixed = arrays[stored.varying], arrays[stored.fixed].copy()
            computed[node := fresh(varying.shape)], fixed[varying] = arrays[stored.draws], 0
            content = (
                gather(node, np.arange(node.size).reshape(shape))
                if node.size == fixed.size
                else scatter([(node, Index(varying))], shape) + fixed.reshape(shape)
            )
        return Value(content, stored.axes, stored.column, stored.is_condition, exact, stored.counted, stored.levels)

    def read_draws() -> dict[Node, np.ndarray]:
        found = read_variables(nodes)
        return computed | {
            nodes[name]: values[:, :: math.ceil(math.prod(values.shape[:2]) / MAX_DRAWS)]
            for name, values in found.items()
        }

    values = {name: loaded(value) for name, value in head.values.items()}
    state = {key: loaded(value) for key, value in head.state.items()}
    graph = DependencyGraph(parse(head.spec.text), head.spec.columns)
    return FittedModel(head.spec, graph, values, state, read_draws, {node: name for name, node in nodes.items()})
