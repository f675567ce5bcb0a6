"""The multivariate normal update, with the mean known or not."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import multigammaln

from bayesd.core.errors import InputError
from bayesd.core.matrices import is_definite
from bayesd.core.schema import Level, Number, Real, Request, Summary
from bayesd.exact.conjugate.priors import MAX_DIMENSIONS, InverseWishart, Matrix, NormalInverseWishart
from bayesd.exact.conjugate.rows import as_rows, centred
from bayesd.exact.conjugate.schema import Update, improper, summaries, within_range
from bayesd.exact.conjugate.tables import Array
from bayesd.exact.univariate.closed_forms import ExactStudentT

CovariancePrior = InverseWishart | NormalInverseWishart


class MultivariateData(Request):
    values: Matrix = Field(description="One row for each observation.")


class MultivariateRequest(Request):
    prior: Annotated[CovariancePrior, Field(discriminator="type")] | None = Field(
        None, description="Jeffreys' if left out."
    )
    data: MultivariateData
    mu: Number | list[Number] | None = Field(None, description="The mean, if it is known.")
    level: Level = 0.95


class MultivariateResult(Update[CovariancePrior, list[Summary]]):
    pass


def _prior(request: MultivariateRequest, size: int) -> CovariancePrior:
    known, prior = request.mu is not None, request.prior
    if isinstance(request.mu, list) and len(request.mu) != size:
        raise InputError(f"`mu` has {len(request.mu)} values, but needs one for each of {size} columns.", pointer="/mu")
    if prior is None:
        zeros = np.zeros((size, size)).tolist()
        if known:
            return InverseWishart(type="inv_wishart", nu=0, scale=zeros)
        return NormalInverseWishart.model_validate(
            {"type": "normal_inv_wishart", "mu": 0, "lambda": 0, "nu": -1, "scale": zeros}
        )
    if known != isinstance(prior, InverseWishart):
        message = "With a known `mu` beside `data` the prior must be `inv_wishart`; without it, `normal_inv_wishart`."
        raise InputError(message, pointer="/prior/type")
    return prior


def _log_normaliser(distribution: CovariancePrior) -> float:
    size = len(distribution.scale)
    mean_part = size * math.log(distribution.weight) if isinstance(distribution, NormalInverseWishart) else 0.0
    return float(
        multigammaln(distribution.nu / 2, size)
        - (distribution.nu * np.linalg.slogdet(distribution.scale)[1] + mean_part) / 2
    )


def _point(mean: Array | None, covariance: Array) -> dict[str, Real]:
    means = {} if mean is None else {f"mu[{i}]": value for i, value in enumerate(mean.tolist())}
    exists = is_definite(covariance)
    return means | {f"cov[{i},{j}]": float(value) if exists else None for (i, j), value in np.ndenumerate(covariance)}


@within_range
def update_multivariate(request: MultivariateRequest) -> MultivariateResult:
    width = len(request.prior.scale) if request.prior else None
    rows = as_rows(request.data.values, width, MAX_DIMENSIONS, "/data/values")
    n, size = rows.shape
    prior = _prior(request, size)
    fields = prior.model_dump() | {"nu": prior.nu + n}
    if isinstance(prior, InverseWishart):
        centre = np.broadcast_to(request.mu or 0.0, size)
        residuals, widening, pull = rows - centre, 1.0, 0.0
        ml_mean = map_mean = None
    else:
        mean, residuals = centred(rows)
        weight, gap = prior.weight + n, mean - prior.mu
        if not weight:
            raise improper("there are no observations")
        centre = map_mean = mean - gap * (prior.weight / weight)
        ml_mean = mean if n else np.full(size, np.nan)
        widening, pull = 1 + 1 / weight, prior.weight * n / weight * np.outer(gap, gap)
        fields |= {"mu": centre.tolist(), "lambda": weight}
    scatter = residuals.T @ residuals
    scale = scatter + pull + prior.scale
    posterior = type(prior).model_validate(fields | {"scale": scale.tolist()})
    if not posterior.proper:
        raise improper(f"{n} row(s) do not vary in all {size} directions; is a column constant, or a sum of others?")
    evidence = None
    if prior.proper:
        evidence = _log_normaliser(posterior) - _log_normaliser(prior) - n * size / 2 * math.log(math.pi)
    spreads = np.sqrt(np.diag(scale) * widening / posterior.freedom).tolist()
    return MultivariateResult(
        posterior=posterior,
        parameters=summaries(posterior.marginals(), request.level),
        predictive=[
            ExactStudentT(posterior.freedom, mu, spread).summary(request.level)
            for mu, spread in zip(centre.tolist(), spreads, strict=True)
        ],
        log_evidence=evidence,
        ml=_point(ml_mean, scatter / max(n, 1)),
        map=_point(map_mean, scale / (posterior.nu + size + (1 if map_mean is None else 2))),
    )
