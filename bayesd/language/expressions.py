"""Evaluates syntax to graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from bayesd.distributions import FAMILIES, Distribution
from bayesd.distributions.base import Drawing
from bayesd.distributions.categories import Categorical
from bayesd.errors import InputError, located, suggestion
from bayesd.graph import elementwise as ew
from bayesd.graph.budget import charge
from bayesd.graph.kernels import matmul
from bayesd.graph.layout import broadcast_shapes, concatenate, reshape
from bayesd.graph.node import Node, Shape, constant
from bayesd.language import calculus, matrix_functions, syntax  # noqa: F401 (they register functions)
from bayesd.language.data import Table
from bayesd.language.functions import FUNCTIONS
from bayesd.language.indexing import Item, indexed, positions_in
from bayesd.language.values import Axes, Value, distinct, merged_axes, plain
from bayesd.model.model import Approximation, Parameter
from bayesd.model.starts import draw_trial_values
from bayesd.schema import WarningCode

_TRIAL_VALUES = 16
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
_UNARY: dict[str, Callable[[Node], Node]] = {"-": ew.negative, "+": lambda x: x, "not": lambda x: ew.equal(x, 0)}
_WRITTEN_AS = {
    "dot": " Write `a @ b`.",
    "pow": " Write `a ^ b`.",
    "square": " Write `a ^ 2`.",
    "bernoulli_logit": " Write bernoulli(logit=...).",
    "binomial_logit": " Write binomial(n, logit=...).",
    "poisson_log": " Write poisson(log_rate=...).",
}


class Scope:
    """The names that expressions may use, and what evaluating them has shown."""

    def __init__(self, table: Table, names_to_come: Iterable[str] = ()) -> None:
        self.table = table
        self.values: dict[str, Value] = {}
        self._names_to_come = list(names_to_come)
        # Label columns with one row a label, out of sorted order: matching their arrays by position is a trap.
        self.shuffled_labels: set[str] = set()
        self.warnings: dict[str, WarningCode] = {}  # by message
        self.parameters: list[Parameter] = []
        self.approximations: list[Approximation] = []
        self.bound: dict[str, Value] = {}  # variables of integration
        self.drawing = Drawing(np.random.default_rng(0), _TRIAL_VALUES)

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
        with located(expression.place):
            return self._evaluate(expression)

    def _evaluate(self, expression: syntax.Expression) -> Value:
        match expression:
            case syntax.Name(name=name):
                return self._look_up(name)
            case syntax.Number(value=number):
                return Value(constant(number), ())
            case syntax.Text(value=text):
                return Value(np.array(text, dtype=object), ())
            case syntax.Unary(operator=operator, operand=operand):
                return self.elementwise(_UNARY[operator], self.evaluate(operand))
            case syntax.Chain():
                return self._chain(expression)
            case syntax.Array(items=items):
                return _stacked([self.evaluate(item) for item in items])
            case syntax.Index(base=base, items=items):
                return indexed(self.evaluate(base), self.items(items))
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
                self.values[name] = plain(self.table.complete(name), name)
            elif name in CONSTANTS:
                return Value(constant(CONSTANTS[name]), ())
            else:
                hint = suggestion(name, [*self.table.names, *self.values, *self._names_to_come])
                raise InputError(
                    f"`{name}` is not in the data and the model does not define it.{hint or ' Add it to one of them.'}"
                )
        return self.values[name]

    def items(self, items: list[syntax.Expression]) -> list[Item]:
        def item(expression: syntax.Expression) -> Item:
            if isinstance(expression, syntax.Slice):
                return slice(
                    *(bound and self.evaluate(bound).whole_number("A slice bound") for bound in expression.bounds)
                )
            return None if isinstance(expression, syntax.NewAxis) else self.evaluate(expression)

        return [item(expression) for expression in items]

    def elementwise(self, op: Callable[..., Node], *values: Value) -> Value:
        _check_shapes(values)
        node = op(*[value.node for value in values])
        return Value(node, self.axes_of(node.shape, values))

    def axes_of(self, shape: Shape, values: Iterable[Value]) -> Axes:
        values = list(values)
        axes = merged_axes(shape, (value.axes for value in values))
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
        if not distribution.parts and not distribution.event_rank and not isinstance(distribution, Categorical):
            return self.axes_of(shape, values)
        # The last axis of shares runs over categories, and a matrix describes only the last axis of a vector.
        whole = {node for node in _whole_arguments(distribution) if len(node.shape) > distribution.event_rank}
        return self.axes_of(shape, [value for value in values if value.is_text or value.node not in whole])

    def variate(self, distribution: Distribution, arguments: list[Value], value: Value) -> Value:
        """The value as the distribution takes it: under labelled shares, labels become positions."""
        if isinstance(distribution, Categorical) and arguments[0].axes[-1].labels is not None:
            return Value(constant(positions_in(arguments[0].axes[-1], value)), value.axes)
        if isinstance(distribution, Categorical) and value.is_text:
            raise InputError(
                f"Categories that are text need labelled shares: `p[{value.column or 'c'}] ~ dirichlet(1)`."
            )
        return value

    def _chain(self, chain: syntax.Chain) -> Value:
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
            merged_axes(left.shape[-1:], [left.axes[-1:], right.axes[:1]])
            return Value(node, left.axes[:-1] + right.axes[1:])
        if operator in ("==", "!=") and left.is_text and right.is_text:
            charge(broadcast_shapes(left.shape, right.shape))
            self._warn_of_absent_text(left, right)
            self._warn_of_absent_text(right, left)
            _, codes = distinct(np.append(left.known(""), right.known("")))
            split = math.prod(left.shape)
            left = Value(constant(codes[:split].reshape(left.shape)), left.axes)
            right = Value(constant(codes[split:].reshape(right.shape)), right.axes)
        return self.elementwise(_OPERATORS[operator], left, right)

    def _warn_of_absent_text(self, column: Value, wanted: Value) -> None:
        if column.column and column.shape and not wanted.shape:
            text, present = wanted.known("").item(), set(column.known("").flat)
            if text not in present:
                hint = suggestion(text, sorted(present)[:1000]) or " Check its spelling."
                self.warnings[f"No row of `{column.column}` is {text[:40]!r}.{hint}"] = WarningCode.ABSENT_LABEL

    def distribution(self, expression: syntax.Expression) -> tuple[Distribution, list[Value]]:
        """The distribution, and the values among its arguments."""
        with located(expression.place):
            name = getattr(expression, "function", None) or getattr(expression, "name", "")
            if name not in FAMILIES:
                hint = _WRITTEN_AS.get(name) or suggestion(name, FAMILIES) or " Write one such as normal(0, 1)."
                raise InputError(
                    (f"There is no distribution `{name}`." if name else "A distribution is needed here.") + hint
                )
            if not isinstance(expression, syntax.Call):
                raise InputError(f"`{name}` needs its brackets. Write {FAMILIES[name].signature()}.")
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
            named = {key: argument(item) for key, item in expression.named.items()}
            return FAMILIES[name].bind(positional, named), values


def _whole_arguments(distribution: Distribution) -> list[Node]:
    own = [getattr(distribution, name) for name, declared in distribution.arguments.items() if declared.rank]
    if distribution.event_rank == 1 and hasattr(distribution, "mu"):
        own = [*own[1:], *distribution.given_as.values()]
    return own + [node for part in distribution.parts for node in _whole_arguments(part)]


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
    return Value(stacked.content, merged_axes(shape, (item.axes for item in items)))
