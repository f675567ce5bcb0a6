"""Population-level (fixed) effects and the intercept."""

from __future__ import annotations

from textwrap import shorten

from bayesd.compiler.distributions import FAMILIES
from bayesd.compiler.formula.build import NOWHERE, call, code, literal, plus_multiples, rounded
from bayesd.compiler.formula.design import INTERCEPT, Coefficient, Column
from bayesd.compiler.formula.identification import Geometry
from bayesd.compiler.formula.model_text import ON_THE_WHOLE_LINE
from bayesd.compiler.formula.notation import label_of
from bayesd.compiler.formula.terms.base import PRIOR_WIDTH, PredictorContext, Term
from bayesd.compiler.formula.terms.horseshoe import declare_horseshoe
from bayesd.compiler.language import syntax
from bayesd.compiler.language.syntax import Expression, Name
from bayesd.core.errors import InputError

_Shift = list[tuple[float, Expression | None]]


class PopulationEffects(Term):
    """By default the coefficients share a g-prior, which is weak along every combination of the columns."""

    def __init__(self, columns: list[Column]) -> None:
        self.columns, self.has_intercept = columns, bool(columns and columns[0].is_intercept)
        self._slopes = columns[self.has_intercept :]
        self.geometry = Geometry(self._slopes, centred=self.has_intercept)
        terms = dict.fromkeys(label_of(column.term) or INTERCEPT for column in columns)
        self.description = f"Population-level effects: {shorten(', '.join(terms), 80, placeholder=' ...')}"

    def declare(self, context: PredictorContext) -> list[Expression]:
        text, (centre, spread) = context.text, context.scale
        start = f"{'m' if context.is_imputation else 'b'}_{context.prefix}"
        default = code("normal(mu, width)", mu=rounded(centre, spread / 100), width=rounded(PRIOR_WIDTH * spread))
        if not self.has_intercept or (not context.cutpoints and text.is_chosen(start + INTERCEPT)):
            # The slopes must then also be able to carry the predictor from zero to its centre.
            geometry = Geometry(self.columns, centred=False) if self.has_intercept else self.geometry
            names = self._coefficients(context, start, geometry, PRIOR_WIDTH * (spread + abs(centre)))
            return [context.times(column, name) for column, name in zip(self.columns, names, strict=True)]
        names = self._coefficients(context, start, self.geometry, PRIOR_WIDTH * spread)
        terms = [context.times(column, name) for column, name in zip(self._slopes, names, strict=True)]
        means = zip(self._slopes, self.geometry.unexplained(), names, strict=True)
        shift: _Shift = [(rounded(column.values.mean(), left / 1000), name) for column, left, name in means]
        if context.cutpoints:
            context.declared["cutpoints"] = _cutpoints(context, shift)
            return terms
        at_means_keys = (context.prefix + INTERCEPT, *context.classes(INTERCEPT))
        if not any(mean for mean, _ in shift):
            return [text.declare(start + INTERCEPT, default, *at_means_keys), *terms]
        note = "where each predictor is at its mean"
        at_means = text.declare(context.prefix + INTERCEPT, default, *at_means_keys, note=note)
        return [
            text.define(start + INTERCEPT, plus_multiples(at_means, [(-mean, name) for mean, name in shift])),
            *terms,
        ]

    def _coefficients(self, context: PredictorContext, start: str, geometry: Geometry, width: float) -> list[Name]:
        """Those with a prior of their own, and those that the data cannot determine, are left out of the g-prior."""
        text, columns, names = context.text, geometry.columns, dict[int, Name]()
        classes = [() if column.is_intercept else context.classes("b") for column in columns]
        keys = [text.prior_key(start + column.name, *kind) for column, kind in zip(columns, classes, strict=True)]
        joint = geometry.independent(at for at, key in enumerate(keys) if key is None)
        for key in dict.fromkeys(key for key in keys if key in context.classes("b") and key):
            if (prior := text.prior(key, may_be="horseshoe")) and prior.function == "horseshoe":
                shrunk = {at: text.name(start + columns[at].name) for at in range(len(keys)) if keys[at] == key}
                declare_horseshoe(context, key, prior, [columns[at] for at in shrunk], list(shrunk.values()))
                names |= shrunk
        for at, column in enumerate(columns):
            if at not in names and (at not in joint or len(columns) == 1):
                size = geometry.lengths[at] if at in joint else column.spread
                names[at] = text.declare(
                    start + column.name, code("normal(0, s)", s=rounded(width / size)), *classes[at]
                )
        if len(names) < len(columns):
            given, is_centred = list(names), geometry is self.geometry and self.has_intercept
            names |= {at: text.name(start + columns[at].name) for at in joint}
            text.defaults += [names[at].name for at in joint]
            prior = call(
                "g_prior",
                [columns[at].expression for at in joint + given],
                rounded(width),
                given=[names[at] for at in given] or None,
                centred=None if is_centred else 0,
            )
            text.state(syntax.Array(NOWHERE, [names[at] for at in joint]), "~", prior)
        if self.has_intercept:  # without one, a coefficient is a level and no contrast
            context.coefficients += [
                Coefficient(names[at].name, context.prefix, column)
                for at, column in enumerate(columns)
                if not column.is_intercept
            ]
        return [names[at] for at in range(len(columns))]


def _cutpoints(context: PredictorContext, shift: _Shift) -> Name:
    """They are reported where the predictors are zero, but their prior holds where those are at their means."""
    text, (centre, spread) = context.text, context.scale
    default = call("normal", rounded(-centre, spread / 100), rounded(PRIOR_WIDTH * spread))
    name = f"cutpoints_{context.prefix}".rstrip("_")
    prior = _shifted(text.prior(name, *context.classes("cutpoints"), *context.classes(INTERCEPT)) or default, shift)
    return text.declare_array(name, [context.cutpoints], call("ordered", prior) if context.cutpoints > 1 else prior)


def _shifted(prior: Expression, shift: _Shift) -> Expression:
    """Move a distribution along the line."""
    function = getattr(prior, "function", "")
    if not isinstance(prior, syntax.Call) or function not in (*ON_THE_WHOLE_LINE, "uniform", "flat", "truncated"):
        raise InputError(
            f'A prior for cutpoints needs a location, as "normal(0, 5)" has, and `{function}` has none.',
            pointer="/priors",
        )

    def moved(name: str, argument: Expression) -> Expression:
        if name in ("mu", "lower", "upper"):
            return plus_multiples(argument, shift)
        return _shifted(argument, shift) if name == "D" else argument

    names = [*FAMILIES[function].arguments, *[""] * len(prior.positional)]
    positional = [moved(name, literal(argument)) for name, argument in zip(names, prior.positional, strict=False)]
    return call(function, *positional, **{name: moved(name, argument) for name, argument in prior.named.items()})
