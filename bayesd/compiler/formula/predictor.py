"""A linear predictor: the terms on the right of a formula."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesd.compiler.formula.build import code, sum_of
from bayesd.compiler.formula.design import design
from bayesd.compiler.formula.frame import Frame
from bayesd.compiler.formula.model_text import ModelText
from bayesd.compiler.formula.notation import Formula, label_of, refuse
from bayesd.compiler.formula.response import Response
from bayesd.compiler.formula.terms import SPECIAL_TERMS, PredictorContext, Term
from bayesd.compiler.formula.terms.groups import group_effects
from bayesd.compiler.formula.terms.offset import Offset
from bayesd.compiler.formula.terms.population import PopulationEffects
from bayesd.compiler.language.syntax import Expression


@dataclass
class LinearPredictor:
    population: PopulationEffects
    others: list[Term]

    @classmethod
    def of(cls, frame: Frame, formula: Formula, response: Response) -> LinearPredictor:
        special = [term[0] for term in formula.products if len(term) == 1 and term[0].function in SPECIAL_TERMS]
        ordinary = [term for term in formula.products if len(term) != 1 or term[0] not in special]
        in_groups = [term for group in formula.group_terms for term in (*group.products, group.groups)]
        for variable in (it for term in ordinary + in_groups for it in term if it.function in SPECIAL_TERMS):
            refuse(f"`{variable.label}` can only be added on its own, outside brackets for groups.", variable.column)
        _check_repeated_effects(formula)
        columns = design(frame, ordinary)
        others: list[Term] = [SPECIAL_TERMS[call.function](frame, call, columns) for call in special]
        others += [
            group_effects(frame, term, response.values, has_residual_scale=response.has_residual_scale)
            for term in formula.group_terms
        ]
        if not (columns or others):
            refuse("The formula has no term. Write `~ 1` for an intercept alone.")
        return cls(PopulationEffects(columns), others)

    def declare(self, context: PredictorContext) -> Expression:
        terms = [part for term in (self.population, *self.others) for part in term.declare(context)]
        return context.text.define(f"_eta_{context.prefix}".rstrip("_"), sum_of(terms))

    def explain(self, text: ModelText, response: Response, prefix: str = "", *, is_imputation: bool = False) -> None:
        """Write this as the predictor of the outcome's mean, and observe the outcome."""
        offsets = [term.values for term in self.others if isinstance(term, Offset)]
        scale, labels = response.scale(sum(offsets, np.zeros(1))), response.factor.labels if response.factor else ()
        context = PredictorContext(text, scale, prefix, is_imputation=is_imputation)
        if response.family_name == "ordinal":
            if not self.population.has_intercept:
                refuse("The cutpoints of an `ordinal` outcome are its intercepts. Remove the `0 +` or `- 1`.")
            context.cutpoints = len(labels) - 1
        if response.family_name == "categorical":
            contexts = (
                PredictorContext(text, scale, f"{prefix}{it}_", is_imputation=is_imputation) for it in labels[1:]
            )
            logits = [self.declare(context) for context in contexts]
            eta = code("transpose(logits)", logits=[code("0 * first", first=logits[0]), *logits])
        else:
            eta = self.declare(context)
        response.state(text, eta, context.declared, prefix and f"_{prefix[:-1]}")


def _check_repeated_effects(formula: Formula) -> None:
    seen = set()
    for term in formula.group_terms:
        for product in term.products:
            if (key := (frozenset(term.groups), frozenset(product))) in seen:
                message = f"{label_of(product) or 'The intercept'} varies twice by `{label_of(term.groups)}`."
                refuse(f"{message} Remove one, or begin it with `0 +`.", term.groups[0].column)
            seen.add(key)
