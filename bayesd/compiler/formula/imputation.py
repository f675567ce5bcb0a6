"""Models for the predictors that have missing values.

Each is regressed on the complete predictors and on those imputed before it, with an intercept for each of the formula's
groups. One that is constant within groups is modelled with one value a group.
"""

from __future__ import annotations

import numpy as np

from bayesd.compiler.formula.build import NOWHERE, call, code
from bayesd.compiler.formula.design import INTERCEPT, MAX_COLUMNS, Column
from bayesd.compiler.formula.frame import Frame, unwrapped
from bayesd.compiler.formula.model_text import ModelText
from bayesd.compiler.formula.notation import Formula, Variable
from bayesd.compiler.formula.outcomes import OutcomeFormulas
from bayesd.compiler.formula.predictor import LinearPredictor
from bayesd.compiler.formula.regression import Regression
from bayesd.compiler.formula.response import MAX_LEVELS, Response
from bayesd.compiler.formula.terms.groups import IndependentEffects, group_codes
from bayesd.compiler.formula.terms.population import PopulationEffects
from bayesd.compiler.language import syntax
from bayesd.compiler.language.data import is_null
from bayesd.compiler.language.values import distinct

_NEED_POSITIVE = ("log", "log2", "log10", "sqrt", "me")


def _is_constant_within(groups: np.ndarray, values: np.ndarray) -> bool:
    firsts, codes = np.unique(groups, return_index=True, return_inverse=True)[1:]
    return len(firsts) < len(groups) and bool((values == values[firsts][codes]).all())


class _Imputer:
    def __init__(
        self, text: ModelText, frame: Frame, predictors: dict[Formula, LinearPredictor], outcomes: list[str]
    ) -> None:
        """The columns of the `outcomes` explain no predictor, or the two would depend on each other."""
        self._text, self._frame = text, frame
        columns = {column.name: column for it in predictors.values() for column in it.population.columns}
        self._columns = [column for column in columns.values() if not frame.uses(column.term, outcomes)]
        terms = [
            pair for it, predictor in predictors.items() for pair in zip(it.group_terms, predictor.groups, strict=True)
        ]
        self._group_labels = {variable for term, _ in terms for variable in term.groups}
        self._groupings = {
            term.groups: effects for term, effects in terms if not frame.uses(term.groups, frame.incomplete)
        }

    def _family(self, variable: Variable) -> str:
        frame, name = self._frame, variable.label
        users = [other for other in frame.variables if name in frame.columns_in(other)]
        value = frame.value(variable)
        if value.is_condition or (not value.is_text and set(value.coded[0]) <= {0, 1}):
            return "bernoulli"
        if variable in frame.ordered and len(frame.ordered[variable]) <= MAX_LEVELS:
            return "ordinal"
        is_labels = any(unwrapped(factor.variable) == variable for factor in frame.factors.values())
        if value.is_text or is_labels or variable in map(unwrapped, self._group_labels):
            return "categorical"
        functions = {getattr(part, "function", "") for other in users for part in other.expression.walk()}
        return "lognormal" if functions.intersection(_NEED_POSITIVE) and frame.numbers(variable).min() > 0 else "normal"

    def _constant_within(self, name: str) -> Variable | None:
        """Give the coarsest column of groups within which the known values do not vary."""
        table, found = self._frame.table, []
        is_known = ~is_null(cells := table.with_nulls(name))
        for groups, effects in self._groupings.items():
            for group in (it for it in groups if it.name and effects.index == [it.expression]):
                labels, codes = distinct(table.with_nulls(group.label)[is_known])
                found += [(len(labels), group)] if _is_constant_within(codes, cells[is_known]) else []
        return min(found, key=lambda pair: pair[0])[1] if found else None

    def _by_group(self, group: Variable, columns: list[Column]) -> tuple[list[Column], list[IndependentEffects]]:
        """Give those predictors and groupings that are constant within the groups, with one row for each group."""
        frame, codes = self._frame, group_codes(self._frame, [group])
        firsts = np.unique(codes, return_index=True)[1]
        kept = [
            column._replace(parts=(call("per", group.expression, column.expression),), values=column.values[firsts])
            for column in columns
            if not frame.uses(column.term, frame.incomplete) and _is_constant_within(codes, column.values)
        ]
        intercept, effects = Column(INTERCEPT, (), np.ones(len(firsts)), ()), list[IndependentEffects]()
        for groups, terms in self._groupings.items():
            outer = group_codes(frame, groups)
            if outer.max() < codes.max() and _is_constant_within(codes, outer):
                effects.append(
                    IndependentEffects(
                        terms.group, [call("per", group.expression, it) for it in terms.index], [intercept]
                    )
                )
        return [intercept, *kept], effects

    def write(self, name: str, waiting: list[str]) -> None:
        text, frame = self._text, self._frame
        variable = Variable.of(syntax.Name(NOWHERE, name), 1)
        text.comment(f"Missing values of {name}")
        family, group = self._family(variable), self._constant_within(name)
        known = [column for column in self._columns if column.parts and not frame.uses(column.term, waiting)]
        left = (
            text.define(f"{name}_by_{group.label}", call("per", group.expression, variable.expression))
            if group
            else None
        )
        labels = len(frame.factor(variable).labels) if family == "categorical" else 2
        if variable in self._group_labels or not 2 <= labels <= MAX_LEVELS or labels * len(known) > 2 * MAX_COLUMNS:
            shares = text.declare_array(f"p_{name}", [variable.expression], code("dirichlet(1)"))
            text.state(left or syntax.Name(NOWHERE, name), "~", call("categorical", shares))
            return
        intercept = Column(INTERCEPT, (), np.ones(len(frame.rows)), ())
        columns, effects = [intercept, *known], list[IndependentEffects]()
        if group:
            columns, effects = self._by_group(group, known)
        else:
            # With one row a group, the groups' effects could not be told from the noise.
            repeated = [
                terms for it, terms in self._groupings.items() if group_codes(frame, it).max() + 1 < len(frame.rows)
            ]
            effects = [IndependentEffects(repeat.group, repeat.index, [intercept]) for repeat in repeated]
        response = Response(
            frame, variable, {}, family, levels=frame.ordered[variable] if family == "ordinal" else None
        )
        response.observed_as, response.suffix, response.is_imputed = left, f"_{name}", True
        regression = Regression(response, LinearPredictor(PopulationEffects(columns), groups=effects))
        response.observe(text, regression.declare(text))


def write_imputation_models(
    text: ModelText, frame: Frame, outcomes: list[OutcomeFormulas], regressions: list[Regression]
) -> None:
    predictors = {
        formula: predictor
        for outcome, regression in zip(outcomes, regressions, strict=True)
        for formula, predictor in zip((outcome.mean, *outcome.parameters.values()), regression.predictors, strict=True)
    }
    explained = frame.columns_in(*(outcome.mean.outcome for outcome in outcomes))
    measured = [latent.observes.name for it in predictors.values() for latent in it.latent.values() if latent.observes]
    used = frame.columns_in(*(variable for outcome in outcomes for variable in outcome.predictors))
    waiting = [name for name in frame.incomplete if name in used and name not in (*explained, *measured)]
    imputer = _Imputer(text, frame, predictors, [*(it.variable.name or "" for it in outcomes), *filter(None, measured)])
    while waiting:
        imputer.write(waiting[0], waiting)
        waiting.pop(0)
