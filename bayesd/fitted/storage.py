"""A fitted model as JSON and arrays in a zip, with fitted rows only where predictions need them.

The zip may come from a client, so nothing in it is trusted: `load` raises ValueError or LookupError where its parts
do not fit together.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from zipfile import ZipFile

import numpy as np
from numpy.lib.format import read_array, write_array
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
    """It is a `variable` of the job's draws, or else the array `fixed`, with `draws` at the positions `varying`.

    Arrays are named by their numbers. A variable has `draws` if the zip must do without the job.
    """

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
    def __init__(self, model: FittedModel, archive: ZipFile, folder: str, most_draws: int | None) -> None:
        self._model, self._archive, self._folder, self._most_draws = model, archive, folder, most_draws
        self._count = self._size = 0
        self._variables: dict[Node, int] = {}

    def _added(self, array: np.ndarray) -> int:
        with self._archive.open(f"{self._folder}{self._count}.npy", "w", force_zip64=True) as member:
            write_array(member, array, allow_pickle=False)
        self._count, self._size = self._count + 1, self._size + array.size
        return self._count - 1

    def _draws_of(self, node: Node) -> np.ndarray:
        model = self._model
        if node.size * math.prod(model.shape) + self._size > LIMITS.max_stored_values:
            raise InputError("What the model keeps of its fitted rows is over the limit max_stored_values.")
        posterior = model.posterior(inputs_of(node), self._most_draws or 2 * MAX_DRAWS, np.random.default_rng(0))
        return posterior.evaluate([node])[0].reshape(model.shape[0], -1, node.size)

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
            if self._most_draws and node not in self._variables:
                self._variables[node] = self._added(self._draws_of(node))
            found.variable, found.draws = model.variables[node], self._variables.get(node)
        else:
            draws = self._draws_of(node)
            varying = np.flatnonzero((draws != draws[0, 0]).any(axis=(0, 1)) | (np.arange(node.size) == 0))
            found.fixed, found.varying = self._added(draws[0, 0]), self._added(varying)
            found.draws = self._added(draws[..., varying])
        found.is_discrete = value.is_unknown and isinstance(node, Node) and is_discrete(node)
        return found


def values_in_one_draw(model: FittedModel) -> int:
    values = (*_needed_values(model).values(), *model.state.values())
    return sum(math.prod(value.shape) for value in values if value.is_unknown)


def save(model: FittedModel, archive: ZipFile, folder: str = "", most_draws: int | None = None) -> None:
    """Without `most_draws`, the draws of the job's own variables are left out, and the others are not thinned."""
    writer = _Writer(model, archive, folder, most_draws)
    values = {name: writer.stored(value) for name, value in _needed_values(model).items()}
    head = _Head(
        spec=model.spec, values=values, state={key: writer.stored(value) for key, value in model.state.items()}
    )
    archive.writestr(f"{folder}model.json", head.model_dump_json(exclude_defaults=True))


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _shape_of(axes: Iterable[Axis]) -> tuple[int, ...]:
    for axis in axes:
        _require(0 < axis.size == len(axis.labels or range(axis.size)), "an axis does not match its labels")
    shape = tuple(axis.size for axis in axes)
    _require(len(shape) <= 2, "an array has too many axes")
    if math.prod(shape) > LIMITS.max_array_elements:
        raise InputError(f"An array is over the limit max_array_elements, {LIMITS.max_array_elements:,}.")
    return shape


def _positions(numbers: np.ndarray, count: int) -> np.ndarray:
    """Compiled loops do not check their indices."""
    _require(((numbers >= 0) & (numbers < count) & (numbers % 1 == 0)).all(), "a position is out of range")
    return numbers.astype(np.int64)


class _Reader:
    def __init__(self, archive: ZipFile, folder: str) -> None:
        self._archive, self._folder = archive, folder
        self.variables: dict[str, Node] = {}
        self.draws: dict[Node, np.ndarray] = {}

    def _array(self, number: int | None) -> np.ndarray:
        with self._archive.open(f"{self._folder}{number}.npy") as member:
            array = read_array(member, allow_pickle=False)
            _require(not member.read(1), "an array is followed by other bytes")  # its end checks the CRC
        _require(array.dtype.kind in "if" and array.itemsize == 8, "an array does not hold 64-bit numbers")
        return array

    def _drawn(self, stored: _StoredValue, shape: tuple[int, ...]) -> Node:
        node = discrete_placeholder(shape) if stored.is_discrete else placeholder(shape)
        if stored.draws is not None:
            draws = self._array(stored.draws)
            _require(draws.ndim == 3 and draws.size, "an array of draws has no chains")
            self.draws[node] = np.ascontiguousarray(draws, float).reshape(*draws.shape[:2], *shape)
        return node

    def value(self, stored: _StoredValue) -> Value:
        shape, exact = _shape_of(stored.axes), None
        content: Node | np.ndarray
        if stored.variable is not None:
            if stored.variable not in self.variables:
                self.variables[stored.variable] = self._drawn(stored, shape)
            content = self.variables[stored.variable]
        elif stored.cells:
            codes = _positions(self._array(stored.fixed), len(stored.cells))
            content = np.asarray(np.array(stored.cells, object)[codes], object)
            if not isinstance(stored.cells[0], str):
                exact = content
                content = constant(exact)
        elif stored.draws is None:
            content = constant(self._array(stored.fixed))
        else:
            fixed = self._array(stored.fixed).reshape(math.prod(shape)).astype(float)
            varying = _positions(self._array(stored.varying).ravel(), fixed.size)
            node, fixed[varying] = self._drawn(stored, varying.shape), 0
            content = (
                gather(node, np.arange(node.size).reshape(shape))
                if node.size == fixed.size
                else scatter([(node, Index(varying))], shape) + fixed.reshape(shape)
            )
        _require(content.shape == shape, "an array does not match its axes")
        return Value(content, stored.axes, stored.column, stored.is_condition, exact, stored.counted, stored.levels)


def _check_sizes(model: FittedModel) -> None:
    spec = model.spec
    for dimension in spec.dimensions.values():
        _shape_of([Axis(dimension.size)])
    for name, variable in spec.variables.items():
        shape = _shape_of(variable.axes)
        _require(name not in model.values or model.values[name].shape == shape, "a variable does not match its axes")
    for key, codes in model.state.items():
        if key.startswith("end_groups "):
            end, lengths = (model.state[key.replace("end_groups", kind)] for kind in ("end", "lengths"))
            _require(codes.shape == end.shape[:1] and len(lengths.shape) == 1, "the end of a series is incomplete")
            _positions(codes.known("A series' groups"), lengths.shape[0])
            _positions(lengths.known("A series' lengths"), LIMITS.max_array_elements)


def load(archive: ZipFile, folder: str = "", read_variables: ReadVariables | None = None) -> FittedModel:
    """`read_variables` gives the draws that the zip leaves out."""
    head, reader = _Head.model_validate_json(archive.read(f"{folder}model.json")), _Reader(archive, folder)
    graph = DependencyGraph(parse(head.spec.text), head.spec.columns)
    values = {name: reader.value(value) for name, value in head.values.items()}
    state = {key: reader.value(value) for key, value in head.state.items()}
    nodes, draws = reader.variables, reader.draws
    _require(read_variables or (draws and draws.keys() >= set(nodes.values())), "draws are missing")
    _require(len({array.shape[:2] for array in draws.values()}) <= 1, "the arrays have different numbers of draws")

    def read_draws() -> dict[Node, np.ndarray]:
        found = read_variables(nodes) if read_variables else {}
        return draws | {
            nodes[name]: values[:, :: math.ceil(math.prod(values.shape[:2]) / MAX_DRAWS)]
            for name, values in found.items()
        }

    model = FittedModel(head.spec, graph, values, state, read_draws, {node: name for name, node in nodes.items()})
    _check_sizes(model)
    return model
