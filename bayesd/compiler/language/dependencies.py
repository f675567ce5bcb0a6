"""What each statement is, and the order in which statements can be evaluated."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from copy import copy
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple, Self, cast

from scipy.sparse import coo_array, csgraph

from bayesd.compiler.language import syntax
from bayesd.compiler.language.definitions import Definitions
from bayesd.compiler.language.observation_forms import CORRELATED, plain_statements
from bayesd.compiler.language.syntax import Statement
from bayesd.core.errors import InputError, located

Needs = Mapping[Statement, list[Statement]]


class Unit(NamedTuple):
    """One statement; or those that depend on each other through `prev` or `ode`, in the order that holds in a row."""

    statements: list[Statement]
    is_cycle: bool = False

    def by(self, operator: str) -> list[Statement]:
        return [statement for statement in self.statements if statement.operator == operator]


class DependencyGraph:
    def __init__(self, statements: list[Statement], data_names: Collection[str]) -> None:
        self.functions = Definitions(statements)
        written = (self.functions.expanded(statement) for statement in statements if statement.arguments is None)
        known = {*data_names, *(statement.name for statement in statements if statement.operator == "=")}
        plain = (part for statement in written for part in plain_statements(statement, known))
        self.statements = statements = [part for statement in plain for part in _with_members(statement, data_names)]
        self.members = {name for statement in statements for name in statement.members}
        assigned = {statement.name for statement in statements if statement.operator == "="}
        self.definitions: dict[str, Statement] = {}
        for statement in statements:
            is_new = statement.name not in data_names and statement.name not in assigned
            if statement.operator == "=" or (statement.operator == "~" and is_new):
                with located(statement.place):
                    self._define(statement, data_names)
        self.time_arguments = _time_arguments(statements)
        self._ignored = set(self.time_arguments)  # they name a column without needing its values
        self._restrictions: dict[Hashable, DependencyGraph] = {}
        self._units: dict[Hashable, list[Unit]] = {}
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

    @property
    def declared(self) -> list[str]:
        """The names of the parameters, as a request gives values for them."""
        statements = (statement for statement in self.definitions.values() if statement.operator == "~")
        return [name for statement in statements for name in statement.members or [statement.name]]

    @property
    def observations(self) -> list[Statement]:
        return [statement for statement in self.statements if statement.operator == "~" and not self.defines(statement)]

    def defines(self, statement: Statement) -> bool:
        return self.definitions.get(statement.name) is statement

    def _names_used(self, statement: Statement, outside: Collection[str] = ()) -> dict[str, None]:
        """Leave out what stands in the first argument of the functions named by `outside`."""
        parts = [part for part in (statement.right, statement.weights) if part]
        if statement.operator == "~":
            parts += statement.index if self.defines(statement) else [statement.left]
        skipped = {use for part in parts if outside for inner in part.first_arguments(outside) for use in inner.names()}
        uses = (use for part in parts for use in part.names())
        return dict.fromkeys(use.name for use in uses if use not in skipped and use not in self._ignored)

    def restricted(
        self, statements: list[Statement], defining: Iterable[Statement] = (), ignored: Iterable[syntax.Name] = ()
    ) -> Self:
        """Give the graph of these statements, in which some observations define their names and some uses are none."""
        key = tuple(statements), tuple(defining), tuple(ignored)
        if key not in self._restrictions:  # each prediction asks for one of very few
            self._restrictions[key] = self._restricted(*key)
        return cast("Self", self._restrictions[key])

    def _restricted(
        self, kept_in_order: Iterable[Statement], defining: Iterable[Statement], ignored: Iterable[syntax.Name]
    ) -> Self:
        graph, kept = copy(self), set(statements := list(kept_in_order))
        graph._restrictions, graph._units = {}, {}
        graph.statements, graph._ignored = statements, self._ignored.union(ignored)
        graph.definitions = {name: statement for name, statement in self.definitions.items() if statement in kept}
        graph.definitions |= {statement.name: statement for statement in defining}
        graph.uses = {statement: graph._names_used(statement) for statement in statements}
        return graph

    def reached_from(
        self, *expressions: syntax.Expression, through: str = "=~", outside: Collection[str] = ()
    ) -> list[str]:
        """List the names that these use, and those that their definitions by these operators use in turn."""
        skipped = self._ignored | {
            use for part in expressions if outside for x in part.first_arguments(outside) for use in x.names()
        }
        seen = dict.fromkeys(use.name for part in expressions for use in part.names() if use not in skipped)
        reached = list(seen)
        for name in reached:  # grows as it is read
            if (definition := self.definitions.get(name)) and definition.operator in through:
                uses = self._names_used(definition, outside) if outside else self.uses[definition]
                reached += [use for use in uses if use not in seen]
                seen.update(uses)
        return reached

    def _needs(self, among: Collection[Statement], outside: Collection[str] = ()) -> Needs:
        defined = {statement.name: statement for statement in among if self.defines(statement)}
        uses = {user: self._names_used(user, outside) if outside else self.uses[user] for user in among}
        return {user: [defined[name] for name in names if name in defined] for user, names in uses.items()}

    def units(self, among: Collection[Statement] | None = None) -> list[Unit]:
        """Each comes after those that it needs."""
        key = tuple(self.statements if among is None else among)
        if key not in self._units:
            self._units[key] = self._in_order(self._needs(key))
        return self._units[key]

    def with_uses(self, more: Mapping[Statement, Iterable[str]]) -> Self:
        """Give the graph in which some statements also need these names."""
        graph = self._restricted(self.statements, self.definitions.values(), ())
        graph.uses |= {statement: graph.uses[statement] | dict.fromkeys(names) for statement, names in more.items()}
        return graph

    def _in_order(self, needs: Needs) -> list[Unit]:
        try:
            return [Unit([statement]) for statement in TopologicalSorter(needs).static_order()]
        except CycleError:
            return [self._unit(part, needs) for part in _components(needs)]

    def _unit(self, statements: list[Statement], needs: Needs) -> Unit:
        if len(statements) == 1 and statements[0] not in needs[statements[0]]:
            return Unit(statements)
        has_unknowns = any(statement.operator == "~" for statement in statements)
        try:
            within_row = self._needs(statements, ("prev", "row") if has_unknowns else ("prev", "ode"))
            return Unit(list(TopologicalSorter(within_row).static_order()), is_cycle=True)
        except CycleError as error:
            cycle: list[Statement] = error.args[1][::-1]
            path = " needs ".join(f"`{statement.name}`" for statement in cycle[:12])
            message = (
                f"The definitions form a cycle: {path}. Give one of them a definition without the others, or if the "
                f"row before is meant, write `prev({cycle[1].name})`."
            )
            raise InputError(message, pointer="/model", place=cycle[0].place) from None


def _time_arguments(statements: list[Statement]) -> list[syntax.Name]:
    parts = (part for statement in statements for part in statement.right.walk())
    times = (part.named.get("time") for part in parts if isinstance(part, syntax.Call) and part.function == "prev")
    return [time for time in times if isinstance(time, syntax.Name)]


def _with_members(statement: Statement, data_names: Collection[str]) -> list[Statement]:
    """Names that are declared together are one vector, and each of them is defined as an element of it."""
    statements, place = [statement], statement.place
    for at, name in enumerate(statement.members):
        if name in data_names:
            message = (
                f"`{name}` is in the data, but a list on the left of `~` declares parameters. To observe columns "
                f"together, write `{CORRELATED}`, or `Y = transpose([a, b])` and then `Y ~ ...`."
            )
            raise InputError(message, pointer="/model", place=place)
        element = syntax.Subscript(place, syntax.Name(place, statement.name), [syntax.Number(place, at)])
        statements.append(Statement(place, name, syntax.Name(place, name), "=", element))
    return statements


def _components(needs: Needs) -> list[list[Statement]]:
    """The strongly connected components, each after those that it needs."""
    number = {statement: at for at, statement in enumerate(needs)}
    users, used = zip(*((number[user], number[other]) for user in needs for other in needs[user]), strict=True)
    graph = coo_array(([1] * len(users), (users, used)), (len(needs), len(needs)))
    component = csgraph.connected_components(graph, connection="strong")[1].tolist()
    members: dict[int, list[Statement]] = {}
    order: TopologicalSorter[int] = TopologicalSorter()
    for statement, part in zip(needs, component, strict=True):
        members.setdefault(part, []).append(statement)
        order.add(part, *{component[number[other]] for other in needs[statement]} - {part})
    return [members[part] for part in order.static_order()]
