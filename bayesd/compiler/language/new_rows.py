"""A fitted model's statements, evaluated again on new rows.

A parameter keeps its draws. It gets new ones from its prior for labels that the fit never saw, and for every new row
if it has one element a row.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import numpy as np

from bayesd.compiler.distributions.base import Distribution
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.budget import charge, metered
from bayesd.compiler.graph.layout import broadcast_shapes, select
from bayesd.compiler.graph.lookup import take
from bayesd.compiler.graph.node import Node, Shape, constant, discrete_placeholder, inputs_of, placeholder
from bayesd.compiler.language import syntax
from bayesd.compiler.language.conditioning import conditioned
from bayesd.compiler.language.cycles import define_all, series_of, uncensored
from bayesd.compiler.language.imputation import is_discrete_family
from bayesd.compiler.language.indexing import EmptySelection
from bayesd.compiler.language.lowering import Lowering
from bayesd.compiler.language.new_scope import Asked, NewRowScope, Undefined
from bayesd.compiler.language.outline import Outline, Unit
from bayesd.compiler.language.parser import one_expression
from bayesd.compiler.language.values import Axes, NotSent, Value, distinct, places_of
from bayesd.compiler.model.model import Model, Parameter
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError, listed, located
from bayesd.core.schema import ResultWarning, WarningCode


class Observation(NamedTuple):
    name: str
    axes: Axes
    distribution: Distribution
    categories: tuple[Any, ...] | None
    node: Node  # a placeholder for its simulated values
    is_fed_back: bool = False  # if so, it is among the `unseen`


class _Unseen(NamedTuple):
    node: Node  # a placeholder
    axes: Axes
    rows: list[Axis]  # the fitted axes that new rows replace
    places: list[np.ndarray]  # of each axis's elements among the fitted ones, or -1


class GroupEffect(NamedTuple):
    """An unknown of a group that `groups` stands in for."""

    parameter: Parameter
    elements: np.ndarray  # which they are


@dataclass
class NewRows:
    """These are graphs of the parameters of `model`, and of the `unseen` ones, which are to be drawn in their order."""

    model: Model
    scope: NewRowScope
    unseen: list[Parameter] = field(default_factory=list)
    group_effects: list[GroupEffect] = field(default_factory=list)
    quantities: dict[str, Value] = field(default_factory=dict)
    observations: list[Observation] = field(default_factory=list)
    warnings: list[ResultWarning] = field(default_factory=list)

    def evaluate(self, text: str, pointer: str) -> Value:
        """Evaluate an expression over the new rows, in which an observed name is its simulation."""
        scope, names = self.scope, [each.name for each in self.observations]
        scope.is_finished = True
        for each in self.observations:
            if names.count(each.name) > 1:
                scope.failures[each.name] = Undefined(
                    f"`{each.name}` is simulated in parts, so no expression can use it."
                )
            elif each.categories and not isinstance(each.categories[0], str):
                scope.values[each.name] = Value(take(constant(each.categories), each.node), each.axes)
            else:
                scope.values[each.name] = Value(each.node, each.axes, levels=each.categories)
        for name in set(self.model.observed) - set(names):
            scope.failures[name] = Undefined(f"`{name}` is not predicted for these rows. Send the columns it needs.")
        with metered(), one_expression(text, pointer) as expression:
            value = scope.evaluate(scope.outline.functions.expand(expression))
            return Value(value.node, value.axes)


def for_new_rows(fitted: Lowering, asked: Asked) -> NewRows:
    """Columns that are not sent stay as they were."""
    with metered():
        scope = NewRowScope(fitted, asked)
        return _Evaluation(fitted, NewRows(fitted.model, scope), scope).run()


@dataclass
class _Evaluation:
    fitted: Lowering
    found: NewRows
    scope: NewRowScope

    def _fed_back(self) -> list[syntax.Statement]:
        """The observations to simulate row by row, since later rows use them."""
        scope, statements = self.scope, []
        for name in self.fitted.fed_back:
            axes = scope.old.values[name].axes
            if not (scope.count_of(axes[0]) if scope.has_rows and axes else scope.asked.restart):
                continue
            own = [each for each in scope.outline.statements if each.name == name and each.operator == "~"]
            if len(own) > 1 or isinstance(own[0].left, syntax.Subscript):
                message = (
                    f"Later rows use `{name}`, but only some of its rows are observed, so the model does not say how "
                    f"it goes on. Observe it whole, with `where(row({name}) == 0, ...)` for a first row that differs."
                )
                raise InputError(message, pointer="/model", place=own[0].place)
            if name in scope.table.names:
                message = f"`{name}` is simulated row by row, so the values sent are not used. To use them, fit again."
                scope.notices[message] = WarningCode.NOT_CONDITIONED
            statements += own
        return statements

    def run(self) -> NewRows:
        scope, found, fed_back = self.scope, self.found, self._fed_back()
        kept = [each for each, value in scope.old.summaries.items() if not value.shape]
        counted = (x for each in scope.outline.statements for x in each.right.first_arguments(["row"]))
        outline = scope.outline.simulating(fed_back, [*kept, *counted]) if fed_back else scope.outline
        unmet: list[tuple[str, InputError]] = []
        used: list[syntax.Expression] = []
        for unit in outline.units():
            try:
                with located(unit.statements[0].place):
                    self._evaluate(unit, outline)
            except (NotSent, Undefined, EmptySelection) as error:
                scope.failures |= {each.name: error for each in unit.statements if outline.defines(each)}
                unmet += [(each.name, error) for each in unit.by("~") if not scope.outline.defines(each)]
                continue
            used += [uncensored(each.right) for each in unit.by("~") if not scope.outline.defines(each)]
            for each in unit.by("="):
                value = scope.values[each.name]
                if value.is_unknown and not (value.levels or each.name[0] == "_"):
                    used.append(each.right)
                    found.quantities[each.name] = self._at_asked_labels(value)
        found.quantities = {name: found.quantities[name] for name in outline.definitions if name in found.quantities}
        self._check_measurements()
        has_arrays = any(value.shape for value in found.quantities.values())
        for name, lack in unmet:
            if not found.observations and (isinstance(lack, Undefined) or not has_arrays or scope.asked.steps):
                raise InputError(lack.message, pointer="/data")
            if not (isinstance(lack, EmptySelection) and any(each.name == name for each in found.observations)):
                scope.notices[f"`{name}` is not predicted. {lack.message}"] = WarningCode.NOT_PREDICTED
        if borrowed := sorted(scope.borrowed.intersection(outline.reached_from(*used))):
            message = f"The new rows have no {listed(borrowed)}, so the fitted rows' values are used, in their order."
            scope.notices[message] = WarningCode.BORROWED_COLUMN
        found.warnings = [ResultWarning(code=code, message=message) for message, code in scope.notices.items()]
        return found

    def _evaluate(self, unit: Unit, outline: Outline) -> None:
        scope, statement = self.scope, unit.statements[0]
        if not unit.is_cycle and not outline.defines(statement):
            if statement.operator == "~":
                self.found.observations.append(self._observation(statement))
            return
        drawn = {each: own for each in unit.by("~") if (own := self._announce(each))}
        series = None
        if unit.is_cycle and drawn:
            series, laws = series_of(scope, unit, {each.name: (own.node, None) for each, own in drawn.items()})
        else:
            define_all(scope, outline, unit.by("="))
            laws = {each: scope.distribution(uncensored(each.right), own.axes) for each, own in drawn.items()}
        parameters = [self._to_draw(each, own, laws[each][0]) for each, own in drawn.items()]
        for each in parameters:
            each.series = series
        self.found.unseen += parameters

    def _check_measurements(self) -> None:
        """Refuse to ignore a sent column that measures a new row's unknown, on which another outcome depends."""
        by_row = [
            each for each in self.found.unseen if each.axes[0].labels is None and each.name not in self.fitted.observed
        ]
        for parameter in by_row if len(self.found.observations) > 1 else ():
            names = {
                each.name for each in self.found.observations if parameter.node in inputs_of(*each.distribution.nodes)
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

    def _announce(self, statement: syntax.Statement) -> _Unseen | None:
        """Give the name its value, and say what must be drawn for it."""
        scope, name, old = self.scope, statement.name, self.scope.old.values[statement.name]
        fresh = discrete_placeholder if is_discrete_family(statement.right) else placeholder
        if not scope.outline.defines(statement):
            axes = (replace(old.axes[0], size=scope.count_of(old.axes[0]) or old.shape[0]), *old.axes[1:])
            if (old.is_text or old.levels) and not old.truths:
                raise Undefined(f"`{name}` is text, which cannot be simulated row by row. Send it as numbers from 0.")
            scope.values[name] = Value(node := fresh(tuple(axis.size for axis in axes)), axes)
            return _Unseen(node, axes, [], [])
        axes = tuple(self._new_axis(statement, at, fitted) for at, fitted in enumerate(old.axes))
        rows = [fitted for fitted in old.axes if fitted.labels is None and scope.count_of(fitted)]
        scope.check_groups(statement.right)
        if scope.asked.restart and scope.has_rows and not rows and name in self.fitted.latent_series:
            raise Undefined(f"`{name}` runs over labels, each with its fitted value, so it cannot `restart`.")
        if scope.moves(statement.right):
            scope.values[name] = Value(node := fresh(old.shape), old.axes, levels=old.levels)
            return _Unseen(node, old.axes, [], [])
        if axes == old.axes and not rows:
            scope.values[name] = old
            return None
        places = [
            np.full(now.size, -1) if any(was is each for each in rows) else _places(now, was)
            for now, was in zip(axes, old.axes, strict=True)
        ]
        charge(shape := tuple(axis.size for axis in axes))
        seen, is_seen = select(cast("Node", old.content), np.ix_(*(at.clip(0) for at in places))), np.ones(shape, bool)
        for at in np.ix_(*places):
            is_seen &= at >= 0
        scope.values[name] = Value(ew.where(is_seen, seen, node := fresh(shape)), axes, levels=old.levels)
        return None if is_seen.all() else _Unseen(node, axes, rows, places)

    def _to_draw(self, statement: syntax.Statement, unseen: _Unseen, distribution: Distribution) -> Parameter:
        scope, name, (node, axes, rows, places) = self.scope, statement.name, unseen
        parameter = Parameter(name, statement.place, axes, node, distribution)
        if not scope.outline.defines(statement):
            if distribution.needs_observed_total or distribution.labels:
                raise Undefined(f"`{name}` cannot be simulated row by row under this `{distribution.name}`.")
            distribution.check_fits(node.shape, name)
            self.found.observations.append(
                Observation(name, tuple(map(Axis, node.shape)), distribution, None, node, True)
            )
            return parameter
        if not places:
            message = (
                f"The prior of `{name}` follows this column, so it is drawn anew, for units that are like the fitted."
            )
            scope.notices[message] = WarningCode.NOT_CONDITIONED
            return parameter
        old = cast("Node", scope.old.values[name].content)
        new = [(axis, axis.keys[at]) for axis, own in zip(axes, places, strict=True) for at in np.flatnonzero(own < 0)]
        named = [str(label) for axis, label in new if scope.stand_in_labels.get(axis.name) != label]
        subject = f"The fit has no `{name}` for {'new rows' if rows else listed(named) if named else 'a new group'}"
        is_joint = any(at.min() < 0 for at in places[len(axes) - distribution.event_rank :])
        is_joint |= distribution.is_chain and not rows
        if is_joint and (given := conditioned(scope, statement, distribution, axes)):
            parameter.distribution, is_joint, named = given, False, []
            new = []
        added = inputs_of(*(term.pointwise for term in self.fitted.priors if not term.distribution))
        is_tied = old in added or any(not axis.sources.isdisjoint(scope.old.alignment.dependent) for axis in rows)
        if not distribution.is_proper or is_joint or is_tied or (rows and old.is_constant):
            mend = f"Check the spelling, or give it a prior that groups share: `{name}[group] ~ normal(mu, tau)`."
            if rows:
                mend = "Leave out `data` for the fitted rows, or give each row's element a prior of its own."
            raise Undefined(f"{subject}, and its prior cannot give one. {mend}")
        distribution.check_fits(node.shape, name)
        if named and not rows and name not in self.fitted.latent_series:
            message = f"{subject}, so it is drawn from its prior. If that is a slip, mend the label."
            scope.notices[message] = WarningCode.UNSEEN_LABEL
        if len(named) < len(new):
            stands_in = np.zeros(node.shape, bool)
            for at, axis in enumerate(axes):
                is_own = np.array([scope.stand_in_labels.get(axis.name) == key for key in axis.keys])
                stands_in |= is_own.reshape(-1, *[1] * (len(axes) - 1 - at))
            self.found.group_effects.append(GroupEffect(parameter, stands_in))
        return parameter

    def _observation(self, statement: syntax.Statement) -> Observation:
        scope, whole = self.scope, self.scope.old.values[statement.name].axes
        term = next(term for term in self.found.model.observations if term.place == statement.place)
        shape, rows, count = term.shape, None, scope.count_of(whole[0]) if whole else None
        new_axes = (replace(whole[0], size=count), *whole[1:]) if count else whole
        distribution = scope.distribution(uncensored(statement.right), new_axes)[0]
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
        if count and (given := conditioned(scope, statement, distribution, new_axes)):
            distribution = given
        elif count and distribution.event_rank == len(shape) == 1:
            message = (
                f"The new `{statement.name}` is drawn as a separate data set. Its correlation with the fitted rows is "
                "not used, so its band may be too wide."
            )
            scope.notices[message] = WarningCode.NOT_CONDITIONED
        axes = tuple(map(Axis, shape))
        return Observation(
            statement.name, (rows, *axes[1:]) if rows else axes, distribution, distribution.labels, placeholder(shape)
        )

    def _picked(self, left: syntax.Subscript, axes: Axes) -> tuple[Shape, Axis | None]:
        """The shape of what a condition picks among the new rows, and an axis that is labelled by their numbers."""
        part = self.scope.positions_under(left, axes)
        rows = np.unique(part // math.prod(axis.size for axis in axes[1:])).tolist()
        is_by_row = left.items[0] in self.scope.old.masks and len(rows) == len(part) and axes[0].labels is None
        return part.shape, Axis(len(rows), "row", tuple(rows)) if is_by_row else None


def _places(wanted: Axis, among: Axis) -> np.ndarray:
    return np.arange(wanted.size) if wanted == among else places_of(wanted.keys, among)
