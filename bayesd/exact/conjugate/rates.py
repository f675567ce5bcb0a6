"""Poisson and exponential updates. Both likelihoods are rate^events * exp(-rate * exposure)."""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.special import gammaln

from bayesd.core.schema import Count, Level, Request, Summary
from bayesd.exact.conjugate.discrete import next_count
from bayesd.exact.conjugate.priors import FlatRatePrior, GammaPrior, LogFlatPrior, NonNegative
from bayesd.exact.conjugate.schema import Update, check_one_form, improper, within_range
from bayesd.exact.univariate.closed_forms import ExactGamma, Lomax, log

RatePrior = Annotated[GammaPrior | FlatRatePrior | LogFlatPrior, Field(discriminator="type")]
JEFFREYS = GammaPrior(type="gamma", shape=0.5, rate=0)
RECIPROCAL = GammaPrior(type="gamma", shape=0, rate=0)


class PoissonData(Request):
    count: Count | None = None
    exposure: NonNegative | None = None
    values: list[Count] | None = Field(None, description="The count in each unit of exposure.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_one_form(self, "count", "exposure")
        if self.count and not self.exposure:
            raise ValueError("must have an `exposure` above 0 to have a `count`")
        return self

    def statistics(self) -> tuple[int, float]:
        return (self.count or 0, self.exposure or 0) if self.values is None else (sum(self.values), len(self.values))


class ExponentialData(Request):
    events: Count | None = None
    total_time: NonNegative | None = Field(None, description="Includes the time of units that had no event.")
    values: list[NonNegative] | None = Field(None, description="The time to each event.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_one_form(self, "events", "total_time")
        return self

    def statistics(self) -> tuple[int, float]:
        if self.values is None:
            return self.events or 0, self.total_time or 0
        return len(self.values), math.fsum(self.values)


class PoissonRequest(Request):
    prior: RatePrior | None = Field(None, description="Jeffreys' gamma(1/2, 0) if left out.")
    data: PoissonData
    level: Level = 0.95


class ExponentialRequest(Request):
    prior: RatePrior | None = Field(None, description="1 / rate, which is gamma(0, 0), if left out.")
    data: ExponentialData
    level: Level = 0.95


class RateResult(Update[GammaPrior, Summary]):
    pass


def _shape_and_rate(prior: RatePrior) -> tuple[float, float]:
    if isinstance(prior, GammaPrior):
        return prior.shape, 1 / prior.scale if prior.scale else prior.rate or 0.0
    return float(isinstance(prior, FlatRatePrior)), 0.0


def gamma_posterior(
    prior: RatePrior, events: int, exposure: float, pointer: str = "/data"
) -> tuple[GammaPrior, ExactGamma]:
    shape, rate = _shape_and_rate(prior)
    shape, rate = shape + events, rate + exposure
    if not min(shape, rate):
        raise improper(f"neither the prior nor the data hold any {'exposure or time' if shape else 'event'}", pointer)
    distribution = ExactGamma(shape, rate)
    if not 1e-200 < distribution.mean < 1e200:
        raise OverflowError
    return GammaPrior(type="gamma", shape=shape, rate=rate), distribution


def _result(request: PoissonRequest | ExponentialRequest, prior: RatePrior) -> RateResult:
    (shape, rate), (events, exposure) = _shape_and_rate(prior), request.data.statistics()
    posterior, distribution = gamma_posterior(prior, events, exposure)
    is_count = isinstance(request, PoissonRequest)
    evidence = None
    if min(shape, rate) > 0:  # likelihood times prior over posterior, at the posterior mean
        log_prior = ExactGamma(shape, rate).log_pdf(distribution.mean)
        evidence = (
            _log_likelihood(request.data, distribution.mean) + log_prior - distribution.log_pdf(distribution.mean)
        )
    return RateResult(
        posterior=posterior,
        parameters={"rate": distribution.summary(request.level)},
        predictive=next_count(distribution, request.level)
        if is_count
        else Lomax(distribution.shape, distribution.rate).summary(request.level),
        log_evidence=evidence,
        ml={"rate": events / exposure if exposure else None},
        map={"rate": distribution.mode},
    )


def _log_likelihood(data: PoissonData | ExponentialData, rate: float) -> float:
    events, exposure = data.statistics()
    if isinstance(data, ExponentialData):
        return events * log(rate) - rate * exposure
    if data.values is None:
        return ExactGamma(events + 1, 1).log_pdf(rate * exposure)
    counts = np.array(data.values, dtype=float)
    large = counts > 1e5  # where the plain formula would cancel
    plain = float((counts * log(rate) - rate - gammaln(counts + 1))[~large].sum())
    return plain + math.fsum(ExactGamma(count + 1, 1).log_pdf(rate) for count in counts[large].tolist())


@within_range
def update_poisson(request: PoissonRequest) -> RateResult:
    return _result(request, request.prior or JEFFREYS)


@within_range
def update_exponential(request: ExponentialRequest) -> RateResult:
    return _result(request, request.prior or RECIPROCAL)
