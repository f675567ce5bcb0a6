"""Builds the syntax trees of a formula's model from patterns, so that no user's text is pasted into code."""

import math
from collections.abc import Sequence
from dataclasses import fields
from functools import cache
from typing import Any

from bayesd.compiler.language import syntax
from bayesd.compiler.language.parser import one_expression
from bayesd.compiler.language.syntax import Expression
from bayesd.core.errors import Place

NOWHERE = Place(1, 1)  # the printed text gets places when it is read

Part = Expression | str | float | Sequence["Part"]


def literal(value: Part) -> Expression:
    """Give the tree of a number, a text or a list. A tree stays as it is."""
    if isinstance(value, Expression):
        return value
    if isinstance(value, str):
        return syntax.Text(NOWHERE, value)
    if isinstance(value, Sequence):
        return syntax.Array(NOWHERE, [literal(item) for item in value])
    number = syntax.Number(NOWHERE, abs(int(value) if isinstance(value, int) else float(value)))
    return syntax.Unary(NOWHERE, "-", number) if value < 0 else number


@cache
def _pattern(text: str) -> Expression:
    with one_expression(text, "") as expression:
        return expression


def _filled(part: Any, holes: dict[str, Part]) -> Any:
    if isinstance(part, syntax.Name) and part.name in holes:
        return literal(holes[part.name])
    if isinstance(part, dict):
        return {key: _filled(value, holes) for key, value in part.items()}
    if type(part) in (list, tuple):
        return type(part)(_filled(item, holes) for item in part)
    if isinstance(part, Expression):
        return type(part)(**{it.name: _filled(getattr(part, it.name), holes) for it in fields(part) if it.init})
    return part


def code(pattern: str, /, **holes: Part) -> Expression:
    """Give the tree of one of our own expressions, with these in place of its names."""
    filled: Expression = _filled(_pattern(pattern), holes)
    return filled


def call(function: str, /, *positional: Part, **named: Part | None) -> syntax.Call:
    """A named argument that is None is left out."""
    given = {name: literal(value) for name, value in named.items() if value is not None}
    return syntax.Call(NOWHERE, function, [literal(argument) for argument in positional], given)


def element(array: Expression, *index: Part) -> Expression:
    return syntax.Subscript(NOWHERE, array, [literal(item) for item in index])


def _chain(operands: Sequence[Expression], operators: Sequence[str]) -> Expression:
    return (
        syntax.OperatorChain(NOWHERE, list(operands), [(it, NOWHERE) for it in operators]) if operators else operands[0]
    )


def product_of(factors: Sequence[Part]) -> Expression:
    flat: list[Expression] = []
    for factor in map(literal, factors):
        is_product = isinstance(factor, syntax.OperatorChain) and {it for it, _ in factor.operators} == {"*"}
        flat += factor.children() if is_product else [factor]
    return _chain(flat or [literal(1)], "*" * (len(flat) - 1))


def sum_of(terms: Sequence[Expression]) -> Expression:
    return _chain(terms or [literal(0)], "+" * (len(terms) - 1))


def plus_multiples(first: Expression, multiples: Sequence[tuple[float, Expression | None]]) -> Expression:
    """Add numbers, each times an expression if it has one. Zeros are left out, and negative numbers are subtracted."""
    kept = [(number, factor) for number, factor in multiples if number]
    terms = [product_of([abs(number), factor] if factor else [abs(number)]) for number, factor in kept]
    return _chain([first, *terms], ["-" if number < 0 else "+" for number, _ in kept])


def rounded(value: float, tolerance: float | None = None) -> float:
    """Round to the first digit of the tolerance; by default, to three significant digits."""
    step = abs(value) / 100 if tolerance is None else tolerance
    return round(float(value), -math.floor(math.log10(step))) + 0.0 if step > 0 else float(value)
