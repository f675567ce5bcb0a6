"""Makes the fitted model from a lowered one and its draws."""

from __future__ import annotations

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from bayesd.compiler.distributions import Distribution
from bayesd.compiler.distributions.multivariate import MultiNormal
from bayesd.compiler.formula.lowering import LoweredProblem
from bayesd.compiler.graph.node import Node, constant, inputs_of
from bayesd.compiler.language.data import is_null, truths_of
from bayesd.compiler.language.dimensions import Dimension, series_by_length
from bayesd.compiler.language.functions import rule_of
from bayesd.compiler.language.printer import expression_text
from bayesd.compiler.language.rows import RowRule
from bayesd.compiler.language.syntax import Expression, Statement
from bayesd.compiler.language.trace import Series, Trace
from bayesd.compiler.language.values import Value, column_value, plain
from bayesd.core.draws import Axis, Draws
from bayesd.core.errors import InputError
from bayesd.core.problem import PRIOR_ONLY
from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.fitted.columns import column_spec
from bayesd.fitted.model import MAX_DRAWS, FittedModel, expressions_of
from bayesd.fitted.spec import DimensionSpec, FactorSpec, ModelSpec, TimeSpec, VariableSpec
from bayesd.fitted.summaries import Summaries, is_sum
from bayesd.inference.effects.blocks import Dependence


def fitted_model(lowered: LoweredProblem, read_draws: Callable[[], Draws]) -> FittedModel:
    """Give the model with all its fitted rows. Storing it leaves out those that predictions do not need."""
    return _Builder(lowered).model(read_draws)


@dataclass(frozen=True, kw_only=True)
class FittedDraws(Draws):
    """The draws of a run that has just ended, with the model that it ran on."""

    lowered: LoweredProblem

    @classmethod
    def of(cls, draws: Draws, lowered: LoweredProblem) -> FittedDraws:
        return cls(draws.variables, draws.statistics, lowered=lowered)

    def fitted_model(self) -> FittedModel:
        return fitted_model(self.lowered, lambda: self)


class _Builder:
    def __init__(self, lowered: LoweredProblem) -> None:
        self._lowered, self._lowering = lowered, lowered.lowering
        self._graph, self._trace = self._lowering.graph, self._lowering.scope.trace
        self._scope = copy(self._lowering.scope)  # in which to evaluate parts of the model again
        self._scope.trace, self._scope.warnings = replace(Trace(), literal_sizes=self._trace.literal_sizes), {}
        self._numbers = {expression: at for at, expression in enumerate(expressions_of(self._graph))}

    def _axis(self, axis: Axis) -> Axis:
        dimension = self._lowering.dimensions.of(axis)
        return Axis(
            axis.size, axis.name, axis.labels, frozenset([dimension.name] if dimension else []), axis.holds_unknowns
        )

    def _named(self, value: Value) -> Value:
        """Give the value with the names of dimensions as the sources of its axes."""
        return replace(
            value, axes=tuple(map(self._axis, value.axes)), counted=value.counted and self._axis(value.counted)
        )

    @cached_property
    def _row_terms(self) -> list[Statement]:
        terms = (
            statement
            for statement in self._graph.statements
            if statement.name == "target" and statement.operator == "+="
        )
        return [term for term in terms if any(map(self._lowering.dimensions.of, self._trace.axes[term.right][:1]))]

    @cached_property
    def _summaries(self) -> dict[Expression, Value]:
        parts = {statement: [statement.right] for statement in self._row_terms}
        for statement in self._graph.statements:
            if statement.operator == "=":
                parts[statement] = [statement.right]
            elif statement.operator == "~" and not self._graph.defines(statement):
                parts[statement] = [statement.right, *statement.index]
            elif statement.operator == "~" and self._scope.values[statement.name].shape and not statement.members:
                parts[statement] = [] if getattr(statement.right, "function", "") == "g_prior" else [statement.right]
        # A whole statement has its value already, and the job may have stored its draws.
        whole = {statement.right: statement.name for statement in parts if statement.operator == "="}
        return {
            summary: self._scope.values[whole[summary]] if summary in whole else self._scope.evaluate(summary)
            for summary in Summaries(self._lowering).frozen(parts)
        }

    def _state(self) -> dict[str, Value]:
        state = {f"transform {self._numbers[key]}": value for key, value in self._trace.learned.items()}
        for summary, value in self._summaries.items():
            axes = tuple(Axis(axis.size, axis.name, axis.labels) for axis in value.axes)
            state[f"summary {self._numbers[summary]}"] = replace(self._named(value), axes=axes)
        imputed = {
            self._graph.definitions[name].right: self._scope.values[name]
            for name in self._lowering.imputed.keys() & self._graph.definitions.keys()
        }
        for expression, at in self._numbers.items():
            if rule_of(expression) is RowRule.GROUPS and expression in self._trace.axes:
                state[f"transform {at}"] = self._named(imputed.get(expression) or self._scope.evaluate(expression))
        for key, series in self._trace.series.items():
            if series.value.axes[0].labels is None and self._lowering.dimensions.of(series.value.axes[0]):
                state |= {f"{kind} {self._numbers[key]}": value for kind, value in self._end_of(series).items()}
        for dimension in (dimension for dimension in self._lowering.dimensions if dimension.order):
            state[f"times {dimension.name}"] = self._times_of(dimension)
        return state

    def _end_of(self, series: Series) -> dict[str, Value]:
        groups, rows = series.groups, self._axis(series.value.axes[0])
        lengths = np.bincount(groups.codes)
        last = np.flatnonzero(groups.numbering[1] >= (lengths - max(series.lag, 1))[groups.codes])
        return {
            "end": series.value.rows(last),
            "end_groups": plain(groups.codes[last].astype(float)),
            "lengths": Value(constant(lengths), (groups.axis,), counted=rows),
        }

    def _times_of(self, dimension: Dimension) -> Value:
        assert dimension.order
        groups = series_by_length(self._lowering.scope)[dimension.size][0].groups
        times = np.tile([np.inf, -np.inf], (groups.axis.size, 1))
        np.minimum.at(times[:, 0], groups.codes, dimension.order.times)
        np.maximum.at(times[:, 1], groups.codes, dimension.order.times)
        return Value(constant(times), (groups.axis, Axis(2)))

    def _is_gaussian_process(self, statement: Statement, distribution: Distribution | None) -> bool:
        """Say whether its covariance is computed for any rows or labels, and that of the fitted ones is a part."""
        axes, table = self._scope.values[statement.name].axes, self._scope.table
        is_part = statement.index and not self._graph.defines(statement)
        has_covariance = isinstance(distribution, MultiNormal) and "precision" not in distribution.given_as
        if not has_covariance or len(axes) != 1 or is_part:
            return False
        if axes[0].labels is not None:
            return True
        columns = (name for name in self._graph.reached_from(statement.right, through="=") if name in table.names)
        has_matrix = any(table.with_nulls(name).shape == (axes[0].size,) * 2 for name in columns)
        return not has_matrix and bool(self._lowering.dimensions.of(axes[0]))

    @cached_property
    def _group_effects(self) -> set[str]:
        model = self._lowering.model
        integrated = [it for it in model.unknowns if it not in model.parameters and not it.is_discrete]
        effects = Dependence(model).effects + [it for it in integrated if it.is_centred and not it.is_gaussian_process]
        return {effect.name for effect in effects}

    def _variable(self, statement: Statement) -> VariableSpec:
        lowering, name, value = self._lowering, statement.name, self._scope.values[statement.name]
        terms = (term for term in (*lowering.priors, *lowering.likelihoods) if term.name == name)
        distribution = next((term.distribution for term in terms if term.distribution), None)
        if not self._graph.defines(statement):
            texts = np.array(value.levels or (value.coded[0] if value.is_text else ()), object)
            truths = truths_of(texts) if len(texts) and not (distribution and distribution.labels) else None
            words = {} if truths is None else dict(zip(truths.tolist(), texts, strict=True))
            found = {
                "levels": (words.get(0, "no"), words.get(1, "yes")) if words else None,
                "is_series": name in lowering.fed_back or bool(distribution and distribution.is_chain),
                "is_imputation": name not in self._lowered.outcomes,
            }
        else:
            in_rows = [axis for axis in value.axes if axis.labels is None and lowering.dimensions.of(axis)]
            added = inputs_of(*(term.pointwise for term in lowering.priors if not term.distribution))
            is_mixed = any(not axis.sources.isdisjoint(lowering.scope.alignment.dependent) for axis in in_rows)
            found = {
                "is_series": name in lowering.latent_series or bool(distribution and distribution.is_chain),
                "is_tied": value.content in added or is_mixed or bool(in_rows and not value.is_unknown),
                "has_shared_prior": any(axis.labels for axis in value.axes) and name in self._group_effects,
            }
        return VariableSpec.model_validate(
            found
            | {
                "axes": self._named(value).axes,
                "labels": distribution and distribution.labels,
                "is_gaussian_process": self._is_gaussian_process(statement, distribution),
            }
        )

    def _dimension(self, dimension: Dimension, variables: dict[str, VariableSpec]) -> DimensionSpec:
        axes = (variable.axes[0] for variable in variables.values() if variable.is_gaussian_process)
        has_process = any(axis.labels is None and dimension.name in axis.sources for axis in axes)
        time = None
        if order := dimension.order:
            by = series_by_length(self._lowering.scope)[dimension.size][0].by
            time = TimeSpec(column=order.column, step=order.step, by=by and self._numbers[by])
        keeps_rows = has_process or not dimension.sources.isdisjoint(self._trace.integrated_rows)
        return DimensionSpec(size=dimension.size, sent_size=dimension.sent_size, keeps_rows=keeps_rows, time=time)

    def _warnings(self) -> list[ResultWarning]:
        graph = self._graph
        reached = graph.reached_from(*(statement.right for statement in graph.observations))
        used = [*graph.observations, *(graph.definitions[name] for name in reached if name in graph.definitions)]
        sums = (
            part for statement in used for part in statement.right.walk() if is_sum(part) and part in self._summaries
        )
        lines = {
            part.place.line
            for part in sums
            if rule_of(part) is not RowRule.SUMMARISES
            and self._summaries[part].is_unknown
            and any(self._lowering.dimensions.of(axis) for child in part.children() for axis in self._trace.axes[child])
        }
        message = "The sum on line {} runs over the fitted rows, not the new ones."
        return [ResultWarning(code=WarningCode.NOT_CONDITIONED, message=message.format(line)) for line in sorted(lines)]

    def _spec(self) -> ModelSpec:
        lowering, dimensions = self._lowering, self._lowering.dimensions
        variables = {
            statement.name: self._variable(statement)
            for statement in self._graph.statements
            if statement.operator == "~"
        }
        columns = dict.fromkeys(
            [*self._graph.columns, *(name for dimension in dimensions for name in dimension.columns)]
        )
        true_values = self._lowered.translation.true_values if self._lowered.translation else {}
        row_lines = {statement.place for statement in self._row_terms}
        added = (term.place for term in lowering.likelihoods if term.uses_data and not term.distribution)
        return ModelSpec.model_validate(
            {
                "text": lowering.problem.text,
                "levels": {name: levels for name, levels in lowering.scope.table.levels.items() if name in columns},
                "columns": {name: column_spec(lowering, name, true_values.get(name)) for name in columns},
                "dimensions": {dimension.name: self._dimension(dimension, variables) for dimension in dimensions},
                "variables": variables,
                "factors": [
                    FactorSpec(
                        name=factor.name, expression=expression_text(factor.variable.expression), labels=factor.labels
                    )
                    for factor in self._lowered.factors
                ],
                "masks": {self._numbers[mask] for mask in self._trace.masks},
                "row_terms": {self._numbers[statement.right] for statement in self._row_terms},
                "other_terms": [place.line for place in added if place not in row_lines],
                "dropped_rows": lowering.dropped_rows,
                "warnings": self._warnings() + [PRIOR_ONLY] * lowering.problem.prior_only,
            }
        )

    def _fitted_column(self, name: str, dimension_name: str) -> Value | None:
        table = self._scope.table
        dimension = next(dimension for dimension in self._lowering.dimensions if dimension.name == dimension_name)
        if name not in table.names:
            return None
        if name in dimension.columns:
            return self._named(self._scope.look_up(name))
        cells, rows = table.with_nulls(name), table.kept_rows.get(dimension.name)
        if cells.shape[:1] != (len(table.with_nulls(dimension.name)),):
            return column_value(table, name)
        if is_null(cells if rows is None else cells[rows]).any():
            raise InputError(f"`{name}` is null in some fitted rows. Send the rows as `data`, with a value in each.")
        table = copy(table)
        table.kept_rows = {} if rows is None else {name: rows}
        value = column_value(table, name)
        return replace(value, axes=(Axis(dimension.size, sources=frozenset([dimension.name])), *value.axes[1:]))

    def model(self, read_draws: Callable[[], Draws]) -> FittedModel:
        spec, model = self._spec(), self._lowering.model
        reported = [quantity for quantity in model.reported if quantity.name not in self._lowering.imputed]
        unknowns = [name for name, statement in self._graph.definitions.items() if statement.operator == "~"]
        names = [*spec.columns, *unknowns, *(quantity.name for quantity in reported)]

        def draws_by_node() -> dict[Node, np.ndarray]:
            draws = read_draws()
            known = model.values_in(draws, np.s_[:: math.ceil(math.prod(draws.shape) / MAX_DRAWS)])
            return {node: values.reshape(draws.shape[0], -1, *node.shape) for node, values in known.items()}

        fitted = FittedModel(
            spec,
            self._graph,
            {name: self._named(self._scope.look_up(name)) for name in names},
            self._state(),
            draws_by_node,
            {quantity.node: quantity.name for quantity in reported},
            fitted_column=cache(self._fitted_column),
            row_numbers={dimension.name: dimension.numbers for dimension in self._lowering.dimensions},
        )
        fitted.with_rows = lambda: fitted
        return fitted
