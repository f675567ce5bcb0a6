"""Evaluates syntax to graph."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from bayesd.compiler.distributions import FAMILIES, Distribution
from bayesd.compiler.distributions.base import Drawing
from bayesd.compiler.distributions.categories import Categorical
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.budget import charge
from bayesd.compiler.graph.kernels import matmul
from bayesd.compiler.graph.layout import broadcast_shapes, concatenate, positions_of, reshape
from bayesd.compiler.graph.lookup import take
from bayesd.compiler.graph.node import Node, Shape, constant
from bayesd.compiler.language import (
    calculus,  # noqa: F401 (they register functions)
    matrix_functions,  # noqa: F401 (they register functions)
    splines,  # noqa: F401
    syntax,
)
from bayesd.compiler.language.data import LONG_INTEGER, Table, with_integers
from bayesd.compiler.language.dates import as_days, date_columns, moments_of
from bayesd.compiler.language.earlier_rows import Earlier, OpenCycle
from bayesd.compiler.language.equations import System
from bayesd.compiler.language.functions import FUNCTIONS
from bayesd.compiler.language.indexing import (
    EmptySelection,
    Item,
    Mask,
    indexed,
    is_pair,
    positions_in,
    unknown_positions,
)
from bayesd.compiler.language.rows import Alignment, RowRule, Sources
from bayesd.compiler.language.structures import STRUCTURES
from bayesd.compiler.language.values import Axes, Value, distinct, merged_axes, places_of, plain, positions_in_levels
from bayesd.compiler.model.integrals import Approximation
from bayesd.compiler.model.model import Parameter
from bayesd.compiler.model.starts import draw_trial_values
from bayesd.core.draws import Axis, Label
from bayesd.core.errors import InputError, Place, located, suggestion
from bayesd.core.schema import WarningCode

_TRIAL_VALUES = 16
_JOINTLY = "describes the rows jointly"
CONSTANTS = {"pi": math.pi, "inf": math.inf}
_OPERATORS: dict[str, Callable[[Node, Node], Node]] = {
    "+": ew.add,
    "-": ew.subtract,
    "*": ew.multiply,
    "/": ew.divide,
    "^": ew.power,
    "**": ew.power,
    "<": ew.less,
    "<=": ew.less_equal,
    ">": lambda a, b: a > b,
    ">=": lambda a, b: a >= b,
    "==": ew.equal,
    "!=": ew.not_equal,
    "and": ew.both,
    "or": ew.either,
}
# What can be done to long integers without rounding them.
_EXACT: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
INTEGER = re.compile(r"0|-?[1-9][0-9]{0,299}")
_UNARY: dict[str, Callable[[Node], Node]] = {"-": ew.negative, "+": lambda x: x, "not": lambda x: ew.equal(x, 0)}
_WRITTEN_AS = {
    "dot": " Write `a @ b`.",
    "pow": " Write `a ^ b`.",
    "square": " Write `a ^ 2`.",
    "bernoulli_logit": " Write bernoulli(logit=...).",
    "binomial_logit": " Write binomial(n, logit=...).",
    "poisson_log": " Write poisson(log_rate=...).",
}


def rule_of(expression: syntax.Expression) -> RowRule:
    function = FUNCTIONS.get(expression.function) if isinstance(expression, syntax.Call) else None
    return function.rule if function else RowRule.EACH


class Scope:
    """The names that expressions may use, and what evaluating them has shown."""

    def __init__(self, table: Table, definitions: Mapping[str, syntax.Statement] | None = None) -> None:
        self.table = table
        self.values: dict[str, Value] = {}
        self.definitions = definitions or {}
        # Label columns with one row a label, out of sorted order: matching their arrays by position is a trap.
        self.shuffled_labels: set[str] = set()
        self.label_sources: dict[str | None, Sources] = {}  # the columns that each labelled axis came from
        self.summed: dict[Place, list[Axis]] = {}  # the axes that the expression at each place takes together
        self.warnings: dict[str, WarningCode] = {}  # by message
        self.masks: set[syntax.Expression] = set()  # the indices that pick rows
        self.parameters: list[Parameter] = []
        self.approximations: list[Approximation] = []
        self.bound: dict[str, Value] = {}  # variables of integration
        self.drawing = Drawing(np.random.default_rng(0), _TRIAL_VALUES)
        self.alignment = Alignment()
        self.summaries: dict[syntax.Expression, Value] = {}  # single numbers, and what takes many rows together
        self.place = Place(1, 1)  # of the expression at hand
        self.notices = self.warnings  # those that are about the rows at hand, and not about the model
        self.cycle: OpenCycle | None = None
        self.earlier: dict[syntax.Expression, Earlier] = {}  # by `x` of `prev` and `row`, and by `t` of `ode`
        self.held: dict[syntax.Expression, Value] = {}  # the parts of each `ode` that do not change between rows
        self.solutions: dict[syntax.Expression, Value] = {}  # by their rates
        self.ranges: dict[syntax.Expression, tuple[float, float]] = {}  # by `x` of `bspline`
        self.objections: list[InputError] = []
        self._system: System | None = None

    @cached_property
    def dates(self) -> dict[str, np.ndarray]:
        return date_columns(self.table)

    def continued(self, rows: Axis) -> Scope | None:
        """Give the scope of the fitted rows, if these rows go on from them."""
        return None

    def object_to_rows(self, error: InputError) -> None:
        """Note a reason not to fit these rows. A job that has been fitted to them all the same must still open."""
        self.objections.append(error)

    def fitted_range(self, x: syntax.Expression) -> tuple[float, float] | None:
        return None

    def is_left_out(self, expression: syntax.Expression, rows: Axis) -> bool:
        """Say whether these are new rows that lack the expression's columns."""
        return False

    def rows_of(self, expression: syntax.Expression) -> Axis | None:
        return next(iter(self.evaluate(expression).axes), None)

    @contextmanager
    def within(self, system: System | None) -> Iterator[None]:
        outer, self._system = self._system, system
        try:
            yield
        finally:
            self._system = outer

    def define(self, statement: syntax.Statement) -> None:
        self.values[statement.name] = replace(self.evaluate(statement.right), column=None)

    def trial_values(self) -> Drawing:
        """Plausible values of the parameters declared so far."""
        draw_trial_values(self.parameters, self.drawing)
        return self.drawing

    def evaluate_with(self, name: str, value: Value, expression: syntax.Expression) -> Value:
        outer, self.bound = self.bound, self.bound | {name: value}
        try:
            return self.evaluate(expression)
        finally:
            self.bound = outer

    def evaluate(self, expression: syntax.Expression) -> Value:
        if self._system and (value := self._system.value_of(expression)):
            return value
        outer, self.place = self.place, expression.place
        with located(expression.place):
            value = self._evaluate(expression)
        self.place, value = outer, replace(value, is_condition=True) if syntax.is_condition(expression) else value
        for axis in value.axes:
            self.alignment.align([axis])
        is_summary = not value.shape or rule_of(expression) in (RowRule.SUMMARISES, RowRule.SUMS, RowRule.GROUPS)
        if (
            is_summary
            and not self._system
            and not (self.bound and any(use.name in self.bound for use in expression.names()))
        ):
            self.summaries[expression] = value
        return value

    def combine(self, axes: Iterable[Axis], rule: RowRule, name: str) -> None:
        """Note that the named function takes the elements along these axes together."""
        self.summed[self.place] = axes = list(axes)
        if rule in (RowRule.ACCUMULATES, RowRule.MIXES):
            self.alignment.note_dependence(axes, self.place, _JOINTLY)
        for axis in axes if rule is RowRule.ACCUMULATES else ():
            self.alignment.steps |= dict.fromkeys(self.label_sources.get(axis.name, ()), self.place)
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

    def _evaluate(self, expression: syntax.Expression) -> Value:
        match expression:
            case syntax.Name(name=name):
                return self._look_up(name)
            case syntax.Number(value=number):
                return plain(np.array(number, dtype=object)) if number >= LONG_INTEGER else Value(constant(number), ())
            case syntax.Text(value=text):
                return Value(np.array(text, dtype=object), ())
            case syntax.Unary(operator=operator, operand=operand):
                value = self.evaluate(operand)
                if value.exact is not None and operator != "not":
                    return self._binary(operator, Value(constant(0), ()), value)
                return self.elementwise(_UNARY[operator], value)
            case syntax.OperatorChain():
                return self._chain(expression)
            case syntax.Array(items=items):
                return _stacked([self.evaluate(item) for item in items])
            case syntax.Subscript(base=base, items=items):
                return self.indexed(self.evaluate(base), items)
        assert isinstance(expression, syntax.Call)
        name = expression.function
        if name in FUNCTIONS:
            return FUNCTIONS[name].call(self, expression)
        if name in FAMILIES:
            raise InputError(f"`{name}` is a distribution, not a value. Put it after `~`, or inside `log_density`.")
        raise InputError(f"There is no function `{name}`.{_WRITTEN_AS.get(name) or suggestion(name, FUNCTIONS)}")

    def _look_up(self, name: str) -> Value:
        if name in self.bound:
            return self.bound[name]
        if name not in self.values:
            if name in self.table.names:
                column = plain(self.table.exact(name), name)
                axes = (*(Axis(size, sources=frozenset([name])) for size in column.shape[:1]), *column.axes[1:])
                is_condition = self.table.is_boolean(name) or column.truths is not None
                self.values[name] = replace(column, axes=axes, is_condition=is_condition)
            elif name in CONSTANTS:
                return Value(constant(CONSTANTS[name]), ())
            elif name in self.definitions:
                raise InputError(f"`{name}` is needed whole here, before its own cycle is solved. Use it row by row.")
            else:
                hint = suggestion(name, [*self.table.names, *self.values, *self.definitions])
                raise InputError(
                    f"`{name}` is not in the data and the model does not define it.{hint or ' Add it to one of them.'}"
                )
        return self.values[name]

    def indexed(self, base: Value, expressions: list[syntax.Expression]) -> Value:
        items: list[Item] = []
        axes, noticed = base.axes, len(self.warnings)
        for expression in expressions:
            if isinstance(expression, syntax.NewAxis):
                items.append(None)
                continue
            if isinstance(expression, syntax.Slice):
                bounds = [bound and self.evaluate(bound).whole_number("A slice bound") for bound in expression.bounds]
                items.append(slice(*bounds))
            else:
                index = self.evaluate(expression)
                is_mask = axes and self._is_mask(expression, index, axes if len(expressions) == 1 else axes[:1])
                items.append(Mask(index) if is_mask else index)
            if not isinstance(items[-1], Mask) and items[-1] != slice(None) and axes and axes[0].labels is None:
                self.alignment.note_dependence(axes[:1], self.place, "picks rows by position")
            axes = axes[1:]
        try:
            return indexed(base, items)
        except EmptySelection as error:
            error.message = " ".join([error.message, *list(self.warnings)[noticed:]])  # such as a misspelt label
            raise

    def positions_under(self, index: syntax.Subscript, axes: Axes) -> np.ndarray:
        """The flat positions that the index picks in an array with these axes."""
        positions = Value(constant(positions_of(tuple(axis.size for axis in axes))), axes)
        return self.indexed(positions, index.items).node.value.astype(np.int64)

    def _is_mask(self, expression: syntax.Expression, index: Value, axes: Axes) -> bool:
        """Whether this index of the first of `axes` picks the rows where it holds, and not an element for each row."""
        axis, subject = axes[0], f"The index on line {expression.place.line}, column {expression.place.column}"
        has_its_length = index.shape == (axis.size,)
        if index.is_text and axis.labels is not None:
            return False
        if not index.is_condition:
            is_numbered = has_its_length and axis.size > 2 and axis.labels is None and not index.is_text
            if is_numbered and index.node.is_constant and np.isin(index.node.value, (0, 1)).all():
                message = (
                    f"{subject} holds only 0 and 1, so it picks the first or the second of {axis.size} elements for "
                    f"each row. To pick the rows where it is 1, write `[{index.column or '...'} == 1]`."
                )
                self.warnings[message] = WarningCode.AMBIGUOUS_INDEX
            return False
        if is_pair(axis) and len(index.shape) + len(axes) <= 3:
            if has_its_length:
                message = (
                    f"{subject} is a condition as long as its array, and picks element 0 or 1 for each row. If so, "
                    "write `1 * (condition)`; to pick the rows where it holds, give their positions."
                )
                self.warnings[message] = WarningCode.AMBIGUOUS_INDEX
            return False
        is_out_of_order = has_its_length and axis.name in self.shuffled_labels and index.axes[0].labels is None
        if axis.labels is not None and (is_out_of_order or index.shape[:1] != (axis.size,)):
            raise InputError(
                f"This array is labelled by `{axis.name}`, and the condition is not. Pick rows with "
                f"`a[{axis.name}][condition]`, or labels with a condition on `per({axis.name}, column)`."
            )
        self.masks.add(expression)
        return True

    def labels_in(self, column: Value, role: str) -> tuple[tuple[Label, ...], np.ndarray]:
        """The labels in their order, and the position of each row among them."""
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

    def elementwise(self, op: Callable[..., Node], *values: Value) -> Value:
        _check_shapes(values)
        node = op(*[value.node for value in values])
        return Value(node, self.axes_of(node.shape, values))

    def axes_of(self, shape: Shape, values: Iterable[Value]) -> Axes:
        values = list(values)
        axes = merged_axes(shape, (value.axes for value in values))
        for axis in axes:
            self.alignment.align([axis])
        if len(axes) == 1 and axes[0].name in self.shuffled_labels:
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
        """The axes of a value of this distribution. The first of `values` is that value, the rest its arguments."""
        if distribution.is_chain or not (distribution.parts or distribution.event_rank or distribution.is_categorical):
            return self.axes_of(shape, values)
        # The last axis of shares runs over categories, and a matrix describes only the last axis of a vector.
        ranks = {own: rank for own, rank in _whole_arguments(distribution) if len(own.shape) > distribution.event_rank}
        axes = self.axes_of(shape, [value for value in values if value.is_text or value.content not in ranks])
        for value in values:
            if not value.is_text and len(value.shape) > ranks.get(
                cast("Node", value.content), 2
            ):  # shares for each row
                self.alignment.align([*axes[:1], value.axes[0]])
        if distribution.event_rank == len(axes):
            self.alignment.align([*axes, *(axis for value in values for axis in value.axes)])
        return axes

    def variate(self, distribution: Distribution, value: Value) -> Value:
        """The value as the distribution takes it: under labelled categories, labels become positions."""
        if labels := distribution.labels:
            axis = Axis(len(labels), value.column or "levels", labels)
            return Value(
                unknown_positions(axis, value) if value.is_unknown else constant(positions_in(axis, value)), value.axes
            )
        if distribution.is_categorical and (value.is_text or value.levels) and not value.truths:
            column = value.column or "c"
            raise InputError(
                f'Categories that are text need their order, as in `levels=["low", "high"]`, or labelled shares: '
                f"`p[{column}] ~ dirichlet(1)`."
            )
        return value

    def _chain(self, chain: syntax.OperatorChain) -> Value:
        result = previous = self.evaluate(chain.operands[0])
        for number, ((operator, place), operand) in enumerate(zip(chain.operators, chain.operands[1:], strict=True)):
            value = self.evaluate(operand)
            with located(place):
                if isinstance(chain, syntax.Comparison) and number:
                    result = self.elementwise(ew.both, result, self._binary(operator, previous, value))
                else:
                    result = self._binary(operator, result, value)
            previous = value
        return result

    def _binary(self, operator: str, left: Value, right: Value) -> Value:
        if operator == "@":
            node = matmul(left.node, right.node)
            (inner,) = merged_axes(left.shape[-1:], [left.axes[-1:], right.axes[:1]])
            axes = left.axes[:-1] + right.axes[1:]
            self.alignment.align([inner])
            is_mixing = any(axis.sources & inner.sources for axis in axes)
            self.combine([inner], RowRule.MIXES if is_mixing else RowRule.SUMS, "@")
            return Value(node, axes)
        if (
            operator in _EXACT
            and operator != "+"
            and left.is_text
            and right.is_text
            and _are_dates(operator, left, right)
        ):
            left, right = as_days(left), as_days(right)
        if operator in ("==", "!=") and not (right.shape or right.is_text or right.is_unknown):
            self._check_compared_code(left)
        if operator in ("==", "!=") and any(own.levels for own in (left, right)):
            left, right = self._by_level(left, right)
        if operator in ("==", "!=") and left.is_text != right.is_text:
            left, right = _as_integers(left), _as_integers(right)
        if operator in ("==", "!=") and left.is_text and right.is_text:
            charge(broadcast_shapes(left.shape, right.shape))
            self._check_compared_text(left, right)
            self._check_compared_text(right, left)
            place = {label: at for at, label in enumerate(left.coded[0])}
            among_left = np.array([place.get(label, -1) for label in right.coded[0]])[right.coded[1]]
            left, right = Value(constant(left.coded[1]), left.axes), Value(constant(among_left), right.axes)
        result = self.elementwise(_OPERATORS[operator], left, right)
        is_long = left.exact is not None or right.exact is not None
        if is_long and operator in _EXACT and result.node.is_constant and (abs(result.node.value) < 1e300).all():
            exact = _EXACT[operator](*(with_integers(value.labels("")) for value in (left, right)))
            return replace(plain(with_integers(np.asarray(exact, object))), axes=result.axes)
        return result

    def _check_compared_code(self, column: Value) -> None:
        """A number that a column is compared with may be the code of a category."""

    def _by_level(self, left: Value, right: Value) -> tuple[Value, Value]:
        """Compare unknown text by its positions among its levels."""
        coded, other = (left, right) if left.levels else (right, left)
        assert coded.levels
        if not (other.is_text or other.levels):
            return left, right
        axis, codes = Axis(len(coded.levels), labels=coded.levels), other.content
        if other.levels and isinstance(codes, Node):
            return replace(coded, levels=None), Value(take(constant(places_of(other.levels, axis)), codes), other.axes)
        self._check_compared_text(Value(np.array(coded.levels, object), (axis,), coded.column or "the unknown"), other)
        places = places_of(other.known("").flat, axis).reshape(other.shape)
        return replace(coded, levels=None), Value(constant(places), other.axes)

    def _check_compared_text(self, column: Value, wanted: Value) -> None:
        if column.column and column.shape and not wanted.shape:
            text, present = wanted.known("").item(), column.coded[0]
            if text not in present:
                hint = suggestion(text, map(str, present[:1000])) or " Check its spelling."
                self.warnings[f"No row of `{column.column}` is {text[:40]!r}.{hint}"] = WarningCode.ABSENT_LABEL

    def distribution(self, expression: syntax.Expression, axes: Axes | None = None) -> tuple[Distribution, list[Value]]:
        """The distribution, and the values among its arguments. `axes` are those of what it describes, if known."""
        with located(expression.place):
            name = getattr(expression, "function", None) or getattr(expression, "name", "")
            if name not in FAMILIES:
                hint = _WRITTEN_AS.get(name) or suggestion(name, FAMILIES) or " Write one such as normal(0, 1)."
                raise InputError(
                    (f"There is no distribution `{name}`." if name else "A distribution is needed here.") + hint
                )
            if not isinstance(expression, syntax.Call):
                raise InputError(f"`{name}` needs its brackets. Write {FAMILIES[name].signature()}.")
            if name in STRUCTURES:
                return STRUCTURES[name](self, expression, axes)
            values: list[Value] = []

            def argument(item: syntax.Expression) -> Any:
                if isinstance(item, syntax.Call) and item.function in FAMILIES:
                    inner, inner_values = self.distribution(item)
                    values.extend(inner_values)
                    return inner
                values.append(self.evaluate(item))
                with located(item.place):
                    return values[-1].node

            positional = [argument(item) for item in expression.positional]
            levels = (
                expression.named.get("levels") if FAMILIES[name].is_categorical or FAMILIES[name].is_yes_or_no else None
            )
            named = {key: argument(item) for key, item in expression.named.items() if item is not levels}
            distribution = FAMILIES[name].bind(positional, named)
            if distribution.count:
                shares = values[0].axes[-1].labels if isinstance(distribution, Categorical) else None
                distribution.labels = self.levels(levels, distribution.count) if levels else shares
                if shares and shares != distribution.labels:
                    raise InputError("These shares are labelled already, and in another order. Leave `levels` out.")
            return distribution, values

    def levels(self, written: syntax.Expression, count: int | None = None) -> tuple[Label, ...]:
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


def _whole_arguments(distribution: Distribution) -> list[tuple[Node, int]]:
    own = [(getattr(distribution, name), each.rank) for name, each in distribution.arguments.items() if each.rank]
    if distribution.event_rank == 1 and hasattr(distribution, "mu"):
        own = [*own[1:], *((node, 2) for node in distribution.given_as.values())]
    elif distribution.is_categorical:
        own += [(node, 1) for node in distribution.given_as.values()]
    return own + [pair for part in distribution.parts for pair in _whole_arguments(part)]


def _check_shapes(values: Sequence[Value]) -> None:
    try:
        broadcast_shapes(*(value.shape for value in values))
    except InputError as error:
        columns = "".join(f" `{value.column}` has shape {value.shape}." for value in values if value.column)
        product = " For a matrix product, use `@`." if any(len(value.shape) == 2 for value in values) else ""
        raise InputError(error.message + product + columns) from None


def _stacked(items: list[Value]) -> Value:
    shapes = list(dict.fromkeys(item.shape for item in items))
    if len(shapes) > 1:
        raise InputError(f"The items of an array must have one shape, but these have {shapes[0]} and {shapes[1]}.")
    shape = (len(items), *shapes[0])
    charge(shape)
    if all(item.is_text for item in items):
        return plain(np.stack([item.known("") for item in items]))
    stacked = plain(reshape(concatenate([item.node for item in items]), shape))
    if stacked.node.is_constant and any(item.exact is not None for item in items):
        stacked = plain(np.stack([with_integers(item.labels("")) for item in items]))
    axes = merged_axes(shape, (item.axes for item in items))
    return replace(stacked, axes=axes, is_condition=all(item.is_condition for item in items))


def _are_dates(operator: str, left: Value, right: Value) -> bool:
    """Equality is that of labels, unless a day could be written with its time or without."""
    texts = [value.known("") for value in (left, right)]
    if operator in ("==", "!=") and (
        len(texts[0].flat[0]) == len(texts[1].flat[0]) or any(moments_of(own) is None for own in texts)
    ):
        return False
    return any(moments_of(own.flat[0]) is not None for own in texts)


def _as_integers(value: Value) -> Value:
    """Ids often come as text, from programs whose numbers would round them."""
    if not value.is_text or not all(map(INTEGER.fullmatch, value.known("").flat)):
        return value
    integers = np.array(list(map(int, value.known("").flat)), dtype=object).reshape(value.shape)
    return replace(plain(integers, value.column), axes=value.axes)
