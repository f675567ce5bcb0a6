"""A formula's outcome: its family and link, the check of its values, and its statement."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from bayesd.compiler.formula.build import call, code, literal, rounded
from bayesd.compiler.formula.factors import Factor
from bayesd.compiler.formula.families import COUNT, LINKS, OUTCOME_FAMILIES, Scale, Support
from bayesd.compiler.formula.frame import Frame, unwrapped
from bayesd.compiler.formula.limits import Limits, survival_arguments
from bayesd.compiler.formula.model_text import ModelText
from bayesd.compiler.formula.notation import Variable, refuse
from bayesd.compiler.language import syntax
from bayesd.compiler.language.syntax import Expression
from bayesd.core.draws import Label
from bayesd.core.errors import listed

MAX_LEVELS = 50
_ADDITIONS = {
    "trials": "trials(n)",
    "se": "se(s)",
    "cens": "cens(c)",
    "trunc": "trunc(lb=, ub=)",
    "weights": "weights(w)",
}


class Response:
    def __init__(
        self,
        frame: Frame,
        outcome: Variable,
        additions: dict[str, Variable],
        family: str,
        link: str | None = None,
        levels: Sequence[Label] | None = None,
    ) -> None:
        self.observed_as: syntax.Name | None = None  # if not by its own name
        self.is_imputed = False  # it is a predictor, to which no class in the request's priors applies
        self.suffix = ""  # of its parameters' names, where the model has several outcomes
        self.parameter_names: dict[str, syntax.Name] = {}  # of the family's parameters that are one number
        self._predicted: Collection[str] = ()  # the others
        self._frame, self._additions, self.is_survival = frame, additions, outcome.function == "Surv"
        start, self.variable, status = survival_arguments(outcome) if self.is_survival else (None, outcome, None)
        self._levels = levels or frame.levels.get(unwrapped(self.variable).name or "")
        self.family_name = self._proposed_family() if family == "auto" else family
        if self.family_name == "binomial" and "trials" not in additions:
            if len(frame.factor(self.variable, self._levels).labels) > 2:
                refuse(f"Give the number of trials: `{outcome.text} | trials(n) ~ ...`.", outcome.column)
            self.family_name = "bernoulli"
        self.family = OUTCOME_FAMILIES[self.family_name]
        self.link = "identity" if self.family.is_of_logs and link == "log" else link or self.family.links[0]
        if self.link not in self.family.links:
            refuse(f"The family `{self.family_name}` takes the links {', '.join(self.family.links)}.", field="link")
        self._check_additions(outcome)
        self.limits, self._known = Limits(frame, self.variable), dict[str, Variable]()
        self.factor = None if self.family.support else self._labels()
        self._weights = self._read_weights()
        if self.family.support:
            self._check_is_numeric()
            self.limits.follow_up(start, status)
            self._read_additions()
            self._check_support(self.family.support)

    def _proposed_family(self) -> str:
        """Choose by the outcome's values alone. Counts are told from rounded measurements by coming near zero."""
        frame, variable = self._frame, self.variable
        if "trials" in self._additions or "se" in self._additions:
            return "binomial" if "trials" in self._additions else "normal"
        if self.is_survival or "cens" in self._additions:
            return "weibull" if (frame.numbers(variable) > 0).all() else "normal"
        value = frame.value(variable)
        if value.truths or len(self._levels or value.coded[0]) == 2:
            return "bernoulli"
        if self._levels or frame.is_factor(variable):
            return "ordinal" if self._levels else "categorical"
        values = frame.numbers(variable)
        low, median, mean, are_counts = values.min(), np.median(values), values.mean(), COUNT.holds(values).all()
        if are_counts and low <= 1 and values.var() > 0.8 * mean:
            return "negative_binomial"  # which holds the Poisson as a limit
        if low == 0 and (values == 0).mean() > 0.1 and not are_counts:
            return "hurdle_lognormal"
        return "lognormal" if low > 0 and mean - median > 0.2 * values.std() and values.max() > 20 * low else "normal"

    def _check_additions(self, outcome: Variable) -> None:
        if self.is_survival and "cens" in self._additions:
            refuse("`Surv` says which rows are censored already. Remove `cens`.", self._additions["cens"].column)
        for name, addition in (self._additions | ({"cens": outcome} if self.is_survival else {})).items():
            if name not in _ADDITIONS:
                refuse(
                    f"After the outcome and `|` can stand {', '.join(f'`{it}`' for it in _ADDITIONS.values())}.",
                    addition.column,
                )
            if name not in (*self.family.additions, "weights"):
                families = ", ".join(f'"{key}"' for key, family in OUTCOME_FAMILIES.items() if name in family.additions)
                message = f"`{addition.function}` does not go with the family `{self.family_name}`."
                refuse(f"{message} Set `family` to {families}.", addition.column)

    def _read_weights(self) -> Variable | None:
        if "weights" not in self._additions:
            return None
        variable = self._additions["weights"].only_argument("w")
        weights = self._frame.numbers(variable, may_be_scalar=True)
        self._frame.require(variable, weights >= 0, "at least 0", "Correct that row.", weights)
        if not weights.any():
            refuse(f"`{variable.label}` is 0 in every row, so no row would count.", variable.column)
        return variable

    def predict_parameters(self, written: Mapping[str, Variable]) -> None:
        """Take note of the family's parameters that have formulas of their own."""
        for name, variable in written.items():
            if name not in self.family.parameters:
                families = ", ".join(f'"{key}"' for key, it in OUTCOME_FAMILIES.items() if name in it.parameters)
                refuse(f"The family `{self.family_name}` has no `{name}`. Set `family` to {families}.", variable.column)
            if name in self._known:
                refuse(f"`se` gives each row its `{name}` already. Remove one of the two.", variable.column)
        self._predicted = written.keys()

    def _read_additions(self) -> None:
        frame, additions = self._frame, self._additions
        if "cens" in additions:
            self.limits.censor(additions["cens"])
        if "trunc" in additions:
            if not any(bounds := additions["trunc"].arguments("lb?", "ub?")):
                refuse("`trunc` needs a bound, as in `trunc(lb = 0)`.", additions["trunc"].column)
            self.limits.truncate(*bounds)
        if "trials" in additions:
            self._known["trials"] = trials = additions["trials"].only_argument("n")
            counts = frame.numbers(trials, may_be_scalar=True)
            frame.require(trials, COUNT.holds(counts), COUNT.words, "Correct that row.", counts)
            y = frame.numbers(self.variable)
            is_possible = COUNT.holds(y) & (y <= counts)
            frame.require(
                self.variable, is_possible, "a whole number from 0 to its trials", "Give a count, not a share.", y
            )
        if "se" in additions:
            self._known["sigma"] = error = additions["se"].only_argument("s")
            errors = frame.numbers(error, may_be_scalar=True)
            frame.require(error, errors > 0, "above 0", "Correct that row.", errors)

    def _check_is_numeric(self) -> None:
        value, variable = self._frame.value(self.variable), self.variable
        if self._levels:
            message = (
                f"`levels` makes `{variable.label}` labels, for the families `ordinal`, `categorical` and `bernoulli`."
            )
            refuse(f"{message} Choose one of those, or leave it out.", field="levels")
        if value.is_text and not value.truths:
            labels = value.coded[0]
            remedy = '"bernoulli"' if len(labels) == 2 else '"categorical", or to "ordinal" with `levels`'
            refuse(
                f"`{variable.label}` holds labels such as {str(labels[0])[:40]!r}. Set `family` to {remedy}.",
                variable.column,
            )

    def _check_support(self, support: Support) -> None:
        y = self._frame.numbers(self.variable)
        is_allowed = support.holds(y) | (self.limits.is_lower_limit & (y == 0))
        what = f"{support.words} in the family `{self.family_name}`"
        self._frame.require(self.variable, is_allowed, what, support.remedy, y)
        if np.ptp(y) == 0 and support is not COUNT and "sigma" not in self._known:
            refuse(
                f"`{self.variable.label}` is the same in every row, so there is nothing to explain.",
                self.variable.column,
            )

    def _labels(self) -> Factor:
        """Unlike a predictor, an outcome keeps the labels that no row has."""
        variable, is_binary = self.variable, self.family_name == "bernoulli"
        factor = self._frame.factor(variable, self._levels)
        shown = listed(list(map(str, factor.labels)))
        if (
            self.family_name == "ordinal"
            and isinstance(factor.labels[0], str)
            and not (self._levels or factor.is_truth_value)
        ):
            refuse(f"List the labels of `{variable.label}` in `levels`, lowest first. It has {shown}.", field="levels")
        factor = factor.completed(self._levels, as_truths=is_binary)
        if not 2 <= len(factor.labels) <= (2 if is_binary else MAX_LEVELS):
            found = f"`{variable.label}` has {len(factor.labels):,} distinct values, such as {shown}"
            wanted = "two" if is_binary else f"from 2 to {MAX_LEVELS}"
            refuse(
                f"{found}, and the family `{self.family_name}` needs {wanted}. Choose another `family`.",
                variable.column,
            )
        return factor

    @property
    def values(self) -> np.ndarray:
        """The outcome's numbers, or the positions of its labels."""
        return self.factor.codes if self.factor else self._frame.numbers(self.variable)

    @property
    def name(self) -> str:
        return unwrapped(self.variable).observed_name

    @property
    def event(self) -> Label | None:
        """The label that counts as 1, or that marks an event."""
        return self.factor.labels[1] if self.factor and self.family_name == "bernoulli" else self.limits.event

    @property
    def is_amount(self) -> bool:
        return self.family.support not in (None, COUNT)

    @property
    def has_residual_scale(self) -> bool:
        return "sigma" in self.family.parameters and "sigma" not in self._known

    @property
    def has_additive_residuals(self) -> bool:
        """Say whether the outcome, or its log, is the linear predictor plus noise of an unknown size."""
        return self.has_residual_scale and self.link == "identity" and "p_zero" not in self.family.parameters

    def linear_value(self, text: ModelText) -> Expression:
        """Give the outcome on the scale on which its residuals are additive."""
        return call("log", self.observed(text)) if self.family.is_of_logs else self.observed(text)

    def residual_scale(self, text: ModelText) -> Expression | None:
        """Give `sigma`, if it is one number on the scale of the linear predictor."""
        is_one_number = self.has_additive_residuals and "sigma" not in self._predicted
        return self._parameter_name(text, "sigma") if is_one_number else None

    def _parameter_name(self, text: ModelText, parameter: str) -> syntax.Name:
        if parameter not in self.parameter_names:
            self.parameter_names[parameter] = text.name(parameter + self.suffix)
        return self.parameter_names[parameter]

    @property
    def successes_and_failures(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Say which rows have any of each, if the outcome is of that kind."""
        if self.family_name not in ("bernoulli", "binomial"):
            return None
        trials = self._known.get("trials")
        return self.values > 0, self.values < (self._frame.numbers(trials, may_be_scalar=True) if trials else 1)

    def _unlinked(self) -> np.ndarray:
        y = self.values
        with np.errstate(divide="ignore"):
            return (
                np.log(y)
                if self.family.is_of_logs
                else y + 0.5 * (self.family.support is COUNT and self.link != "identity")
            )

    def _spread(self, values: np.ndarray) -> float:
        errors = self._frame.numbers(self._known["sigma"], may_be_scalar=True).mean() if "sigma" in self._known else 0
        return float(np.hypot(values[np.isfinite(values)].std(), errors))

    @property
    def _noise(self) -> float:
        return rounded(self._spread(self._unlinked()) or 1)

    @property
    def working_values(self) -> np.ndarray:
        """The outcome on a scale that rises and falls with the linear predictor, for a rough fit by least squares."""
        if trials := self._known.get("trials"):
            return np.asarray((self.values + 0.5) / (self._frame.numbers(trials, may_be_scalar=True) + 1))
        with np.errstate(all="ignore"):
            linked = self.values if self.factor else LINKS[self.link].apply(self._unlinked())
        is_finite = np.isfinite(linked)
        return np.where(is_finite, linked, linked[is_finite].mean() if is_finite.any() else 0.0)

    def scale_of(self, name: str, offset: np.ndarray) -> Scale:
        """That of the linear predictor of another parameter than the mean, without its offset."""
        parameter = self.family.parameters[name]
        centre = np.log(self._noise) if parameter.centre is None else parameter.centre
        return Scale(float(centre - offset.mean()), float(np.hypot(LINKS[parameter.link].spread, offset.std())))

    def scale(self, offset: np.ndarray) -> Scale:
        """That of the linear predictor without its offset."""
        least = LINKS[self.link].spread
        if fixed := self.family.scale:
            return Scale(fixed.centre - float(offset.mean()), float(np.hypot(fixed.spread, offset.std())))
        if self.factor or self.family_name == "binomial":
            return Scale(
                -1.0 * (self.link == "log") - float(offset.mean()), float(np.hypot(max(least, 1), offset.std()))
            )
        with np.errstate(all="ignore"):
            linked = LINKS[self.link].apply(self._unlinked())
        if not (is_finite := np.isfinite(linked)).any():
            refuse(f"No value of `{self.variable.label}` suits the link `{self.link}`. Choose another.", field="link")
        linked, rest = linked[is_finite], (linked - offset)[is_finite]
        spread = max(self._spread(vector) if self.link == "identity" else vector.std() for vector in (linked, rest))
        return Scale(float(rest.mean()), float(max(spread, least) or abs(rest.mean()) or 1))

    def declare_parameters(self, text: ModelText, given: Mapping[str, Expression]) -> dict[str, Expression]:
        """Give all the names of the family's pattern. Those that are not `given` are declared."""
        holes = {name: unwrapped(variable).expression for name, variable in self._known.items()} | dict(given)
        if self.family.declare_more:
            more = self.family.declare_more(self.limits, text, self.suffix)
            holes |= {name: literal(part) for name, part in more.items()}
        text.comment(f"{self.name}: {self.family_name}, by the {self.link} link")
        for name, parameter in self.family.parameters.items():
            if name not in holes:
                prior, classes = code(parameter.prior, noise=self._noise), () if self.is_imputed else (name,)
                holes[name] = text.declare(self._parameter_name(text, name), prior, *classes, bounds=parameter.bounds)
        return holes

    def observed(self, text: ModelText) -> syntax.Name:
        return self.observed_as or text.observed_name(unwrapped(self.variable))

    def weighted(self, distribution: Expression) -> Expression:
        return call("weighted", distribution, unwrapped(self._weights).expression) if self._weights else distribution

    def observe(self, text: ModelText, holes: Mapping[str, Expression]) -> None:
        pattern = self.family.by_link.get(self.link, self.family.distribution)
        distribution = code(pattern, mean=code(LINKS[self.link].inverse, eta=holes["eta"]), **holes)
        assert isinstance(distribution, syntax.Call)
        keeps_words = self.factor and self.factor.is_truth_value and self.family_name != "bernoulli"
        if self.factor and (
            not self.factor.is_coded_as_it_stands or (keeps_words and isinstance(self.factor.labels[0], str))
        ):
            distribution.named["levels"] = literal(self.factor.labels)
        text.state(self.observed(text), "~", self.weighted(self.limits.around(distribution)))
