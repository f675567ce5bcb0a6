"""The mean revenue for each user, of whom some buy, and spend a log-normal amount."""

import math
from collections.abc import Callable
from typing import Self

import numpy as np
from pydantic import Field, model_validator
from scipy.special import logsumexp

from bayesd.core.errors import InputError
from bayesd.core.schema import Count, Number, Request
from bayesd.exact.conjugate.arms import RevenuePosterior
from bayesd.exact.conjugate.convolution import contrast_at
from bayesd.exact.conjugate.normal import NormalData, normal_posterior
from bayesd.exact.conjugate.priors import BetaPrior, NonNegative, NormalGamma
from bayesd.exact.conjugate.proportions import UNIFORM, beta_posterior
from bayesd.exact.conjugate.schema import Improper, check_one_form
from bayesd.exact.conjugate.tables import STEP, Array, Tabulated, tabulate
from bayesd.exact.univariate.closed_forms import ExactBeta

_REACH = 250.0  # of a log from its centre: the ratio of two such numbers still fits in floating point
_MAX_MEAN_LOG = 100.0  # with _REACH on either side, amounts and their squares stay within floating point
_MAX_LOST = 1e-3
_NODES = np.arange(-40, 41) / 16


class RevenueData(Request):
    n: Count | None = Field(None, description="Users, buyers included.")
    buyers: Count | None = None
    mean_log: Number | None = Field(None, description="Of the natural logs of the buyers' amounts.")
    sd_log: NonNegative | None = Field(None, description="By buyers - 1.")
    values: list[NonNegative] | None = Field(
        None, description="Each user's amount, with 0 for those who bought nothing."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        needed = ("mean_log", "sd_log")[: 2 if self.values is not None else min(self.buyers or 0, 2)]
        check_one_form(self, "n", "buyers", *needed)
        if (self.buyers or 0) > (self.n or 0):
            raise ValueError(f"has more `buyers` ({self.buyers}) than users `n` ({self.n})")
        return self


class RevenuePrior(Request):
    conversion: BetaPrior = UNIFORM
    log_amount: NormalGamma | None = Field(None, description="Flat in mu, and in ln sigma, if left out.")


def _table(centre: float, width: float, density: Callable[[Array], Array], lost: float | None = None) -> Tabulated:
    """`density` is that of the log. Unless `lost` is given, it is the mass that the table lacks."""
    top = math.asinh(_REACH / width)
    coarse = np.arange(-top, top, 10 * STEP)
    heights = density(centre + width * np.sinh(coarse)) * width * np.cosh(coarse)
    if not heights.max() > 1e-15:
        raise Improper("Its amounts spread over too many orders of magnitude. Give more data, or a firmer `prior`.")
    low, high = coarse[heights > 1e-15][[0, -1]]
    s = np.arange(max(low - 10 * STEP, -top), min(high + 10 * STEP, top), STEP)
    densities = density(centre + width * np.sinh(s))
    if lost is None:
        lost = 1 - STEP * width * densities @ np.cosh(s) if np.abs(s).max() > top - 2 * STEP else 0.0
    return Tabulated(centre, width, float(s[0]), densities, lost)


def _inverse_amount(logs: NormalGamma, least_sd: float) -> Tabulated:
    """Tabulate exp(-mu - sigma^2 / 2). Each density is an integral over u = log(sigma^2 / `variance`)."""
    alpha, weight, variance = logs.alpha, logs.weight, logs.beta / logs.alpha
    weight = min(weight, variance / least_sd**2)

    def over_u(peak: Array, curvature: Array, log_density: Callable[[Array], Array]) -> Array:
        step = 1 / np.sqrt(curvature)
        u = peak + 2 * step * np.sinh(_NODES)
        return np.asarray(logsumexp(log_density(u) - alpha * (u + np.expm1(-u)), -1, step * np.cosh(_NODES)))

    def density(positions: Array) -> Array:
        gap, power = -(positions + logs.mu)[:, None], alpha + 0.5
        falling, rising = alpha + weight * gap**2 / (2 * variance), weight * variance / 8
        curvature = np.sqrt(power**2 + 4 * falling * rising)

        def log_normal(u: Array) -> Array:
            own = variance * np.exp(u)
            return np.asarray(-(weight * (gap - own / 2) ** 2 / own + np.log(2 * np.pi * own / weight)) / 2)

        whole = over_u(np.zeros(1), np.full(1, alpha), np.zeros_like)
        return np.asarray(np.exp(over_u(np.log(2 * falling / (power + curvature)), curvature, log_normal) - whole))

    width = math.sqrt(variance / weight + variance**2 / (4 * alpha))
    return _table(-logs.mu - variance / 2, min(width, 1.0), density)


@np.errstate(under="ignore")
def revenue_posterior(
    prior: RevenuePrior, data: RevenueData, level: float, pointer: str
) -> tuple[RevenuePosterior, Tabulated]:
    amounts = NormalData.model_construct(n=data.buyers, mean=data.mean_log, sd=data.sd_log or 0.0, values=None)
    if data.values is not None:
        amounts = NormalData(values=[math.log(value) for value in data.values if value])
    if not prior.log_amount and (own := amounts.statistics()).n > 2 and not own.squares:
        raise Improper("Its buyers all spend the same. Compare the users' amounts with /v1/compare/normal.")
    logs, sample = normal_posterior(prior.log_amount, amounts, None)
    conversion = beta_posterior(prior.conversion, sample.n, data.n or len(data.values or ()))
    assert isinstance(logs, NormalGamma)
    if abs(logs.mu) > _MAX_MEAN_LOG:
        raise InputError(
            f"The mean log amount is {logs.mu:.3g}, and must lie within ±{_MAX_MEAN_LOG:g}. `mean_log`, and the `mu` "
            "of a prior, are means of the natural logs of the amounts, not of the amounts themselves.",
            pointer=pointer,
        )
    share = ExactBeta(conversion.a, conversion.b)
    # If nearly all buy, the density ends in an edge, which is blurred to the table's step. That adds 1% to the sd.
    # Otherwise the blur is too small to see, but lets the table resolve amounts that differ only by rounding.
    least_sd = (0.15 if conversion.b < 3 else 1e-4) * min(share.sd / share.mean, 1.0)
    if logs.beta / logs.alpha > _REACH / 2 or (divisor := _inverse_amount(logs, least_sd)).lost > _MAX_LOST:
        raise Improper(f"The amounts of {sample.n} buyers set no limit to their mean. Give more data, or a `prior`.")
    of_share = tabulate(share)

    def density(positions: Array) -> Array:
        return np.array(
            [own * contrast_at(of_share, divisor.table, True, own)[1] for own in np.exp(positions).tolist()]
        )

    width = math.hypot(divisor.width, min(share.sd / share.mean, 1.0))
    distribution = _table(math.log(share.mean) - divisor.centre, width, density, divisor.lost)
    return RevenuePosterior(conversion=conversion, log_amount=logs, per_user=distribution.summary(level)), distribution
