"""Bayes' rule on a partition, and the joint table of two variables."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import logsumexp

from bayesd.core.errors import InputError, pointer_to, suggestion
from bayesd.core.schema import Number, Real, Request, Result, ResultWarning, WarningCode

MAX_HYPOTHESES = 100_000
MAX_VALUES = 1_000
_ROUNDING = 1e-6
_INDEPENDENT_WITHIN = 1e-9

Weight = Annotated[Number, Field(ge=0)]
Outcomes = Annotated[list[Number | str], Field(min_length=1, max_length=MAX_VALUES, fail_fast=True)]


class RuleRequest(Request):
    prior: dict[str, Weight] = Field(
        min_length=1, max_length=MAX_HYPOTHESES, description="The probability of each hypothesis; one of them is true."
    )
    likelihood: dict[str, Weight] = Field(description="The probability or density of the data under each hypothesis.")


class RuleResult(Result):
    posterior: dict[str, float]
    evidence: Real = Field(description="The probability of the data.")
    log_evidence: float
    warnings: list[ResultWarning]


class JointRequest(Request):
    x: Outcomes = Field(description="The values of x, numbers or labels: one for each row.")
    y: Outcomes = Field(description="The values of y: one for each column.")
    table: list[Annotated[list[Weight], Field(fail_fast=True)]] = Field(
        fail_fast=True, description="`table[i][j]` is the probability of `x[i]` together with `y[j]`."
    )


class Marginals(Result):
    x: list[float]
    y: list[float]


class Conditionals(Result):
    x_given_y: list[list[Real]] = Field(description="Row j is the distribution of x where y is `y[j]`.")
    y_given_x: list[list[Real]] = Field(description="Row i is the distribution of y where x is `x[i]`.")


class Moments(Result):
    x: Real
    y: Real


class JointResult(Result):
    marginals: Marginals
    conditionals: Conditionals
    means: Moments
    variances: Moments
    covariance: Real
    correlation: Real
    independent: bool
    warnings: list[ResultWarning]


def _log_shares(weights: np.ndarray, field: str) -> tuple[np.ndarray, list[ResultWarning]]:
    if not weights.any():
        raise InputError(f"Everything in `{field}` is zero. Give probabilities that sum to 1.", pointer=f"/{field}")
    logs = np.log(weights)
    log_sum = logsumexp(logs)
    message = (
        f"`{field}` sums to {np.exp(log_sum):.7g}, so it was scaled to sum to 1. That is right for counts or odds; "
        "otherwise look for a possibility that is missing or counted twice."
    )
    warning = ResultWarning(code=WarningCode.RESCALED, message=message)
    return logs - log_sum, [warning] if abs(log_sum) > _ROUNDING else []


@np.errstate(all="ignore")
def bayes_rule(request: RuleRequest) -> RuleResult:
    prior, likelihood = request.prior, request.likelihood
    for name in sorted(likelihood.keys() - prior.keys()):
        message = f"`likelihood` names `{name}`, which is not in `prior`.{suggestion(name, list(prior)[:1000])}"
        raise InputError(message, pointer=pointer_to("likelihood", name))
    for name in sorted(prior.keys() - likelihood.keys()):
        raise InputError(f"`likelihood` needs a number for `{name}`, as for every hypothesis.", pointer="/likelihood")
    log_prior, warnings = _log_shares(np.array(list(prior.values())), "prior")
    log_joint = log_prior + np.log([likelihood[name] for name in prior])
    log_evidence = float(logsumexp(log_joint))
    if log_evidence == -math.inf:
        raise InputError(
            "The evidence is zero: the data are impossible under every hypothesis that the prior allows, so there is "
            "no posterior. Add a hypothesis that can explain them.",
            pointer="/likelihood",
        )
    return RuleResult(
        posterior=dict(zip(prior, np.exp(log_joint - log_evidence).tolist(), strict=True)),
        evidence=float(np.exp(log_evidence)),
        log_evidence=log_evidence,
        warnings=warnings,
    )


def _numbers(outcomes: list[float | str], field: str) -> np.ndarray:
    """NaN for labels, which have no moments."""
    if len(set(outcomes)) < len(outcomes):
        raise InputError(f"`{field}` has a value twice. Add up their probabilities.", pointer=f"/{field}")
    return np.array([math.nan if isinstance(outcome, str) else outcome for outcome in outcomes])


@np.errstate(all="ignore")
def joint(request: JointRequest) -> JointResult:
    x, y = _numbers(request.x, "x"), _numbers(request.y, "y")
    if len(request.table) != len(x):
        message = f"`table` has {len(request.table)} rows, but needs one for each of the {len(x)} values of `x`."
        raise InputError(message, pointer="/table")
    for at, row in enumerate(request.table):
        if len(row) != len(y):
            message = f"Row {at} of `table` has {len(row)} numbers, but needs one for each of the {len(y)} in `y`."
            raise InputError(message, pointer=pointer_to("table", at))
    logs, warnings = _log_shares(np.array(request.table), "table")
    log_x, log_y = logsumexp(logs, axis=1, keepdims=True), logsumexp(logs, axis=0, keepdims=True)
    of_x, of_y = np.exp(log_x.ravel()), np.exp(log_y.ravel())
    # From the likeliest value, so that a large offset costs no digits and a constant has no variance.
    origin_x, origin_y = x[of_x.argmax()], y[of_y.argmax()]
    shift_x, shift_y = of_x @ (x - origin_x), of_y @ (y - origin_y)
    x, y = x - origin_x - shift_x, y - origin_y - shift_y
    variance_x, variance_y, covariance = of_x @ x**2, of_y @ y**2, x @ np.exp(logs) @ y
    return JointResult(
        marginals=Marginals(x=of_x.tolist(), y=of_y.tolist()),
        conditionals=Conditionals(x_given_y=np.exp(logs - log_y).T.tolist(), y_given_x=np.exp(logs - log_x).tolist()),
        means=Moments(x=origin_x + shift_x, y=origin_y + shift_y),
        variances=Moments(x=variance_x, y=variance_y),
        covariance=covariance,
        correlation=np.clip(covariance / np.sqrt(variance_x) / np.sqrt(variance_y), -1, 1),
        independent=np.allclose(logs, log_x + log_y, rtol=0, atol=_INDEPENDENT_WITHIN),
        warnings=warnings,
    )
