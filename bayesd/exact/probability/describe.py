"""The summary, densities, probabilities, quantiles and draws of a distribution."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from bayesd.core.errors import InputError
from bayesd.core.long_run import random_seed
from bayesd.core.problem import Matrix, Values, Vector
from bayesd.core.schema import Integer, Level, Number, Real, Request, Result, Seed, Summary
from bayesd.exact.probability.reading import variable_from
from bayesd.exact.probability.schema import DistributionSpec

MAX_POINTS = 10_000
MAX_DRAWS = 100_000
MAX_DRAWN_NUMBERS = 1_000_000

_POINTS = Field(max_length=MAX_POINTS, fail_fast=True)


class DistributionRequest(Request):
    distribution: DistributionSpec
    pdf: Annotated[list[Number | Vector | Matrix | Values], _POINTS] | None = Field(
        None, description="Values at which to give the density, or for counts the probability."
    )
    cdf: Annotated[list[Number], _POINTS] | None = Field(None, description="Values x at which to give P(X <= x).")
    quantiles: Annotated[list[Annotated[Number, Field(ge=0, le=1)]], _POINTS] | None = None
    quantity: str | None = Field(None, description="Of several numbers, the one for `cdf` and `quantiles`.")
    sample: Annotated[Integer, Field(ge=0, le=MAX_DRAWS)] | None = Field(None, description="How many draws to make.")
    level: Level = 0.95
    seed: Seed | None = None


class Description(Result):
    summary: Summary | dict[str, Summary] = Field(description="For several numbers, one for each, by its name.")
    pdf: list[Real] | None = None
    log_pdf: list[Real] | None = None
    cdf: list[Real] | None = None
    quantiles: list[Real] | None = None
    sample: list[Any] | None = Field(None, description="Draws, each in the form that `pdf` takes.")
    seed: int | None = None


@np.errstate(all="ignore")
def describe(request: DistributionRequest) -> Description:
    variable = variable_from(request.distribution, "/distribution")
    if (request.sample or 0) * variable.size > MAX_DRAWN_NUMBERS:
        raise InputError(
            f"A sample can hold {MAX_DRAWN_NUMBERS:,} numbers, which is {MAX_DRAWN_NUMBERS // variable.size:,} draws "
            "of this distribution. Ask for fewer.",
            pointer="/sample",
        )
    result = Description(summary=variable.summary(request.level), seed=request.seed)
    if request.pdf is not None:
        logs = variable.log_densities(request.pdf) if request.pdf else np.empty(0)
        result.pdf, result.log_pdf = [*np.exp(logs).tolist()], [*logs.tolist()]
    if request.cdf is not None:
        result.cdf = variable.number(request.quantity).cdfs(np.array(request.cdf)).tolist()
    if request.quantiles is not None:
        result.quantiles = variable.number(request.quantity).quantiles(np.array(request.quantiles)).tolist()
    if request.sample is not None:
        result.seed = random_seed() if request.seed is None else request.seed
        result.sample = variable.draw(np.random.default_rng(result.seed), request.sample) if request.sample else []
    return result
