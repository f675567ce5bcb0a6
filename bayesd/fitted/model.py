"""A fitted model: its description, the values that it keeps, and the draws of those."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from bayesd.compiler.distributions.base import Distribution, JointDraws
from bayesd.compiler.graph.node import Node
from bayesd.compiler.language.cycles import define_all, uncensored
from bayesd.compiler.language.data import Table
from bayesd.compiler.language.dependencies import DependencyGraph
from bayesd.compiler.language.expressions import Evaluator
from bayesd.compiler.language.functions import FUNCTIONS
from bayesd.compiler.language.observation_forms import CorrelatedMarginal
from bayesd.compiler.language.syntax import Call, Expression, Name, Statement
from bayesd.compiler.language.values import Value
from bayesd.core.draws import Axis, Label
from bayesd.core.errors import InputError, Place
from bayesd.core.schema import ChainSummary
from bayesd.fitted.spec import ModelSpec, VariableSpec

MAX_DRAWS = 8000
_CARRYING = ("prev", "ode", "cumsum")
# A summary that keeps its fitted value; a transform's state; and for the end of a series, its values, the group of each
# of those, the groups' lengths, and their first and last times.
State = Literal["summary", "transform", "end", "end_groups", "lengths", "times"]


def expressions_of(graph: DependencyGraph) -> list[Expression]:
    return [part for statement in graph.statements for side in statement.sides for part in side.walk()]


def arguments_of(statements: Iterable[Statement]) -> list[Expression]:
    """List their right sides, and the indices on their left."""
    return [part for statement in statements for part in (statement.right, *statement.index)]


def no_rows() -> FittedModel:
    raise InputError(
        "This model does not hold its fitted rows. Send new rows as `data`, or ask the job that fitted it."
    )


@dataclass(eq=False)
class FittedModel:
    """`values` and `state` are graphs of placeholders, whose draws `read_draws` gives as (chain, draw, *shape)."""

    spec: ModelSpec
    written: DependencyGraph
    values: dict[str, Value]  # the unknowns, reported quantities and data, but those over rows only if it keeps rows
    state: dict[str, Value]  # by the kind of state and its expression or dimension, as "summary 12"
    read_draws: Callable[[], dict[Node, np.ndarray]]
    variables: dict[Node, str] = field(default_factory=dict)  # the nodes that the job's draws hold, by their names
    with_rows: Callable[[], FittedModel] = no_rows  # gives the same model with all its fitted rows
    # Gives a column of the data in the fitted rows of a dimension, whether or not the model uses it.
    fitted_column: Callable[[str, str], Value | None] = lambda name, dimension: None
    row_numbers: dict[str, np.ndarray] = field(default_factory=dict)  # of each dimension's rows, if it has them

    def __post_init__(self) -> None:
        self.expressions = expressions_of(self.written)
        self._state: dict[tuple[str, Expression], Value] = {}
        for key, value in self.state.items():
            kind, owner = key.split(" ", 1)
            if kind != "times":
                self._state[kind, self.expressions[int(owner)]] = value
        # The level last asked for, and the summaries at it, of each quantity that is the same for any rows.
        self.summaries: dict[str, tuple[float, dict[str, ChainSummary]]] = {}
        self.masks = {self.expressions[at] for at in self.spec.masks}

    def state_of(self, kind: State, expression: Expression) -> Value | None:
        return self._state.get((kind, expression))

    @cached_property
    def graph(self) -> DependencyGraph:
        """The statements that predictions evaluate. What keeps its fitted value needs nothing."""
        written, terms = self.written, {self.expressions[at] for at in self.spec.row_terms}
        ignored = [use for (kind, expression) in self._state if kind == "summary" for use in expression.names()]
        statements = []
        for statement in written.statements:
            if statement.operator == "+=" and statement.right not in terms:
                continue
            if statement.operator == "~" and not written.defines(statement):
                statement = replace(
                    statement, right=self._marginal(statement) or uncensored(statement.right), weights=None
                )
            elif statement.operator == "~":
                ignored += self._unneeded_by_prior(statement)
            statements.append(statement)
            counted = (x for x in statement.right.first_arguments(["row"]) if self.state_of("lengths", x))
            ignored += [use for x in counted for use in x.names()]
        return written.restricted(statements, ignored=ignored)

    def _marginal(self, statement: Statement) -> Expression | None:
        """Correlated outcomes are predicted side by side, unless the model uses one, which must then be drawn first."""
        if not isinstance(marginal := statement.marginal, CorrelatedMarginal):
            return None
        others = (other for other in self.written.statements if other.name not in marginal.members)
        return marginal if all(self.written.uses[it].keys().isdisjoint(marginal.members) for it in others) else None

    def _unneeded_by_prior(self, statement: Statement) -> list[Name]:
        axes = self.spec.variables[statement.name].axes
        sizes = [item for item, axis in zip(statement.index, axes, strict=False) if axis.labels is None]
        is_closed = not axes or statement.members or getattr(statement.right, "function", "") == "g_prior"
        unneeded = [use for part in (*sizes, *[statement.right] * bool(is_closed)) for use in part.names()]
        # Categories may label an unknown of their own distribution.
        return unneeded + [use for item in statement.index for use in item.names() if use.name in self.observed]

    def without_measurement_error(self, column: str) -> FittedModel:
        """Give the model in which a column that was measured with error holds the true values."""
        if not (definition := self.graph.definitions.get(self.spec.columns[column].true_value or "")):
            return self
        exact, model = replace(definition, right=Name(definition.place, column)), replace(self)
        statements = [exact if statement is definition else statement for statement in self.graph.statements]
        model.graph, model.draws, model.with_rows = (
            self.graph.restricted(statements, [exact]),
            self.draws,
            lambda: model,
        )
        return model

    @cached_property
    def observed(self) -> list[str]:
        return list(dict.fromkeys(statement.name for statement in self.written.observations))

    @property
    def outcomes(self) -> list[str]:
        return [name for name in self.observed if not self.spec.variables[name].is_imputation]

    def event_of(self, name: str, distribution: Distribution) -> Label:
        """Give the last label of an outcome: for one that is yes or no, that whose probability is modelled."""
        return (distribution.labels or self.spec.variables[name].levels or [distribution.count - 1])[-1]

    def dimension_of(self, axis: Axis) -> str | None:
        return next((source for source in axis.sources if source in self.spec.dimensions), None)

    def dimension_of_variable(self, name: str) -> str | None:
        axes = self.spec.variables[name].axes
        return self.dimension_of(axes[0]) if axes and axes[0].labels is None else None

    def whole_dimension_of(self, name: str) -> str | None:
        """Give the dimension for each of whose rows the variable has a value."""
        dimension = self.dimension_of_variable(name)
        is_whole = dimension and self.spec.dimensions[dimension].size == self.spec.variables[name].axes[0].size
        return dimension if is_whole else None

    def dimension_of_column(self, name: str) -> str | None:
        """Labels whose array is matched with rows by position count as a column of those rows."""
        axes = (axis for variable in self.spec.variables.values() for axis in variable.axes if axis.name == name)
        return self.spec.columns[name].dimension or next(filter(None, map(self.dimension_of, axes)), None)

    @property
    def row_terms(self) -> list[Statement]:
        return [statement for statement in self.graph.statements if statement.operator == "+="]

    @cached_property
    def constants(self) -> set[str]:
        return {name for name, column in self.spec.columns.items() if column.dimension is None}

    @property
    def tables(self) -> set[str]:
        """The arrays of the data that do not run over rows."""
        return {name for name in self.constants if self.spec.columns[name].shape and not self.dimension_of_column(name)}

    @cached_property
    def names_over_rows(self) -> set[str]:
        return {
            name
            for name, value in self.values.items()
            if any(axis.labels is None and self.dimension_of(axis) for axis in value.axes)
        }

    def columns_of(self, name: str) -> list[str]:
        """List the columns that an observed name is, or is computed from."""
        reached = self.graph.reached_from(Name(Place(1, 1), name), through="=")
        return [column for column in reached if column in self.spec.columns and column not in self.constants]

    def _inputs(self, outside: tuple[str, ...] = ()) -> set[str]:
        """Give the names that the distributions of the observations use, without going through observed names."""
        computing = {self.graph.definitions.get(name) for name in self.observed}
        graph = self.graph.restricted([statement for statement in self.graph.statements if statement not in computing])
        return set(graph.reached_from(*arguments_of([*graph.observations, *self.row_terms]), outside=outside))

    @cached_property
    def outcome_columns(self) -> set[str]:
        """The columns that are observed, or are used only to compute what is."""
        sources = {column for name in self.outcomes for column in self.columns_of(name)}
        return {column for column in sources if column in self.outcomes or column not in self._inputs()}

    @cached_property
    def predictors(self) -> set[str]:
        return (self._inputs() - self.outcome_columns) | self._inputs(("prev",))

    @property
    def has_series(self) -> bool:
        return any(kind == "end" for kind, _ in self._state)

    def calls_of(self, *functions: str) -> list[Call]:
        parts = (part for statement in self.graph.statements for part in statement.right.walk())
        return [part for part in parts if isinstance(part, Call) and part.function in functions]

    def _declarations(self, holds: Callable[[VariableSpec], bool]) -> list[Statement]:
        """List the `~` statements of the variables for which this holds."""
        statements = (statement for statement in self.graph.statements if statement.operator == "~")
        return [statement for statement in statements if holds(self.spec.variables[statement.name])]

    def _carried(self) -> list[Expression]:
        """List the expressions whose values in one row reach later rows."""
        carried = [x for statement in self.graph.statements for x in statement.right.first_arguments(_CARRYING)]
        series = filter(self.graph.defines, self._declarations(lambda variable: variable.is_series))
        return carried + [side for statement in series for side in (statement.left, statement.right)]

    @cached_property
    def latent_states(self) -> list[str]:
        """The unknowns that are drawn row by row, and whose values reach later rows."""
        variables = self.spec.variables
        unknowns = [name for name in self.graph.reached_from(*self._carried()) if name in variables]
        by_row = [name for name in unknowns if self.whole_dimension_of(name) and name not in self.observed]
        return [name for name in by_row if not variables[name].is_gaussian_process]

    @cached_property
    def inputs_of_series(self) -> set[str]:
        """The names whose values in one row reach later rows, if the outcomes in between are simulated."""
        return set(self.graph.restricted(self.graph.statements, self.graph.observations).reached_from(*self._carried()))

    @cached_property
    def labels_of_series(self) -> set[str]:
        """The columns that tell one series from another."""
        calls = self.calls_of("prev", "row", "markov", "ode")
        return set(self.graph.reached_from(*(call.named["by"] for call in calls if "by" in call.named), through="="))

    @cached_property
    def inputs_of_gaussian_processes(self) -> set[str]:
        """Those of the processes over rows."""
        processes = self._declarations(lambda variable: variable.is_gaussian_process)
        priors = (statement.right for statement in processes if self.dimension_of_variable(statement.name))
        return set(self.graph.reached_from(*priors, through="="))

    @cached_property
    def initial_conditions(self) -> set[str]:
        """The columns that only give an `ode` its start or its jumps, which new rows may leave out."""
        graph, arguments = self.graph, map(FUNCTIONS["ode"].bind, self.calls_of("ode"))
        if not (optional := [part for _, initial, _, t0, _, jump in arguments for part in (initial, t0, jump) if part]):
            return set()
        without = graph.restricted(graph.statements, ignored=[use for part in optional for use in part.names()])
        columns = self.spec.columns.keys() - self.constants - {*without.reached_from(*arguments_of(graph.observations))}
        return columns.intersection(graph.reached_from(*optional, through="="))

    def evaluate_data(self, expression: Expression, columns: Mapping[str, Value]) -> Value:
        """Evaluate an expression of the data alone."""
        graph, scope = self.written, Evaluator(Table({}))
        names = graph.reached_from(expression, through="=")
        scope.values = {name: columns[name] for name in names if name in self.spec.columns}
        define_all(scope, graph, [graph.definitions[name] for name in names if name in graph.definitions])
        return scope.evaluate(expression)

    @cached_property
    def draws(self) -> dict[Node, np.ndarray]:
        return self.read_draws()

    @property
    def shape(self) -> tuple[int, int]:
        """Chains and draws."""
        chains, draws = next(iter(self.draws.values())).shape[:2]
        return chains, draws

    def thinned_size(self, fewest: int, most: float = 0) -> int:
        """Count the draws after thinning the chains by a whole number: to `most`, unless that leaves too few."""
        total = math.prod(self.shape)
        return math.ceil(total / max(min(math.ceil(total / (most or 1)), total // fewest), 1))

    def posterior(self, nodes: set[Node], most: int, rng: np.random.Generator) -> JointDraws:
        """Give about `most` draws of those of these placeholders that the fit has drawn, chain after chain."""
        chains, draws = self.shape
        step = math.ceil(chains * draws / most)
        wanted = [node for node in self.draws if node in nodes] or [min(self.draws, key=lambda node: node.size)]
        known = {node: self.draws[node][:, ::step].reshape(-1, *node.shape) for node in wanted}
        return JointDraws(rng, chains * len(range(0, draws, step)), known)
