"""The elements of unknowns that a prediction draws from their priors: those of new labels, and of new rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bayesd.compiler.distributions import Distribution
from bayesd.compiler.distributions.gaussian_process import Conditioned
from bayesd.compiler.distributions.multivariate import MultiNormal
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.budget import charge
from bayesd.compiler.graph.layout import select
from bayesd.compiler.graph.lookup import take
from bayesd.compiler.graph.node import Node, constant, discrete_placeholder, placeholder
from bayesd.compiler.language.imputation import is_discrete_family
from bayesd.compiler.language.syntax import Statement
from bayesd.compiler.language.values import Axes, NotSent, Value, places_of
from bayesd.core.draws import Axis, Label
from bayesd.core.errors import InputError, listed
from bayesd.core.limits import LIMITS
from bayesd.core.schema import WarningCode
from bayesd.fitted.scope import PredictionScope, Undefined
from bayesd.fitted.spec import VariableSpec


def decoded(codes: Node, axes: Axes, variable: VariableSpec) -> Value:
    """Give what a distribution draws as the model's expressions see it: a position among categories is its label."""
    labels = variable.labels or variable.levels
    if labels and not isinstance(labels[0], str):
        return Value(take(constant(labels), codes), axes)
    return Value(codes, axes, levels=labels, is_condition=variable.levels is not None)


def conditioned(name: str, joint: Distribution, fitted: Node, new: np.ndarray) -> Distribution:
    """Give the elements `new` of a Gaussian process, given its first elements."""
    assert isinstance(joint, MultiNormal)
    if joint.cov.shape[0] > LIMITS.max_gp_rows:
        raise InputError(
            f"`{name}` would have {joint.cov.shape[0]:,} fitted and new rows; the limit max_gp_rows is "
            f"{LIMITS.max_gp_rows:,}. Predict fewer rows at a time."
        )
    return Conditioned.of(joint, np.arange(fitted.size), fitted, new) if fitted.size else joint


def _axis_in_prediction(scope: PredictionScope, statement: Statement, at: int, fitted: Axis) -> Axis:
    model, rows = scope.model, scope.rows
    dimension = model.dimension_of(fitted)
    if fitted.labels is None:
        if dimension and not rows.are_fitted and fitted.size != model.spec.dimensions[dimension].size:
            raise Undefined(f"`{statement.name}` runs over a part of the fitted rows, so it has no value for new ones.")
        is_whole = dimension and fitted.size == model.spec.dimensions[dimension].size
        return replace(fitted, size=rows.layout(dimension).size) if dimension and is_whole else fitted
    item = statement.index[at] if statement.index else None
    layout = rows.layouts.get(dimension or "")
    is_by_position = layout is not None and layout.new > 0
    if item is None and not is_by_position:  # the labels came from its prior's arguments
        grown = (
            axis for axis in scope.fitted_sizes if axis.name == fitted.name and axis.keys[: fitted.size] == fitted.keys
        )
        return next((replace(fitted, size=axis.size, labels=axis.labels) for axis in grown), fitted)
    try:
        labels = scope.evaluate(item) if item and scope.is_sent(item) else None
    except NotSent:  # they are categories, of which some are to be predicted
        labels = None
    if not (layout and is_by_position):
        return scope.grown(fitted, labels) if labels and not labels.is_unknown else fitted
    if not labels or not np.array_equal(labels.coded[1], np.arange(layout.size)):
        raise Undefined(
            f"The model matches `{statement.name}` with the rows by position, not by label. Send `{fitted.name}` "
            f"with one row a label in sorted order, or fit again with `{statement.name}[{fitted.name}]`."
        )
    return replace(fitted, size=layout.size, labels=labels.coded[0])


def _fitted_places(scope: PredictionScope, axis: Axis, fitted: Axis) -> np.ndarray:
    if layout := scope.layout_of(axis):
        return np.where((places := np.arange(axis.size)) < layout.fitted, places, -1)
    if axis.labels is None or axis.keys[: fitted.size] == fitted.keys:
        return np.where((places := np.arange(axis.size)) < fitted.size, places, -1)
    return places_of(axis.keys, fitted)


@dataclass
class NewEffects:
    """`node` is a placeholder for the whole unknown, or for its `rows` alone."""

    statement: Statement
    axes: Axes
    node: Node
    places: list[np.ndarray]  # of each axis's elements among the fitted ones, or -1
    rows: np.ndarray | None = None
    is_redrawn: bool = False  # its prior follows a column that is set, so its fitted draws no longer hold

    @classmethod
    def announce(
        cls, scope: PredictionScope, statement: Statement, *, is_redrawn: bool, is_whole: bool
    ) -> NewEffects | None:
        """Give the unknown its value in the scope. Give None if it has no new element."""
        name, variable = statement.name, scope.model.spec.variables[statement.name]
        fitted = scope.model.values.get(name)
        axes = tuple(_axis_in_prediction(scope, statement, at, axis) for at, axis in enumerate(variable.axes))
        if fitted and not is_redrawn and all(now is was for now, was in zip(axes, variable.axes, strict=True)):
            scope.values[name] = fitted
            return None
        places = [_fitted_places(scope, now, was) for now, was in zip(axes, variable.axes, strict=True)]
        if variable.is_gaussian_process and axes[0].labels is None:
            is_redrawn = False  # the rows that are set follow the fitted ones, and are conditioned on those
        charge(shape := tuple(axis.size for axis in axes))
        is_seen = np.full(shape, not is_redrawn)
        for at in np.ix_(*places):
            is_seen &= at >= 0
        fresh, rows = discrete_placeholder if is_discrete_family(statement.right) else placeholder, None
        if is_seen.any() and not (is_whole or is_seen.all()) and all(at.min() >= 0 for at in places[1:]):
            rows = np.flatnonzero(places[0] < 0)
        node = fresh(shape if rows is None else (len(rows), *shape[1:]))
        value = decoded(node if rows is None else select(node, (np.cumsum(places[0] < 0) - 1).clip(0)), axes, variable)
        if is_seen.any():
            assert fitted and isinstance(fitted.content, Node) and isinstance(value.content, Node)
            seen = select(fitted.content, np.ix_(*(at.clip(0) for at in places)))
            value = replace(value, content=ew.where(is_seen, seen, value.content))
        scope.values[name] = value
        return None if is_seen.all() else cls(statement, axes, node, places, rows, is_redrawn)

    @property
    def labels(self) -> tuple[Label, ...] | None:
        """Those along the first axis of `node`. Empty if a later axis has new labels."""
        if any(axis.labels and places.min() < 0 for axis, places in zip(self.axes[1:], self.places[1:], strict=True)):
            return ()
        labels = self.axes[0].labels if self.axes else None
        return labels if labels is None or self.rows is None else tuple(labels[row] for row in self.rows)

    def spans_rows(self, scope: PredictionScope) -> bool:
        is_by_row = any(map(scope.layout_of, self.axes))
        return not is_by_row or scope.model.spec.variables[self.statement.name].is_gaussian_process

    def stands_in(self, scope: PredictionScope) -> np.ndarray:
        """Say which elements of `node` belong to a group that `groups` stands in for."""
        found = np.zeros([axis.size for axis in self.axes], bool)
        for at, axis in enumerate(self.axes):
            if axis.name in scope.rows.new_labels:
                np.moveaxis(found, at, 0)[places_of(scope.rows.new_labels[axis.name], axis)] = True
        return found if self.rows is None else found[self.rows]

    def distribution(self, scope: PredictionScope, prior: Distribution) -> Distribution:
        """Give that of `node`, from the prior of the whole unknown. Refuse where that does not say what it is."""
        name, variable = self.statement.name, scope.model.spec.variables[self.statement.name]
        shape, is_by_row = tuple(axis.size for axis in self.axes), any(map(scope.layout_of, self.axes))
        new = [
            (axis.name or "", axis.keys[at])
            for axis, places in zip(self.axes, self.places, strict=True)
            if axis.labels
            for at in np.flatnonzero(places < 0)
        ]
        named = [str(label) for column, label in new if label not in scope.rows.new_labels.get(column, ())]
        lacking = "new rows" if is_by_row else listed(named) or "a new group"
        subject = f"The fit has no `{name}` for {lacking}"
        extends_a_vector = any(at.min() < 0 for at in self.places[len(shape) - prior.event_rank :])
        is_joint = extends_a_vector or (prior.is_chain and not is_by_row)
        has_kernel = variable.is_gaussian_process and isinstance(prior, MultiNormal) and prior.cov.shape[:1] == shape
        is_process = is_joint and has_kernel
        if not prior.is_proper or (is_joint and not is_process) or variable.is_tied:
            fix = f"Check the spelling, or give it a prior that groups share: `{name}[group] ~ normal(mu, tau)`."
            if is_by_row or self.is_redrawn:
                fix = "Leave out `data` and `set` for the fitted rows, or give each row's element a prior of its own."
            raise Undefined(f"{subject}, and its prior cannot give one. {fix}")
        prior.check_fits(shape, name)
        if len(named) < len(new) and not variable.has_shared_prior and not is_process:
            raise InputError(
                f"The fit has learnt nothing about `{name}` for groups in general, as its prior is fixed. Send the "
                f"group's column, or fit again with a prior that groups share: `{name}[group] ~ normal(mu, tau)`.",
                pointer="/groups",
            )
        if self.is_redrawn:
            message = (
                f"The prior of `{name}` follows a column that is set, so it is drawn anew, for units that are like "
                "the fitted ones."
            )
            scope.row_warnings[message] = WarningCode.NOT_CONDITIONED
        elif named and not (is_process or variable.is_series):
            message = f"{subject}, so it is drawn from its prior. Check the label's spelling."
            scope.row_warnings[message] = WarningCode.UNSEEN_LABEL
        if self.rows is None:
            return prior
        if is_process:
            return conditioned(name, prior, scope.model.values[name].node, self.rows)
        return prior.at_rows(self.rows, shape)
