"""The families of a formula's outcome: what each allows, and how its statement is written."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesd.compiler.formula.frame import Frame, literal
from bayesd.compiler.formula.notation import Formula, refuse
from bayesd.compiler.language.data import truths_of
from bayesd.compiler.language.values import distinct
from bayesd.core.draws import Label
from bayesd.core.errors import listed, suggestion
from bayesd.core.problem import Problem


class LinkFunction(NamedTuple):
    inverse: str  # in the language
    apply: Callable[[np.ndarray], np.ndarray]
    spread: float = 1.0  # of the predictor, where the outcome has no spread of its own


LINKS = {
    "identity": LinkFunction("{}", np.positive),
    "log": LinkFunction("exp({})", np.log),
    "inverse": LinkFunction("(1 / {})", np.reciprocal),
    "sqrt": LinkFunction("{}^2", np.sqrt),
    "logit": LinkFunction("inv_logit({})", special.logit, 2.0),
    "probit": LinkFunction("normal_cdf({})", special.ndtri, 1.25),
    "cloglog": LinkFunction("(-expm1(-exp({})))", lambda p: np.log(-np.log1p(-p)), 1.5),
}


_MAX_LEVELS = 50


class Allowed(NamedTuple):
    words: str
    holds: Callable[[np.ndarray], np.ndarray]
    mend: str


_ANY = Allowed("a number", np.isfinite, "")
_POSITIVE = Allowed("above 0", lambda y: y > 0, "For amounts with zeros, use the family `hurdle_lognormal`.")
_AMOUNT = Allowed("at least 0", lambda y: y >= 0, "Use the family `normal` or `student_t`.")
_SHARE = Allowed("between 0 and 1", lambda y: (y > 0) & (y < 1), "For counts, use `binomial` with `k | trials(n)`.")
_COUNT = Allowed(
    "a whole number from 0", lambda y: (y >= 0) & (y % 1 == 0), "For a rate, give its count and `offset(log(t))`."
)
_REAL, _MEAN, _CHANCE = (
    ("identity", "log", "inverse"),
    ("log", "identity", "inverse", "sqrt"),
    ("logit", "probit", "cloglog", "log"),
)
_SIGMA, _SHAPE = {"sigma": "half_student_t(3, {spread})"}, {"shape": "lognormal(1, 2)"}
_PHI, _ZEROS = {"phi": "lognormal(1, 2)"}, {"p_zero": "beta(1, 1)"}


@dataclass(frozen=True)
class OutcomeFamily:
    """`statement` is in the `mean`, or in the predictor `eta` itself. The first of the `links` is the usual one."""

    statement: str
    links: tuple[str, ...]
    allowed: Allowed | None  # None for labels
    priors: dict[str, str]
    is_of_logs: bool = False


OUTCOMES = {
    "normal": OutcomeFamily("normal({mean}, {sigma})", _REAL, _ANY, _SIGMA),
    "student_t": OutcomeFamily("student_t({nu}, {mean}, {sigma})", _REAL, _ANY, _SIGMA | {"nu": "gamma(2, 0.1)"}),
    "lognormal": OutcomeFamily("lognormal({eta}, {sigma})", ("identity",), _POSITIVE, _SIGMA, True),
    "gamma": OutcomeFamily("gamma({shape}, scale={mean} / {shape})", _MEAN, _POSITIVE, _SHAPE),
    "beta": OutcomeFamily(
        "beta({phi} * {mean}, {phi} * (1 - {mean}))", _CHANCE[:3], _SHARE, {"phi": "lognormal(2.5, 2)"}
    ),
    "weibull": OutcomeFamily("weibull({shape}, {mean})", _MEAN, _POSITIVE, {"shape": "lognormal(0, 1.5)"}),
    "bernoulli": OutcomeFamily("bernoulli({mean}{levels})", _CHANCE, None, {}),
    "binomial": OutcomeFamily("binomial({trials}, {mean})", _CHANCE, _COUNT, {}),
    "poisson": OutcomeFamily("poisson({mean})", _MEAN, _COUNT, {}),
    "negative_binomial": OutcomeFamily("negative_binomial({mean}, {phi})", _MEAN, _COUNT, _PHI),
    "ordinal": OutcomeFamily("ordered_{ordered}({eta}, {cutpoints}{levels})", _CHANCE[:2], None, {}),
    "categorical": OutcomeFamily("categorical(logit={eta}{levels})", _CHANCE[:1], None, {}),
    "zero_inflated_poisson": OutcomeFamily("zero_inflated({p_zero}, poisson({mean}))", _MEAN, _COUNT, _ZEROS),
    "zero_inflated_negative_binomial": OutcomeFamily(
        "zero_inflated({p_zero}, negative_binomial({mean}, {phi}))", _MEAN, _COUNT, _PHI | _ZEROS
    ),
    "hurdle_lognormal": OutcomeFamily(
        "hurdle({p_zero}, lognormal({eta}, {sigma}))", ("identity",), _AMOUNT, _SIGMA | _ZEROS, True
    ),
}
_TAKEN_BY = {
    "trials": ("binomial",),
    "se": ("normal", "student_t"),
    "cens": ("normal", "student_t", "lognormal", "gamma", "weibull", "poisson", "negative_binomial"),
}


def proposed_family(frame: Frame, formula: Formula, has_levels: bool) -> str:
    """Choose by the outcome's values alone. Counts are told from rounded measurements by coming near zero."""
    y = frame[formula.outcome]
    for addition, family in (("trials", "binomial"), ("se", "normal"), ("cens", "weibull")):
        if addition in formula.additions:
            return family if addition != "cens" or (frame.numbers(formula.outcome) > 0).all() else "normal"
    if len(y.levels) == 2:
        return "bernoulli"
    if y.is_text or has_levels:
        return "ordinal" if has_levels else "categorical"
    values = y.values.astype(float)
    low, median, mean = values.min(), np.median(values), values.mean()
    if _COUNT.holds(values).all() and low <= 1 and values.var() > 0.8 * mean:
        return "negative_binomial"
    if low == 0 and (values == 0).mean() > 0.1 and not _COUNT.holds(values).all():
        return "hurdle_lognormal"
    return "lognormal" if low > 0 and mean - median > 0.2 * values.std() and values.max() > 20 * low else "normal"


class Response:
    """An outcome that suits its family. `centre` and `spread` are those of the linear predictor."""

    def __init__(self, frame: Frame, formula: Formula, problem: Problem) -> None:
        self._frame, self._formula, self._factor = frame, formula, formula.outcome
        name = problem.family or "normal"
        self.family_name: str = proposed_family(frame, formula, bool(problem.levels)) if name == "auto" else name
        self._check_additions()
        self.family = OUTCOMES[self.family_name]
        self.link = problem.link or self.family.links[0]
        self.link = "identity" if self.family.is_of_logs and self.link == "log" else self.link
        if self.link not in self.family.links:
            refuse(f"The family `{self.family_name}` takes the links {', '.join(self.family.links)}.", field="link")
        self.levels = self._levels(problem.levels)
        self.yes_and_no: tuple[np.ndarray, np.ndarray] | None = None
        self.noise = 1.0  # the spread of the outcome, or of its log
        self.centre, self.spread = 0.0, LINKS[self.link].spread
        if self.family_name in ("bernoulli", "binomial"):
            self._scale_to_shares()
        elif self.family.allowed:
            self._scale_to_numbers(self.family.allowed)

    def _check_additions(self) -> None:
        for name, addition in self._formula.additions.items():
            if name not in _TAKEN_BY:
                refuse("After the outcome and `|` can stand `trials(n)`, `cens(c)` or `se(s)`.", addition.column)
            if self.family_name not in _TAKEN_BY[name]:
                families = ", ".join(f'"{each}"' for each in _TAKEN_BY[name])
                refuse(
                    f"`{name}` does not go with the family `{self.family_name}`. Set `family` to {families}.",
                    addition.column,
                )
            values = self._frame.numbers(addition)
            what, holds = {
                "trials": (_COUNT.words, _COUNT.holds(values)),
                "se": ("above 0", values > 0),
                "cens": ("0, or 1 for right-censored", np.isin(values, (0, 1))),
            }[name]
            self._frame.require(
                addition,
                holds,
                what,
                "It may be an expression, such as `status == 0`." if name == "cens" else "Correct that row.",
                values,
            )
        if self.family_name == "binomial" and "trials" not in self._formula.additions:
            if len(self._frame[self._factor].levels) > 2:
                refuse(f"Give the number of trials: `{self._factor.written} | trials(n) ~ ...`.", self._factor.column)
            self.family_name = "bernoulli"

    def _levels(self, given: list[Label] | None) -> tuple[Label, ...]:
        y, name = self._frame[self._factor], self._factor.label
        if self.family.allowed:
            if given:
                refuse("`levels` is for the families `ordinal`, `categorical` and `bernoulli`.", field="levels")
            if y.is_text and not y.is_condition:
                mend = '"bernoulli"' if len(y.levels) == 2 else '"categorical", or to "ordinal" with `levels`'
                refuse(
                    f"`{name}` holds labels such as {y.values[0][:40]!r}. Set `family` to {mend}.", self._factor.column
                )
            return ()
        present = self._frame.labels(self._factor)
        if self.family_name == "ordinal" and y.is_text and not given:
            refuse(
                f"List the labels of `{name}` in `levels`, lowest first. It has {listed(list(map(str, present)))}.",
                field="levels",
            )
        is_truth = self.family_name == "bernoulli" and not y.is_text and set(present) <= {0, 1}
        levels = tuple(given or ((0, 1) if is_truth else present))
        for label in (label for label in present if str(label) not in map(str, levels)):
            refuse(
                f"`{name}` has the label {label!r}, which `levels` lacks.{suggestion(str(label), map(str, levels))}",
                field="levels",
            )
        if len(set(levels)) < len(levels):
            refuse("`levels` must list each label once.", field="levels")
        if not 2 <= len(levels) <= (2 if self.family_name == "bernoulli" else _MAX_LEVELS):
            found = f"`{name}` has {len(levels):,} distinct values, such as {listed(list(map(str, levels)))}"
            wanted = "two" if self.family_name == "bernoulli" else f"from 2 to {_MAX_LEVELS}"
            refuse(
                f"{found}, and the family `{self.family_name}` needs {wanted}. Choose another `family`.",
                self._factor.column,
            )
        return levels

    def _scale_to_shares(self) -> None:
        if self.levels:
            labels, codes = distinct(self._frame[self._factor].values)
            successes, trials = np.array([float(str(own) == str(self.levels[1])) for own in labels])[codes], np.ones(1)
        else:
            successes, trials = (self._frame.numbers(own) for own in (self._factor, self._formula.additions["trials"]))
            holds = _COUNT.holds(successes) & (successes <= trials)
            self._frame.require(
                self._factor, holds, "a whole number from 0 to its trials", "Give a count, not a share.", successes
            )
        self.yes_and_no = successes > 0, successes < trials
        self.centre = -1.0 if self.link == "log" else 0.0

    def _scale_to_numbers(self, allowed: Allowed) -> None:
        y = self._frame.numbers(self._factor)
        self._frame.require(
            self._factor, allowed.holds(y), f"{allowed.words} in the family `{self.family_name}`", allowed.mend, y
        )
        if np.ptp(y) == 0 and allowed is not _COUNT and "se" not in self._formula.additions:
            refuse(
                f"`{self._factor.label}` is the same in every row, so there is nothing to explain.", self._factor.column
            )
        y = np.log(y[y > 0]) if self.family.is_of_logs else y + 0.5 * (allowed is _COUNT and self.link != "identity")
        self.noise = float(y.std() or 1)
        if "se" in self._formula.additions:
            self.noise = float(np.hypot(y.std(), self._frame.numbers(self._formula.additions["se"]).mean()))
        with np.errstate(all="ignore"):
            linked = LINKS[self.link].apply(y)
        if not (linked := linked[np.isfinite(linked)]).size:
            refuse(f"No value of `{self._factor.label}` suits the link `{self.link}`. Choose another.", field="link")
        self.centre = float(linked.mean())
        self.spread = self.noise if self.link == "identity" else float(linked.std() or abs(self.centre))
        self.spread = max(self.spread, LINKS[self.link].spread) if self.link in ("log", *_CHANCE) else self.spread

    def statement(self, left: str, eta: str, names: dict[str, str]) -> str:
        """`names` are those of the family's parameters in the text."""
        additions = {name: self._frame[own].code for name, own in self._formula.additions.items()}
        y = self._frame[self._factor]
        truths = truths_of(np.array(self.levels, object)) if y.is_text and self.family_name == "bernoulli" else None
        is_coded = (self.levels if truths is None else tuple(truths)) == tuple(range(len(self.levels)))
        mean = LINKS[self.link].inverse.format(eta)
        if self.link == "logit" and self.family_name in ("bernoulli", "binomial"):
            mean = f"logit={eta}"
        fields = names | additions | {"sigma": additions.get("se", names.get("sigma", "")), "eta": eta, "mean": mean}
        fields |= {"ordered": "probit" if self.link == "probit" else "logistic"}
        fields["levels"] = "" if is_coded else f", levels=[{', '.join(map(literal, self.levels))}]"
        right = self.family.statement.format(**fields)
        return f"{left} ~ censored({right}, right={additions['cens']})" if "cens" in additions else f"{left} ~ {right}"
