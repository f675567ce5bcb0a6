"""The model's own functions. Each call is replaced by a fresh copy of the body, so nothing later sees them."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from itertools import count
from typing import Any

from bayesd.compiler.distributions import FAMILIES
from bayesd.compiler.language import syntax
from bayesd.compiler.language.functions import FUNCTIONS
from bayesd.compiler.language.syntax import Expression, Statement
from bayesd.core.errors import InputError, listed, located, suggestion
from bayesd.core.limits import LIMITS


def _distribution_arguments(expression: Expression) -> Iterator[Expression]:
    for call in (part for part in expression.walk() if isinstance(part, syntax.Call)):
        if family := FAMILIES.get(call.function):
            names = list(family.arguments)
            given = [
                *zip(names + names[-1:] * len(call.positional), call.positional, strict=False),
                *call.named.items(),
            ]
            yield from (own for name, own in given if name in names and family.arguments[name].domain is None)
        elif call.function in FUNCTIONS and FUNCTIONS[call.function].parameters[0] == "D":
            yield from call.positional[:1] or [argument for name, argument in call.named.items() if name == "D"]


class Definitions:
    """A function may be named like a distribution, which keeps the places where only a distribution can stand."""

    def __init__(self, statements: list[Statement]) -> None:
        self._by_name: dict[str, Statement] = {}
        self._size, self._serial = 0, count()
        self._distributions = {statement.right for statement in statements if statement.operator == "~"}
        self._distributions.update(
            distribution_argument
            for statement in statements
            for distribution_argument in _distribution_arguments(statement.right)
        )
        for statement in statements:
            if statement.arguments is not None:
                if statement.name in self._by_name:
                    message = f"The function `{statement.name}` is defined twice. Remove or rename one."
                    raise InputError(message, pointer="/model", place=statement.place)
                self._by_name[statement.name] = statement
        for name, statement in self._by_name.items():  # also those that are never called
            self._copied(statement.right, {}, (name,))

    def expanded(self, statement: Statement) -> Statement:
        if not self._by_name:
            return statement
        return replace(
            statement, left=self._copied(statement.left, {}, ()), right=self._copied(statement.right, {}, ())
        )

    def expand(self, expression: Expression) -> Expression:
        if not self._by_name:
            return expression
        self._size = 0
        self._distributions.update(_distribution_arguments(expression))
        return self._copied(expression, {}, ())

    def _copied(self, part: Any, given: Mapping[str, Expression], callers: tuple[str, ...] | None) -> Any:
        """`callers` are the functions whose bodies this lies in, or None for what is expanded already."""
        if isinstance(part, dict):
            return {key: self._copied(item, given, callers) for key, item in part.items()}
        if type(part) in (list, tuple):
            return type(part)(self._copied(item, given, callers) for item in part)
        if not isinstance(part, Expression):
            return part
        self._size += 1
        if self._size > 2 * LIMITS.max_graph_nodes:
            message = (
                f"With its functions written out, the model is larger than the limit max_graph_nodes "
                f"({LIMITS.max_graph_nodes:,}) allows. Give results that are used twice a name of their own."
            )
            raise InputError(message, pointer="/model", place=part.place)
        if isinstance(part, syntax.Name) and part.name in given:
            return self._copied(given[part.name], {}, None)
        if isinstance(part, syntax.Call) and callers is not None:
            if part.function in self._by_name and not (part.function in FAMILIES and part in self._distributions):
                with located(part.place):
                    return self._called(part, given, callers)
            if variable := part.variable:  # renamed, so that it hides no name in an argument or a body
                inner = {**given, variable.name: replace(variable, name=f"{variable.name}`{next(self._serial)}")}
                own = {
                    child: self._copied(child, inner if part.binds(child) else given, callers)
                    for child in part.children()
                }
                named = {key: own[argument] for key, argument in part.named.items()}
                return replace(part, positional=[own[argument] for argument in part.positional], named=named)
        copies = {
            field.name: self._copied(getattr(part, field.name), given, callers) for field in fields(part) if field.init
        }
        return type(part)(**copies)

    def _called(self, call: syntax.Call, given: Mapping[str, Expression], callers: tuple[str, ...]) -> Any:
        name, definition = call.function, self._by_name[call.function]
        names = definition.arguments or ()
        if name in callers:
            through = f" through {listed(others)}" if (others := callers[callers.index(name) + 1 :]) else ""
            raise InputError(
                f"The function `{name}` calls itself{through}. For a value that depends on its own earlier rows, use "
                "`prev`; to reach a built-in function of this name, rename yours."
            )
        if len(callers) >= LIMITS.max_nesting:
            raise InputError(f"Functions call each other over {LIMITS.max_nesting} deep (the limit max_nesting).")
        arguments = dict(zip(names, call.positional, strict=False)) | call.named
        if len(call.children()) != len(names) or set(arguments) != set(names):
            hint = "".join(suggestion(key, names) for key in call.named if key not in names)
            raise InputError(f"`{name}` got the wrong arguments.{hint} Write {name}({', '.join(names)}).")
        return self._copied(definition.right, self._copied(arguments, given, callers), (*callers, name))
