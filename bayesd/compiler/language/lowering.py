"""From a Problem to a Model."""

from __future__ import annotations

import math
from collections.abc import Collection
from contextlib import suppress
from copy import copy
from functools import cached_property

import numpy as np

from bayesd.compiler.distributions import Distribution
from bayesd.compiler.distributions.supports import violation
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.budget import charge, metered
from bayesd.compiler.graph.layout import broadcast_to
from bayesd.compiler.graph.node import Node, constant, inputs_of, placeholder
from bayesd.compiler.language import syntax
from bayesd.compiler.language.cycles import define_all, series_of
from bayesd.compiler.language.data import Table
from bayesd.compiler.language.expressions import Scope
from bayesd.compiler.language.missing import Gaps
from bayesd.compiler.language.outline import Outline, Unit
from bayesd.compiler.language.parser import parse
from bayesd.compiler.language.syntax import Statement
from bayesd.compiler.language.values import Axes, Value, plain
from bayesd.compiler.model.given import refuse_unknown, values_for
from bayesd.compiler.model.model import Model, Parameter, Quantity, Term
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError, located, nearest, pointer_to, suggestion
from bayesd.core.limits import LIMITS
from bayesd.core.problem import Problem
from bayesd.core.schema import ResultWarning, WarningCode


def build_model(problem: Problem, unseen: Collection[str] = ()) -> Model:
    return lower(problem, unseen).model


def lower(problem: Problem, unseen: Collection[str] = ()) -> Lowering:
    """`unseen` names observations that were not made: each gives a likelihood term whose value is a placeholder."""
    table, dropped = Table(problem.data), 0
    outline = Outline(parse(problem.model), table.names)
    if problem.missing == "drop" and (gaps := Gaps(table, outline.columns)).are_present:
        table.kept_rows = gaps.filled_rows()
        with metered():
            table.kept_rows, dropped = gaps.kept_rows(Lowering(problem, outline, table, unseen).scope.alignment)
    try:
        with metered():
            lowering = Lowering(problem, outline, table, unseen, dropped)
            lowering.check_observed()
    except InputError as error:
        if dropped and error.place:
            error.message += f" Rows and shapes are those left after dropping {dropped}."
        raise
    return lowering


def _with_own_sources(name: str, axes: Axes) -> Axes:
    own = (Axis(one.size, sources=frozenset([f"{name}[{at}]"]), holds_unknowns=True) for at, one in enumerate(axes))
    return tuple(map(Axis.beside, axes, own))


class Lowering:
    """A model with the statements and named values that it came from, for the questions that are asked of it later."""

    def __init__(
        self, problem: Problem, outline: Outline, table: Table, unseen: Collection[str], dropped_rows: int = 0
    ) -> None:
        self.problem, self.outline, self.unseen, self.dropped_rows = problem, outline, frozenset(unseen), dropped_rows
        self.scope = Scope(table, outline.definitions)
        self.parameters = self.scope.parameters
        self.fixed_keys: set[str] = set()
        self.priors: list[Term] = []
        self.likelihoods: list[Term] = []
        self.observed: dict[str, np.ndarray] = {}  # which elements
        self.free_size = 0
        self.latent_series: list[str] = []
        for unit in outline.units():
            if unit.is_cycle:
                self._lower_cycle(unit)
            else:
                self._lower(unit.statements[0])
        self.likelihoods.sort(key=lambda term: term.place)
        for term in self.likelihoods:
            term.columns = self.scope.alignment.beside(term.columns).intersection(outline.columns)

    @cached_property
    def model(self) -> Model:
        declared = [name for name, statement in self.outline.definitions.items() if statement.operator == "~"]
        refuse_unknown(self.problem.fixed, self.fixed_keys, declared, "fixed")
        terms = self.parameters, self.priors, self.likelihoods
        return Model(*terms, self._reported(), self._warnings(), self.dropped_rows, self.scope.approximations)

    @property
    def renumbering(self) -> str:
        return f"Rows are numbered without those dropped for missing values: {self.dropped_rows:,}."

    @cached_property
    def fed_back(self) -> list[str]:
        """The observed names whose earlier rows the model uses."""
        used = (x for each in self.outline.statements for x in each.right.first_arguments(["prev"]))
        moving = [use for x in used for use in x.names()]
        return [name for name in self.outline.reached_from(*moving, through="=") if name in self.observed]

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
                self._announce(statement)
        define_all(self.scope, self.outline, unit.by("="))
        known = len(self.parameters)
        for statement in unit.by("~"):
            self._lower(statement)
        if members := self.parameters[known:]:
            own = {each.node for each in members}
            for each in members:
                if own & inputs_of(each.constrain(placeholder((each.free_size,)))[0]):
                    message = f"A bound of `{each.name}` cannot depend on its earlier rows. Give its steps a prior."
                    raise InputError(message, pointer="/model", place=each.place)
            scope = copy(self.scope)
            scope.values, scope.summaries, scope.earlier = dict(scope.values), {}, {}
            series = series_of(scope, unit, {each.name: (each.node, each.fixed) for each in members})[0]
            for each in members if series else ():
                each.series = series
                self.latent_series.append(each.name)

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
        fixed = values_for(name, axes, self.problem.fixed, "fixed")[0]
        self.scope.values[name] = Value(plain(placeholder(shape) if np.isnan(fixed).any() else fixed).node, axes)

    def _lower(self, statement: Statement) -> None:
        with located(statement.place):
            self.scope.place = statement.place
            self._lower_by_operator(statement)

    def _lower_by_operator(self, statement: Statement) -> None:
        if statement.operator == "=":
            self.scope.define(statement)
        elif statement.operator == "+=":
            terms = self.likelihoods if statement.name == "target" else self.priors
            value = self.scope.evaluate(statement.right)
            reached = self.outline.reached_from(statement.right, through="=")
            terms.append(Term(statement.name, statement.place, value.node))
            terms[-1].uses_data = any(name in self.scope.table.names for name in reached)
            if statement.name == "target" and value.shape:
                terms[-1].columns = value.axes[0].sources
                self.scope.alignment.observed |= value.axes[0].sources
            self._note_added_prior(statement.right, terms[-1])
        elif self.outline.defines(statement):
            self._declare(statement)
        else:
            self._observe(statement)

    def _note_added_prior(self, added: syntax.Expression, term: Term) -> None:
        """Let the sampler see effects that are written as `a ~ flat()` and `+= log_density(D, a)`."""
        match added:
            case syntax.Call(function="sum", positional=[inner]):
                self._note_added_prior(inner, term)
            case syntax.Call(function="log_density", positional=[family, syntax.Name(name=name)]):
                for each in self.parameters:
                    if (
                        each.name != name
                        or each.effective_prior.is_proper
                        or each.is_transformed
                        or each.fixed is not None
                    ):
                        continue
                    prior = self.scope.distribution(family)[0]
                    if prior.support.unconstrain(each.node) is each.node and each.node not in inputs_of(*prior.nodes):
                        with suppress(InputError):
                            prior.check_fits(each.node.shape, name)
                            each.added_prior = None if prior.is_discrete else (prior, term)

    def _declare(self, statement: Statement) -> None:
        name = statement.name
        distribution, arguments = self.scope.distribution(statement.right)
        if name not in self.unseen and (distribution.is_discrete or distribution.is_observed_only):
            raise InputError(
                f"`{name}` is not in the data, so it would be a parameter, and `{distribution.name}` can only be "
                f"observed.{suggestion(name, self.scope.table.names)} Send it as data, or sum it out with `mixture`."
            )
        declared: Axes = tuple(map(Axis, distribution.smallest_shape))
        if isinstance(statement.left, syntax.Subscript):
            declared = tuple(map(self._declared_axis, statement.left.items))
        shape = tuple(axis.size for axis in declared)
        charge(shape)
        node = self.scope.values.get(name, plain(placeholder(shape))).node
        distribution.check_fits(shape, name)
        axes = self.scope.axes_under(distribution, shape, [Value(node, declared), *arguments])
        if name in self.unseen:
            self.scope.values[name] = Value(node, axes)
            self._add_likelihood(statement, distribution, node)
            return
        axes = _with_own_sources(name, axes)
        for axis in axes:
            self.scope.alignment.align([axis])
        fixed = self._fixed(name, axes, distribution)
        if fixed is not None and not np.isnan(fixed).any():
            self.scope.values[name] = Value(constant(fixed), axes)
            return
        self.scope.values[name] = Value(node, axes)
        parameter = Parameter(name, statement.place, axes, node, distribution, fixed)
        self.free_size += parameter.free_size
        if self.free_size > LIMITS.max_parameters:
            raise InputError(
                f"With `{name}` the model has {self.free_size:,} parameters; the limit max_parameters is "
                f"{LIMITS.max_parameters:,}. If it was meant to be observed, send it in the data."
            )
        self.parameters.append(parameter)
        log_prior = distribution.log_density(node) + distribution.log_validity()
        if fixed is not None:
            log_prior = ew.where(parameter.is_free, log_prior, 0)
        self.priors.append(Term(name, statement.place, log_prior, distribution, node))

    def _fixed(self, name: str, axes: Axes, distribution: Distribution) -> np.ndarray | None:
        """What `fixed` gives for a parameter. A fixed value counts as a known number: its prior is left out."""
        if not self.problem.fixed:
            return None
        values, keys = values_for(name, axes, self.problem.fixed, "fixed")
        if not keys:
            return None
        self.fixed_keys.update(keys)
        is_free, support, pointer = np.isnan(values), distribution.support, pointer_to("fixed", keys[0])
        if distribution.event_rank and is_free.any():
            raise InputError(f"Under `{distribution.name}`, `{name}` can only be fixed whole.", pointer=pointer)
        inside = support.contains(constant(values))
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
        labels, codes = self.scope.labels_in(value, "A column of labels")
        name = item.name if isinstance(item, syntax.Name) else "label"
        self.scope.label_sources[name] = value.axes[0].sources
        if len(labels) == len(codes) and (np.diff(codes) < 0).any():
            self.scope.shuffled_labels.add(name)
        return Axis(len(labels), name, labels)

    def _observe(self, statement: Statement) -> None:
        name = statement.name
        distribution, arguments = self.scope.distribution(statement.right)
        value = self.scope.variate(distribution, arguments, self.scope.evaluate(statement.left))
        node = value.node
        if not node.is_constant or (self.problem.fixed and self._uses_parameters(statement)):
            raise InputError(
                f"`{name}` depends on parameters, so it cannot be observed, and it is already defined with `=`. "
                f"For a term of this form, write `target += log_density(D, {name})`."
            )
        part = self._mark_observed(statement)
        distribution.check_fits(node.shape, name)
        self.scope.note_observed(self.scope.axes_under(distribution, node.shape, [value, *arguments]), distribution)
        if found := violation(distribution.support, node):
            raise InputError(
                f"Under `{distribution.name}`, `{name}` must be {distribution.support.describe()}, but {found}. "
                "Correct the data, or choose a distribution that allows it."
            )
        self._add_likelihood(statement, distribution, node, part)

    def _add_likelihood(
        self, statement: Statement, distribution: Distribution, node: Node, part: np.ndarray | None = None
    ) -> None:
        """`part` has the flat positions of the observed elements, unless they are all."""
        shape = node.shape[: len(node.shape) - distribution.event_rank]
        terms = broadcast_to(distribution.log_density_anywhere(node), shape)
        whole = self.scope.values[statement.name].axes
        sources, kept = whole[0].sources if whole and shape else frozenset(), self.scope.table.kept_rows
        rows = next((kept[name] for name in sources if name in kept and len(kept[name]) == whole[0].size), None)
        if part is not None:
            picked = part.reshape(terms.size, -1)[:, 0] // math.prod(axis.size for axis in whole[1:])
            rows = picked if rows is None else rows[picked]
        elif len(shape) != 1:
            rows = None
        observing = distribution.observing(node)
        self.likelihoods.append(Term(statement.name, statement.place, terms, observing, node, rows, sources))

    def _uses_parameters(self, statement: Statement) -> bool:
        """Even fixed ones count."""
        reached = self.outline.reached_from(syntax.Name(statement.place, statement.name))
        return any(self.outline.definitions[name].operator == "~" for name in self.outline.definitions.keys() & reached)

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
        definitions, keep = self.outline.definitions, self.problem.keep
        for at, name in enumerate(keep):
            if name not in definitions or self.scope.values[name].is_text:
                message = f"`keep` lists `{name}`, which is no quantity of the model.{suggestion(name, definitions)}"
                raise InputError(message, pointer=pointer_to("keep", at))
        reported, kept = [], set(keep)
        is_free = {parameter.name: parameter.is_free.ravel() for parameter in self.parameters}
        for name, statement in definitions.items():
            value, is_parameter = self.scope.values[name], statement.operator == "~"
            if value.is_text or name in self.unseen:
                continue
            is_brief = not value.shape or any(axis.labels for axis in value.axes)
            if is_parameter or name in kept or (is_brief and not value.node.is_constant and not name.startswith("_")):
                nowhere = np.zeros(value.node.size, bool)
                reported.append(Quantity(name, value.axes, value.node, is_free.get(name, nowhere)))
        return reported

    def _warnings(self) -> list[ResultWarning]:
        warnings = []
        used = {name for names in self.outline.uses.values() for name in names}
        unused_columns = [name for name in self.scope.table.names if name not in used][:1000]
        for parameter in [parameter for parameter in self.parameters if parameter.name not in used][:10]:
            column = nearest(parameter.name, unused_columns, cutoff=0)
            hint = f"Did you mean the column `{column}`?" if column else "If it was measured, send it in the data."
            message = f"`{parameter.name}` is not in the data and nothing uses it, so it only follows its prior. {hint}"
            warnings.append(ResultWarning(code=WarningCode.UNUSED_PARAMETER, message=message))
        if not self.likelihoods:
            message = "Nothing is observed, so the result is the prior. To observe a name, send it in the data."
            warnings.append(ResultWarning(code=WarningCode.NO_LIKELIHOOD, message=message))
        noticed = [ResultWarning(code=code, message=message) for message, code in self.scope.warnings.items()]
        return warnings + noticed[:20]
