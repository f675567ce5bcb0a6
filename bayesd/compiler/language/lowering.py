"""From a Problem to a Model."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from bayesd.compiler.distributions import Distribution
from bayesd.compiler.distributions.composed import Truncated
from bayesd.compiler.distributions.gaussian_process import GaussianProcess
from bayesd.compiler.distributions.multivariate import MultiNormal
from bayesd.compiler.distributions.supports import Interval, violation
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.budget import charge, metered
from bayesd.compiler.graph.layout import Index, broadcast_to, gather, scatter
from bayesd.compiler.graph.node import Node, Shape, constant, discrete_placeholder, inputs_of, placeholder
from bayesd.compiler.language import syntax
from bayesd.compiler.language.carried_priors import CarriedPriors
from bayesd.compiler.language.cycles import define_all, row_by_row
from bayesd.compiler.language.data import Table
from bayesd.compiler.language.dependencies import DependencyGraph, Unit
from bayesd.compiler.language.dimensions import Dimensions, dimensions_of, series_by_length, sorted_by_time
from bayesd.compiler.language.expressions import Evaluator
from bayesd.compiler.language.imputation import (
    GIVE_A_STATEMENT,
    ImputedColumn,
    imputed_column,
    imputed_group_column,
    is_discrete_family,
    is_joint,
    with_missing_values,
)
from bayesd.compiler.language.missing import IncompleteRows
from bayesd.compiler.language.parser import parse
from bayesd.compiler.language.row_order import RowOrder, check_rises, check_time_exists, time_named_by
from bayesd.compiler.language.scope import variate
from bayesd.compiler.language.syntax import Statement
from bayesd.compiler.language.values import Axes, Value, plain, unknown_value
from bayesd.compiler.marginal.discrete import summed
from bayesd.compiler.marginal.gaussian_processes import integrated
from bayesd.compiler.model.approximations import Leak
from bayesd.compiler.model.given import refuse_unknown, values_for
from bayesd.compiler.model.model import Model, Parameter, Quantity, Term, weighted
from bayesd.compiler.model.series import Member, SeriesSampler
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError, located, nearest, pointer_to, suggestion
from bayesd.core.limits import LIMITS
from bayesd.core.problem import PRIOR_ONLY, Problem
from bayesd.core.schema import ResultWarning, WarningCode


def build_model(problem: Problem, unobserved: Collection[str] = ()) -> Model:
    return lower(problem, unobserved).model_to_fit()


def lower(problem: Problem, unobserved: Collection[str] = ()) -> Lowering:
    """`unobserved` names observations that were not made: each gives a likelihood term whose value is a placeholder."""
    lowering = lower_as_sent(problem, unobserved)
    with _after_dropping(lowering.dropped_rows), metered():
        lowering = lowering.as_the_rows_stand() if problem.time is False else lowering.in_order_of_time()
        lowering.check_observed()
    return lowering


def lower_as_sent(problem: Problem, unobserved: Collection[str] = ()) -> Lowering:
    """Evaluate the statements on the rows in the order that they have."""
    table, dropped = Table(problem.data, GIVE_A_STATEMENT) if problem.missing == "impute" else Table(problem.data), 0
    table.levels = problem.levels_by_column
    graph = DependencyGraph(parse(problem.model or ""), table.names)
    for written in graph.time_arguments:
        problem = problem.model_copy(update={"time": time_named_by(written, table, problem.time)})
    if problem.time:
        check_time_exists(table, problem.time)
    if problem.missing == "drop" and (incomplete := IncompleteRows(table, graph.columns)).are_present:
        table.kept_rows = incomplete.filled_rows()
        with metered():
            table.kept_rows, dropped = incomplete.kept_rows(Lowering(problem, graph, table, unobserved).scope.alignment)
    with _after_dropping(dropped), metered():
        return Lowering(problem, graph, table, unobserved, dropped)


@contextmanager
def _after_dropping(dropped: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if dropped and error.place:
            error.message += f" Rows and shapes are those left after dropping {dropped}."
        raise


def _with_own_sources(name: str, axes: Axes) -> Axes:
    own = (Axis(one.size, sources=frozenset([f"{name}[{at}]"]), holds_unknowns=True) for at, one in enumerate(axes))
    return tuple(map(Axis.beside, axes, own))


class Lowering:
    """A model with the statements and named values that it came from."""

    def __init__(
        self,
        problem: Problem,
        graph: DependencyGraph,
        table: Table,
        unobserved: Collection[str] = (),
        dropped_rows: int = 0,
        orders: dict[int, RowOrder] | None = None,
    ) -> None:
        """`orders` are those by which the table has been sorted, by their sizes."""
        self.problem, self.graph, self.unobserved, self.dropped_rows = (
            problem,
            graph,
            frozenset(unobserved),
            dropped_rows,
        )
        self.scope, self.orders = Evaluator(table, graph.definitions), orders or {}
        self.parameters = self.scope.parameters
        self.fixed_keys: set[str] = set()
        self.priors: list[Term] = []
        self.likelihoods: list[Term] = []
        self.observed: dict[str, np.ndarray] = {}  # which elements
        self.sizes: Counter[str] = Counter()  # by their limits
        self.latent_series: list[str] = []
        density = problem.prior_from and problem.prior_from.density
        self._carried = CarriedPriors(density) if density else None
        self.imputed = self._imputed_columns() if problem.missing == "impute" else {}
        for unit in graph.units():
            if unit.is_cycle:
                self._lower_cycle(unit)
            else:
                self._lower(unit.statements[0])
        self.scope.trace.approximations += [self._carried.reach()] if self._carried else []
        self.likelihoods.sort(key=lambda term: term.place)
        for parameter in self.parameters:
            parameter.axes = self.numbered(parameter.axes)
        for term in self.likelihoods:
            term.columns = self.scope.alignment.beside(term.columns).intersection(graph.columns)

    def as_the_rows_stand(self) -> Lowering:
        for name in {written.name for written in self.graph.time_arguments}:
            for uses in series_by_length(self.scope).values():
                check_rises(self.scope.table, name, uses[0].groups)
        return self

    def in_order_of_time(self) -> Lowering:
        """Give the model on rows that are sorted by time. Only lowering it shows which rows are series."""
        table, orders = sorted_by_time(self.scope, self.graph, self.problem)
        if table is not self.scope.table:
            self = Lowering(self.problem, self.graph, table, self.unobserved, self.dropped_rows, orders)
        self.orders = orders
        for length, uses in series_by_length(self.scope).items():
            if length in orders:
                time = Axis(length, sources=frozenset([orders[length].column]))
                self.scope.alignment.align([time, *(series.value.axes[0] for series in uses)])
        return self

    @cached_property
    def dimensions(self) -> Dimensions:
        times = [order.column for order in self.orders.values() if order.column not in self.graph.columns]
        return dimensions_of(self.scope, [*self.graph.columns, *times], self.orders)

    def numbered(self, axes: Axes) -> Axes:
        """Label the rows of a sorted series by their own numbers."""

        def numbered(axis: Axis) -> Axis:
            order = self.orders.get(axis.size) if axis.labels is None else None
            if (
                order is None
                or order.numbers is None
                or self.scope.alignment.beside(axis.sources).isdisjoint(self.scope.table.moved)
            ):
                return axis
            return replace(axis, name="row", labels=tuple(order.numbers.tolist()), is_reordered=True)

        return tuple(map(numbered, axes)) if self.orders else axes

    def model_to_fit(self) -> Model:
        for objection in self.scope.trace.objections:
            raise objection
        return self.model

    @cached_property
    def model(self) -> Model:
        refuse_unknown(self.problem.fixed, self.fixed_keys, self.graph.declared, "fixed")
        return self.model_observing(self.likelihoods)

    def model_observing(self, likelihoods: list[Term]) -> Model:
        counted = [term for term in likelihoods if not term.has_stand_ins]
        if self.problem.prior_only:
            counted = [term for term in counted if not term.uses_data]
            self._check_priors_are_proper()
        terms = list(self.parameters), list(self.priors), counted
        model = Model(*terms, self._reported(), self._warnings(), self.dropped_rows, self.scope.trace.approximations)
        model.unknowns, model.observations = self.parameters, likelihoods
        model.is_prior_only = self.problem.prior_only
        if self.imputed:
            parts = (part for statement in self.graph.statements for part in (statement.right, *statement.index))
            for column in self.imputed.values():
                column.axes = self.numbered(column.filled.axes)
            model = with_missing_values(
                model, self.imputed.values(), {use.name for part in parts for use in part.names()}
            )
        model = summed(integrated(model))
        model.log_jacobian  # noqa: B018 (refuses a support that no parameter can have)
        if model.dimension > LIMITS.max_parameters:
            raise InputError(
                f"With its missing values the model has {model.dimension:,} parameters; the limit max_parameters is "
                f'{LIMITS.max_parameters:,}. Send "missing": "drop".',
                pointer="/missing",
            )
        return model

    def _check_priors_are_proper(self) -> None:
        """One that a `+=` statement uses may be proper, which only sampling can show."""
        terms = (term for term in self.priors + self.likelihoods if not term.distribution)
        added = inputs_of(*(term.pointwise for term in terms if term in self.priors or not term.uses_data))
        for parameter in self.parameters:
            if not (parameter.distribution.is_proper or parameter.node in added):
                message = (
                    f"The prior of `{parameter.name}` is improper, so it cannot be sampled alone. Give a proper one."
                )
                raise InputError(message, pointer="/prior_only", place=parameter.place)

    def _imputed_columns(self) -> dict[str, ImputedColumn]:
        by_name: dict[str, list[Statement]] = {}
        for statement in self.graph.observations:
            by_name.setdefault(statement.name, []).append(statement)
        columns = (
            imputed_column(self.scope, statements)
            if name in self.scope.table.names
            else imputed_group_column(self.scope, statements, by_name)
            for name, statements in sorted(by_name.items(), key=lambda pair: pair[0] not in self.scope.table.names)
        )
        return {column.name: column for column in columns if column}

    @cached_property
    def fed_back(self) -> list[str]:
        """The observed names whose earlier rows the model uses."""
        used = (x for statement in self.graph.statements for x in statement.right.first_arguments(["prev"]))
        moving = [use for x in used for use in x.names()]
        return [name for name in self.graph.reached_from(*moving, through="=") if name in self.observed]

    def check_observed(self) -> None:
        expected, observed = self.problem.observed, self.model.observed
        if expected is not None and set(expected) != set(observed):
            raise InputError(
                f"The model observes {observed}, but `observed` says {expected}. A name on the left of `~` is "
                "observed only if it is in the data: check its spelling in both.",
                pointer="/observed",
            )

    def _lower_cycle(self, unit: Unit) -> None:
        for statement in unit.by("~"):
            with located(statement.place):
                if self._carried and statement.name in self._carried.unknowns:
                    raise InputError(
                        f"`{statement.name}` is a series, which `prior_from` cannot carry over. Name its parameters."
                    )
                self._announce(statement)
        define_all(self.scope, self.graph, unit.by("="))
        known = len(self.parameters)
        for statement in unit.by("~"):
            self._lower(statement)
        if members := self.parameters[known:]:
            own = {parameter.node for parameter in members}
            for parameter in members:
                if parameter.distribution.labels:
                    message = (
                        f"`{parameter.name}` depends on its earlier rows, so it is a code from 0. Give it no labels."
                    )
                    raise InputError(message, pointer="/model", place=parameter.place)
                if own & inputs_of(parameter.constrain(placeholder((parameter.free_size,)))[0]):
                    message = (
                        f"A bound of `{parameter.name}` cannot depend on its earlier rows. Give its steps a prior."
                    )
                    raise InputError(message, pointer="/model", place=parameter.place)
            scope = copy(self.scope)
            scope.values, scope.trace = dict(scope.values), replace(scope.trace, axes={}, series={})
            carries, distributions = row_by_row(scope, unit)
            priors = {statement.name: prior for statement, prior in distributions.items()}
            drawn = [Member(member.node, priors[member.name], member.fixed) for member in members]
            with located(unit.statements[0].place):
                series = SeriesSampler(drawn, carries) if carries else None
            for member in members if series else ():
                member.series = series
                self.latent_series.append(member.name)

    def _announce(self, statement: Statement) -> None:
        """Give a parameter its value before its prior, which needs its earlier rows."""
        name = statement.name
        if not isinstance(statement.left, syntax.Subscript):
            raise InputError(
                f"`{name}` is not in the data, so it is an unknown that depends on its earlier rows, and needs a size, "
                f"as in `{name}[len(y)] ~ ...`.{suggestion(name, self.scope.table.names)}"
            )
        axes = _with_own_sources(name, tuple(map(self._declared_axis, statement.left.items)))
        charge(shape := tuple(axis.size for axis in axes))
        fixed = values_for(name, self.numbered(axes), self.problem.fixed, "fixed")[0]
        node = (discrete_placeholder if is_discrete_family(statement.right) else placeholder)(shape)
        self.scope.values[name] = Value(node if np.isnan(fixed).any() else constant(fixed), axes)

    def _lower(self, statement: Statement) -> None:
        with located(statement.place):
            self.scope.place = statement.place
            self._lower_by_operator(statement)

    def _lower_by_operator(self, statement: Statement) -> None:
        if statement.operator == "=":
            if statement.name not in self.imputed:
                self.scope.define(statement)
        elif statement.operator == "+=":
            terms = self.likelihoods if statement.name == "target" else self.priors
            value = self.scope.evaluate(statement.right)
            reached = self.graph.reached_from(statement.right, through="=")
            terms.append(Term(statement.name, statement.place, value.node))
            terms[-1].uses_data = any(name in self.scope.table.names for name in reached)
            if statement.name == "target" and value.shape:
                terms[-1].columns = value.axes[0].sources
                self.scope.alignment.observed |= value.axes[0].sources
            self._note_added_prior(statement.right, terms[-1])
        elif statement.members:
            self._declare_together(statement)
        elif self.graph.defines(statement):
            self._declare(statement)
        else:
            self._observe(statement)

    def _note_added_prior(self, added: syntax.Expression, term: Term) -> None:
        """Let the sampler see effects that are written as `a ~ flat()` and `+= log_density(D, a)`."""
        match added:
            case syntax.Call(function="sum", positional=[inner]):
                self._note_added_prior(inner, term)
            case syntax.Call(function="log_density", positional=[family, syntax.Name(name=name)]):
                for parameter in self.parameters:
                    if (
                        parameter.name != name
                        or parameter.is_discrete
                        or parameter.effective_prior.is_proper
                        or parameter.is_transformed
                        or parameter.fixed is not None
                    ):
                        continue
                    prior = self.scope.distribution(family)[0]
                    if prior.support.unconstrain(parameter.node) is parameter.node and parameter.node not in inputs_of(
                        *prior.nodes
                    ):
                        with suppress(InputError):
                            prior.check_fits(parameter.node.shape, name)
                            parameter.added_prior = None if prior.is_discrete else (prior, term)

    def _declare(self, statement: Statement) -> None:
        name, left = statement.name, statement.left
        given = tuple(map(self._declared_axis, left.items)) if isinstance(left, syntax.Subscript) else None
        given = given and (given if name in self.unobserved else _with_own_sources(name, given))
        sizes = enumerate(statement.index)
        self.scope.trace.literal_sizes |= {f"{name}[{at}]" for at, size in sizes if isinstance(size, syntax.Number)}
        distribution, arguments = self.scope.distribution(statement.right, given)
        declared = given or tuple(map(Axis, distribution.smallest_shape))
        charge(shape := tuple(axis.size for axis in declared))
        fresh = (discrete_placeholder if distribution.is_discrete else placeholder)(shape)
        node = self.scope.values.get(name, plain(fresh)).node
        distribution.check_fits(shape, name)
        axes = self.scope.axes_under(distribution, shape, [Value(node, declared), *arguments])
        if name in self.unobserved:
            self.scope.values[name] = Value(node, axes)
            self._add_likelihood(statement, distribution, node)
            return
        axes = _with_own_sources(name, axes)
        for axis in axes:
            self.scope.alignment.align([axis])
        if distribution.event_rank == len(axes):  # it may have its size from a matrix over rows
            self.scope.alignment.align([*axes, *(axis for value in arguments for axis in value.axes)])
        parameter = Parameter(name, statement.place, axes, node, distribution, self._fixed(name, axes, distribution))
        if self._carried and name in self._carried.unknowns:
            parameter.distribution = distribution = self._carried.prior_of(parameter)
        if isinstance(distribution, Truncated) and distribution.is_discrete and not distribution.upper.equals(math.inf):
            self._note_last_value(name, node, distribution)
        if isinstance(distribution, GaussianProcess) and parameter.fixed is None and len(shape) == 1:
            parameter.distribution = distribution = distribution.with_repeats_merged()
        self._check_can_be_unknown(parameter)
        is_known = parameter.fixed is not None and not parameter.is_free.any()
        self.scope.values[name] = value = unknown_value(
            constant(parameter.fixed) if is_known else node, axes, distribution
        )
        x = self._variate(statement, distribution, value)
        if is_known:
            return
        self._count(parameter)
        is_kernel = type(distribution) is MultiNormal and not distribution.cov.is_constant and not distribution.given_as
        is_over_rows = (
            len(axes) == 1
            and not axes[0].labels
            and not self.scope.alignment.beside(axes[0].sources).isdisjoint(self.graph.columns)
        )
        parameter.is_gaussian_process = len(axes) == 1 and (
            isinstance(distribution, GaussianProcess) or (is_kernel and is_over_rows)
        )
        self.parameters.append(parameter)
        log_prior = (
            distribution.log_density_anywhere(x)
            if distribution.is_discrete
            else distribution.log_density(x) + distribution.log_validity()
        )
        if parameter.fixed is not None:
            log_prior = ew.where(parameter.is_free, log_prior, 0)
        self.priors.append(Term(name, statement.place, log_prior, distribution, node))

    def _note_last_value(self, name: str, node: Node, distribution: Truncated) -> None:
        """An upper limit is often there only to make a sum finite, and must then be out of reach."""
        if isinstance(support := distribution.D.support, Interval) and not support.upper:
            fault = (
                f"have `{name}` at the last value that `truncated` allows {{where}}. Raise `upper`, unless it is a "
                "real limit."
            )
            self.scope.trace.approximations.append(Leak(self.scope.place, node > distribution.upper - 1, fault))

    def _declare_together(self, statement: Statement) -> None:
        """Where some of the names are fixed, the others have their distribution given those."""
        name, members, axes = statement.name, statement.members, (Axis(len(statement.members)),)
        distribution = self.scope.distribution(statement.right, axes)[0]
        if distribution.is_discrete or distribution.is_observed_only or distribution.event_rank > 1:
            raise InputError(
                f"Names that are declared together need a continuous distribution of numbers or vectors, not "
                f"`{distribution.name}`. Give each its own statement."
            )
        distribution.check_fits((len(members),), name)
        fixed, keys = values_for(name, axes, self.problem.fixed, "fixed", members)
        self.fixed_keys.update(keys)
        if not len(free := np.flatnonzero(np.isnan(fixed))):
            self.scope.values[name] = Value(constant(fixed), axes)
            return
        if not (prior := distribution.given_elements(fixed) if keys else distribution):
            message = f"Under this `{distribution.name}`, the names of `{name}` can only be fixed all together."
            raise InputError(message, pointer=pointer_to("fixed", keys[0]))
        node = placeholder(free.shape)
        self.scope.values[name] = Value(
            scatter([(node, Index(free))], fixed.shape) + np.nan_to_num(fixed) if keys else node, axes
        )
        parameter = Parameter(name, statement.place, (Axis(len(free)),), node, prior)
        parameter.members = tuple(members[at] for at in free)
        self._count(parameter)
        self.parameters.append(parameter)
        self.priors.append(Term(name, statement.place, prior.log_density(node) + prior.log_validity(), prior, node))

    def _variate(self, statement: Statement, distribution: Distribution, value: Value) -> Node:
        """Give the value as the distribution takes it. A chain keeps that, for a prediction to go on from."""
        value = variate(distribution, value)
        if distribution.is_chain:
            series = self.scope.trace.series
            series[statement.right] = series[statement.right]._replace(value=value)
        return value.node

    def _check_can_be_unknown(self, parameter: Parameter) -> None:
        name, distribution = parameter.name, parameter.distribution
        if not (distribution.is_discrete or distribution.is_observed_only):
            return
        missing = f"`{name}` is not in the data, so it would be an unknown"
        fix = f"{suggestion(name, self.scope.table.names)} Send it as data"
        if distribution.is_observed_only or not isinstance(support := distribution.support, Interval):
            raise InputError(f"{missing}, and `{distribution.name}` can only be observed.{fix}.")
        if not support.upper and parameter.is_free.any():
            raise InputError(
                f"{missing}, and `{distribution.name}` has too many values to sum over.{fix}, or give it a limit, as "
                f"in `truncated({distribution.name}(...), upper=100)`."
            )
        if not any(name in names for names in self.graph.uses.values()):
            raise InputError(f"{missing}, but nothing uses it.{fix}, or remove its statement.")

    def _count(self, parameter: Parameter) -> None:
        limit, kind = (
            ("max_discrete_unknowns", "discrete unknowns")
            if parameter.is_discrete
            else ("max_parameters", "parameters")
        )
        self.sizes[limit] += parameter.free_size
        if self.sizes[limit] > getattr(LIMITS, limit):
            raise InputError(
                f"With `{parameter.name}` the model has {self.sizes[limit]:,} {kind}; the limit {limit} is "
                f"{getattr(LIMITS, limit):,}. If it was meant to be observed, send it in the data."
            )

    def _fixed(self, name: str, axes: Axes, distribution: Distribution) -> np.ndarray | None:
        """What `fixed` gives for a parameter. A fixed value counts as a known number: its prior is left out."""
        if not self.problem.fixed:
            return None
        values, keys = values_for(name, self.numbered(axes), self.problem.fixed, "fixed")
        if not keys:
            return None
        self.fixed_keys.update(keys)
        is_free, support, pointer = np.isnan(values), distribution.support, pointer_to("fixed", keys[0])
        if distribution.event_rank and is_free.any():
            raise InputError(f"Under `{distribution.name}`, `{name}` can only be fixed whole.", pointer=pointer)
        inside = support.contains(constant(values))
        if distribution.labels and not isinstance(distribution.labels[0], str):
            inside = constant(np.isin(values, distribution.labels))
        if distribution.is_chain and is_free.any():
            message = f'`{name}` can only be fixed whole. Send it as a column with nulls, and "missing": "impute".'
            raise InputError(message, pointer=pointer)
        if inside.is_constant and not np.logical_or(inside.value, is_free if is_free.any() else False).all():
            raise InputError(f"In `fixed`, `{name}` must be {support.describe()}.", pointer=pointer)
        return values

    def _declared_axis(self, item: syntax.Expression) -> Axis:
        if isinstance(item, syntax.Slice | syntax.NewAxis):
            raise InputError(
                "A slice on the left of `~` observes data, but this name is not in the data. Check its spelling; "
                "a parameter is declared by a size or a column, as in `b[3]` or `a[group]`."
            )
        value = self.scope.evaluate(item)
        if not value.shape:
            try:
                return self.scope.axis_of_size(value, "The size of a parameter")
            except InputError as error:
                raise InputError(f"{error.message} An array is declared whole: `b[3] ~ ...`.") from None
        if value.column in self.imputed:
            value = self.imputed[value.column].filled
        labels, codes = self.scope.labels_in(value, "A column of labels")
        name = item.name if isinstance(item, syntax.Name) else "label"
        self.scope.trace.label_sources[name] = value.axes[0].sources
        if len(labels) == len(codes) and (np.diff(codes) < 0).any():
            self.scope.trace.shuffled_labels.add(name)
        return Axis(len(labels), name, labels)

    def _observe(self, statement: Statement) -> None:
        name, column = statement.name, self.imputed.get(statement.name)
        value = self.scope.evaluate(statement.left)
        distribution, arguments = self.scope.distribution(statement.right, value.axes)
        if (value.is_unknown and not column) or (self.problem.fixed and self._uses_parameters(statement)):
            raise InputError(
                f"`{name}` depends on parameters, so it cannot be observed, and it is already defined with `=`. "
                f"For a term of this form, write `target += log_density(D, {name})`."
            )
        part, whole = self._mark_observed(statement), self._variate(statement, distribution, value)
        node, is_missing = whole, np.zeros((), bool)
        if column:
            known, is_missing = column.known_part(part, value)
            node = variate(distribution, known).node
        distribution.check_fits(node.shape, name)
        axes = self.scope.axes_under(distribution, node.shape, [replace(value, content=node, levels=None), *arguments])
        self.scope.note_observed(axes, distribution)
        is_masked = is_missing.any() and not is_joint(distribution)
        if found := violation(distribution.support, node, is_missing if is_masked else None):
            raise InputError(
                f"Under `{distribution.name}`, `{name}` must be {distribution.support.describe()}, but {found}. "
                "Correct the data, or choose a distribution that allows it."
            )
        weights = self._weights(statement, distribution, axes, is_missing)
        if not (column and is_missing.any()):
            self._add_likelihood(statement, distribution, node, part, weights)
            self._note_marginal_mean(statement, node.shape)
            return
        term = Term(name, statement.place, distribution.log_density_anywhere(whole), distribution, whole)
        column.add(term, is_missing, part)
        if is_joint(distribution) or is_missing.all():
            self.likelihoods.append(
                replace(term, value=node, is_missing=is_missing, columns=axes[0].sources if axes else frozenset())
            )
            return
        seen = np.flatnonzero(~is_missing)
        self._add_likelihood(
            statement,
            distribution.at(seen, node.shape),
            gather(node, seen),
            seen if part is None else part.ravel()[seen],
            None if weights is None else weights.ravel()[seen],
        )
        self.likelihoods[-1].is_missing = is_missing
        self._note_marginal_mean(statement, node.shape, seen)

    def _weights(
        self, statement: Statement, distribution: Distribution, axes: Axes, is_missing: np.ndarray
    ) -> np.ndarray | None:
        """Give one for each term of the likelihood."""
        if not statement.weights:
            return None
        value, axes = self.scope.evaluate(statement.weights), axes[: len(axes) - distribution.event_rank]
        shape = tuple(axis.size for axis in axes)
        with located(statement.weights.place):
            if value.is_unknown or not (np.isfinite(weights := value.node.value) & (weights >= 0)).all():
                raise InputError("Weights must be known in every row, and at least 0. Correct or drop the other rows.")
            if value.shape not in ((), shape[:1], shape) or distribution.is_chain:
                raise InputError(f"Weights need independent rows of `{statement.name}`, and one number for each.")
            if is_joint(distribution) and is_missing.any():
                raise InputError(f"Vectors of `{statement.name}` that are weighted must be complete. Drop the others.")
            for pair in zip(axes, value.axes, strict=False):
                self.scope.alignment.align(pair)
        return np.broadcast_to(weights.reshape(*value.shape, *[1] * (len(shape) - len(value.shape))), shape)

    def _note_marginal_mean(self, statement: Statement, shape: Shape, seen: np.ndarray | None = None) -> None:
        if statement.marginal:
            mean = broadcast_to(self.scope.evaluate(statement.marginal.children()[0]).node, shape)
            self.likelihoods[-1].marginal_mean = mean if seen is None else gather(mean, seen)

    def _add_likelihood(
        self,
        statement: Statement,
        distribution: Distribution,
        node: Node,
        part: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> None:
        """`part` has the flat positions of the observed elements, unless they are all."""
        shape = node.shape[: len(node.shape) - distribution.event_rank]
        terms = weighted(broadcast_to(distribution.log_density_anywhere(node), shape), weights)
        whole = self.scope.values[statement.name].axes
        sources, kept = whole[0].sources if whole and shape else frozenset(), self.scope.table.kept_rows
        rows = next((kept[name] for name in sources if name in kept and len(kept[name]) == whole[0].size), None)
        if sources and (numbered := self.numbered(whole)[0]).is_reordered:
            rows = np.array(numbered.keys)
        if part is not None:
            picked = part.reshape(terms.size, -1)[:, 0] // math.prod(axis.size for axis in whole[1:])
            rows = picked if rows is None else rows[picked]
        elif len(shape) != 1:
            rows = None
        observing = distribution.observing(node)
        self.likelihoods.append(
            Term(statement.name, statement.place, terms, observing, node, rows, sources, weights=weights)
        )

    def _uses_parameters(self, statement: Statement) -> bool:
        """Even fixed ones count."""
        reached = self.graph.reached_from(syntax.Name(statement.place, statement.name))
        return any(self.graph.definitions[name].operator == "~" for name in self.graph.definitions.keys() & reached)

    def _mark_observed(self, statement: Statement) -> np.ndarray | None:
        """Refuse to count a value twice. Gives the flat positions that an index on the left picks."""
        left, whole = statement.left, self.scope.values[statement.name]
        seen = self.observed.setdefault(statement.name, np.zeros(math.prod(whole.shape), bool))
        part = self.scope.positions_under(left, whole.axes) if isinstance(left, syntax.Subscript) else None
        if part is not None and len(np.unique(part)) < part.size:
            raise InputError(
                f"This index picks values of `{statement.name}` twice, which counts them twice. To pick the rows where "
                f"a column of 0 and 1 is 1, write `{statement.name}[column == 1]`."
            )
        picked = np.s_[:] if part is None else part
        if seen[picked].any():
            raise InputError(
                f"`{statement.name}` is observed twice, which counts its values twice. Remove one statement, or give "
                "each its own rows."
            )
        seen[picked] = True
        return part

    def _reported(self) -> list[Quantity]:
        definitions, keep = self.graph.definitions, self.problem.keep
        for at, name in enumerate(keep):
            if name not in definitions or self.scope.values[name].is_text:
                message = f"`keep` lists `{name}`, which is no quantity of the model.{suggestion(name, definitions)}"
                raise InputError(message, pointer=pointer_to("keep", at))
        reported, kept = [], set(keep)
        is_free = {
            parameter.name: parameter.is_free.ravel() for parameter in self.parameters if not parameter.is_discrete
        }
        is_free |= {name: np.ones(1, bool) for parameter in self.parameters for name in parameter.members}
        for name, statement in definitions.items():
            value, is_parameter = self.scope.values[name], statement.operator == "~" or name in self.graph.members
            if value.is_text or name in self.unobserved or name in self.imputed or statement.members:
                continue
            node = cast("Node", value.content)
            is_brief = (not value.shape or any(axis.labels for axis in value.axes)) and not value.levels
            if is_parameter or name in kept or (is_brief and not node.is_constant and not name.startswith("_")):
                reported.append(
                    Quantity(name, self.numbered(value.axes), node, is_free.get(name, np.zeros(node.size, bool)))
                )
        return reported

    def _warnings(self) -> list[ResultWarning]:
        warnings = []
        used = {name for names in self.graph.uses.values() for name in names}
        unused_columns = [name for name in self.scope.table.names if name not in used][:1000]
        for parameter in [parameter for parameter in self.parameters if parameter.name not in used][:10]:
            column = nearest(parameter.name, unused_columns, cutoff=0)
            hint = f"Did you mean the column `{column}`?" if column else "If it was measured, send it in the data."
            message = f"`{parameter.name}` is not in the data and nothing uses it, so it only follows its prior. {hint}"
            warnings.append(ResultWarning(code=WarningCode.UNUSED_PARAMETER, message=message))
        if not self.likelihoods:
            message = "Nothing is observed, so the result is the prior. To observe a name, send it in the data."
            warnings.append(ResultWarning(code=WarningCode.NO_LIKELIHOOD, message=message))
        elif self.problem.prior_only:
            warnings.append(PRIOR_ONLY)
        noticed = [ResultWarning(code=code, message=message) for message, code in self.scope.warnings.items()]
        return warnings + noticed[:20]
