"""The language's operators, on numbers, text and dates."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.budget import charge
from bayesd.compiler.graph.kernels import matmul
from bayesd.compiler.graph.layout import broadcast_shapes
from bayesd.compiler.graph.lookup import take
from bayesd.compiler.graph.node import Node, constant
from bayesd.compiler.language.data import with_integers
from bayesd.compiler.language.dates import as_days, moments_of
from bayesd.compiler.language.rows import RowRule
from bayesd.compiler.language.scope import Scope
from bayesd.compiler.language.values import Value, merged_axes, places_of, plain
from bayesd.core.draws import Axis
from bayesd.core.errors import suggestion
from bayesd.core.schema import WarningCode

INTEGER = re.compile(r"0|-?[1-9][0-9]{0,299}")
_UNARY: dict[str, Callable[[Node], Node]] = {"-": ew.negative, "+": lambda x: x, "not": lambda x: ew.equal(x, 0)}
_BINARY: dict[str, Callable[[Node, Node], Node]] = {
    "+": ew.add,
    "-": ew.subtract,
    "*": ew.multiply,
    "/": ew.divide,
    "%": lambda a, b: a - b * ew.floor(a / b),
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


def unary(scope: Scope, operator: str, value: Value) -> Value:
    if value.exact is not None and operator != "not":
        return binary(scope, operator, Value(constant(0), ()), value)
    return scope.elementwise(_UNARY[operator], value)


def binary(scope: Scope, operator: str, left: Value, right: Value) -> Value:
    if operator == "@":
        return _matrix_product(scope, left, right)
    if operator in _EXACT and operator != "+" and left.is_text and right.is_text and _are_dates(operator, left, right):
        left, right = as_days(left), as_days(right)
    if operator in ("==", "!="):
        left, right = _comparable(scope, left, right)
    result = scope.elementwise(_BINARY[operator], left, right)
    is_long = left.exact is not None or right.exact is not None
    if is_long and operator in _EXACT and result.node.is_constant and (abs(result.node.value) < 1e300).all():
        exact = _EXACT[operator](*(with_integers(value.labels("")) for value in (left, right)))
        return replace(plain(with_integers(np.asarray(exact, object))), axes=result.axes)
    return result


def _matrix_product(scope: Scope, left: Value, right: Value) -> Value:
    if len(left.shape) == len(right.shape) == 1:
        left, right = scope.rows_to_reduce(left), scope.rows_to_reduce(right)
    node = matmul(left.node, right.node)
    (inner,) = merged_axes(left.shape[-1:], [left.axes[-1:], right.axes[:1]])
    axes = left.axes[:-1] + right.axes[1:]
    scope.alignment.align([inner])
    is_mixing = any(axis.sources & inner.sources for axis in axes)
    scope.combine([inner], RowRule.MIXES if is_mixing else RowRule.SUMS, "@")
    return Value(node, axes)


def _comparable(scope: Scope, left: Value, right: Value) -> tuple[Value, Value]:
    """Turn labels into numbers that are equal where the labels are."""
    for column, other in ((left, right), (right, left)):
        if column.column and not (other.shape or other.is_unknown):
            scope.trace.compared.add(column.column)
    if left.levels or right.levels:
        left, right = _by_level(scope, left, right)
    if left.is_text != right.is_text:
        left, right = as_integers(left), as_integers(right)
    if not (left.is_text and right.is_text):
        return left, right
    charge(broadcast_shapes(left.shape, right.shape))
    _check_label_occurs(scope, left, right)
    _check_label_occurs(scope, right, left)
    place = {label: at for at, label in enumerate(left.coded[0])}
    among_left = np.array([place.get(label, -1) for label in right.coded[0]])[right.coded[1]]
    return Value(constant(left.coded[1]), left.axes), Value(constant(among_left), right.axes)


def _by_level(scope: Scope, left: Value, right: Value) -> tuple[Value, Value]:
    """Compare unknown text by its positions among its levels."""
    coded, other = (left, right) if left.levels else (right, left)
    assert coded.levels
    if not (other.is_text or other.levels):
        return left, right
    axis, codes = Axis(len(coded.levels), labels=coded.levels), other.content
    if other.levels and isinstance(codes, Node):
        return replace(coded, levels=None), Value(take(constant(places_of(other.levels, axis)), codes), other.axes)
    _check_label_occurs(scope, Value(np.array(coded.levels, object), (axis,), coded.column or "the unknown"), other)
    places = places_of(other.known("").flat, axis).reshape(other.shape)
    return replace(coded, levels=None), Value(constant(places), other.axes)


def _check_label_occurs(scope: Scope, column: Value, wanted: Value) -> None:
    if column.column and column.shape and not wanted.shape:
        text, present = wanted.known("").item(), column.coded[0]
        if text not in present:
            hint = suggestion(text, map(str, present[:1000])) or " Check its spelling."
            scope.warnings[f"No row of `{column.column}` is {text[:40]!r}.{hint}"] = WarningCode.ABSENT_LABEL


def _are_dates(operator: str, left: Value, right: Value) -> bool:
    """Equality is that of labels, unless a day could be written with its time or without."""
    sides = [value.known("") for value in (left, right)]
    if operator in ("==", "!=") and (
        len(sides[0].flat[0]) == len(sides[1].flat[0]) or any(moments_of(texts) is None for texts in sides)
    ):
        return False
    return any(moments_of(texts.flat[0]) is not None for texts in sides)


def as_integers(value: Value) -> Value:
    """Ids often come as text, from programs whose numbers would round them."""
    if not value.is_text or not all(map(INTEGER.fullmatch, value.known("").flat)):
        return value
    integers = np.array(list(map(int, value.known("").flat)), dtype=object).reshape(value.shape)
    return replace(plain(integers, value.column), axes=value.axes)
