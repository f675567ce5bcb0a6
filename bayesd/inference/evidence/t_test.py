"""The default Bayesian t-test: a Cauchy prior on the standardised effect, and Jeffreys's prior on the rest."""

import math
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field
from scipy import special

from bayesd.compiler.distributions.special import log_beta_i
from bayesd.compiler.graph.elementwise import LOG_SQRT_2PI
from bayesd.core.errors import InputError
from bayesd.core.problem import Vector
from bayesd.core.schema import Flag, Integer, Number, Real, Request, Result

_STEP = 0.125  # the integrand is smooth and about 1 wide, so the trapezium rule is exact to rounding


class SampleSummary(Request):
    n: Integer = Field(ge=1, le=10**12)
    mean: Number
    sd: Number = Field(ge=0, description="With n - 1 in its denominator.")


class TTestRequest(Request):
    x: Vector | SampleSummary
    y: Vector | SampleSummary | None = Field(None, description="The effect is that of `x` less `y`.")
    paired: Flag = False
    scale: Number = Field(math.sqrt(0.5), gt=0, description="Of the Cauchy prior on the standardised effect.")
    alternative: Literal["two-sided", "greater", "less"] = "two-sided"


class TTestResult(Result):
    bayes_factor: Real = Field(description="Effect over null; null if it is too large for a number.")
    log_bayes_factor: Real
    t: Real
    dof: int


class _Sample(NamedTuple):
    n: int
    mean: float
    sd: float


def _of_values(values: np.ndarray, largest: float) -> _Sample:
    """A spread within the rounding of numbers as large as `largest` is none."""
    offsets = values - values[0]
    sd = np.hypot.reduce(offsets - offsets.mean(), initial=0) / math.sqrt(max(len(values) - 1, 1))
    return _Sample(len(values), values[0] + offsets.mean(), 0 if sd < 2 * np.spacing(largest) else sd)


def _sample(given: list[float] | SampleSummary, name: str) -> _Sample:
    if isinstance(given, SampleSummary):
        return _Sample(given.n, given.mean, given.sd)
    if not given:
        raise InputError(f"`{name}` is empty. Send its values, or {{n, mean, sd}}.", pointer=f"/{name}")
    return _of_values(np.array(given), np.abs(given).max())


def _samples(request: TTestRequest) -> list[_Sample]:
    x, y = request.x, request.y
    if not request.paired:
        return [_sample(given, name) for name, given in (("x", x), ("y", y)) if given is not None]
    if not (isinstance(x, list) and isinstance(y, list)):
        raise InputError(
            "A paired test needs `x` and `y` as lists, since summaries do not tell how pairs go together. Or send "
            "the differences, or their summary, as `x` without `paired`.",
            pointer="/paired",
        )
    if len(x) != len(y) or not x:
        raise InputError(f"`x` has {len(x)} values and `y` has {len(y)}. Give both one for each pair.", pointer="/y")
    return [_of_values(np.subtract(x, y), np.abs([x, y]).max())]


def _log_bayes_factor(t: float, dof: int, count: float, scale: float, direction: int) -> float:
    """The Cauchy is a normal whose variance g is inverse-gamma. Given g all is closed, so only log g is integrated.

    `count` is the effective sample size, and `direction` the sign that the effect must have, or 0.
    """
    log_t2, log_count, log_scale2 = 2 * np.log(abs(t)), math.log(count), 2 * math.log(scale)
    log_g = log_scale2 - 8 + _STEP * np.arange((max(log_t2 - log_count - log_scale2, 0) + 90) // _STEP)
    log_prior = (log_scale2 - log_g) / 2 - np.exp(log_scale2 - log_g) / 2 - LOG_SQRT_2PI
    log_widening = np.logaddexp(0, log_count + log_g)
    # The sum of squares that the effect explains, over what it leaves.
    log_explained = log_t2 + log_count + log_g - log_widening - np.logaddexp(math.log(dof), log_t2 - log_widening)
    terms = log_prior - log_widening / 2 + (dof + 1) / 2 * np.logaddexp(0, log_explained)
    if direction and t:
        log_both_tails = log_beta_i((dof + 1) / 2, 0.5, -log_explained).value
        terms += log_both_tails if direction * t < 0 else np.log(2 - np.exp(log_both_tails))
    return float(special.logsumexp(terms)) + math.log(_STEP)


@np.errstate(all="ignore")
def t_test(request: TTestRequest) -> TTestResult:
    samples = _samples(request)
    dof, count = sum(sample.n - 1 for sample in samples), 1 / sum(1 / sample.n for sample in samples)
    if not dof:
        raise InputError("A t-test needs a sample of at least two values, to show the spread.", pointer="/x")
    sd = math.hypot(*(sample.sd * math.sqrt((sample.n - 1) / dof) for sample in samples))
    if not sd:
        subject = "differences" if request.paired else "values"
        raise InputError(f"The {subject} do not vary, so t is not defined. Send them with more digits.", pointer="/x")
    t = (samples[0].mean - sum(sample.mean for sample in samples[1:])) / sd * math.sqrt(count)
    if not (math.isfinite(t) and math.isfinite(sd)):
        raise InputError("The values are too large, or their spread too small, to give t. Rescale them.", pointer="/x")
    direction = {"two-sided": 0, "greater": 1, "less": -1}[request.alternative]
    log_factor = _log_bayes_factor(t, dof, count, request.scale, direction)
    return TTestResult(bayes_factor=np.exp(log_factor), log_bayes_factor=log_factor, t=t, dof=dof)
