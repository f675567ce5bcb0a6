"""Decides which statements a prediction evaluates, and which observed names it must simulate for others to use."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.node import Node, constant
from bayesd.compiler.language import syntax
from bayesd.compiler.language.indexing import positions_in
from bayesd.compiler.language.printer import expression_text
from bayesd.compiler.language.syntax import Statement
from bayesd.compiler.language.values import Axes, NotSent, Value
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError, listed
from bayesd.fitted.layout import RowLayout
from bayesd.fitted.observations import Known, known_values
from bayesd.fitted.scope import PredictionScope


class Plan:
    """`graph` has the statements to evaluate. In it, those of `simulated` define their names.

    `filtered` lists the sent outcomes that say something about simulated states, and so weigh a particle filter.
    """

    def __init__(self, scope: PredictionScope, resimulated: Collection[str], *, is_scoring: bool) -> None:
        self._scope, self._model, self._whole = scope, scope.model, scope.model.graph
        by_row = [name for name in self._model.observed if self._model.whole_dimension_of(name) in scope.rows.layouts]
        self.known = {
            name: self._before_new_rows(name) if name in resimulated else known_values(scope, name) for name in by_row
        }
        statements = [
            statement
            for statement in self._without_unneeded_imputation()
            if (statement.operator != "+=" or is_scoring)
            and (statement.operator != "=" or statement.name not in by_row)
        ]
        inputs = set(self._whole.reached_from(*(statement.right for statement in statements), through=""))
        inputs |= {name for name in by_row if self._model.spec.variables[name].is_series}
        incomplete = [name for name in by_row if name in inputs and not self._is_complete(name)]
        states = self._hidden_states(incomplete)
        self.filtered = [name for name in by_row if self._informs_later_rows(name) and self._among(states, name)]
        if is_scoring:
            self._ignore_masks([name for name in self.filtered if name not in inputs])
        else:
            self._refuse_filtering([name for name in states if name not in by_row])
        simulated = map(self._statement_to_simulate, dict.fromkeys(incomplete + self.filtered))
        self.simulated = [statement for statement in simulated if statement]
        self._define_known_names()
        self.graph = self._whole.restricted(statements, self.simulated)
        if self.filtered:  # outcomes that weigh the particles must be drawn in step with the states, as one cycle
            drawn = {state: self.graph.definitions[state] for state in states if state in self.graph.definitions}
            self.graph = self.graph.with_uses(
                {it: [name for name in self.filtered if self._among([state], name)] for state, it in drawn.items()}
            )

    def _statements_of(self, name: str) -> list[Statement]:
        return [statement for statement in self._whole.observations if statement.name == name]

    def _among(self, candidates: list[str], name: str) -> list[str]:
        """List those of the candidates that the distribution of this observed name depends on."""
        reached = self._whole.reached_from(*(statement.right for statement in self._statements_of(name)))
        return [candidate for candidate in candidates if candidate in reached]

    def _layout_of(self, name: str) -> RowLayout:
        return self._scope.rows.layouts[self._model.whole_dimension_of(name) or ""]

    def _before_new_rows(self, name: str) -> Known | None:
        """A name that is simulated anew keeps its data in the fitted rows that new ones continue."""
        layout = self._layout_of(name)
        if self._scope.rows.are_fitted or not layout.fitted or not (known := known_values(self._scope, name)):
            return None
        is_kept = known.is_known & ~np.isin(np.arange(layout.size), layout.asked_rows)
        return Known(known.value, is_kept, np.zeros(layout.size, bool), is_revised=False)

    def _is_complete(self, name: str) -> bool:
        return bool((known := self.known.get(name)) and known.is_known.all())

    def is_sent(self, name: str) -> bool:
        """Say whether the request gives an observed name in any of its rows."""
        return bool((known := self.known.get(name)) and known.is_sent.any())

    def is_left_to_predict(self, name: str) -> bool:
        """Say whether the request leaves an observed name out in any row of the answer."""
        return not (known := self.known.get(name)) or not known.is_sent[self._layout_of(name).asked_rows].all()

    def _without_unneeded_imputation(self) -> list[Statement]:
        """Leave out the models that impute a formula's predictors, unless a sent value is missing."""
        graph, variables = self._whole, self._model.spec.variables
        unneeded = {
            statement
            for statement in graph.observations
            if variables[statement.name].is_imputation
            and (not self.known.get(statement.name) or self._is_complete(statement.name))
        }
        if not unneeded:
            return graph.statements
        unused = set(graph.reached_from(*(side for model in unneeded for side in (model.left, model.right))))
        unused -= set(graph.reached_from(*(kept.right for kept in graph.observations if kept not in unneeded)))
        unneeded |= {graph.definitions[name] for name in unused & graph.definitions.keys()}
        return [statement for statement in graph.statements if statement not in unneeded]

    def _hidden_states(self, incomplete: list[str]) -> list[str]:
        """List the series whose simulated rows a later outcome may say something about."""
        model, rows = self._model, self._scope.rows
        if rows.are_fitted:
            return []
        latent = [name for name in model.latent_states if model.whole_dimension_of(name) in rows.layouts]
        fed_back = [name for name in incomplete if model.spec.variables[name].is_series]
        return latent + [name for name in fed_back if self._is_missing_before_a_sent_row(name)]

    def _is_missing_before_a_sent_row(self, name: str) -> bool:
        known, layout = self.known[name], self._layout_of(name)
        first_missing = np.argmin(known.is_known) if known else 0
        outcomes = (other for outcome, other in self.known.items() if other and self._layout_of(outcome) is layout)
        return any(other.is_sent[first_missing:].any() for other in outcomes)

    def _informs_later_rows(self, name: str) -> bool:
        known, layout = self.known[name], self._layout_of(name)
        if not known:
            return False
        return bool(known.is_sent[layout.fitted : -1].any()) or (known.is_revised and len(layout.asked_rows) > 1)

    def _refuse_filtering(self, latent: list[str]) -> None:
        if states := list(dict.fromkeys(state for name in self.filtered for state in self._among(latent, name))):
            raise InputError(
                f"Later rows cannot be conditioned on the {listed(self.filtered)} that is sent, as it would change the "
                f"latent series {listed(states)}. Leave it out, or add those rows to the fit with `refit` and "
                "`append`.",
                pointer="/data",
            )

    def _ignore_masks(self, names: list[str]) -> None:
        """A filter steps through all rows. So `y[seen] ~` is read as `y ~`, with `y` known only where it is seen."""
        masks = self._model.masks
        for statement, *others in map(self._statements_of, names):
            if len(statement.index) == 1 and statement.index[0] in masks and not (others or self._model.row_terms):
                text = expression_text(statement.index[0])
                self._scope.ignored_masks |= {mask for mask in masks if expression_text(mask) == text}

    def _has_ignored_mask(self, statement: Statement) -> bool:
        return not self._scope.ignored_masks.isdisjoint(statement.index[:1])

    def apply_ignored_mask(self, statement: Statement) -> None:
        """The names in the mask must have been evaluated."""
        if self._has_ignored_mask(statement) and (known := self.known.get(statement.name)):
            holds = self._scope.evaluate(statement.index[0]).node.value != 0
            known.is_known, known.is_sent = known.is_known & holds, known.is_sent & holds

    def uses_itself(self, statement: Statement) -> bool:
        """Say whether its distribution holds the observed value of the same row."""
        is_sliced = any(isinstance(item, syntax.Slice) for item in statement.index[:1])
        if is_sliced or not self._model.whole_dimension_of(statement.name):
            return False
        return statement.name in self._whole.reached_from(statement.right, through="=", outside=("prev", "row"))

    def _statement_to_simulate(self, name: str) -> Statement | None:
        (statement, *others), variable = self._statements_of(name), self._model.spec.variables[name]
        if variable.is_imputation and not self.known[name]:
            return None
        if others or (statement.index and not self._has_ignored_mask(statement)):
            cause = f"Later rows depend on `{name}`" if name in self.filtered else f"Other statements use `{name}`"
            message = (
                f"{cause}, but only some of its rows are observed, so it cannot be simulated. "
                f"{'Observe' if name in self.filtered else 'Send it, or observe'} it whole, with "
                f"`where(row({name}) == 0, ...)` for a first row that differs."
            )
            if name in self.filtered or variable.is_series:
                raise InputError(message, pointer="/model", place=statement.place)
            self._scope.failures[name] = NotSent(message)
            return None
        return None if self.uses_itself(statement) else statement

    def _define_known_names(self) -> None:
        simulated = {statement.name for statement in self.simulated}
        for name, known in self.known.items():
            if known and self._is_complete(name):
                self._scope.values[name] = known.value
            elif name not in self._model.spec.columns and name not in simulated:
                message = f"The new rows lack the columns of `{name}`. Send them in `data`."
                self._scope.failures.setdefault(name, NotSent(message))

    def axes_of(self, name: str) -> Axes:
        axes, dimension = self._model.spec.variables[name].axes, self._model.whole_dimension_of(name)
        return (self._scope.rows.axis(dimension), *axes[1:]) if dimension else axes

    def where_known(self, name: str, simulated: Value) -> Value:
        """Give an observed name as other statements see it: sent or fitted where it is, and otherwise simulated."""
        if not (known := self.known[name]):
            return simulated
        value = known.value
        if simulated.levels and value.is_text:
            content = constant(positions_in(Axis(len(simulated.levels), name, simulated.levels), value))
        else:
            content = value.content if isinstance(value.content, Node) else value.node
        assert isinstance(simulated.content, Node)
        is_known = known.is_known.reshape(-1, *[1] * (len(value.shape) - 1))
        return replace(simulated, content=ew.where(is_known, content, simulated.content))

    def fitted_values(self, name: str) -> Node:
        """Give an observed name in the fitted rows that stand before the new ones."""
        known = known_values(self._scope, name)
        assert known
        return known.value.rows(np.arange(self._layout_of(name).fitted)).node
