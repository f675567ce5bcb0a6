"""Distributions whose arguments are not all numbers, or that need the rows or labels of what they describe."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import reduce
from typing import cast

import numpy as np
from scipy.sparse import coo_array, csgraph

from bayesd.compiler.distributions import Distribution
from bayesd.compiler.distributions.g_prior import GPrior
from bayesd.compiler.distributions.gaussian_process import CORRELATIONS, GaussianProcess
from bayesd.compiler.distributions.markov import Markov, VaryingMarkov
from bayesd.compiler.distributions.zero_sum import Icar
from bayesd.compiler.graph.layout import broadcast_shapes, broadcast_to, concatenate, reshape, transpose
from bayesd.compiler.graph.node import Node, constant
from bayesd.compiler.language import syntax
from bayesd.compiler.language.earlier_rows import Prev
from bayesd.compiler.language.functions import bind_arguments
from bayesd.compiler.language.indexing import positions_in
from bayesd.compiler.language.scope import Scope
from bayesd.compiler.language.smooth_inputs import complete_rows
from bayesd.compiler.language.values import Axes, Value, plain
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError, listed, suggestion

Built = tuple[Distribution, list[Value]]
STRUCTURES: dict[str, Callable[[Scope, syntax.Call, Axes | None], Built]] = {}


def _structure(
    family: type[Distribution], takes_syntax: Collection[str] = ()
) -> Callable[[Callable[..., Built]], None]:
    """The builder gets the scope, the call, the axes and then the arguments: as values, except `takes_syntax`."""

    def register(build: Callable[..., Built]) -> None:
        parameters = family.signature().rstrip(")").split("(")[1].replace("=", "?").split(", ")

        def built(scope: Scope, call: syntax.Call, axes: Axes | None) -> Built:
            arguments = zip(parameters, bind_arguments(call, parameters), strict=True)
            return build(
                scope,
                call,
                axes,
                *(it if name in takes_syntax else it and scope.evaluate(it) for name, it in arguments),
            )

        STRUCTURES[family.name] = built

    return register


def _along(axis: Axis) -> list[Value]:
    return [Value(broadcast_to(0, (axis.size,)), (axis,))]


def _by_state_of_origin(scope: Scope, tables: list[Value], rows: Axis) -> Node:
    """Stack a (row, state) matrix for each state. As `[1 - p, p]` gives it, one may be the other way round."""
    shape, nodes = (rows.size, len(tables)), []
    for table in tables:
        is_turned = table.shape == shape[::-1] and (table.shape != shape or not table.axes[0].sources)
        if not (is_turned or table.shape in (shape, shape[1:])):
            raise InputError(
                f"With {shape[1]} states, each matrix of `markov` needs the shape {shape}, and one has {table.shape}."
            )
        scope.alignment.align([rows, *table.axes[is_turned:][: len(table.shape) - 1]])
        nodes.append(broadcast_to(transpose(table.node) if is_turned else table.node, shape))
    return reshape(concatenate(nodes), (rows.size * shape[1], shape[1]))


def _markov(scope: Scope, call: syntax.Call, axes: Axes | None) -> Built:
    shape = scope.evaluate(call.positional[0]).shape if call.positional[1:] else ()
    is_one_matrix = len(shape) == 2 and shape[0] == shape[1] and not (axes and axes[0].size == shape[0])
    others = [] if is_one_matrix else call.positional[1:]
    written = replace(call, positional=call.positional[:1]) if others else call
    first, given, by = bind_arguments(written, ["transition", "initial?", "by?"])
    tables, initial = [scope.evaluate(it) for it in (first, *others)], given and scope.evaluate(given)
    group_axes = scope.evaluate(by).axes if by else ()
    axes = axes or group_axes
    if len(axes) != 1:
        raise InputError("A `markov` chain runs over rows. Give it their number, as in `s[len(y)] ~ markov(P)`.")
    count = len(tables) if tables[1:] else (*[1], *tables[0].shape)[-1]
    transition = _by_state_of_origin(scope, tables, axes[0]) if tables[1:] else tables[0].node
    family = VaryingMarkov if tables[1:] else Markov
    chain = cast(
        "Markov", family.bind([transition, initial.node if initial else constant(np.full(count, 1 / count))], {})
    )
    chain.labels = None if tables[1:] else tables[0].axes[-1].labels
    blank = Value(broadcast_to(0, (axes[0].size,)), axes)
    above, before = Prev(call, Value(constant(count), ()), 1, by).links(scope, blank)
    chain.link(above, before.node)
    rows = [axis for table in tables for axis in table.axes if tables[1:] and axis.size == axes[0].size]
    return chain, _along(reduce(Axis.beside, [*group_axes, *rows], axes[0]))


STRUCTURES[Markov.name] = _markov


@_structure(GaussianProcess)
def _gaussian_process(
    scope: Scope,
    _call: syntax.Call,
    _axes: Axes | None,
    x: Value,
    amplitude: Value,
    length: Value,
    kernel: Value | None,
    period: Value | None,
) -> Built:
    name = str(kernel.known("`kernel`")) if kernel else "periodic" if period else "squared_exponential"
    if name not in CORRELATIONS:
        hint = suggestion(name, CORRELATIONS) or f" Choose from {', '.join(CORRELATIONS)}."
        raise InputError(f"There is no kernel {name[:40]!r}.{hint}")
    if (name == "periodic") != bool(period):
        raise InputError('`period` and kernel="periodic" go together. Give both, or neither.')
    if not x.shape:
        raise InputError("`x` of `gp` must be a column or a matrix, with a row for each place.")
    return GaussianProcess.of(x.node, amplitude.node, length.node, name, period.node if period else None), _along(
        x.axes[0]
    )


def _predictors(scope: Scope, written: syntax.Expression) -> np.ndarray:
    """Give a row for each predictor, without the data's rows in which one of them is imputed."""
    is_list = isinstance(written, syntax.Array)
    values = [scope.evaluate(item) for item in (written.children() if is_list else [written])]
    if any(len(value.shape) > 1 for value in values) == is_list or not any(value.shape for value in values):
        raise InputError("`x` of `g_prior` must be a matrix, or a list of columns as in `[dose, age]`.")
    shape = broadcast_shapes(*(value.shape for value in values))
    is_complete = complete_rows(scope, [written], shape[0], "`x` of `g_prior`")
    columns = [array[0] for array in scope.trial_draws.evaluate([broadcast_to(value.node, shape) for value in values])]
    predictors = np.array(columns) if is_list else columns[0].T
    return predictors if is_complete.all() else predictors[:, is_complete]


@_structure(GPrior, takes_syntax=("x",))
def _g_prior(
    scope: Scope,
    _call: syntax.Call,
    _axes: Axes | None,
    x: syntax.Expression,
    scale: Value,
    given: Value | None,
    centred: Value | None,
) -> Built:
    predictors = _predictors(scope, x)
    if not np.isfinite(predictors).all() or not predictors.size:
        raise InputError("`x` of `g_prior` must hold finite numbers, and have a complete row.")
    if centred is None or centred.whole_number("`centred`"):
        predictors = predictors - predictors.mean(axis=1, keepdims=True)
    return GPrior.of(list(predictors), scale.node, given.node if given else None), []


@_structure(Icar)
def _icar(scope: Scope, _call: syntax.Call, axes: Axes | None, first: Value, second: Value, sigma: Value) -> Built:
    if len(first.shape) != 1 or first.shape != second.shape:
        raise InputError("`from` and `to` of `icar` must be two columns of one length, with a row for each pair.")
    if axes:
        areas = axes[-1]
    else:
        labels = scope.labels_in(plain(np.append(first.labels("`from`"), second.labels("`to`"))), "`from`")[0]
        areas = Axis(len(labels), "area", labels)
    try:
        pairs = np.unique(np.sort(np.column_stack([positions_in(areas, array) for array in (first, second)])), axis=0)
    except InputError as error:
        error.message += " To keep areas that have no rows, declare it without an index: `a ~ icar(from, to, sigma)`."
        raise
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    parts = csgraph.connected_components(coo_array((np.ones(len(pairs)), pairs.T), (areas.size,) * 2), directed=False)[
        1
    ]
    if parts.max() or areas.size < 2:
        apart = [str(areas.keys[at]) for at in np.flatnonzero(parts != np.bincount(parts).argmax())]
        raise InputError(
            f"No chain of neighbours joins {listed(apart) or 'this area'} to other areas, so `icar` says nothing of "
            "its level. Add a pair for each island, to the area nearest to it."
        )
    effects = cast("Icar", Icar.bind([sigma.node], {}))
    effects.link(pairs, areas.size)
    return effects, _along(areas)
