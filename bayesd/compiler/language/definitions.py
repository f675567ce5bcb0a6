"""The model's own functions. Each call is replaced by a fresh copy of the body, so nothing later sees them."""

from collections.abc import Mapping
from dataclasses import fields, replace
from itertools import count
from typing import Any

from bayesd.compiler.distributions import FAMILIES
from bayesd.compiler.language import syntax
from bayesd.compiler.language.syntax import Expression, Statement
from bayesd.core.errors import InputError, listed, located, suggestion
from bayesd.core.limits import LIMITS


class Definitions:
    def __init__(self, statements: list[Statement]) -> None:
        self._by_name: dict[str, Statement] = {}
        self._size, self._serial = 0, count()
        for statement in statements:
            if statement.arguments is not None:
                with located(statement.place):
                    if statement.name in FAMILIES or statement.name in self._by_name:
                        taken = "a distribution" if statement.name in FAMILIES else "defined twice"
                        raise InputError(f"The function `{statement.name}` is {taken}. Choose another name.")
                self._by_name[statement.name] = statement
        for name, statement in self._by_name.items():  # also those that are never called
            self._copied(statement.right, {}, (name,))

    def expanded(self, statement: Statement) -> Statement:
        if not self._by_name:
            return statement
        left: Any = self.expand(statement.left)
        return replace(statement, left=left, right=self.expand(statement.right))

    def expand(self, expression: Expression) -> Expression:
        return self._copied(expression, {}, ()) if self._by_name else expression

    def _copied(self, part: Any, given: Mapping[str, Expression], callers: tuple[str, ...] | None) -> Any:
        """`callers` are the functions whose bodies this lies in, or None for what is expanded already."""
        if isinstance(part, dict):
            return {key: self._copied(each, given, callers) for key, each in part.items()}
        if type(part) in (list, tuple):
            return type(part)(self._copied(each, given, callers) for each in part)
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
            if part.function in self._by_name:
                with located(part.place):
                    return self._called(part, given, callers)
            if variable := part.variable:  # renamed, so that it hides no name in an argument or a body
                inner = {**given, variable.name: replace(variable, name=f"{variable.name}`{next(self._serial)}")}
                own = {
                    each: self._copied(each, inner if part.binds(each) else given, callers) for each in part.children()
                }
                named = {key: own[each] for key, each in part.named.items()}
                return replace(part, positional=[own[each] for each in part.positional], named=named)
        copies = {own.name: self._copied(getattr(part, own.name), given, callers) for own in fields(part) if own.init}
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
