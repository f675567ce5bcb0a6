"""`missing: "impute"`: the nulls of an observed column are unknowns, with its statement as their distribution."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from bayesd.compiler.distributions import FAMILIES, Distribution
from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.distributions.composed import Truncated
from bayesd.compiler.distributions.discrete import DiscreteUniform
from bayesd.compiler.distributions.multivariate import Elliptical
from bayesd.compiler.distributions.real import Cauchy
from bayesd.compiler.distributions.supports import REAL, Interval, Support
from bayesd.compiler.graph.layout import Index, broadcast_to, gather, positions_of, scatter
from bayesd.compiler.graph.node import Node, Shape, constant, discrete_placeholder, inputs_of, placeholder
from bayesd.compiler.graph.program import work_of
from bayesd.compiler.language import syntax
from bayesd.compiler.language.data import is_null
from bayesd.compiler.language.indexing import positions_in
from bayesd.compiler.language.scope import Scope
from bayesd.compiler.language.values import Value
from bayesd.compiler.model.model import Model, Parameter, Quantity, Term, added
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError, pointer_to

GIVE_A_STATEMENT = (
    "To be imputed, a column needs a statement of its own, such as `m ~ normal(0, 10); s ~ half_normal(10); "
    "x ~ normal(m, s)`, with its name on the left: for `log(x)`, write `x ~ lognormal(...)`."
)


def is_discrete_family(written: syntax.Expression) -> bool:
    """Tell from the text alone, since what uses an unknown may be evaluated before its distribution is."""
    family = FAMILIES.get(written.function) if isinstance(written, syntax.Call) else None
    return family is not None and (family.is_discrete or any(map(is_discrete_family, written.children())))


class _Piece(NamedTuple):
    """The missing values that one statement describes."""

    term: Term
    distribution: Distribution
    places: np.ndarray  # among the column's missing values


class _InPieces(Distribution):
    arguments: ClassVar = {}

    def __init__(self, pieces: list[_Piece]) -> None:
        self._pieces, first = pieces, pieces[0].distribution
        vars(self).update({name: getattr(first, name) for name in ("name", "is_discrete", "labels")})

    @property
    def support(self) -> Support:
        return self._pieces[0].distribution.support

    @property
    def parts(self) -> list[Distribution]:
        return [piece.distribution for piece in self._pieces]

    def log_density(self, x: Node) -> Node:
        raise NotImplementedError

    def draw(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        draws = np.full((joint_draws.count, *shape), np.nan)  # where no statement describes a missing value
        for _, distribution, places in self._pieces:
            draws[:, places] = distribution.draw(joint_draws, places.shape)
        return draws


class _Drawable(Truncated):
    """It is a prior for missing values that is taken out again, so it says nothing of where they lie."""

    def location_scale(self) -> None:
        return None

    def stretched(self, factor: float) -> None:
        return None


@dataclass
class UnusedMissingValues:
    """Missing values that nothing depends on are no part of the posterior, and are drawn as predictions are."""

    parameter: Parameter

    @property
    def operations(self) -> int:
        return 20 * self.parameter.node.size + work_of(self.parameter.distribution.nodes)

    def draw(self, joint_draws: JointDraws) -> dict[Node, np.ndarray]:
        node, values = self.parameter.node, self.parameter.values
        joint_draws.known[node] = draws = self.parameter.draw(joint_draws)
        return {node: (draws[..., None] == values).sum(axis=0)} if len(values) else {}


class ImputedColumn:
    """It puts its missing values into the column's value in the scope."""

    def __init__(self, scope: Scope, statements: list[syntax.Statement], filled: Value, is_missing: np.ndarray) -> None:
        """`filled` has any valid value in each missing value."""
        self._place, self.name = statements[0].place, statements[0].name
        self.filled, self.axes, self._is_missing, self._pieces = filled, filled.axes, is_missing, list[_Piece]()
        written, levels, content = statements[0].right, None, filled.content
        if filled.is_text:
            given = written.named.get("levels") if isinstance(written, syntax.Call) else None
            levels = scope.levels(given) if given else scope.labels_in(filled.taken(~is_missing), "A column")[0]
            content = constant(positions_in(Axis(len(levels), self.name, levels), filled))
            if filled.truths and not given and not np.array_equal(content.value, filled.truths.value):
                levels, content = None, filled.truths
        assert isinstance(content, Node)
        self._known, self._positions = content.value, np.flatnonzero(self._is_missing)
        self.node = (discrete_placeholder if is_discrete_family(written) else placeholder)(self._positions.shape)
        whole = scatter([(self.node, Index(self._positions))], filled.shape) + np.where(
            self._is_missing, 0, self._known
        )
        scope.values[self.name] = self._value = replace(filled, content=whole, levels=levels)
        scope.trial_draws.known[self.node] = self._known[self._is_missing][None]

    def known_part(self, part: np.ndarray | None, value: Value) -> tuple[Value, np.ndarray]:
        """Give what a statement observes with a stand-in for each missing value, and say where those are."""
        at = positions_of(self._is_missing.shape) if part is None else part
        return replace(value, content=constant(self._known.ravel()[at])), self._is_missing.ravel()[at]

    def add(self, whole: Term, missing: np.ndarray, part: np.ndarray | None) -> None:
        """`whole` is a statement's term for all its values."""
        distribution, value = whole.distribution, whole.value
        assert distribution
        assert value
        if self._value.levels and self._value.levels != (distribution.labels or self._value.levels):
            raise InputError(f"The labels of `{self.name}` are not those of its distribution. Give them as `levels`.")
        at = np.flatnonzero(missing)
        places = np.searchsorted(self._positions, at if part is None else part.ravel()[at])
        if not is_joint(distribution):
            distribution = (distribution.parts[0] if distribution.is_censored else distribution).at(at, missing.shape)
            value = gather(self.node, places) if self._value.levels else gather(value, at)
            whole = Term(whole.name, whole.place, distribution.log_density_anywhere(value), distribution, value)
        self._pieces.append(_Piece(whole, distribution, places))

    @property
    def needs(self) -> list[Node]:
        return [
            piece.term.pointwise if is_joint(piece.distribution) else node
            for piece in self._pieces
            for node in piece.distribution.nodes
        ]

    def _parameter(self, distribution: Distribution) -> Parameter:
        keys = [axis.labels or range(axis.size) for axis in self.axes]
        cells = [
            [key[at] for key, at in zip(keys, cell, strict=True)] for cell in np.argwhere(self._is_missing).tolist()
        ]
        labels = tuple(cell[0] if len(cell) == 1 else ",".join(map(str, cell)) for cell in cells)
        distribution.labels = self._pieces[0].distribution.labels or self._value.levels
        axes = (Axis(len(labels), f"{self.name}_row", labels),)
        return Parameter(self.name, self._place, axes, self.node, distribution, is_imputed=True)

    @property
    def is_described(self) -> bool:
        return bool(self._pieces)

    def check_described(self) -> None:
        described = np.concatenate([[], *(piece.places for piece in self._pieces)])
        if len(left := np.setdiff1d(np.arange(self.node.size), described)):
            row = np.unravel_index(self._positions[left[0]], self._is_missing.shape or (1,))[0]
            message = (
                f"Row {row} (counting from 0) of `{self.name}` is null, but no `~` describes that row. Fill it in."
            )
            raise InputError(message, pointer="/model", place=self._place)

    def as_unused(self) -> tuple[UnusedMissingValues, Term]:
        """Also give the term that keeps their distribution valid."""
        parameter, first = self._parameter(_InPieces(self._pieces)), self._pieces[0].distribution
        if first.count:
            own = parameter.label_values
            parameter.values = np.arange(float(first.count)) if own is None else own
        validity = added(piece.distribution.log_validity() for piece in self._pieces)
        return UnusedMissingValues(parameter), Term(self.name, self._place, validity)

    def as_parameter(self) -> tuple[Parameter, Term, list[Term]]:
        """Give it with an auxiliary prior, and the terms that put its own distribution in that prior's place."""
        (_, distribution, places), *others = self._pieces
        support = REAL if isinstance(distribution, Elliptical) else distribution.support
        if (
            others
            or not isinstance(support, Interval)
            or distribution.has_atom
            or (distribution.is_discrete and not support.upper)
        ):
            raise InputError(
                f"The missing values of `{self.name}` are used elsewhere in the model, so they need one statement, "
                "with a "
                "continuous distribution or a finite range. For counts, write `truncated(..., upper=100)`.",
                pointer="/model",
                place=self._place,
            )
        lower, upper = (
            gather(broadcast_to(bound, places.shape), np.argsort(places))
            if bound and bound.shape
            else bound or constant(end)
            for bound, end in ((support.lower, -np.inf), (support.upper, np.inf))
        )
        seen = self._known[~self._is_missing]
        centre, spread = constant(seen.mean()), constant(seen.std() or abs(seen.mean()) or 1)
        prior = (
            DiscreteUniform(lower, upper)
            if distribution.is_discrete
            else _Drawable(Cauchy(centre, spread), lower, upper)
        )
        vars(prior)["name"] = distribution.name
        logs = prior.log_density(self.node)
        auxiliary = Term(self.name, self._place, logs, prior, self.node, is_auxiliary=True)
        return (
            self._parameter(prior),
            auxiliary,
            [self._pieces[0].term, Term(self.name, self._place, -logs, is_auxiliary=True)],
        )


def _nulls_of(scope: Scope, name: str) -> np.ndarray:
    nulls = is_null(scope.table.with_nulls(name))
    if nulls.all():
        message = f"`{name}` holds only nulls. Leave it out of the data, and declare it as an unknown."
        raise InputError(message, pointer=pointer_to("data", name))
    if nulls.any():
        scope.table.imputed.add(name)
    return nulls


def imputed_column(scope: Scope, statements: list[syntax.Statement]) -> ImputedColumn | None:
    """`statements` observe one column."""
    if not (nulls := _nulls_of(scope, name := statements[0].name)).any():
        return None
    return ImputedColumn(scope, statements, scope.evaluate(syntax.Name(statements[0].place, name)), nulls)


def imputed_group_column(
    scope: Scope, statements: list[syntax.Statement], observed: Collection[str]
) -> ImputedColumn | None:
    """Complete a column that `statements` observe as `per(group, column)`.

    A missing value is that of its group's other rows. A group with no value at all has one unknown for all its rows.
    """
    match scope.definitions[statements[0].name].right:
        case syntax.Call(function="per", positional=[syntax.Name() as group, syntax.Name(name=name) as written]) if {
            group.name,
            name,
        } <= set(scope.table.names) and name not in observed:
            nulls = _nulls_of(scope, name)
        case _:
            return None
    if not nulls.any() or nulls.ndim != 1 or scope.evaluate(group).shape != nulls.shape:
        return None
    (labels, codes), column = scope.labels_in(scope.evaluate(group), "`group` of `per`"), scope.evaluate(written)
    sources = np.full(len(labels), np.argmin(nulls))
    sources[codes[~nulls]] = np.flatnonzero(~nulls)
    scope.values[name] = replace(
        column.taken(np.where(nulls, sources[codes], np.arange(len(codes)))), axes=column.axes, column=name
    )
    by_group = scope.evaluate(scope.definitions[statements[0].name].right)
    if not (is_missing := np.bincount(codes, ~nulls) == 0).any():
        return None
    imputed = ImputedColumn(scope, statements, by_group, is_missing)
    scope.values[name] = replace(scope.values[imputed.name].taken(codes), axes=column.axes, column=name)
    return imputed


def is_joint(distribution: Distribution) -> bool:
    return bool(distribution.event_rank or distribution.is_chain)


def with_missing_values(model: Model, columns: Collection[ImputedColumn], read: Collection[str]) -> Model:
    """A column that is not `read`, but only observed, may have nulls in rows that nothing observes."""
    needs = (node for column in columns for node in column.needs)
    used = inputs_of(*(term.pointwise for term in model.priors + model.likelihoods), *needs)
    parameters, unused = list(model.parameters), []
    for column in columns:
        if column.name in read:
            column.check_described()
        elif not column.is_described:
            continue
        if column.node in used:
            parameter, prior, terms = column.as_parameter()
            parameters.append(parameter)
            model.priors.append(prior)
            model.likelihoods += terms
        else:
            missing, validity = column.as_unused()
            parameter = missing.parameter
            unused.append(missing)
            model.likelihoods += [] if validity.pointwise.is_constant else [validity]
        is_sampled = column.node in used and not parameter.is_discrete
        model.reported.append(Quantity(column.name, parameter.axes, column.node, np.full(column.node.size, is_sampled)))
    by_node = {parameter.node: parameter for parameter in parameters}
    order = {
        parameter: [
            by_node[node]
            for node in inputs_of(*parameter.distribution.nodes)
            if node in by_node and not (by_node[node].series and by_node[node].series is parameter.series)
        ]
        for parameter in parameters
    }
    parameters = _each_after_its_needs(order)
    return replace(
        model,
        parameters=parameters,
        unknowns=parameters + [column.parameter for column in unused],
        conditionals=list(unused),
    )


def _each_after_its_needs(needs: dict[Parameter, list[Parameter]]) -> list[Parameter]:
    """Keep the given order as far as that allows."""
    done: dict[Parameter, None] = {}
    while waiting := [needed for needed in needs if needed not in done]:
        for parameter in waiting:
            if all(other in done for other in needs[parameter]):
                done[parameter] = None
        if len(done) + len(waiting) == len(needs):
            message = (
                f"The range of the missing values of `{waiting[-1].name}` depends on those values. Give it known "
                "bounds."
            )
            raise InputError(message, pointer="/model", place=waiting[-1].place)
    return list(done)
