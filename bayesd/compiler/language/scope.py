"""What the language's functions may ask of the evaluation that calls them."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from bayesd.compiler.distributions import Distribution
from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.layout import broadcast_shapes
from bayesd.compiler.graph.node import Node, Shape, constant
from bayesd.compiler.language import syntax
from bayesd.compiler.language.data import LONG_INTEGER, Table
from bayesd.compiler.language.indexing import positions_in, unknown_positions
from bayesd.compiler.language.rows import Alignment, RowRule
from bayesd.compiler.language.trace import Groups, Trace
from bayesd.compiler.language.values import Axes, Value, distinct, merged_axes, positions_in_levels
from bayesd.compiler.model.model import Parameter
from bayesd.compiler.model.starts import draw_trial_values
from bayesd.core.draws import Axis, Label
from bayesd.core.errors import InputError, Place, located
from bayesd.core.schema import WarningCode

_TRIAL_VALUES = 16
_JOINTLY = "describes the rows jointly"


class SeriesEnd(NamedTuple):
    """The last fitted rows of each group, from which new rows continue."""

    value: Value
    groups: Groups
    lengths: np.ndarray  # how many rows each group had in all


class Recurrence(Protocol):
    """The names of a cycle through `prev`, while it is being solved."""

    names: set[str]

    def stand_in(self, scope: Scope, call: Any) -> Value: ...


class Scope(ABC):
    """The names that expressions may use. The last six methods are those in which a prediction differs from a fit."""

    def __init__(self, table: Table, definitions: Mapping[str, syntax.Statement] | None = None) -> None:
        self.table, self.definitions = table, definitions or {}
        self.values: dict[str, Value] = {}
        self.alignment, self.trace = Alignment(), Trace()
        self.warnings: dict[str, WarningCode] = {}  # by message
        self.row_warnings = self.warnings  # those that are about the rows at hand, and not about the model
        self.parameters: list[Parameter] = []
        self.trial_draws = JointDraws(np.random.default_rng(0), _TRIAL_VALUES)
        self.place = Place(1, 1)  # of the expression at hand
        self.bound: dict[str, Value] = {}  # variables of integration
        self.cycle: Recurrence | None = None
        self.restarts = False  # whether new rows begin series of their own
        self.solutions: dict[syntax.Expression, Value] = {}  # of differential equations, by their rates
        self.shared_noise: dict[tuple[str, ...], dict[Shape, Node]] = {}  # of outcomes with correlated residuals
        self._override: Callable[[syntax.Expression], Value | None] | None = None

    @abstractmethod
    def evaluate(self, expression: syntax.Expression) -> Value: ...

    @abstractmethod
    def distribution(self, expression: syntax.Expression, axes: Axes | None = None) -> tuple[Distribution, list[Value]]:
        """Give the distribution and the values of its arguments. `axes` are those of what it describes, if known."""

    @contextmanager
    def overriding(self, override: Callable[[syntax.Expression], Value | None] | None) -> Iterator[None]:
        """Let a function give the values of some expressions, as the rate of an `ode` needs."""
        outer, self._override = self._override, override
        try:
            yield
        finally:
            self._override = outer

    def define(self, statement: syntax.Statement) -> None:
        self.values[statement.name] = replace(self.evaluate(statement.right), column=None)

    def trial_values(self) -> JointDraws:
        """Give plausible values of the parameters declared so far."""
        draw_trial_values(self.parameters, self.trial_draws)
        return self.trial_draws

    def evaluate_with(self, name: str, value: Value, expression: syntax.Expression) -> Value:
        outer, self.bound = self.bound, self.bound | {name: value}
        try:
            return self.evaluate(expression)
        finally:
            self.bound = outer

    def combine(self, axes: Iterable[Axis], rule: RowRule, name: str) -> None:
        """Note that the named function takes the elements along these axes together."""
        self.trace.combined[self.place] = axes = list(axes)
        if rule in (RowRule.ACCUMULATES, RowRule.MIXES):
            self.alignment.note_dependence(axes, self.place, _JOINTLY)
        for axis in axes if rule is RowRule.ACCUMULATES else ():
            self.alignment.steps |= dict.fromkeys(self.trace.label_sources.get(axis.name, ()), self.place)
            forms = {re.sub(r"\d", "0", label) for label in axis.labels or () if isinstance(label, str)}
            if len(forms) > 1 or any("/" in form for form in forms):
                message = (
                    f"`{name}` takes the labels of `{axis.name}` in alphabetical order, from {axis.keys[0]!r} to "
                    f"{axis.keys[-1]!r}. For another order, send them as numbers, or dates as year-month-day."
                )
                self.warnings[message] = WarningCode.LABELS_BY_POSITION

    def note_observed(self, axes: Axes, distribution: Distribution) -> None:
        for axis in axes[:1]:
            self.alignment.observed |= axis.sources
            if distribution.event_rank >= len(axes):
                self.alignment.note_dependence([axis], self.place, _JOINTLY)
                if not distribution.is_location_family:
                    self.alignment.categories |= axis.sources

    def axis_of_size(self, size: Value, role: str) -> Axis:
        """An array that is as long as a column runs over its rows."""
        if (count := size.whole_number(role)) < 1:
            raise InputError(f"{role} must be at least 1.")
        return Axis(count, sources=size.counted.sources if size.counted else frozenset())

    def labels_in(self, column: Value, role: str) -> tuple[tuple[Label, ...], np.ndarray]:
        """Give the labels in their order, and the position of each row among them."""
        cells = column.labels(role)
        if cells.ndim != 1 or not (column.is_text or np.isfinite(column.node.value).all()):
            raise InputError("Labels must come from one column of text or finite numbers.")
        if cells.dtype != object and (abs(cells) >= LONG_INTEGER).any():
            message = (
                f"The labels of `{column.column or 'an array'}` are decimal numbers above 2^53, where rounding merges "
                "ids. Send ids as integers without a point or an exponent, or as text, which a workbook needs."
            )
            self.warnings[message] = WarningCode.ROUNDED_LABELS
        labels, codes = column.coded
        if (levels := self._levels_for(column)) is None:
            return labels, codes
        order = np.argsort(positions_in_levels(labels, levels, column.column or "label"), kind="stable")
        return tuple(labels[at] for at in order), np.argsort(order)[codes]

    def _levels_for(self, column: Value) -> Sequence[Label] | None:
        """Text that is taken from a column, as by `per`, has the order of that column."""
        if column.column or not column.is_text:
            return self.table.levels.get(column.column or "")
        return next((levels for levels in self.table.levels.values() if set(levels) >= set(column.coded[0])), None)

    def levels(self, written: syntax.Expression, count: int | None = None) -> tuple[Label, ...]:
        """Evaluate the argument `levels` of a distribution of `count` categories."""
        with located(written.place):
            value = self.evaluate(written)
            labels, codes = distinct(value.labels("`levels`"))
            if len(value.shape) != 1 or len(labels) < len(codes):
                raise InputError('`levels` must list each label once, in their order, as in ["low", "middle", "high"].')
            if count not in (None, len(labels)):
                raise InputError(
                    f"`levels` has {len(labels)} labels, but the distribution has {count} categories. It needs a share "
                    "or logit for each label, or one cutpoint fewer."
                )
            return tuple(labels[code] for code in codes)

    def elementwise(self, op: Callable[..., Node], *values: Value) -> Value:
        _check_shapes(values)
        node = op(*[value.node for value in values])
        return Value(node, self.axes_of(node.shape, values))

    def axes_of(self, shape: Shape, values: Iterable[Value]) -> Axes:
        values = list(values)
        axes = merged_axes(shape, (value.axes for value in values))
        for axis in axes:
            self.alignment.align([axis])
        if len(axes) == 1 and axes[0].name in self.trace.shuffled_labels:
            for value in values:
                if value.column and value.shape == shape:
                    message = (
                        f"An array labelled by `{axes[0].name}` is in sorted order, but is matched by position with "
                        f"`{value.column}`, whose rows are in another order. Index the array by its column, as in "
                        f"`theta[{axes[0].name}]`."
                    )
                    self.warnings[message] = WarningCode.LABELS_BY_POSITION
        return axes

    def axes_under(self, distribution: Distribution, shape: Shape, values: list[Value]) -> Axes:
        """Give the axes of a value of this distribution. `values` are that value, and then its arguments."""
        if distribution.is_chain or not (
            distribution.parts or distribution.event_rank or _array_arguments(distribution)
        ):
            return self.axes_of(shape, values)
        # The last axis of shares runs over categories, and a matrix describes only the last axis of a vector.
        ranks = {
            node: rank for node, rank in _array_arguments(distribution) if len(node.shape) > distribution.event_rank
        }
        axes = self.axes_of(shape, [value for value in values if value.is_text or value.content not in ranks])
        for value in values:
            if isinstance(value.content, Node) and len(value.shape) > ranks.get(value.content, 2):  # shares by row
                self.alignment.align([*axes[:1], value.axes[0]])
        if distribution.event_rank == len(axes):
            self.alignment.align([*axes, *(axis for value in values for axis in value.axes)])
        return axes

    def learned(self, key: syntax.Expression, learn: Callable[[], Value]) -> Value:
        """Give the state of a transform. It is learned from the fitted rows, and applied to new ones."""
        self.trace.learned[key] = state = self.fitted_state(key) or learn()
        return state

    def rows_of(self, expression: syntax.Expression) -> Axis | None:
        return next(iter(self.evaluate(expression).axes), None)

    def rows_to_reduce(self, value: Value) -> Value:
        """Give the part of a value that a sum or a mean runs over."""
        return value

    def fitted_state(self, key: syntax.Expression) -> Value | None:
        """Give the state of a transform, if the model has been fitted."""
        return None

    def series_end(self, key: syntax.Expression, rows: Axis) -> SeriesEnd | None:
        """Give the end of the fitted series, if these rows continue it."""
        return None

    def fitted_rows_in(self, rows: Axis) -> int:
        """Count the fitted rows that stand before new ones in this axis."""
        return 0

    def is_left_out(self, expression: syntax.Expression) -> bool:
        """Say whether the new rows lack the expression's columns, so that it holds made-up values in them."""
        return False


def variate(distribution: Distribution, value: Value) -> Value:
    """Give the value as the distribution takes it: under labelled categories, labels become positions."""
    if labels := distribution.labels:
        axis = Axis(len(labels), value.column or "levels", labels)
        positions = unknown_positions(axis, value) if value.is_unknown else constant(positions_in(axis, value))
        return Value(positions, value.axes)
    if distribution.is_categorical and (value.is_text or value.levels) and not value.truths:
        raise InputError(
            'Categories that are text need their order, as in `levels=["low", "high"]`, or labelled shares: '
            f"`p[{value.column or 'c'}] ~ dirichlet(1)`."
        )
    return value


def _array_arguments(distribution: Distribution) -> list[tuple[Node, int]]:
    """List the arguments of which one draw needs a vector or a matrix, each with that rank."""
    declared = distribution.arguments.items()
    found = [(getattr(distribution, name), argument.rank) for name, argument in declared if argument.rank]
    if distribution.event_rank == 1 and hasattr(distribution, "mu"):
        found = [*found[1:], *((node, 2) for node in distribution.given_as.values())]
    elif distribution.is_categorical:
        found += [(node, 1) for node in distribution.given_as.values()]
    return found + [pair for part in distribution.parts for pair in _array_arguments(part)]


def _check_shapes(values: Sequence[Value]) -> None:
    try:
        broadcast_shapes(*(value.shape for value in values))
    except InputError as error:
        columns = "".join(f" `{value.column}` has shape {value.shape}." for value in values if value.column)
        product = " For a matrix product, use `@`." if any(len(value.shape) == 2 for value in values) else ""
        raise InputError(error.message + product + columns) from None
