"""Distributions whose arguments are not all numbers, or that need the rows or labels of what they describe."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import numpy as np
from scipy.sparse import coo_array, csgraph

from bayesd.compiler.distributions import Distribution
from bayesd.compiler.distributions.gaussian_process import CORRELATIONS, GaussianProcess
from bayesd.compiler.distributions.markov import Markov
from bayesd.compiler.distributions.zero_sum import Icar
from bayesd.compiler.graph.layout import broadcast_to
from bayesd.compiler.graph.node import constant
from bayesd.compiler.language import syntax
from bayesd.compiler.language.earlier_rows import Prev
from bayesd.compiler.language.functions import Function
from bayesd.compiler.language.indexing import positions_in
from bayesd.compiler.language.rows import RowRule
from bayesd.compiler.language.values import Axes, Value, distinct, plain
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError, listed, suggestion

if TYPE_CHECKING:
    from bayesd.compiler.language.expressions import Scope

Built = tuple[Distribution, list[Value]]
STRUCTURES: dict[str, Callable[[Scope, syntax.Call, Axes | None], Built]] = {}


def _structure(family: type[Distribution]) -> Callable[[Callable[..., Built]], None]:
    """The builder gets the scope, the call, the axes and then the values of the signature's arguments."""

    def register(build: Callable[..., Built]) -> None:
        parameters = family.signature().rstrip(")").split("(")[1].replace("=", "?").split(", ")
        binder = Function(family.name, tuple(parameters), "", lambda: plain(np.empty(0)), RowRule.EACH)
        STRUCTURES[family.name] = lambda scope, call, axes: build(
            scope, call, axes, *(own and scope.evaluate(own) for own in binder.bind(call))
        )

    return register


def _along(axis: Axis) -> list[Value]:
    return [Value(broadcast_to(0, (axis.size,)), (axis,))]


@_structure(Markov)
def _markov(
    scope: Scope, call: syntax.Call, axes: Axes | None, transition: Value, initial: Value | None, by: Value | None
) -> Built:
    axes = axes or (by.axes if by else ())
    if len(axes) != 1:
        raise InputError("A `markov` chain runs over rows. Give it their number, as in `s[len(y)] ~ markov(P)`.")
    count = transition.shape[-1] if transition.shape else 1
    chain = cast(
        "Markov", Markov.bind([transition.node, initial.node if initial else constant(np.full(count, 1 / count))], {})
    )
    chain.labels = transition.axes[-1].labels
    blank = Value(broadcast_to(0, (axes[0].size,)), axes)
    above, before = Prev(call, Value(constant(count), ()), 1, by).links(scope, blank)
    chain.link(above, before.node)
    return chain, _along(axes[0].beside(by.axes[0]) if by else axes[0])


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


@_structure(Icar)
def _icar(scope: Scope, _call: syntax.Call, axes: Axes | None, first: Value, second: Value, sigma: Value) -> Built:
    if len(first.shape) != 1 or first.shape != second.shape:
        raise InputError("`from` and `to` of `icar` must be two columns of one length, with a row for each pair.")
    if axes:
        areas = axes[-1]
    else:
        labels = distinct(np.append(first.labels("`from`"), second.labels("`to`")))[0]
        areas = Axis(len(labels), "area", labels)
    try:
        pairs = np.unique(np.sort(np.column_stack([positions_in(areas, own) for own in (first, second)])), axis=0)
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
