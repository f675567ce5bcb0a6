"""A fitted model's statements, evaluated again on new rows.

Whatever summarised the fitted rows, such as `mean(x)` in a centred predictor, keeps the value that it had in the fit.
A parameter keeps its draws, and gets new ones from its prior for labels that the fit never saw.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bayesd.distributions.base import Distribution
from bayesd.draws import Axis
from bayesd.errors import InputError, listed, located, pointer_to, suggestion
from bayesd.graph import elementwise as ew
from bayesd.graph.budget import charge, metered
from bayesd.graph.layout import broadcast_shapes, select
from bayesd.graph.node import Shape, placeholder
from bayesd.language import syntax
from bayesd.language.data import Table, is_null
from bayesd.language.expressions import Scope
from bayesd.language.indexing import EmptySelection
from bayesd.language.lowering import Lowering
from bayesd.language.parser import parse
from bayesd.language.values import Axes, Value, distinct, places_of, plain
from bayesd.model.model import Model, Parameter
from bayesd.problem import Data, Problem
from bayesd.schema import ResultWarning, WarningCode

_SUMMARIES = {"mean", "sd", "min", "max", "len"}
_REDUCTIONS = {*_SUMMARIES, "sum", "logsumexp"}


class Observation(NamedTuple):
    name: str
    axes: Axes
    distribution: Distribution
    categories: tuple[Any, ...] | None


@dataclass
class NewRows:
    """Graphs of the parameters of `model`, and of the `unseen` ones, which are to be drawn in their order."""

    model: Model
    unseen: list[Parameter] = field(default_factory=list)
    quantities: dict[str, Value] = field(default_factory=dict)
    observations: list[Observation] = field(default_factory=list)
    warnings: list[ResultWarning] = field(default_factory=list)


class _Remembering(Scope):
    def __init__(self, table: Table, names_to_come: Iterable[str] = ()) -> None:
        super().__init__(table, names_to_come)
        self.summaries: dict[syntax.Expression, Value] = {}

    def evaluate(self, expression: syntax.Expression) -> Value:
        value = super().evaluate(expression)
        is_reduction = isinstance(expression, syntax.Call) and expression.function in _REDUCTIONS
        if (is_reduction or not value.shape) and not any(use.name in self.bound for use in expression.names()):
            self.summaries[expression] = value
        return value


class _NotSent(InputError):
    """A statement needs a column that the new rows lack."""


class _OnNewRows(Scope):
    def __init__(self, fitted: Lowering, data: Data) -> None:
        assert isinstance(fitted.scope, _Remembering)
        self.fitted, self.old = fitted, fitted.scope
        given, used = Table(data), {name for names in fitted.outline.uses.values() for name in names}
        known = [name for name in self.old.table.names if name in used]
        # A sheet of new rows often has the outcome's column too, left empty.
        blank = {name for name in given.names if name in known and is_null(given.with_nulls(name)).all()}
        columns = {name: given.exact(name) for name in given.names if name in known and name not in blank}
        if given.names and not columns:
            name = next(iter(given.names))
            hint = suggestion(name, known) or f" It uses {listed(known)}."
            raise InputError(f"The model uses no column `{name}`.{hint}", pointer=pointer_to("data", name))
        shapes = {name: self.old.table.complete(name).shape for name in known}
        observed = {value.shape[0] for name in fitted.observed if (value := self.old.values[name]).shape}
        in_rows = [name for name in columns if shapes[name] and shapes[name][0] in observed]
        # Without a column of rows, the new data are another case of the same shape.
        self.old_count = shapes[in_rows[0]][0] if in_rows else None
        in_rows = [name for name in in_rows if shapes[name][0] == self.old_count]
        lengths = {len(columns[name]) for name in in_rows if columns[name].ndim == len(shapes[name])}
        if len(lengths) > 1:
            raise InputError(f"The new columns {listed(in_rows)} must have one length.", pointer="/data")
        self.count = max(lengths, default=1) if in_rows else None
        for name in in_rows:
            if self.count and columns[name].ndim < len(shapes[name]):  # one value, for every row
                columns[name] = np.repeat(columns[name][None], self.count, axis=0)
        super().__init__(Table(columns), fitted.outline.definitions)
        self.changed = set(columns) - set(in_rows)
        self.failures: dict[str, InputError] = {}

    def evaluate(self, expression: syntax.Expression) -> Value:
        earlier = self.old.summaries.get(expression)
        if earlier and self.old_count not in earlier.shape:
            is_summary = isinstance(expression, syntax.Call) and expression.function in _SUMMARIES
            if is_summary or not any(use.name in self.changed for use in expression.names()):
                return earlier
        return super().evaluate(expression)

    def _is_mask(self, expression: syntax.Expression, index: Value, axes: Axes) -> bool:
        """An index is read as in the fit, whatever the number of new rows and however they write a boolean."""
        if expression not in self.old.masks:
            return False
        if self.count and axes[0].labels is not None and all(axis.labels is None for axis in index.axes):
            raise _NotSent(f"The labels of `{axes[0].name}` cannot be matched with new rows by position.")
        return True

    def _look_up(self, name: str) -> Value:
        if name in self.bound or name in self.values or name in self.table.names:
            return super()._look_up(name)
        if name in self.failures:
            raise self.failures[name]
        if name not in self.old.table.names:
            return super()._look_up(name)
        value = self.old.values[name]
        if value.shape[:1] == (self.old_count,) and self.count != self.old_count:
            raise _NotSent(f"The new rows have no `{name}`. Send it in `data` too.", pointer="/data")
        return value


def for_new_rows(problem: Problem, data: Data) -> NewRows:
    """Columns that are not sent stay as they were, so without `data` the rows are the fitted ones."""
    with metered():
        fitted = Lowering(problem, parse(problem.model), (), _Remembering)
        return _Evaluation(NewRows(fitted.model()), _OnNewRows(fitted, data)).run()


@dataclass
class _Evaluation:
    found: NewRows
    scope: _OnNewRows

    def run(self) -> NewRows:
        scope, outline, found = self.scope, self.scope.fitted.outline, self.found
        unmet: list[tuple[str, InputError]] = []
        for statement in outline.in_order():
            name = statement.name
            if outline.defines(statement) and not scope.changed.isdisjoint(outline.uses[statement]):
                scope.changed.add(name)
            try:
                with located(statement.place):
                    if statement.operator == "=":
                        scope.values[name] = scope.evaluate(statement.right)
                    elif statement.operator == "~" and outline.defines(statement):
                        scope.values[name] = self._parameter(statement)
                    elif statement.operator == "~":
                        found.observations.append(self._observation(statement))
            except (_NotSent, EmptySelection) as error:
                if outline.defines(statement):
                    scope.failures[name] = error
                else:
                    unmet.append((name, error))
        for name, statement in outline.definitions.items():
            value = scope.values.get(name)
            if value and statement.operator == "=" and not (value.is_text or value.node.is_constant or name[0] == "_"):
                found.quantities[name] = value
        if unmet and not found.observations and not any(value.shape for value in found.quantities.values()):
            raise InputError(unmet[0][1].message, pointer="/data")
        for name, lack in unmet:
            if not (isinstance(lack, EmptySelection) and any(each.name == name for each in found.observations)):
                self._warn(WarningCode.NOT_PREDICTED, f"`{name}` is not predicted. {lack.message}")
        if found.model.dropped_rows and not scope.count:
            message = f"Rows are numbered without those dropped for missing values: {found.model.dropped_rows:,}."
            self._warn(WarningCode.DROPPED_ROWS, message)
        return found

    def _warn(self, code: WarningCode, message: str) -> None:
        self.found.warnings.append(ResultWarning(code=code, message=message))

    def _axes_of(self, statement: syntax.Statement, old: Value) -> Axes:
        """The parameter's axes, with the labels that the new rows have."""
        items = statement.left.items if isinstance(statement.left, syntax.Index) else []
        axes = list(old.axes)
        for at, item in enumerate(items):
            if axes[at].labels is not None and any(use.name in self.scope.table.names for use in item.names()):
                labels = distinct(self.scope.evaluate(item).labels("A column of labels"))[0]
                axes[at] = Axis(len(labels), axes[at].name, labels)
        return tuple(axes)

    def _parameter(self, statement: syntax.Statement) -> Value:
        name, old = statement.name, self.scope.old.values[statement.name]
        axes = self._axes_of(statement, old)
        places = [places_of(now.keys, was) for was, now in zip(old.axes, axes, strict=True)]
        new = [label for axis, at in zip(axes, places, strict=True) for label in np.array(axis.keys, object)[at < 0]]
        if axes == old.axes or (not new and self._is_whole(name)):
            return old
        seen = select(old.node, np.ix_(*(at.clip(0) for at in places)))
        if not new:
            return Value(seen, axes)
        shape, examples = tuple(axis.size for axis in axes), listed([str(label) for label in new])
        distribution = self.scope.distribution(statement.right)[0]
        if not distribution.is_proper or any(at.min() < 0 for at in places[len(axes) - distribution.event_rank :]):
            raise InputError(
                f"The fit has no `{name}` for {examples}, and its prior cannot give one. Check the spelling, or give "
                f"`{name}` a prior that groups share, as in `{name}[group] ~ normal(mu, tau)`.",
                pointer="/data",
            )
        charge(shape)
        distribution.check_fits(shape, name)
        self.found.unseen.append(Parameter(name, statement.place, axes, placeholder(shape), distribution))
        message = (
            f"The fit has no `{name}` for {examples}, so it is drawn from its prior. If that is a slip, mend the label."
        )
        self._warn(WarningCode.UNSEEN_LABEL, message)
        is_seen = np.ones(shape, bool)
        for at in np.ix_(*places):
            is_seen &= at >= 0
        return Value(ew.where(is_seen, seen, self.found.unseen[-1].node), axes)

    def _is_whole(self, name: str) -> bool:
        """Whether its elements go together, as shares of categories do."""
        return any(
            each.name == name and each.distribution.event_rank == len(each.axes) for each in self.found.model.parameters
        )

    def _observation(self, statement: syntax.Statement) -> Observation:
        scope = self.scope
        term = next(term for term in self.found.model.likelihoods if term.place == statement.place)
        assert term.value
        distribution, arguments = scope.distribution(_uncensored(statement.right))
        shape, rows = term.value.shape, None
        if isinstance(statement.left, syntax.Index) and not scope.old.masks.isdisjoint(statement.left.items):
            shape, rows = self._picked(statement.name, statement.left)
        elif scope.count and isinstance(statement.left, syntax.Name) and shape[:1] == (scope.old_count,):
            shape = (scope.count, *shape[1:])
        elif scope.count and len(distribution.smallest_shape) == len(shape):
            shape = distribution.smallest_shape
        shape = broadcast_shapes(shape, distribution.smallest_shape) if not scope.count else shape
        charge(shape)
        distribution.check_fits(shape, statement.name)
        if distribution.name == "multinomial":
            distribution = distribution.observing(scope.evaluate(statement.left).node)
        if scope.count and distribution.event_rank == len(shape) == 1:
            message = (
                f"The new `{statement.name}` is drawn as a separate data set. Its correlation with the fitted rows is "
                "not used, so its band may be too wide."
            )
            self._warn(WarningCode.NOT_CONDITIONED, message)
        labels = arguments[0].axes[-1].labels if distribution.name == "categorical" else None
        axes = plain(placeholder(shape)).axes
        return Observation(statement.name, (rows, *axes[1:]) if rows else axes, distribution, labels)

    def _picked(self, name: str, left: syntax.Index) -> tuple[Shape, Axis | None]:
        """The shape of what a condition picks among the new rows, and an axis that is labelled by their numbers."""
        scope, axes = self.scope, self.scope.old.values[name].axes
        if scope.count and axes[0].size == scope.old_count:
            axes = (Axis(scope.count), *axes[1:])
        part = scope.positions_under(left, axes)
        rows = np.unique(part // math.prod(axis.size for axis in axes[1:])).tolist()
        is_by_row = left.items[0] in scope.old.masks and len(rows) == len(part) and axes[0].labels is None
        return part.shape, Axis(len(rows), "row", tuple(rows)) if is_by_row else None


def _uncensored(expression: syntax.Expression) -> syntax.Expression:
    """A new observation is the true value, so it needs no column that says how it would be censored."""
    if isinstance(expression, syntax.Call) and expression.function == "censored":
        return expression.positional[0] if expression.positional else expression.named["D"]
    return expression
