"""The table of the language's functions. Elementwise ones come from the graph's own table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from bayesd.compiler.graph import reductions
from bayesd.compiler.graph.elementwise import Elementwise
from bayesd.compiler.graph.node import ELEMENTWISE, Node, constant
from bayesd.compiler.language import syntax
from bayesd.compiler.language.rows import REDUCTIONS, RowRule
from bayesd.compiler.language.scope import Scope
from bayesd.compiler.language.values import Value, plain
from bayesd.core.errors import InputError, located, suggestion

FUNCTIONS: dict[str, Function] = {}


def bind_arguments(call: syntax.Call, parameters: Sequence[str]) -> list[Any]:
    """Give the syntax of each argument, or None for one that is left out.

    An optional parameter ends in "?", or in "=" if it must be named.
    """
    names, signature = [parameter.rstrip("=?") for parameter in parameters], f"{call.function}({', '.join(parameters)})"
    required = [parameter for parameter in parameters if parameter in names]
    unnamed = [parameter.rstrip("?") for parameter in parameters if not parameter.endswith("=")]
    given = dict(zip(unnamed, call.positional, strict=False))
    for name, expression in call.named.items():
        if name not in names or name in given:
            with located(expression.place):
                hint = suggestion(name, set(names) - set(given))
                raise InputError(f"`{name}` does not fit here.{hint} Write {signature}.")
        given[name] = expression
    if len(call.positional) > len(unnamed) or not set(required) <= set(given):
        hint = f" For that of two arrays, use `{call.function}imum`." if call.function in ("min", "max") else ""
        raise InputError(f"`{call.function}` got the wrong number of arguments. Write {signature}.{hint}")
    return [given.get(name) for name in names]


@dataclass(frozen=True)
class Function:
    """`apply` gets the scope and the arguments: as values, or as syntax if it must evaluate them its own way."""

    name: str
    parameters: tuple[str, ...]
    meaning: str
    apply: Callable[..., Value]
    rule: RowRule  # for all axes of its arguments, or for the one that `axis` names
    takes_syntax: bool = False

    @property
    def signature(self) -> str:
        return f"{self.name}({', '.join(self.parameters)})"

    def bind(self, call: syntax.Call) -> list[Any]:
        return bind_arguments(call, self.parameters)

    def call(self, scope: Scope, call: syntax.Call) -> Value:
        arguments = self.bind(call)
        if not self.takes_syntax:
            arguments = [argument and scope.evaluate(argument) for argument in arguments]
        if self.rule in REDUCTIONS and not ("axis" in call.named and _axis_number(*arguments)):
            arguments[0] = scope.rows_to_reduce(arguments[0])
        if self.rule is not RowRule.EACH:
            axes = [axis for value in arguments if value for axis in value.axes]
            scope.combine([axes[_axis_number(*arguments)]] if "axis" in call.named else axes, self.rule, self.name)
        return self.apply(scope, *arguments)


def rule_of(expression: syntax.Expression) -> RowRule:
    called = FUNCTIONS.get(expression.function) if isinstance(expression, syntax.Call) else None
    return called.rule if called else RowRule.EACH


def function(
    signature: str, meaning: str, rule: RowRule, *, takes_syntax: bool = False
) -> Callable[[Callable[..., Value]], Any]:
    name, parameters = signature.rstrip(")").split("(")

    def register(apply: Callable[..., Value]) -> Callable[..., Value]:
        FUNCTIONS[name] = Function(name, tuple(parameters.split(", ")), meaning, apply, rule, takes_syntax)
        return apply

    return register


def _add_elementwise(op: Elementwise) -> None:
    parameters = {1: "x", 2: "a, b", 3: "condition, a, b"}[len(op.partials)]
    function(f"{op.name}({parameters})", "", RowRule.EACH)(lambda scope, *values: scope.elementwise(op, *values))


def _axis_number(x: Value, given: Value) -> int:
    axis, rank = given.whole_number("`axis`"), len(x.shape)
    if not -rank <= axis < rank:
        raise InputError(f"Axis {axis:.15g} is out of range for the shape {x.shape}: counting starts at 0.")
    return axis % rank


def _add_reduction(name: str, meaning: str, reduce: Callable[[Node, int | None], Node], rule: RowRule) -> None:
    def apply(_scope: Scope, x: Value, axis_value: Value | None) -> Value:
        axis = _axis_number(x, axis_value) if axis_value else None
        result = reduce(x.node, axis)
        if result.shape == x.shape:
            return Value(result, x.axes)
        return plain(result) if axis is None else Value(result, x.axes[:axis] + x.axes[axis + 1 :])

    function(f"{name}(x, axis=)", meaning, rule)(apply)


for _op in ELEMENTWISE.values():
    if _op.public:
        _add_elementwise(_op)

_add_reduction("sum", "The sum.", reductions.sum_over, RowRule.SUMS)
_add_reduction("mean", "The mean.", reductions.mean_over, RowRule.SUMMARISES)
_add_reduction("sd", "The standard deviation, dividing by n - 1.", reductions.sd_over, RowRule.SUMMARISES)
_add_reduction("min", "The smallest element.", reductions.min_over, RowRule.SUMMARISES)
_add_reduction("max", "The largest element.", reductions.max_over, RowRule.SUMMARISES)
_add_reduction("cumsum", "Running sums.", reductions.cumsum_over, RowRule.ACCUMULATES)
_add_reduction("logsumexp", "log(sum(exp(x))), without overflow.", reductions.logsumexp_over, RowRule.SUMS)
_add_reduction("softmax", "exp(x), scaled to sum to 1.", reductions.softmax_over, RowRule.NORMALISES)


@function("len(x, axis=)", "The length of the first axis, or of `axis`.", RowRule.SUMMARISES)
def _length(_scope: Scope, x: Value, axis_value: Value | None) -> Value:
    if not x.shape:
        raise InputError("`len` needs an array, but this is one number.")
    axis = x.axes[_axis_number(x, axis_value) if axis_value else 0]
    return Value(constant(axis.size), (), counted=axis)
