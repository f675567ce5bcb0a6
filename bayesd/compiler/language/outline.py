"""What each statement is, and the order in which statements can be evaluated."""

from collections.abc import Collection
from graphlib import CycleError, TopologicalSorter

from bayesd.compiler.language import syntax
from bayesd.compiler.language.syntax import Statement
from bayesd.core.errors import InputError, located


class Outline:
    def __init__(self, statements: list[Statement], data_names: Collection[str]) -> None:
        self.statements = statements
        assigned = {statement.name for statement in statements if statement.operator == "="}
        self.definitions: dict[str, Statement] = {}
        for statement in statements:
            is_new = statement.name not in data_names and statement.name not in assigned
            if statement.operator == "=" or (statement.operator == "~" and is_new):
                with located(statement.place):
                    self._define(statement, data_names)
        self.uses = {statement: self._names_used(statement) for statement in statements}
        used = {name for names in self.uses.values() for name in names}
        self.columns = [name for name in data_names if name in used]

    def _define(self, statement: Statement, data_names: Collection[str]) -> None:
        name = statement.name
        if name in data_names:
            raise InputError(f"`{name}` is in the data, so the model cannot assign to it. Choose another name.")
        if name in self.definitions:
            first = self.definitions[name].place.line
            raise InputError(
                f"`{name}` is defined twice, first on line {first}. Remove or rename one; if it is observed, "
                "send it in the data. An array is declared whole, by its size, as in `b[3] ~ ...`."
            )
        self.definitions[name] = statement

    def defines(self, statement: Statement) -> bool:
        return self.definitions.get(statement.name) is statement

    def _names_used(self, statement: Statement) -> dict[str, None]:
        parts = [statement.right]
        if statement.operator == "~":
            if not self.defines(statement):
                parts.append(statement.left)
            elif isinstance(statement.left, syntax.Subscript):
                parts += statement.left.items
        return dict.fromkeys(use.name for part in parts for use in part.names())

    def reached_from(self, *expressions: syntax.Expression, through: str = "=~") -> list[str]:
        """The names that these use, and those that their definitions by these operators use in turn."""
        reached = list(seen := dict.fromkeys(use.name for each in expressions for use in each.names()))
        for name in reached:  # grows as it is read
            if (definition := self.definitions.get(name)) and definition.operator in through:
                reached += [use for use in self.uses[definition] if use not in seen]
                seen.update(self.uses[definition])
        return reached

    def toposort(self) -> list[Statement]:
        needs = {
            statement: [self.definitions[name] for name in names if name in self.definitions]
            for statement, names in self.uses.items()
        }
        try:
            return list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            cycle: list[Statement] = error.args[1][::-1]
            path = " needs ".join(f"`{statement.name}`" for statement in cycle[:12])
            message = f"The definitions form a cycle: {path}. Give one of them a definition without the others."
            raise InputError(message, pointer="/model", place=cycle[0].place) from None
