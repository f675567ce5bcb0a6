"""`ar(time, gr, p)`: residuals that depend on those of the rows before."""

import numpy as np

from bayesd.compiler.formula.build import call, code, product_of, rounded, sum_of
from bayesd.compiler.formula.frame import Frame, unwrapped
from bayesd.compiler.formula.model_text import POSITIVE, Bounds
from bayesd.compiler.formula.notation import Variable, at_column, refuse
from bayesd.compiler.formula.terms.base import PredictorContext, SpecialTerm, Surroundings, written_as
from bayesd.compiler.formula.terms.groups import group_codes
from bayesd.compiler.language.syntax import Expression, Name

_MAX_ORDER = 50


def _longest_series(frame: Frame, group: Variable | None) -> int:
    return int(np.bincount(group_codes(frame, [group] if group else [])).max())


@written_as("ar")
class Autoregression(SpecialTerm):
    """As in brms, an outcome's residuals before its series starts are zero.

    Where the outcome has no residuals of its own, as a count has none, they are unknowns on the scale of the link.
    """

    models_residuals = True

    def __init__(self, written: Variable, surroundings: Surroundings) -> None:
        frame, (time, group, order) = surroundings.frame, written.arguments("time?", "gr?", "p?")
        self._written, self.description = written, f"{written.text}: autoregressive residuals"
        if time and not time.name:
            refuse("The time of `ar` must be a column. For its order, write `p = 2`.", written.column)
        with at_column(written.column):
            self._order = frame.evaluate(order).whole_number("`p`") if order else 1
        if not 1 <= self._order <= _MAX_ORDER or self._order >= _longest_series(frame, group):
            message = f"`p` of `ar` must be from 1 to {_MAX_ORDER}, and below the length of the longest series."
            refuse(message, written.column)
        self._time, self._group = (unwrapped(it).expression if it else None for it in (time, group))

    def _coefficients(self, context: PredictorContext, default: str, bounds: Bounds | None = None) -> list[Name]:
        names = (f"ar_{context.prefix}{lag}" for lag in range(1, self._order + 1))
        return [context.text.declare(name, code(default), *context.classes("ar"), bounds=bounds) for name in names]

    def _expected(self, coefficients: list[Name], residuals: Expression) -> Expression:
        """Give what the earlier residuals make of each."""
        terms = []
        for lag, coefficient in enumerate(coefficients, 1):
            earlier = call("prev", residuals, lag=lag if lag > 1 else None, by=self._group, time=self._time)
            terms.append(product_of([coefficient, earlier]))
        return sum_of(terms)

    def declare(self, context: PredictorContext) -> list[Expression]:
        text, response, suffix = context.text, context.response, f"_{context.prefix}".rstrip("_")
        if not (response and response.has_additive_residuals):
            return [self._latent_residuals(context, suffix)]
        if response.limits.censored:
            message = "A censored outcome has no known residuals for `ar` to use. Model the trend, as with `s(time)`."
            refuse(message, self._written.column)
        context.summands[:] = [mean := text.define(f"_mu{suffix}", sum_of(context.summands))]
        residuals = text.define(f"_residual{suffix}", code("y - mu", y=response.linear_value(text), mu=mean))
        return [self._expected(self._coefficients(context, "normal(0, 1)"), residuals)]

    def _latent_residuals(self, context: PredictorContext, suffix: str) -> Name:
        text, default = context.text, code("half_student_t(3, s)", s=rounded(context.scale.spread))
        scale: Expression = text.declare(f"sderr{suffix}", default, *context.classes("sderr"), bounds=POSITIVE)
        residuals = text.name(f"err{suffix}")
        if self._order == 1:  # it starts from its stationary distribution
            (ar,) = coefficients = self._coefficients(context, "uniform(-1, 1)", {"lower": -1, "upper": 1})
            row = call("row", residuals, by=self._group)
            scale = code("sd / sqrt(1 - (row == 0) * ar^2)", sd=scale, row=row, ar=ar)
        else:
            coefficients = self._coefficients(context, "normal(0, 0.5)")
        prior = call("normal", self._expected(coefficients, residuals), scale)
        text.state_array(residuals, [call("len", context.rows)], prior)
        return residuals
