"""One outcome, with a linear predictor for its mean and for each other parameter that has a formula."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from bayesd.compiler.formula.build import code
from bayesd.compiler.formula.design import Coefficient
from bayesd.compiler.formula.families import LINKS
from bayesd.compiler.formula.frame import Frame, unwrapped
from bayesd.compiler.formula.model_text import ModelText
from bayesd.compiler.formula.notation import refuse
from bayesd.compiler.formula.outcomes import OutcomeFormulas
from bayesd.compiler.formula.predictor import LinearPredictor
from bayesd.compiler.formula.response import Response
from bayesd.compiler.formula.terms import PredictorContext
from bayesd.compiler.language.syntax import Expression


@dataclass
class Regression:
    response: Response
    mean: LinearPredictor
    others: dict[str, LinearPredictor] = field(default_factory=dict)  # by the parameters of the family
    coefficients: list[Coefficient] = field(default_factory=list)  # the mean's slopes, once they are declared

    @classmethod
    def of(cls, frame: Frame, formulas: OutcomeFormulas, response: Response) -> Regression:
        response.predict_parameters({name: formula.outcome for name, formula in formulas.parameters.items()})
        others = {
            name: LinearPredictor.of(frame, formula, response, is_mean=False)
            for name, formula in formulas.parameters.items()
        }
        return cls(response, LinearPredictor.of(frame, formulas.mean, response), others)

    @property
    def predictors(self) -> list[LinearPredictor]:
        return [self.mean, *self.others.values()]

    def _declare_mean(self, context: PredictorContext) -> Expression:
        response, labels = self.response, self.response.factor.labels if self.response.factor else ()
        if (what := response.family.intercept_is) and not self.mean.population.has_intercept:
            refuse(
                f"In the family `{response.family_name}`, {what}. Remove the `0 +` or `- 1`.", response.variable.column
            )
        if response.family_name != "categorical":
            cutpoints = len(labels) - 1 if response.family_name == "ordinal" else 0
            return self.mean.declare(replace(context, cutpoints=cutpoints))
        logits = []
        for prefix in (f"{context.prefix}{label}_" for label in labels[1:]):
            scopes = (f"_{prefix[:-1]}", *context.scopes) if context.scopes else ()
            logits.append(self.mean.declare(replace(context, prefix=prefix, scopes=scopes)))
        return code("transpose(logits)", logits=[code("0 * first", first=logits[0]), *logits])

    def declare(self, text: ModelText) -> dict[str, Expression]:
        """Write all its parameters, and give `eta` and those of the family."""
        response, suffix = self.response, self.response.suffix
        prefix, scopes = suffix and f"{suffix[1:]}_", () if response.is_imputed else tuple(dict.fromkeys([suffix, ""]))
        context = PredictorContext(
            text, response.scale(self.mean.offset), unwrapped(response.variable).expression, prefix, scopes, response
        )
        context.is_imputation, context.coefficients = response.is_imputed, self.coefficients
        holes = {"eta": self._declare_mean(context)} | context.declared
        for name, predictor in self.others.items():
            link = response.family.parameters[name].link
            text.comment(f"{name}{suffix}, by a {link} link")
            scale, scopes = response.scale_of(name, predictor.offset), (f"_{name}{suffix}", f"_{name}")
            eta = predictor.declare(PredictorContext(text, scale, context.rows, f"{name}_{prefix}", scopes))
            holes[name] = text.define(name + suffix, code(LINKS[link].inverse, eta=eta))
        return response.declare_parameters(text, holes)
