"""Ranks many items, each shrunk towards the prior that they share."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, StrictInt, model_validator
from scipy import optimize, special
from typing_extensions import TypedDict

from bayesd.core.errors import InputError
from bayesd.core.schema import Count, Flag, Level, Number, Request, Result, ResultWarning, WarningCode
from bayesd.exact.conjugate.priors import BetaPrior, GammaPrior, NonNegative, NormalPrior
from bayesd.exact.conjugate.schema import within_range
from bayesd.exact.conjugate.shared_prior import shared_prior
from bayesd.exact.conjugate.tables import Array

MAX_ITEMS = 200_000
_FEW_ITEMS = 5
_COLUMN = Field(min_length=2, max_length=MAX_ITEMS, fail_fast=True)


class ItemsRequest(Request):
    ids: Annotated[list[str | StrictInt], _COLUMN]
    by: Literal["mean", "lower"] = Field("mean", description="`lower` ranks by the worse end of the interval.")
    lower_is_better: Flag = False
    level: Level = 0.95

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        for name, values in self:
            if isinstance(values, list) and len(values) != len(self.ids):
                raise ValueError(
                    f"must have one of `{name}` for each of the {len(self.ids):,} `ids`, not {len(values):,}"
                )
        if len(set(self.ids)) < len(self.ids):
            raise ValueError(f"has the id {Counter(self.ids).most_common(1)[0][0]!r:.100} twice. Add its rows together")
        return self

    def require(self, holds: np.ndarray, name: str, fault: str) -> None:
        if not holds.all():
            at = int(np.argmin(holds))
            raise InputError(f"The item {self.ids[at]!r:.100} {fault}.", pointer=f"/{name}/{at}")


class BinomialItems(ItemsRequest):
    successes: Annotated[list[Count], _COLUMN]
    trials: Annotated[list[Count], _COLUMN]


class PoissonItems(ItemsRequest):
    count: Annotated[list[Count], _COLUMN]
    exposure: Annotated[list[NonNegative], _COLUMN]


class NormalItems(ItemsRequest):
    n: Annotated[list[Count], _COLUMN]
    mean: Annotated[list[Number | None], _COLUMN] = Field(description="May be null where `n` is 0.")
    sd: Annotated[list[NonNegative | None], _COLUMN] = Field(description="By n - 1. May be null where `n` is 0 or 1.")


class RankedItem(TypedDict):  # a model for each would take longer than the ranking
    id: str | int
    mean: float
    sd: float
    interval: tuple[float, float]
    rank: int


class ItemsResult(Result):
    prior: BetaPrior | GammaPrior | NormalPrior = Field(description="What to expect of a new item.")
    items: list[RankedItem] = Field(description="The best first, with the rank 1.")
    warnings: list[ResultWarning]


def _log_rising(counts: Array) -> Callable[[float], float]:
    """Give the sum of ln gamma(a + count) - ln gamma(a), as a function of a."""
    k, times = np.unique(counts, return_counts=True)

    def total(a: float) -> float:
        if a < 1e3:
            return float(times @ (special.gammaln(a + k) - special.gammaln(a)))
        return float(times @ ((a + k - 0.5) * np.log1p(k / a) + k * (math.log(a) - 1) - k / (12 * a * (a + k))))

    return total


def _ranked(
    request: ItemsRequest,
    has_data: np.ndarray,
    log_likelihood: Callable[[float, float], float],
    start: float,
    prior_at: Callable[[float, float], Any],
    moments: Callable[[Any], tuple[Array, Array]],
    quantile: Callable[[Array, Array, float], Array],
) -> ItemsResult:
    """`moments` gives each item's mean and variance under a prior. They are averaged over the priors that fit."""
    if has_data.sum() < 2:
        raise InputError("A shared prior is learnt from at least two items with data. Send more.", pointer="/ids")
    mode, *points = shared_prior(log_likelihood, start, 15 if len(has_data) > 5000 else 41)
    centre, _ = moments(prior := prior_at(*mode[:2]))
    shift, square = np.zeros((2, len(centre)))
    for location, log_spread, weight in points:
        mean, variance = moments(prior_at(location, log_spread))
        shift += weight * (mean - centre)
        square += weight * (variance + (mean - centre) ** 2)
    means, variances = centre + shift, square - shift**2
    lows, highs = (quantile(means, variances, (1 + side * request.level) / 2) for side in (-1, 1))
    scores = means if request.by == "mean" else highs if request.lower_is_better else lows
    order = np.argsort(scores if request.lower_is_better else -scores, kind="stable")
    columns = zip(
        order.tolist(), *(array[order].tolist() for array in (means, np.sqrt(variances), lows, highs)), strict=True
    )
    items: list[RankedItem] = [
        {"id": request.ids[at], "mean": mean, "sd": sd, "interval": (low, high), "rank": rank}
        for rank, (at, mean, sd, low, high) in enumerate(columns, 1)
    ]
    message = f"Only {has_data.sum()} items have data, so `prior` is rough. For a few arms, use /v1/compare."
    warnings = [ResultWarning(code=WarningCode.TOO_LITTLE_DATA, message=message)] * bool(has_data.sum() < _FEW_ITEMS)
    return ItemsResult.model_construct(prior=prior, items=items, warnings=warnings)


def _once_each(function: Callable[..., Array], a: Array, b: Array, p: float) -> Array:
    pairs, back = np.unique(a + 1j * b, return_inverse=True)
    return np.asarray(function(pairs.real, pairs.imag, p)[back])


@within_range
def rank_binomial(request: BinomialItems) -> ItemsResult:
    k, n = np.array([request.successes, request.trials], float)
    request.require(k <= n, "successes", "has more `successes` than `trials`")
    of_successes, of_failures, of_trials = map(_log_rising, (k, n - k, n))

    def prior_at(location: float, log_spread: float) -> BetaPrior:
        a, b = special.expit([location, -location]) * math.exp(-2 * log_spread)
        return BetaPrior(type="beta", a=a, b=b)

    def log_likelihood(location: float, log_spread: float) -> float:
        at, even = prior_at(location, log_spread), -np.logaddexp(0, [location, -location]).sum()
        return float(of_successes(at.a) + of_failures(at.b) - of_trials(at.a + at.b) + even)

    def moments(prior: BetaPrior) -> tuple[Array, Array]:
        mean = (prior.a + k) / (total := prior.a + prior.b + n)
        return mean, mean * (1 - mean) / (total + 1)

    def quantile(mean: Array, variance: Array, p: float) -> Array:
        total = mean * (1 - mean) / variance - 1
        return _once_each(special.betaincinv, mean * total, (1 - mean) * total, p)

    start = math.log((k.sum() + 1) / ((n - k).sum() + 1))
    return _ranked(request, n > 0, log_likelihood, start, prior_at, moments, quantile)


@within_range
def rank_poisson(request: PoissonItems) -> ItemsResult:
    k, exposure = np.array([request.count, request.exposure], float)
    request.require((exposure > 0) | (k == 0), "exposure", "has a `count` but no `exposure`")
    of_counts, total = _log_rising(k), k.sum()

    def prior_at(location: float, log_spread: float) -> GammaPrior:
        return GammaPrior(type="gamma", shape=math.exp(-2 * log_spread), rate=math.exp(-2 * log_spread - location))

    def log_likelihood(location: float, log_spread: float) -> float:
        shape, log_rate = math.exp(-2 * log_spread), -2 * log_spread - location
        near_all = -np.logaddexp(location - start, start - location) / 2
        return float(
            of_counts(shape) - total * log_rate - (shape + k) @ np.log1p(exposure / math.exp(log_rate)) + near_all
        )

    def moments(prior: GammaPrior) -> tuple[Array, Array]:
        mean = (prior.shape + k) / (rate := (prior.rate or 0) + exposure)
        return mean, mean / rate

    def quantile(mean: Array, variance: Array, p: float) -> Array:
        return np.asarray(special.gammaincinv(mean**2 / variance, p) * variance / mean)

    start = math.log((total + 0.5) / (exposure.sum() or 1))
    return _ranked(request, exposure > 0, log_likelihood, start, prior_at, moments, quantile)


def _moderated_variances(freedom: Array, sd: Array) -> Array:
    """Shrink each variance towards the others, since a few values often happen to agree (Smyth 2004)."""
    squares, array = freedom * np.nan_to_num(sd) ** 2, (freedom > 0) & (sd > 0)
    if not array.any():
        raise InputError("No item has two values that differ, so their noise is unknown. Send more.", pointer="/sd")
    half = freedom[array] / 2
    logs = 2 * np.log(sd[array]) - special.digamma(half) + np.log(half)
    excess = logs.var() - special.polygamma(1, half).mean()
    weight = 2 * optimize.brentq(lambda x: special.polygamma(1, x) - excess, 1e-4, 1e7) if excess > 1e-6 else 1e6
    weight = min(weight, freedom.sum())
    # Few values give a heavy-tailed error, which dividing by 2 less than the degrees of freedom allows for.
    usual = math.exp(logs.mean() + special.digamma(weight / 2) - math.log(weight / 2))
    return np.asarray((weight * usual + squares) / np.maximum(weight + freedom - 2, 0.5))


@within_range
def rank_normal(request: NormalItems) -> ItemsResult:
    n, y, sd = np.array([request.n, request.mean, request.sd], float)
    request.require((n == 0) | ~np.isnan(y), "mean", "has values but no `mean`")
    request.require((n <= 1) | ~np.isnan(sd), "sd", "has several values but no `sd`")
    precision, seen = n / _moderated_variances(np.maximum(n - 1, 0), np.nan_to_num(sd)), n > 0
    origin, unit = float(np.median(y[seen])), math.sqrt(y[seen].var() + 1 / precision[seen].max())
    scores, noise, y = (y[seen] - origin) / unit, 1 / precision[seen] / unit**2, np.where(seen, y, origin)

    def prior_at(location: float, log_spread: float) -> NormalPrior:
        return NormalPrior(type="normal", mu=origin + unit * location, sigma=unit * math.exp(log_spread))

    def log_likelihood(location: float, log_spread: float) -> float:
        variance = noise + math.exp(2 * log_spread)
        return float(-(np.log(variance) + (scores - location) ** 2 / variance).sum() / 2)

    def moments(prior: NormalPrior) -> tuple[Array, Array]:
        variance = 1 / (precision + prior.sigma**-2)
        return prior.mu + (y - prior.mu) * precision * variance, variance

    def quantile(mean: Array, variance: Array, p: float) -> Array:
        return np.asarray(mean + special.ndtri(p) * np.sqrt(variance))

    return _ranked(request, seen, log_likelihood, 0.0, prior_at, moments, quantile)
