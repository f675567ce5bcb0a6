"""The families of a formula's outcome and their links. Each family is one row of `OUTCOME_FAMILIES`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesd.compiler.formula.baseline import cox_baseline
from bayesd.compiler.formula.build import Part
from bayesd.compiler.formula.limits import Limits
from bayesd.compiler.formula.model_text import POSITIVE, Bounds, ModelText


class Scale(NamedTuple):
    """Where a linear predictor is expected to lie, from which its default priors follow."""

    centre: float
    spread: float


class Link(NamedTuple):
    inverse: str  # a pattern in `eta`
    apply: Callable[[np.ndarray], np.ndarray]
    spread: float = 0.0  # the least that is assumed of the linear predictor, where its scale has no units


LINKS = {
    "identity": Link("eta", np.positive),
    "log": Link("exp(eta)", np.log, 1.0),
    "inverse": Link("1 / eta", np.reciprocal),
    "sqrt": Link("eta^2", np.sqrt),
    "logit": Link("inv_logit(eta)", special.logit, 2.0),
    "probit": Link("normal_cdf(eta)", special.ndtri, 1.25),
    "cloglog": Link("-expm1(-exp(eta))", lambda p: np.log(-np.log1p(-p)), 1.5),
}


class Support(NamedTuple):
    words: str
    holds: Callable[[np.ndarray], np.ndarray]
    remedy: str


class FamilyParameter(NamedTuple):
    """A parameter besides the mean. Its default prior is a pattern in `noise`, the spread of the outcome."""

    prior: str
    centre: float | None  # on the scale of the link, for a formula of its own; None for the log of `noise`
    link: str = "log"
    bounds: Bounds = POSITIVE


@dataclass(frozen=True)
class OutcomeFamily:
    """`distribution` is a pattern in the `mean` or the linear predictor `eta`, the `parameters`, and `trials`.

    The first of the `links` is the usual one. `by_link` has the patterns that some links use instead.
    """

    distribution: str
    links: tuple[str, ...]
    support: Support | None  # None for labels
    parameters: Mapping[str, FamilyParameter] = field(default_factory=dict)
    additions: tuple[str, ...] = ()  # that may follow the outcome, after `|`
    by_link: Mapping[str, str] = field(default_factory=dict)
    is_of_logs: bool = False
    scale: Scale | None = None  # where the outcome's values do not give it
    intercept_is: str = ""  # why it cannot do without one
    declare_more: Callable[[Limits, ModelText, str], dict[str, Part]] | None = None  # gives other names of the pattern


_ANY = Support("a number", np.isfinite, "")
_POSITIVE = Support("above 0", lambda y: y > 0, "For amounts with zeros, use the family `hurdle_lognormal`.")
_AMOUNT = Support("at least 0", lambda y: y >= 0, "Use the family `normal` or `student_t`.")
_TIME = Support("at least 0", lambda y: y >= 0, "Give the time since the start of follow-up.")
_SHARE = Support("between 0 and 1", lambda y: (y > 0) & (y < 1), "For counts, use `binomial` with `k | trials(n)`.")
COUNT = Support(
    "a whole number from 0", lambda y: (y >= 0) & (y % 1 == 0), "For a rate, give its count and `offset(log(t))`."
)
_REAL = ("identity", "log", "inverse")
_MEAN = ("log", "identity", "inverse", "sqrt")
_CHANCE = ("logit", "probit", "cloglog", "log")
_SIGMA = {"sigma": FamilyParameter("half_student_t(3, noise)", None)}
_PHI = {"phi": FamilyParameter("lognormal(1, 2)", 1)}
_ZEROS = {"p_zero": FamilyParameter("beta(1, 1)", 0, "logit", {"lower": 0, "upper": 1})}
_LIMITS = ("cens", "trunc")

OUTCOME_FAMILIES = {
    "normal": OutcomeFamily("normal(mean, sigma)", _REAL, _ANY, _SIGMA, ("se", *_LIMITS)),
    "student_t": OutcomeFamily(
        "student_t(nu, mean, sigma)",
        _REAL,
        _ANY,
        _SIGMA | {"nu": FamilyParameter("gamma(2, 0.1)", 2.5)},
        ("se", *_LIMITS),
    ),
    "lognormal": OutcomeFamily("lognormal(eta, sigma)", ("identity",), _POSITIVE, _SIGMA, _LIMITS, is_of_logs=True),
    "gamma": OutcomeFamily(
        "gamma(shape, scale=mean / shape)", _MEAN, _POSITIVE, {"shape": FamilyParameter("lognormal(1, 2)", 1)}, _LIMITS
    ),
    "beta": OutcomeFamily(
        "beta(phi * mean, phi * (1 - mean))",
        _CHANCE[:3],
        _SHARE,
        {"phi": FamilyParameter("lognormal(2.5, 2)", 2.5)},
        _LIMITS,
    ),
    "weibull": OutcomeFamily(
        "weibull(shape, mean)", _MEAN, _POSITIVE, {"shape": FamilyParameter("lognormal(0, 1.5)", 0)}, _LIMITS
    ),
    "cox": OutcomeFamily(
        "cox(eta, weights, knots, resolution=resolution)",
        _MEAN[:1],
        _TIME,
        additions=_LIMITS,
        scale=Scale(0, 1.5),
        intercept_is="the intercept is the level of the baseline hazard",
        declare_more=cox_baseline,
    ),
    "bernoulli": OutcomeFamily("bernoulli(mean)", _CHANCE, None, by_link={"logit": "bernoulli(logit=eta)"}),
    "binomial": OutcomeFamily(
        "binomial(trials, mean)", _CHANCE, COUNT, {}, ("trials", *_LIMITS), {"logit": "binomial(trials, logit=eta)"}
    ),
    "poisson": OutcomeFamily("poisson(mean)", _MEAN, COUNT, {}, _LIMITS),
    "negative_binomial": OutcomeFamily("negative_binomial(mean, phi)", _MEAN, COUNT, _PHI, _LIMITS),
    "ordinal": OutcomeFamily(
        "ordered_logistic(eta, cutpoints)",
        _CHANCE[:2],
        None,
        by_link={"probit": "ordered_probit(eta, cutpoints)"},
        intercept_is="the cutpoints are the intercepts",
    ),
    "categorical": OutcomeFamily("categorical(logit=eta)", _CHANCE[:1], None),
    "zero_inflated_poisson": OutcomeFamily("zero_inflated(p_zero, poisson(mean))", _MEAN, COUNT, _ZEROS),
    "zero_inflated_negative_binomial": OutcomeFamily(
        "zero_inflated(p_zero, negative_binomial(mean, phi))", _MEAN, COUNT, _PHI | _ZEROS
    ),
    "hurdle_lognormal": OutcomeFamily(
        "hurdle(p_zero, lognormal(eta, sigma))", ("identity",), _AMOUNT, _SIGMA | _ZEROS, is_of_logs=True
    ),
}
PARAMETER_NAMES = {name for family in OUTCOME_FAMILIES.values() for name in family.parameters}
