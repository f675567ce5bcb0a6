"""A fitted model's statements, evaluated on the rows of a prediction. All that is predicted of rows comes from here."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import suppress
from copy import copy
from typing import cast

import numpy as np

from bayesd.compiler.distributions import Distribution
from bayesd.compiler.distributions.categories import Choice
from bayesd.compiler.distributions.markov import Markov
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.budget import metered
from bayesd.compiler.graph.layout import gather, reshape, select
from bayesd.compiler.graph.node import Node, constant, discrete_placeholder, placeholder
from bayesd.compiler.graph.recurrence import shifted
from bayesd.compiler.graph.reductions import sum_over
from bayesd.compiler.graph.rows import rows_of
from bayesd.compiler.language.cycles import define_all, row_by_row
from bayesd.compiler.language.dependencies import Unit
from bayesd.compiler.language.imputation import is_discrete_family
from bayesd.compiler.language.indexing import EmptySelection
from bayesd.compiler.language.scope import variate
from bayesd.compiler.language.syntax import Statement
from bayesd.compiler.language.values import NotSent, Value, places_of
from bayesd.compiler.model.series import Member, SeriesSampler
from bayesd.compiler.sequential.carries import Carry
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError, listed, located
from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.fitted.new_effects import NewEffects, conditioned, decoded
from bayesd.fitted.observations import Known, Observation, Selection
from bayesd.fitted.plan import Plan
from bayesd.fitted.rows import NotAsked, PredictionRows
from bayesd.fitted.scope import PredictionScope, Undefined
from bayesd.fitted.simulation import Step


def ignored_terms(lines: Iterable[int]) -> list[ResultWarning]:
    """Warn of each `target +=`, which simulated observations cannot follow."""
    fault = "is left out of new observations. Write it with `~`, as with `truncated`, `censored` or `mixture`."
    return [
        ResultWarning(code=WarningCode.IGNORED_TERM, message=f"The `target +=` on line {line} {fault}")
        for line in sorted(lines)
    ]


class Predictor:
    """Its quantities and observations are graphs of the fitted unknowns, and of what `simulation` draws.

    The observed names in `resimulated` are simulated even where they are known. With `is_scoring`, known outcomes are
    what is asked about, and their distributions keep their censoring.
    """

    def __init__(self, rows: PredictionRows, resimulated: Collection[str] = (), *, is_scoring: bool = False) -> None:
        self.rows, self.model, self._is_scoring = rows, rows.model, is_scoring
        self.scope = PredictionScope(rows)
        self.simulation = self.scope.simulation
        self.observations: list[Observation] = []
        self.row_terms: list[Node] = []  # of `target +=`, if it is scoring
        self._changed = {
            *rows.sent.nulls,
            *(name for name in rows.model.spec.columns if name not in rows.model.constants),
        }
        self._moved = set(rows.request.set) | set(resimulated) if rows.are_fitted else set()
        self._unpredicted: list[tuple[Statement, InputError]] = []
        with metered():
            self.plan = Plan(self.scope, resimulated, is_scoring=is_scoring)
            for unit in self.plan.graph.units():
                self._evaluate_or_note_failure(unit)
            self._check_measurements()
            self._report_unpredicted()
        self.observations.sort(key=lambda observation: observation.statement.place)

    @property
    def warnings(self) -> list[ResultWarning]:
        warnings = [ResultWarning(code=code, message=message) for message, code in self.scope.row_warnings.items()]
        lines = [*self.model.spec.other_terms, *(term.place.line for term in self.model.row_terms)]
        return warnings if self._is_scoring else warnings + ignored_terms(lines)

    def quantities(self) -> dict[str, Value]:
        """Give what the model defines with `=` and depends on unknowns, at the rows and labels that are asked for."""
        found = {}
        for name, statement in self.plan.graph.definitions.items():
            if statement.operator != "=" or name in self.scope.failures or name.startswith("_"):
                continue
            if (value := self.scope.values.get(name)) and value.is_unknown and not value.levels:
                with suppress(Undefined):
                    found[name] = self._at_asked_labels(self.scope.rows_to_reduce(value))
        return found

    def _at_asked_labels(self, value: Value) -> Value:
        asked = [self.scope.asked_labels.get(axis) if axis.labels else None for axis in value.axes]
        if self.rows.are_fitted or not any(asked):
            return value
        axes = tuple(
            Axis(len(keys), axis.name, keys) if keys else axis for axis, keys in zip(value.axes, asked, strict=True)
        )
        places = (
            places_of(keys, axis) if keys else np.arange(axis.size)
            for axis, keys in zip(value.axes, asked, strict=True)
        )
        return Value(select(value.node, np.ix_(*places)), axes)

    def _evaluate_or_note_failure(self, unit: Unit) -> None:
        """A statement that cannot be evaluated matters only if an observation or a requested quantity needs it."""
        scope, graph, approximations = self.scope, self.plan.graph, len(self.scope.trace.approximations)
        try:
            with located(unit.statements[0].place):
                self._evaluate(unit)
            for objection in scope.trace.objections if not self.rows.are_fitted else ():
                raise objection
        except InputError as error:
            del scope.trace.approximations[approximations:], scope.trace.objections[:]
            scope.failures |= {statement.name: error for statement in unit.statements if graph.defines(statement)}
            for statement in unit.statements:
                if statement.name in self.model.observed or statement.operator == "+=":
                    self._unpredicted.append((statement, error))

    def _evaluate(self, unit: Unit) -> None:
        scope, graph, first = self.scope, self.plan.graph, unit.statements[0]
        for statement in unit.by("~"):
            self.plan.apply_ignored_mask(statement)
        if first.operator == "+=":
            values = scope.rows_to_reduce(scope.evaluate(first.right)).node
            self.row_terms.append(sum_over(values, 1) if len(values.shape) == 2 else values)
        elif not graph.defines(first):
            self._observe(first, scope.distribution(first.right, self.plan.axes_of(first.name))[0], None)
        elif unit.by("~"):
            self._draw(unit)
        elif all(map(self._keeps_fitted_value, unit.statements)):
            scope.values |= {statement.name: self.model.values[statement.name] for statement in unit.statements}
        else:
            self._changed.update(statement.name for statement in unit.statements)
            define_all(scope, graph, unit.statements)

    def _keeps_fitted_value(self, definition: Statement) -> bool:
        is_stored = definition.name in self.model.values and definition.name not in self.model.names_over_rows
        return is_stored and self._changed.isdisjoint(self.plan.graph.uses[definition])

    def _is_redrawn(self, statement: Statement) -> bool:
        """Say whether an unknown's prior follows a column that is set, so that its fitted draws no longer hold."""
        if not self._moved:
            return False
        reached = self.plan.graph.reached_from(statement.right, through="=", outside=("per", "row"))
        return not self._moved.isdisjoint(reached)

    def _announce(self, unit: Unit) -> tuple[dict[Statement, NewEffects], dict[Statement, Node]]:
        """Give each name on the left of `~` its value, with a placeholder for what is to be drawn."""
        scope, effects, simulated = self.scope, {}, {}
        is_redrawn = any(map(self._is_redrawn, unit.by("~")))
        for statement in unit.by("~"):
            name, variable = statement.name, self.model.spec.variables[statement.name]
            if name in self.model.observed:
                axes = self.plan.axes_of(name)
                fresh = discrete_placeholder if is_discrete_family(statement.right) else placeholder
                simulated[statement] = node = fresh(tuple(axis.size for axis in axes))
                scope.values[name] = self.plan.where_known(name, decoded(node, axes, variable))
                self._changed.add(name)
                continue
            if scope.restarts and variable.is_series and variable.axes[0].labels:
                raise Undefined(f"`{name}` runs over labels, each with its fitted value, so it cannot `restart`.")
            is_whole = unit.is_cycle or variable.is_series
            if new := NewEffects.announce(scope, statement, is_redrawn=is_redrawn, is_whole=is_whole):
                effects[statement] = new
                self._changed.add(name)
                self._moved.update([name] * new.is_redrawn)
            elif not self._changed.isdisjoint(self.plan.graph.uses[statement]) and variable.axes:
                self._changed.add(name)  # its labels may be picked
                scope.compare_groups(statement.right)
        return effects, simulated

    def _draw(self, unit: Unit) -> None:
        scope, (effects, simulated) = self.scope, self._announce(unit)
        nodes = {statement: new.node for statement, new in effects.items()} | simulated
        self._changed.update(statement.name for statement in unit.by("="))
        if not nodes:
            define_all(scope, self.plan.graph, unit.by("="))
            return
        carries: list[Carry] = []
        if unit.is_cycle:
            carries, distributions = row_by_row(scope, unit)
        else:
            distributions = {
                statement: scope.distribution(statement.right, scope.values[statement.name].axes)[0]
                for statement in nodes
            }
        members = {statement: distributions[statement] for statement in unit.statements if statement in nodes}
        for statement, distribution in members.items():
            if statement in effects:
                distribution = effects[statement].distribution(scope, distribution)
            elif distribution.needs_observed_total:
                raise Undefined(
                    f"`{statement.name}` cannot be simulated without its totals. Send counts that have them."
                )
            if isinstance(distribution, Markov):
                states = variate(distribution, scope.values[statement.name]).node
                carries.append(
                    Carry(discrete_placeholder(states.shape), states, distribution.above, distribution.before)
                )
                distribution = distribution.given(carries[-1].node)
            members[statement] = distribution
        filtered = (statement for statement in simulated if statement.name in self.plan.filtered)
        weights = [self._log_weights(statement, members[statement]) for statement in filtered]
        series = None
        if carries:
            members_in_order = [Member(nodes[statement], distribution) for statement, distribution in members.items()]
            log_weights = sum(weights, constant(0)) if weights else None
            series = SeriesSampler(members_in_order, carries, log_weights, self._groups_in(unit) if weights else ())
        for statement, distribution in members.items():
            self.simulation.steps.append(step := Step(statement.name, nodes[statement], distribution, series))
            if statement in simulated:
                self._observe(statement, distribution, nodes[statement])
            else:
                step.spans_rows, step.labels = effects[statement].spans_rows(scope), effects[statement].labels
                step.stands_in = effects[statement].stands_in(scope) if self.rows.new_labels else None

    def _groups_in(self, unit: Unit) -> list[np.ndarray]:
        """Give the group of each row, for each `prev` by which the unit's names reach later rows."""
        names, uses = {statement.name for statement in unit.statements}, self.scope.trace.series
        earlier = (x for statement in unit.statements for x in statement.right.first_arguments(["prev"]))
        return [uses[x].groups.codes for x in earlier if any(use.name in names for use in x.names())]

    def _censored(self, statement: Statement, distribution: Distribution) -> Distribution:
        """Put back what a score needs and a simulation does not: censoring, or the other correlated outcomes."""
        written = next(other.right for other in self.model.written.observations if other.left is statement.left)
        if not self._is_scoring or written is statement.right:
            return distribution
        censored = copy(self.scope.distribution(written, self.plan.axes_of(statement.name))[0])
        vars(censored)["D"] = distribution
        return censored

    def _log_weights(self, statement: Statement, distribution: Distribution) -> Node:
        known = cast("Known", self.plan.known[statement.name])
        values = variate(distribution, known.value).node
        if isinstance(distribution, Choice) and len(values.shape) == 1:  # a filter's step cannot pick a column by row
            is_chosen = ew.equal(reshape(values, (values.size, 1)), np.arange(distribution.count))
            logs = ew.log(sum_over(is_chosen * distribution.shares, 1))
        else:
            logs = self._censored(statement, distribution).log_density_anywhere(values)
        layout = self.scope.layout_of(known.value.axes[0])
        is_weighted = known.is_sent & (np.arange(len(known.is_known)) >= (layout.fitted if layout else 0))
        return ew.where(is_weighted, sum_over(logs, 1) if len(logs.shape) == 2 else logs, 0)

    def _observe(self, statement: Statement, distribution: Distribution, drawn: Node | None) -> None:
        """`drawn` is the placeholder of all its rows, if other statements use them."""
        scope, name, known = self.scope, statement.name, self.plan.known.get(statement.name)
        if self.model.spec.variables[name].is_imputation:
            return
        if not (self.rows.are_fitted or self._is_scoring) and self.plan.uses_itself(statement):
            raise Undefined(
                f"The distribution of `{name}` uses `{name}` of the same row, so it cannot be predicted. Give it a "
                "column of its own for that."
            )
        if isinstance(distribution, Markov):
            states = variate(distribution, scope.look_up(name)).node
            distribution = distribution.given(shifted(states, distribution.above, distribution.before))
        selection = Selection.of(scope, statement, distribution)
        if selection.chosen is not None and not len(selection.chosen):
            raise EmptySelection(f"The statement on line {statement.place.line} describes none of these rows.")
        distribution = self._censored(statement, distribution) if known or not self.rows.layouts else distribution
        distribution, is_joint = self._at_chosen_rows(statement, distribution, selection)
        shape = selection.shape
        if selection.chosen is not None and not is_joint:
            shape = (len(selection.chosen), *shape[1:])
        if distribution.needs_observed_total:
            whole = known.value if known and known.is_known.all() else scope.look_up(name)
            distribution = distribution.observing(gather(whole.node, selection.among(whole.shape)))
        if drawn is None:
            self.simulation.steps.append(Step(name, drawn := placeholder(shape), distribution, is_final=True))
        if drawn.shape != shape or is_joint or (selection.chosen is not None and statement in self.plan.simulated):
            drawn = rows_of(drawn, cast("np.ndarray", selection.chosen))
        self.observations.append(Observation(statement, selection, distribution, drawn, known, is_joint))

    def _at_chosen_rows(
        self, statement: Statement, distribution: Distribution, selection: Selection
    ) -> tuple[Distribution, bool]:
        """Also say whether it is still the distribution of all rows, since they are one draw."""
        name, chosen = statement.name, selection.chosen
        if selection.rows is None or distribution.event_rank < len(selection.shape):
            return distribution if chosen is None else distribution.at_rows(chosen, selection.shape), False
        layout = self.scope.layout_of(self.plan.axes_of(name)[0])
        follows_fitted_rows = layout and layout.new and layout.fitted
        if follows_fitted_rows and chosen is not None and self.model.spec.variables[name].is_gaussian_process:
            return conditioned(name, distribution, self.plan.fitted_values(name), chosen), False
        if layout and layout.new and not self.rows.request.restart:
            message = (
                f"The new `{name}` is drawn as a separate data set. Its correlation with the fitted rows is not used, "
                "so its band may be too wide."
            )
            self.scope.row_warnings[message] = WarningCode.NOT_CONDITIONED
        return distribution, chosen is not None

    def _check_measurements(self) -> None:
        """Refuse to ignore a sent column that measures a new row's unknown, on which another outcome depends."""
        if self._is_scoring or self.rows.are_fitted or len(self.observations) < 2:
            return
        for members in {getattr(statement.marginal, "members", ()) for statement in self.model.written.observations}:
            if (sent := list(filter(self.plan.is_sent, members))) and len(sent) < len(members):
                raise InputError(
                    f"{listed(members)} are predicted together, so {listed(sent)} would be ignored. Leave it out. To "
                    "predict one from another, fit it as that one's predictor.",
                    pointer="/data",
                )
        inputs = [
            (observation.name, self.plan.graph.reached_from(observation.statement.right, through="="))
            for observation in self.observations
        ]
        for unknown in (step.name for step in self.simulation.steps if step.name not in self.model.observed):
            measurements = {name for name, reached in inputs if unknown in reached}
            sent = sorted(filter(self.plan.is_sent, measurements))
            if self.model.dimension_of_variable(unknown) and 0 < len(sent) < len(measurements):
                raise InputError(
                    f"{listed(sent)} measures `{unknown}`, which a prediction draws from its prior, so it would be "
                    f"ignored. Use `query` with a known value in place of `{unknown}`.",
                    pointer="/data",
                )

    def _is_wanted(self, name: str, error: InputError) -> bool:
        """Say whether the request is about an outcome that failed, and it is the request that is at fault."""
        if isinstance(error, NotAsked) or (isinstance(error, Undefined) and not self._is_scoring):
            return False
        if name not in self.model.observed:
            return True
        layout = self.rows.layouts.get(self.model.dimension_of_variable(name) or "")
        if self._is_scoring:
            return self.plan.is_sent(name)
        return bool(layout and not layout.is_optional and self.plan.is_left_to_predict(name))

    def _report_unpredicted(self) -> None:
        """An outcome may go without a prediction only if the request did not ask for it, or the model has none."""
        for statement, error in self._unpredicted:
            name = statement.name
            if isinstance(error, EmptySelection):
                if any(observation.name == name for observation in self.observations):
                    continue
            elif not self.observations or self._is_wanted(name, error):
                if isinstance(error, NotSent | Undefined):
                    pointer = error.pointer if error.pointer.startswith("/data") else "/data"
                    raise InputError(error.message, pointer=pointer)
                if error.pointer == "/model" and self.rows.sent.nulls:
                    error.message += " That is for the data of this request, not those of the fit."
                raise error
            self.scope.row_warnings[f"`{name}` is not predicted. {error.message}"] = WarningCode.NOT_PREDICTED
