"""Summaries of the next observation where that is a count."""

import math
from bisect import bisect_left
from collections.abc import Callable

from scipy.special import cython_special as special

from bayesd.core.schema import Summary
from bayesd.exact.univariate.closed_forms import ExactBeta, ExactGamma, log


def next_trial(chance: ExactBeta, level: float) -> Summary:
    success, failure = chance.mean, chance.b / (chance.a + chance.b)
    tail, likelier = (1 - level) / 2, float(success > failure)
    return Summary(
        mean=success,
        sd=math.sqrt(success * failure),
        median=likelier,
        mode=likelier,
        interval=(float(failure < tail), float(success > tail)),
        hdi=[(likelier, likelier) if max(success, failure) >= level else (0.0, 1.0)],
    )


def _first(holds: Callable[[int], bool], guess: float) -> int:
    """The least count for which something holds that then goes on holding."""
    low, high, stride = int(max(guess, 0)) - 1, int(max(guess, 0)), 1
    while not holds(high):
        low, high, stride = high, high + stride, 2 * stride
    while low >= 0 and holds(low):
        low, high, stride = max(low - stride, -1), low, 2 * stride
    return low + 1 + bisect_left(range(low + 1, high), True, key=holds)


def next_count(rate: ExactGamma, level: float) -> Summary:
    """The negative binomial count in one unit of exposure."""
    shape, chance, rest = rate.shape, rate.rate / (1 + rate.rate), 1 / (1 + rate.rate)
    sd, tail = math.sqrt(rate.mean / chance), (1 - level) / 2
    if sd > 1e6:  # single counts no longer show
        return ExactGamma(shape * rest, chance).summary(level)
    mode = math.floor(rate.mode)

    def cdf(count: int) -> float:
        if count < 0:
            return 0.0
        return (
            special.betainc(shape, count + 1.0, chance) if chance < 0.5 else special.betaincc(count + 1.0, shape, rest)
        )

    def log_mass(count: int) -> float:
        return ExactBeta(shape, count + 1).log_pdf_at(chance, rest) - log(shape + count)

    def quantile(p: float) -> int:
        return _first(lambda count: cdf(count) >= p, rate.mean + sd * special.ndtri(min(p, 1 - 1e-16)))

    def densest(length: int) -> tuple[int, int]:
        start = _first(lambda low: low >= mode or log_mass(low) >= log_mass(low + length + 1), mode - length / 2)
        return start, start + length

    def holds_enough(length: int) -> bool:
        low, high = densest(length)
        return cdf(high) - cdf(low - 1) >= level or length >= interval[1] - interval[0]

    interval = quantile(tail), quantile(1 - tail)
    hdi = densest(_first(holds_enough, interval[1] - interval[0]))
    return Summary(mean=rate.mean, sd=sd, median=quantile(0.5), mode=mode, interval=interval, hdi=[hdi])
