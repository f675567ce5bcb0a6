"""The normal update, with sigma known or not."""

import math
from typing import Annotated, NamedTuple, Self

from pydantic import Field, model_validator

from bayesd.core.errors import InputError
from bayesd.core.schema import Count, Level, Number, Real, Request, Summary
from bayesd.exact.conjugate.priors import FlatPrior, NonNegative, NormalGamma, NormalPrior, Positive
from bayesd.exact.conjugate.schema import Update, check_one_form, improper, within_range
from bayesd.exact.univariate.closed_forms import LOG_TWO_PI, ExactNormal, ExactStudentT, log

MeanPrior = Annotated[NormalPrior | NormalGamma | FlatPrior, Field(discriminator="type")]
_REFERENCE = NormalGamma.model_validate({"type": "normal_gamma", "mu": 0, "lambda": 0, "alpha": -0.5, "beta": 0})


class SampleStatistics(NamedTuple):
    n: int
    mean: float
    squares: float  # about the mean


class NormalData(Request):
    n: Count | None = None
    mean: Number | None = None
    sd: NonNegative | None = Field(None, description="By n - 1. Not needed for one value, or if `sigma` is known.")
    values: list[Number] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_one_form(self, "n", "mean", *(() if self.sd is None else ("sd",)))
        return self

    @property
    def has_spread(self) -> bool:
        return self.sd is not None or (self.n or 0) <= 1

    def statistics(self) -> SampleStatistics:
        if not self.values:
            if not self.n:
                return SampleStatistics(0, 0, 0)
            return SampleStatistics(self.n, self.mean or 0, (self.n - 1) * (self.sd or 0) ** 2)
        n, first = len(self.values), self.values[0]
        offsets = [value - first for value in self.values]
        shift = math.fsum(offsets) / n
        return SampleStatistics(n, first + shift, math.dist(offsets, [shift] * n) ** 2)


class NormalRequest(Request):
    prior: MeanPrior | None = Field(None, description="Flat in mu, and in ln sigma, if left out.")
    data: NormalData
    sigma: Positive | None = Field(None, description="The standard deviation of one observation, if it is known.")
    level: Level = 0.95


class NormalResult(Update[NormalPrior | NormalGamma, Summary]):
    pass


def normal_posterior(
    prior: MeanPrior | None, data: NormalData, sigma: float | None, pointer: str = "/data", prior_at: str = "/prior"
) -> tuple[NormalPrior | NormalGamma, SampleStatistics]:
    n, mean, squares = sample = data.statistics()
    if sigma is not None:
        if isinstance(prior, NormalGamma):
            raise InputError(
                "With a known `sigma` the prior must be `normal`. Change it, or drop `sigma`.", pointer=prior_at
            )
        mu, weight = (prior.mu, (sigma / prior.sigma) ** 2) if isinstance(prior, NormalPrior) else (0.0, 0.0)
        if not weight + n:
            raise improper("there are no observations", pointer)
        return NormalPrior(type="normal", mu=_blend(mu, weight, mean, n), sigma=sigma / math.sqrt(weight + n)), sample
    prior = prior or _REFERENCE
    if not isinstance(prior, NormalGamma):
        message = f"A `{prior.type}` prior needs a known `sigma` beside the data. Give it, or use `normal_gamma`."
        raise InputError(message, pointer=prior_at)
    if not data.has_spread:
        raise InputError("`sd` is required unless `sigma` is known.", pointer=f"{pointer}/sd")
    weight, alpha = prior.weight + n, prior.alpha + n / 2
    if min(weight, alpha) <= 0:
        raise improper(f"{n} observation(s) cannot settle both mu and sigma", pointer)
    beta = prior.beta + (squares + prior.weight * n / weight * (mean - prior.mu) * (mean - prior.mu)) / 2
    if not beta:
        raise improper("the observations have no spread, so nothing keeps sigma from zero", pointer)
    mu = _blend(prior.mu, prior.weight, mean, n)
    fields = {"type": "normal_gamma", "mu": mu, "lambda": weight, "alpha": alpha, "beta": beta}
    return NormalGamma.model_validate(fields), sample


def _blend(mu: float, weight: float, mean: float, n: int) -> float:
    """A weighted mean, reached from the heavier side."""
    return mu + (mean - mu) * n / (weight + n) if weight > n else mean + (mu - mean) * weight / (weight + n)


def log_scale_evidence(alpha: float, beta: float, new_alpha: float, new_beta: float) -> float:
    """The part of the evidence that comes from a gamma prior on the precision."""
    return math.lgamma(new_alpha) - math.lgamma(alpha) + alpha * log(beta) - new_alpha * log(new_beta)


def _log_evidence(request: NormalRequest, posterior: NormalPrior | NormalGamma, sample: SampleStatistics) -> Real:
    prior, sigma, (n, mean, squares) = request.prior, request.sigma, sample
    if isinstance(prior, NormalGamma) and isinstance(posterior, NormalGamma) and prior.proper:
        scale = log_scale_evidence(prior.alpha, prior.beta, posterior.alpha, posterior.beta)
        return scale + (log(prior.weight / posterior.weight) - n * LOG_TWO_PI) / 2
    if not (isinstance(prior, NormalPrior) and sigma and request.data.has_spread):
        return None
    if not n:
        return 0.0
    within = (n - 1) * (LOG_TWO_PI + 2 * log(sigma)) + log(n) + squares / sigma / sigma
    return ExactNormal(prior.mu, math.hypot(prior.sigma, sigma / math.sqrt(n))).log_pdf(mean) - within / 2


def _point(mu: Real, variance: float) -> dict[str, Real]:
    if not variance:
        return {"mu": mu, "sigma": None, "log_sigma": None, "precision": None}
    return {"mu": mu, "sigma": math.sqrt(variance), "log_sigma": log(variance) / 2, "precision": 1 / variance}


@within_range
def update_normal(request: NormalRequest) -> NormalResult:
    posterior, sample = normal_posterior(request.prior, request.data, request.sigma)
    mean = sample.mean if sample.n else None
    predictive: ExactNormal | ExactStudentT
    peak: dict[str, Real]
    if isinstance(posterior, NormalPrior):
        predictive = ExactNormal(posterior.mu, math.hypot(posterior.sigma, request.sigma or 0))
        ml, peak = {"mu": mean}, {"mu": posterior.mu}
    else:
        location = posterior.location()
        predictive = ExactStudentT(location.nu, location.mu, location.sigma * math.sqrt(posterior.weight + 1))
        # The density in ln sigma has one more power of the precision than that in the precision itself.
        power = posterior.alpha + (-0.5 if request.prior else 0.5)
        ml = _point(mean, sample.squares / max(sample.n, 1))
        peak = _point(posterior.mu, posterior.beta / power if power > 0 else 0)
    return NormalResult(
        posterior=posterior,
        parameters={name: distribution.summary(request.level) for name, distribution in posterior.marginals().items()},
        predictive=predictive.summary(request.level),
        log_evidence=_log_evidence(request, posterior, sample),
        ml=ml,
        map=peak,
    )
