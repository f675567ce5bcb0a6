"""A request's `quantities` over a table that is predicted in blocks of rows.

A quantity with a value for each row is a column. Any other is split into terms: totals over the rows, which the blocks
add up draw by draw, and what is the same in every block.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.budget import metered
from bayesd.compiler.graph.node import Node, constant, placeholder
from bayesd.compiler.language.data import Table
from bayesd.compiler.language.expressions import Evaluator
from bayesd.compiler.language.indexing import EmptySelection
from bayesd.compiler.language.parser import one_expression
from bayesd.compiler.language.syntax import Call, Expression
from bayesd.compiler.language.values import Value
from bayesd.core.errors import InputError, pointer_to
from bayesd.fitted.answer_scope import AnswerScope
from bayesd.fitted.model import FittedModel

_COMBINED_BY = {"sum": np.add, "mean": np.add, "len": np.add, "min": np.minimum, "max": np.maximum}


class Total(NamedTuple):
    """The draws of one term over some rows. For a mean, they are those of the sum."""

    function: str  # empty if it does not run over rows
    draws: np.ndarray
    size: int  # how many numbers it runs over

    def including(self, other: Total) -> Total:
        draws = _COMBINED_BY[self.function](self.draws, other.draws) if self.function else self.draws
        return Total(self.function, draws, self.size + other.size)


Totals = dict[str, Total]  # by a term's position and its quantity's name, as "0 week"


def added(first: Totals, second: Totals) -> Totals:
    return second | {key: total.including(second[key]) if key in second else total for key, total in first.items()}


def _is_reduction(expression: Expression) -> bool:
    return isinstance(expression, Call) and expression.function in _COMBINED_BY and len(expression.children()) == 1


def _terms(expression: Expression) -> Iterator[Expression]:
    if _is_reduction(expression) or not any(map(_is_reduction, expression.walk())):
        yield expression
    else:
        for child in expression.children():
            yield from _terms(child)


class Term(NamedTuple):
    key: str
    function: str
    node: Node
    size: int  # how many numbers it runs over

    def total(self, draws: np.ndarray) -> Total:
        return Total(self.function, draws * self.size if self.function == "mean" else draws, self.size)


class TableQuantities:
    """With `is_whole`, one block holds all rows, so a quantity is one term."""

    def __init__(self, model: FittedModel, texts: dict[str, str], *, is_whole: bool) -> None:
        self.expressions: dict[str, Expression] = {}
        for name, text in texts.items():
            with metered(), one_expression(text, pointer_to("quantities", name)) as expression:
                self.expressions[name] = model.written.functions.expand(expression)
        self._terms = {name: [it] if is_whole else list(_terms(it)) for name, it in self.expressions.items()}

    def evaluate(self, scope: AnswerScope, rows: int) -> tuple[dict[str, Value], list[Term], set[Expression]]:
        """Give the columns, the terms of the others, and those calls among the terms that blocks can share out."""
        columns, terms, shared_out = {}, list[Term](), set[Expression]()
        for name, expressions in self._terms.items():
            try:
                with metered():
                    own = [self._term(scope, f"{at} {name}", it) for at, it in enumerate(expressions)]
                    if not any(term.node.shape for term in own):
                        terms += own
                        shared_out.update(filter(_is_reduction, expressions))
                    else:
                        columns[name] = self._column(scope.evaluate(self.expressions[name]), rows)
            except InputError as error:
                raise InputError(error.message, pointer=pointer_to("quantities", name)) from None
        return columns, terms, shared_out

    def _term(self, scope: AnswerScope, key: str, expression: Expression) -> Term:
        function = expression.function if isinstance(expression, Call) and _is_reduction(expression) else ""
        try:
            node = scope.evaluate(expression).node
        except EmptySelection:  # other blocks may have such rows
            if not function:
                raise
            return Term(key, function, constant({"min": np.inf, "max": -np.inf}.get(function, 0)), 0)
        axes = scope.trace.axes[expression.children()[0]] if function else ()
        is_total = any(map(scope.runs_over_rows, axes))
        return Term(key, function if is_total else "", node, math.prod(axis.size for axis in axes))

    def _column(self, value: Value, rows: int) -> Value:
        if value.shape[0] != rows or not value.axes[0].sources:
            raise InputError(
                "A quantity of a table must be one number, or have a value for each row. To pick rows, write "
                "`where(condition, value, 0)`; `predict` and `query` take any expression."
            )
        return value

    def combined(self, totals: Totals) -> dict[str, np.ndarray]:
        """Give the draws of each quantity that is no column, from the totals over all rows."""
        found = {}
        for name, expression in self.expressions.items():
            if f"0 {name}" in totals:
                scope, known = Evaluator(Table({})), {}
                values = {it: Value(placeholder(()), ()) for it in self._terms[name]}
                for at, value in enumerate(values.values()):
                    function, draws, count = totals[f"{at} {name}"]
                    known[value.node] = draws / (count or np.nan) if function == "mean" else draws
                with scope.overriding(values.get):
                    node = scope.evaluate(expression).node
                (found[name],) = JointDraws(np.random.default_rng(0), 1, known).evaluate([node])
        return found
