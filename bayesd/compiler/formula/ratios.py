"""Which coefficients of a formula are the logs of odds ratios, hazard ratios or time ratios."""

from typing import Literal, NamedTuple

from bayesd.compiler.formula.regression import Regression

RatioKind = Literal["odds_ratios", "hazard_ratios", "time_ratios"]


class Ratio(NamedTuple):
    """It is exp(`coefficient`); or with a Weibull `shape`, exp(-shape * `coefficient`)."""

    kind: RatioKind
    coefficient: str
    shape: str | None = None


def ratios_of(regression: Regression) -> list[Ratio]:
    response, names = regression.response, regression.coefficients
    is_time = response.is_survival or bool(response.limits.censored)
    if response.link == "logit" and response.family_name != "beta":
        return [Ratio("odds_ratios", name) for name in names]
    if response.family_name == "cox" or (response.link == "cloglog" and response.family_name != "beta"):
        return [Ratio("hazard_ratios", name) for name in names]
    if not is_time or not (response.family_name == "lognormal" or (response.link == "log" and response.is_amount)):
        return []
    found = [Ratio("time_ratios", name) for name in names]
    if response.family_name == "weibull" and not regression.others:
        found += [Ratio("hazard_ratios", name, response.parameter_names["shape"].name) for name in names]
    return found
