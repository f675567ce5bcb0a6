"""A linear predictor: the terms on the right of a formula."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from bayesd.compiler.formula.build import sum_of
from bayesd.compiler.formula.design import design
from bayesd.compiler.formula.frame import Frame
from bayesd.compiler.formula.identification import check_collinearity
from bayesd.compiler.formula.notation import Formula, Variable, label_of, refuse
from bayesd.compiler.formula.response import Response
from bayesd.compiler.formula.terms import LATENT_PREDICTORS, SPECIAL_TERMS, PredictorContext, Surroundings, Term
from bayesd.compiler.formula.terms.base import LatentPredictor
from bayesd.compiler.formula.terms.groups import IndependentEffects, group_codes, group_effects
from bayesd.compiler.formula.terms.offset import Offset
from bayesd.compiler.formula.terms.population import PopulationEffects
from bayesd.compiler.language.syntax import Expression
from bayesd.core.schema import ResultWarning


@dataclass
class LinearPredictor:
    population: PopulationEffects
    special: list[Term] = field(default_factory=list)
    groups: list[IndependentEffects] = field(default_factory=list)
    latent: dict[Variable, LatentPredictor] = field(default_factory=dict)
    warnings: list[ResultWarning] = field(default_factory=list)

    @classmethod
    def of(cls, frame: Frame, formula: Formula, response: Response, *, is_mean: bool = True) -> LinearPredictor:
        """It predicts the mean of the response, or else another parameter of its family."""
        calls = [term[0] for term in formula.products if len(term) == 1 and term[0].function in SPECIAL_TERMS]
        ordinary = [term for term in formula.products if len(term) != 1 or term[0] not in calls]
        in_groups = [term for group in formula.group_terms for term in (*group.products, group.groups)]
        for variable in (it for term in ordinary + in_groups for it in term if it.function in SPECIAL_TERMS):
            hint = " For a curve in each group, give it `by = g`." if variable.function in ("s", "gp") else ""
            message = f"`{variable.label}` can only be added on its own, outside brackets for groups.{hint}"
            refuse(message, variable.column)
        _check_repeated_effects(formula)
        latent = {
            it: LATENT_PREDICTORS[it.function](it, frame)
            for it in formula.predictors
            if it.function in LATENT_PREDICTORS
        }
        population = PopulationEffects(design(frame, ordinary, latent))
        groups = [
            group_effects(
                frame, term, latent, response.values, has_residual_scale=is_mean and response.has_residual_scale
            )
            for term in formula.group_terms
        ]
        if not (population.columns or calls or groups):
            refuse("The formula has no term. Write `~ 1` for an intercept alone.", formula.outcome.column)
        of_residuals = [call for call in calls if SPECIAL_TERMS[call.function].models_residuals]
        for call in of_residuals[1:]:
            refuse(f"`{of_residuals[0].label}` describes the residuals already. Remove `{call.label}`.", call.column)
        codes = [group_codes(frame, term.groups) for term in formula.group_terms]
        outcome = response.working_values if is_mean and calls and not of_residuals else None
        surroundings, special = Surroundings(frame, population.columns, codes, outcome), list[Term]()
        for call in sorted(calls, key=lambda call: call.function != "offset"):
            special.append(term := SPECIAL_TERMS[call.function](call, surroundings))
            if isinstance(term, Offset) and surroundings.outcome is not None:
                surroundings.outcome = surroundings.outcome - term.values
        warnings = check_collinearity(population.geometry, len(frame.rows), has_hidden_rows=bool(frame.incomplete))
        return cls(population, special, groups, latent, warnings + surroundings.warnings)

    @property
    def offset(self) -> np.ndarray:
        return sum((term.values for term in self.special if isinstance(term, Offset)), np.zeros(1))

    def declare(self, context: PredictorContext) -> Expression:
        context = replace(context, latent=self.latent, summands=[])
        terms = [*[self.population] * bool(self.population.columns), *self.special, *self.groups]
        for term in sorted(terms, key=lambda term: term.models_residuals):
            context.text.comment(term.description)
            summands = term.declare(context)
            context.summands += summands
        return context.text.define(f"_eta_{context.prefix}".rstrip("_"), sum_of(context.summands))


def _check_repeated_effects(formula: Formula) -> None:
    seen = set()
    for term in formula.group_terms:
        for product in term.products:
            if (key := (frozenset(term.groups), frozenset(product))) in seen:
                message = f"{label_of(product) or 'The intercept'} varies twice by `{label_of(term.groups)}`."
                refuse(f"{message} Remove one, or begin it with `0 +`.", term.groups[0].column)
            seen.add(key)
