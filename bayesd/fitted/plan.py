"""Decides which statements a prediction evaluates, and which observed names it must simulate for others to use."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.node import Node, constant
from bayesd.compiler.language import syntax
from bayesd.compiler.language.indexing import positions_in
from bayesd.compiler.language.syntax import Statement
from bayesd.compiler.language.values import Axes, NotSent, Value
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError, listed
from bayesd.fitted.observations import Known, known_values
from bayesd.fitted.scope import PredictionScope


class Plan:
    def __init__(self, scope: PredictionScope, resimulated: Collection[str], *, is_scoring: bool) -> None:
        self._scope, model = scope, scope.model
        self._model, self._whole = model, model.graph
        by_row = [name for name in model.observed if model.whole_dimension_of(name) in scope.rows.layouts]
        self.known: dict[str, Known | None] = {
            name: None if name in resimulated else known_values(scope, name) for name in by_row
        }
        statements = [
            it
            for it in self._needed()
            if (is_scoring or it.operator != "+=") and not (it.operator == "=" and it.name in self.known)
        ]
        used = {name for statement in statements for name in self._whole.reached_from(statement.right, through="")}
        used |= {name for name in by_row if model.spec.variables[name].is_series}
        incomplete = [
            name for name, known in self.known.items() if name in used and not (known and known.is_known.all())
        ]
        latent = self._hidden_states(incomplete)
        self.filtered = [
            name
            for name in by_row
            if self._informs_later_rows(name) and not latent.keys().isdisjoint(self._reached_from(name))
        ]
        if not is_scoring and (
            states := [
                it
                for it in latent
                if it not in model.observed and any(it in self._reached_from(name) for name in self.filtered)
            ]
        ):
            raise InputError(
                f"Later rows cannot be conditioned on the {listed(self.filtered)} that is sent, as it would change the "
                f"latent series {listed(states)}. Leave it out, or add those rows to the fit with `refit` and "
                "`append`.",
                pointer="/data",
            )
        self.simulated = [
            it for name in dict.fromkeys(incomplete + self.filtered) if (it := self._statement_to_simulate(name))
        ]
        for name, known in self.known.items():
            if known and known.is_known.all():
                scope.values[name] = known.value
            elif name not in model.spec.columns and name not in (statement.name for statement in self.simulated):
                scope.failures.setdefault(
                    name, NotSent(f"The new rows lack the columns of `{name}`. Send them in `data`.")
                )
        self.graph = self._whole.restricted(statements, self.simulated)
        if self.filtered:  # outcomes that weigh the particles must be drawn in step with the states, as one cycle
            states_drawn = (self.graph.definitions[name] for name in latent if name in self.graph.definitions)
            self.graph = self.graph.with_uses(
                {it: [name for name in self.filtered if it.name in self._reached_from(name)] for it in states_drawn}
            )

    def _statements_of(self, name: str) -> list[Statement]:
        return [statement for statement in self._whole.observations if statement.name == name]

    def _reached_from(self, name: str) -> list[str]:
        return self._whole.reached_from(*(statement.right for statement in self._statements_of(name)))

    def _needed(self) -> list[Statement]:
        """Leave out the models that impute a formula's predictors, unless a sent value is missing."""
        graph, variables = self._whole, self._model.spec.variables

        def is_idle(statement: Statement) -> bool:
            known = self.known.get(statement.name)
            return variables[statement.name].is_imputation and (not known or bool(known.is_known.all()))

        if not (idle := set(filter(is_idle, graph.observations))):
            return graph.statements
        kept = (statement.right for statement in graph.observations if statement not in idle)
        unused = set(graph.reached_from(*(side for it in idle for side in (it.left, it.right)))) - set(
            graph.reached_from(*kept)
        )
        return [it for it in graph.statements if it not in idle and not (graph.defines(it) and it.name in unused)]

    def _hidden_states(self, incomplete: list[str]) -> dict[str, None]:
        """Give the series whose simulated rows a later outcome says something about."""
        model, rows = self._model, self._scope.rows
        latent = [name for name in model.latent_states if model.whole_dimension_of(name) in rows.layouts]
        return (
            {}
            if rows.are_fitted
            else dict.fromkeys([*latent, *(name for name in incomplete if model.spec.variables[name].is_series)])
        )

    def _informs_later_rows(self, name: str) -> bool:
        known, layout = self.known[name], self._scope.rows.layouts[self._model.whole_dimension_of(name) or ""]
        return bool(known and known.is_known[layout.fitted : -1].any())

    def uses_itself(self, statement: Statement) -> bool:
        """Say whether its distribution holds the observed value of the same row."""
        if any(isinstance(item, syntax.Slice) for item in statement.index[:1]) or not self._model.whole_dimension_of(
            statement.name
        ):
            return False
        return statement.name in self._whole.reached_from(statement.right, through="=", outside=("prev", "row"))

    def _statement_to_simulate(self, name: str) -> Statement | None:
        (statement, *others), variable = self._statements_of(name), self._model.spec.variables[name]
        if variable.is_imputation and not self.known[name]:
            return None
        if others or statement.index:
            message = (
                f"Other statements use `{name}`, but only some of its rows are observed, so it cannot be simulated. "
                f"Send it, or observe it whole, with `where(row({name}) == 0, ...)` for a first row that differs."
            )
            if name in self.filtered or variable.is_series:
                raise InputError(message, pointer="/model", place=statement.place)
            self._scope.failures[name] = NotSent(message)
            return None
        return None if self.uses_itself(statement) else statement

    def axes_of(self, name: str) -> Axes:
        axes, dimension = self._model.spec.variables[name].axes, self._model.whole_dimension_of(name)
        return (self._scope.rows.axis(dimension), *axes[1:]) if dimension else axes

    def where_known(self, name: str, simulated: Value) -> Value:
        """Give an observed name as other statements see it: sent or fitted where it is, and otherwise simulated."""
        if not (known := self.known[name]):
            return simulated
        value = known.value
        if simulated.levels and value.is_text:
            value = Value(
                constant(positions_in(Axis(len(simulated.levels), name, simulated.levels), value)), value.axes
            )
        assert isinstance(simulated.content, Node)
        is_known = known.is_known.reshape(-1, *[1] * (len(value.shape) - 1))
        return replace(
            simulated,
            content=ew.where(
                is_known, value.content if isinstance(value.content, Node) else value.node, simulated.content
            ),
        )

    def fitted_values(self, name: str) -> Node:
        """Give an observed name in the fitted rows that stand before the new ones."""
        known, layout = self.known[name], self._scope.rows.layouts[self._model.whole_dimension_of(name) or ""]
        assert known
        return known.value.rows(np.arange(layout.fitted)).node
