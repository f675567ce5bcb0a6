"""Evaluates syntax to graph."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from bayesd.compiler.distributions import FAMILIES, Distribution
from bayesd.compiler.distributions.categories import Categorical
from bayesd.compiler.distributions.correlated import CorrelatedNormal
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.budget import charge
from bayesd.compiler.graph.layout import concatenate, positions_of, reshape, select
from bayesd.compiler.graph.node import constant
from bayesd.compiler.language import (  # noqa: F401 (they register functions)
    calculus,
    equations,
    matrix_functions,
    monotonic,
    spectral,
    splines,
    syntax,
)
from bayesd.compiler.language.data import LONG_INTEGER, with_integers
from bayesd.compiler.language.functions import FUNCTIONS
from bayesd.compiler.language.indexing import EmptySelection, Item, Mask, indexed, is_pair
from bayesd.compiler.language.observation_forms import CORRELATED, WEIGHTED, CorrelatedMarginal
from bayesd.compiler.language.operator_functions import call_operator_function
from bayesd.compiler.language.operators import binary, unary
from bayesd.compiler.language.scope import Scope
from bayesd.compiler.language.structures import STRUCTURES
from bayesd.compiler.language.values import Axes, Value, column_value, merged_axes, plain
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError, located, suggestion
from bayesd.core.schema import WarningCode
from bayesd.execution.plugins import operator_functions

CONSTANTS = {"pi": math.pi, "inf": math.inf}
_WRITTEN_AS = {
    "dot": " Write `a @ b`.",
    "pow": " Write `a ^ b`.",
    "square": " Write `a ^ 2`.",
    "weighted": f" It can only stand directly after the `~` of an observation: `y ~ {WEIGHTED}`.",
    "correlated_normal": f" It can only observe columns: `{CORRELATED}`.",
    "bernoulli_logit": " Write bernoulli(logit=...).",
    "binomial_logit": " Write binomial(n, logit=...).",
    "poisson_log": " Write poisson(log_rate=...).",
}


class Evaluator(Scope):
    def evaluate(self, expression: syntax.Expression) -> Value:
        if self._override and (value := self._override(expression)):
            return value
        outer, self.place = self.place, expression.place
        with located(expression.place):
            value = self._evaluate(expression)
        self.place, self.trace.axes[expression] = outer, value.axes
        for axis in value.axes:
            self.alignment.align([axis])
        return replace(value, is_condition=True) if syntax.is_condition(expression) else value

    def _evaluate(self, expression: syntax.Expression) -> Value:
        match expression:
            case syntax.Name(name=name):
                return self.bound.get(name) or self.look_up(name)
            case syntax.Number(value=number):
                return plain(np.array(number, dtype=object)) if number >= LONG_INTEGER else Value(constant(number), ())
            case syntax.Text(value=text):
                return Value(np.array(text, dtype=object), ())
            case syntax.Unary(operator=operator, operand=operand):
                return unary(self, operator, self.evaluate(operand))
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
        if name in operator_functions():
            return call_operator_function(self, expression)
        if name in FAMILIES:
            raise InputError(f"`{name}` is a distribution, not a value. Put it after `~`, or inside `log_density`.")
        hint = _WRITTEN_AS.get(name) or suggestion(name, [*FUNCTIONS, *operator_functions()])
        raise InputError(f"There is no function `{name}`.{hint}")

    def look_up(self, name: str) -> Value:
        if name in self.values:
            return self.values[name]
        if name in self.table.names:
            return self.values.setdefault(name, column_value(self.table, name))
        if name in CONSTANTS:
            return Value(constant(CONSTANTS[name]), ())
        if name in self.definitions:
            raise InputError(f"`{name}` is needed whole here, before its own cycle is solved. Use it row by row.")
        hint = suggestion(name, [*self.table.names, *self.values, *self.definitions]) or " Add it to one of them."
        raise InputError(f"`{name}` is not in the data and the model does not define it.{hint}")

    def _chain(self, chain: syntax.OperatorChain) -> Value:
        result = previous = self.evaluate(chain.operands[0])
        for number, ((operator, place), operand) in enumerate(zip(chain.operators, chain.operands[1:], strict=True)):
            value = self.evaluate(operand)
            with located(place):
                if isinstance(chain, syntax.Comparison) and number:
                    result = self.elementwise(ew.both, result, binary(self, operator, previous, value))
                else:
                    result = binary(self, operator, result, value)
            previous = value
        return result

    def indexed(self, base: Value, expressions: list[syntax.Expression]) -> Value:
        items: list[Item] = []
        axes, warned = base.axes, len(self.warnings)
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
            error.message = " ".join([error.message, *list(self.warnings)[warned:]])  # such as a misspelt label
            raise

    def positions_under(self, index: syntax.Subscript, axes: Axes) -> np.ndarray:
        """Give the flat positions that the index picks in an array with these axes."""
        positions = Value(constant(positions_of(tuple(axis.size for axis in axes))), axes)
        return self.indexed(positions, index.items).node.value.astype(np.int64)

    def runs_over_rows(self, axis: Axis) -> bool:
        return axis.sources.isdisjoint(self.trace.literal_sizes) and any(
            source in self.table.names for source in self.alignment.beside(axis.sources)
        )

    def _is_mask(self, expression: syntax.Expression, index: Value, axes: Axes) -> bool:
        """Say whether this index of the first of `axes` picks the rows where it holds, not an element for each row."""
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
        fits_rows = has_its_length and axis.labels is None and not index.is_unknown and self.runs_over_rows(axis)
        if is_pair(axis) and len(index.shape) + len(axes) <= 3 and not fits_rows:
            return False
        is_out_of_order = has_its_length and axis.name in self.trace.shuffled_labels and index.axes[0].labels is None
        if axis.labels is not None and (is_out_of_order or index.shape[:1] != (axis.size,)):
            raise InputError(
                f"This array is labelled by `{axis.name}`, and the condition is not. Pick rows with "
                f"`a[{axis.name}][condition]`, or labels with a condition on `per({axis.name}, column)`."
            )
        self.trace.masks.add(expression)
        return True

    def distribution(self, expression: syntax.Expression, axes: Axes | None = None) -> tuple[Distribution, list[Value]]:
        with located(expression.place):
            name = getattr(expression, "function", None) or getattr(expression, "name", "")
            if name not in FAMILIES:
                hint = _WRITTEN_AS.get(name) or suggestion(name, FAMILIES) or " Write one such as normal(0, 1)."
                raise InputError(
                    (f"There is no distribution `{name}`." if name else "A distribution is needed here.") + hint
                )
            if not isinstance(expression, syntax.Call):
                raise InputError(f"`{name}` needs its brackets. Write {FAMILIES[name].signature()}.")
            if isinstance(expression, CorrelatedMarginal):
                mu, sigma, factor = map(self.evaluate, expression.positional)
                loadings = select(factor.node, np.s_[expression.position, :])
                noise = self.shared_noise.setdefault(expression.members, {})
                return CorrelatedNormal(mu.node, sigma.node, loadings, noise), [mu, sigma]
            if name in STRUCTURES:
                return STRUCTURES[name](self, expression, axes)
            family, values = FAMILIES[name], list[Value]()

            def argument(item: syntax.Expression) -> Any:
                if isinstance(item, syntax.Call) and item.function in FAMILIES:
                    inner, inner_values = self.distribution(item)
                    values.extend(inner_values)
                    return inner
                values.append(self.evaluate(item))
                with located(item.place):
                    return values[-1].node

            positional = [argument(item) for item in expression.positional]
            levels = expression.named.get("levels") if family.is_categorical or family.is_yes_or_no else None
            named = {key: argument(item) for key, item in expression.named.items() if item is not levels}
            distribution = family.bind(positional, named)
            if distribution.count:
                shares = values[0].axes[-1].labels if isinstance(distribution, Categorical) else None
                distribution.labels = self.levels(levels, distribution.count) if levels else shares
                if shares and shares != distribution.labels:
                    raise InputError("These shares are labelled already, and in another order. Leave `levels` out.")
            return distribution, values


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
