"""A fitted model's statements, evaluated again on new rows.

A parameter keeps its draws. It gets new ones from its prior for labels that the fit never saw, and for every new row
if it has one element a row.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from bayesd.compiler.distributions import FAMILIES
from bayesd.compiler.distributions.base import Distribution
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.budget import charge, metered
from bayesd.compiler.graph.layout import broadcast_shapes, select
from bayesd.compiler.graph.node import Shape, inputs_of, placeholder
from bayesd.compiler.language import syntax
from bayesd.compiler.language.indexing import EmptySelection
from bayesd.compiler.language.lowering import Lowering
from bayesd.compiler.language.new_scope import NewRowScope, NotSent, Undefined
from bayesd.compiler.language.values import Axes, Value, distinct, places_of
from bayesd.compiler.model.model import Model, Parameter
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError, listed, located
from bayesd.core.problem import Data
from bayesd.core.schema import ResultWarning, WarningCode


class Observation(NamedTuple):
    name: str
    axes: Axes
    distribution: Distribution
    categories: tuple[Any, ...] | None


@dataclass
class NewRows:
    """These are graphs of the parameters of `model`, and of the `unseen` ones, which are to be drawn in their order."""

    model: Model
    unseen: list[Parameter] = field(default_factory=list)
    quantities: dict[str, Value] = field(default_factory=dict)
    observations: list[Observation] = field(default_factory=list)
    warnings: list[ResultWarning] = field(default_factory=list)


def for_new_rows(fitted: Lowering, data: Data) -> NewRows:
    """Columns that are not sent stay as they were, so without `data` the rows are the fitted ones."""
    with metered():
        return _Evaluation(NewRows(fitted.model), NewRowScope(fitted, data)).run()


@dataclass
class _Evaluation:
    found: NewRows
    scope: NewRowScope

    def run(self) -> NewRows:
        scope, outline, found = self.scope, self.scope.outline, self.found
        unmet: list[tuple[str, InputError]] = []
        used: list[syntax.Expression] = []
        for statement in outline.toposort():
            name = statement.name
            try:
                with located(statement.place):
                    if statement.operator == "=":
                        value = scope.values[name] = replace(scope.evaluate(statement.right), column=None)
                        if not (value.is_text or value.node.is_constant or name[0] == "_"):
                            used.append(statement.right)
                            found.quantities[name] = self._at_asked_labels(value)
                    elif outline.defines(statement):
                        scope.values[name] = self._parameter(statement)
                    elif statement.operator == "~":
                        found.observations.append(self._observation(statement))
                        used.append(_uncensored(statement.right))
            except (NotSent, Undefined, EmptySelection) as error:
                if outline.defines(statement):
                    scope.failures[name] = error
                else:
                    unmet.append((name, error))
        found.quantities = {name: found.quantities[name] for name in outline.definitions if name in found.quantities}
        self._check_measurements()
        has_arrays = any(value.shape for value in found.quantities.values())
        for name, lack in unmet:
            if not found.observations and (isinstance(lack, Undefined) or not has_arrays):
                raise InputError(lack.message, pointer="/data")
            if not (isinstance(lack, EmptySelection) and any(each.name == name for each in found.observations)):
                scope.notices[f"`{name}` is not predicted. {lack.message}"] = WarningCode.NOT_PREDICTED
        if borrowed := sorted(scope.borrowed.intersection(outline.reached_from(*used))):
            message = f"The new rows have no {listed(borrowed)}, so the fitted rows' values are used, in their order."
            scope.notices[message] = WarningCode.BORROWED_COLUMN
        found.warnings = [ResultWarning(code=code, message=message) for message, code in scope.notices.items()]
        return found

    def _check_measurements(self) -> None:
        """Refuse to ignore a sent column that measures a new row's unknown, on which another outcome depends."""
        by_row = [each for each in self.found.unseen if each.axes[0].labels is None]
        for parameter in by_row if len(self.found.observations) > 1 else ():
            names = {
                name for name, _, family, _ in self.found.observations if parameter.node in inputs_of(*family.nodes)
            }
            if len(names) > 1 and (sent := sorted(names.intersection(self.scope.table.names))):
                raise InputError(
                    f"{listed(sent)} measures `{parameter.name}`, which a prediction draws from its prior, so it "
                    f"would be ignored. Use `query` with a known value in place of `{parameter.name}`.",
                    pointer="/data",
                )

    def _at_asked_labels(self, value: Value) -> Value:
        asked = [self.scope.asked_labels.get(axis) for axis in value.axes]
        axes = tuple(Axis(len(own), old.name, own) if own else old for old, own in zip(value.axes, asked, strict=True))
        return Value(select(value.node, np.ix_(*map(_places, axes, value.axes))), axes) if any(asked) else value

    def _new_axis(self, statement: syntax.Statement, at: int, fitted: Axis) -> Axis:
        scope, count = self.scope, self.scope.count_of(fitted)
        if fitted.labels is None:
            return replace(fitted, size=count) if count else fitted
        item = statement.left.items[at] if isinstance(statement.left, syntax.Subscript) else None
        if item is None and not count:  # the labels came from its prior's arguments
            grown = (axis for axis in scope.asked_labels if axis.keys[: fitted.size] == fitted.keys)
            return next((replace(fitted, size=a.size, labels=a.labels) for a in grown if a.name == fitted.name), fitted)
        is_sent = item is not None and scope.is_sent(item)
        labels, codes = distinct(scope.evaluate(item).labels("A column of labels") if item and is_sent else np.empty(0))
        if not count:
            return scope.grown(fitted, labels) if is_sent else fitted
        if not np.array_equal(codes, np.arange(count)):
            raise Undefined(
                f"The model matches `{statement.name}` with the rows by position, not by label. Send `{fitted.name}` "
                f"with one row a label in sorted order, or fit again with `{statement.name}[{fitted.name}]`."
            )
        return replace(fitted, size=count, labels=labels)

    def _parameter(self, statement: syntax.Statement) -> Value:
        scope, name, old = self.scope, statement.name, self.scope.old.values[statement.name]
        axes = tuple(self._new_axis(statement, at, fitted) for at, fitted in enumerate(old.axes))
        rows = [fitted for fitted in old.axes if fitted.labels is None and scope.count_of(fitted)]
        scope.check_groups(statement.right)
        if axes == old.axes and not rows:
            return old
        places = [
            np.full(now.size, -1) if any(was is each for each in rows) else _places(now, was)
            for now, was in zip(axes, old.axes, strict=True)
        ]
        seen = select(old.node, np.ix_(*(at.clip(0) for at in places)))
        new = [str(axis.keys[at]) for axis, own in zip(axes, places, strict=True) for at in np.flatnonzero(own < 0)]
        if not new:
            return Value(seen, axes)
        subject = f"The fit has no `{name}` for {'new rows' if rows else listed(new)}"
        distribution, shape = scope.distribution(statement.right)[0], tuple(axis.size for axis in axes)
        is_joint = any(at.min() < 0 for at in places[len(axes) - distribution.event_rank :])
        added = inputs_of(*(term.pointwise for term in self.found.model.priors if not term.distribution))
        is_tied = old.node in added or any(not axis.sources.isdisjoint(scope.old.alignment.dependent) for axis in rows)
        if not distribution.is_proper or is_joint or is_tied or (rows and old.node.is_constant):
            mend = f"Check the spelling, or give it a prior that groups share: `{name}[group] ~ normal(mu, tau)`."
            if rows:
                mend = "Leave out `data` for the fitted rows, or give each row's element a prior of its own."
            raise Undefined(f"{subject}, and its prior cannot give one. {mend}")
        charge(shape)
        distribution.check_fits(shape, name)
        self.found.unseen.append(Parameter(name, statement.place, axes, placeholder(shape), distribution))
        if not rows:
            message = f"{subject}, so it is drawn from its prior. If that is a slip, mend the label."
            scope.notices[message] = WarningCode.UNSEEN_LABEL
        is_seen = np.ones(shape, bool)
        for at in np.ix_(*places):
            is_seen &= at >= 0
        return Value(ew.where(is_seen, seen, self.found.unseen[-1].node), axes)

    def _observation(self, statement: syntax.Statement) -> Observation:
        scope, whole = self.scope, self.scope.old.values[statement.name].axes
        term = next(term for term in self.found.model.likelihoods if term.place == statement.place)
        assert term.value
        distribution, arguments = scope.distribution(_uncensored(statement.right))
        shape, rows, count = term.value.shape, None, scope.count_of(whole[0]) if whole else None
        if isinstance(statement.left, syntax.Subscript) and not scope.old.masks.isdisjoint(statement.left.items):
            shape, rows = self._picked(statement.left, (Axis(count), *whole[1:]) if count else whole)
        elif count and isinstance(statement.left, syntax.Name):
            shape = (count, *shape[1:])
        elif count and len(distribution.smallest_shape) == len(shape):
            shape = distribution.smallest_shape
        shape = shape if count else broadcast_shapes(shape, distribution.smallest_shape)
        charge(shape)
        distribution.check_fits(shape, statement.name)
        if distribution.needs_observed_total:
            distribution = distribution.observing(scope.evaluate(statement.left).node)
        if count and distribution.event_rank == len(shape) == 1:
            message = (
                f"The new `{statement.name}` is drawn as a separate data set. Its correlation with the fitted rows is "
                "not used, so its band may be too wide."
            )
            scope.notices[message] = WarningCode.NOT_CONDITIONED
        labels = arguments[0].axes[-1].labels if distribution.is_categorical else None
        axes = tuple(map(Axis, shape))
        return Observation(statement.name, (rows, *axes[1:]) if rows else axes, distribution, labels)

    def _picked(self, left: syntax.Subscript, axes: Axes) -> tuple[Shape, Axis | None]:
        """The shape of what a condition picks among the new rows, and an axis that is labelled by their numbers."""
        part = self.scope.positions_under(left, axes)
        rows = np.unique(part // math.prod(axis.size for axis in axes[1:])).tolist()
        is_by_row = left.items[0] in self.scope.old.masks and len(rows) == len(part) and axes[0].labels is None
        return part.shape, Axis(len(rows), "row", tuple(rows)) if is_by_row else None


def _places(wanted: Axis, among: Axis) -> np.ndarray:
    return np.arange(wanted.size) if wanted == among else places_of(wanted.keys, among)


def _uncensored(expression: syntax.Expression) -> syntax.Expression:
    """A new observation is the true value, so it needs no column that says how it would be censored."""
    if isinstance(expression, syntax.Call) and FAMILIES[expression.function].is_censored:
        return expression.positional[0] if expression.positional else expression.named["D"]
    return expression
