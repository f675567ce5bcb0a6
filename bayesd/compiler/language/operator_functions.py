"""Calls of the functions that an operator has added."""

import inspect

from bayesd.compiler.graph.budget import charge
from bayesd.compiler.graph.external import external
from bayesd.compiler.graph.layout import broadcast_shapes
from bayesd.compiler.language import syntax
from bayesd.compiler.language.functions import bind_arguments
from bayesd.compiler.language.scope import Scope
from bayesd.compiler.language.values import Value, plain
from bayesd.core.errors import InputError
from bayesd.execution.plugins import operator_functions


def call_operator_function(scope: Scope, call: syntax.Call) -> Value:
    """It is not called here, so its result has the shape that it declares, or else that of its broadcast arguments."""
    function = operator_functions()[call.function]
    required = [name for name, it in inspect.signature(function).parameters.items() if it.default is it.empty]
    values = [scope.evaluate(argument) for argument in bind_arguments(call, required)]
    if scope.bound or scope.cycle or not values:
        raise InputError(
            f"`{call.function}` needs arguments, and cannot stand in an integral, an `ode` or a recurrence."
        )
    shapes, declared = [value.shape for value in values], getattr(function, "shape", broadcast_shapes)
    try:
        shape = tuple(map(int, declared(*shapes) if callable(declared) else declared))
    except (ValueError, IndexError) as error:
        raise InputError(f"`{call.function}` does not take arguments of the shapes {shapes}: {error}") from None
    charge(shape)
    result = plain(external(call.function, [value.node for value in values], shape))
    alike = [value for value in values if value.shape == shape]
    return Value(result.node, scope.axes_of(shape, alike)) if alike else result
