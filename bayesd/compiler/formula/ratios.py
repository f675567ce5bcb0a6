"""Which coefficients of a formula are the logs of odds ratios, hazard ratios or time ratios, and what each compares."""

from typing import Literal, NamedTuple

from bayesd.compiler.formula.design import Column
from bayesd.compiler.formula.regression import Regression
from bayesd.compiler.formula.response import Response

RatioKind = Literal["odds_ratios", "hazard_ratios", "time_ratios"]


class Ratio(NamedTuple):
    """It is exp(`coefficient`); or with a Weibull `shape`, exp(-shape * `coefficient`)."""

    kind: RatioKind
    coefficient: str
    subject: str  # of a sentence, with its verb
    when: str  # the change in the predictors that multiplies it
    shape: str | None = None


def _kinds(regression: Regression) -> list[RatioKind]:
    response = regression.response
    if response.family_name == "beta":
        return []
    if response.link == "logit":
        return ["odds_ratios"]
    if response.family_name == "cox" or (response.link == "cloglog" and response.successes_and_failures):
        return ["hazard_ratios"]
    is_time = response.is_survival or bool(response.limits.censored)
    if not is_time or not (response.family_name == "lognormal" or (response.link == "log" and response.is_amount)):
        return []
    return (
        ["time_ratios", "hazard_ratios"]
        if response.family_name == "weibull" and not regression.others
        else ["time_ratios"]
    )


def _subject(kind: RatioKind, response: Response, prefix: str) -> str:
    name, labels = response.variable.label, response.factor.labels if response.factor else ()
    if response.family_name == "ordinal":
        return f"The odds of a higher {name} are"
    if response.family_name == "categorical":
        label = max((str(label) for label in labels[1:] if prefix.endswith(f"{label}_")), key=len)
        return f"The odds that {name} is {label} and not {labels[0]} are"
    if response.family_name == "bernoulli":
        event = f"that {name} is {response.event}"
    elif response.family_name == "binomial":
        event = f"of a success in {name}"
    else:
        status = response.limits.status_name
        event = (
            f"of the event ({status} is {response.event})" if status and response.event is not None else "of the event"
        )
    if kind == "time_ratios":
        return f"The time {event.replace('of', 'to', 1)} is"
    return f"The odds {event} are" if kind == "odds_ratios" else f"The hazard {event} is"


def _when(column: Column, others: list[Column]) -> str:
    first, *further = column.changes
    if further:
        return f"once more, beyond the separate effects, {' and '.join(column.changes)}"
    interacts = any(set(column.term) < set(other.term) for other in others)
    rest = "what it interacts with at 0 or its reference label" if interacts else "the other predictors held fixed"
    return f"{first}, with {rest}"


def ratios_of(regression: Regression) -> list[Ratio]:
    response, columns = regression.response, regression.mean.population.columns
    is_weibull = response.family_name == "weibull"
    return [
        Ratio(
            kind,
            name,
            _subject(kind, response, prefix),
            _when(column, columns),
            response.parameter_names["shape"].name if is_weibull and kind == "hazard_ratios" else None,
        )
        for kind in _kinds(regression)
        for name, prefix, column in regression.coefficients
    ]
