"""The linear regression update, by QR: X'X is never formed from the data."""

import math
from typing import Self

import numpy as np
from pydantic import Field, model_validator
from scipy.linalg import solve_triangular

from bayesd.core.errors import InputError
from bayesd.core.schema import Level, Number, Real, Request, Summary
from bayesd.exact.conjugate.normal import log_scale_evidence
from bayesd.exact.conjugate.priors import MAX_PREDICTORS, Matrix, MultiNormalGamma, dependent_columns
from bayesd.exact.conjugate.rows import as_rows, centred
from bayesd.exact.conjugate.schema import Update, improper, summaries, within_range
from bayesd.exact.conjugate.tables import Array
from bayesd.exact.univariate.closed_forms import LOG_TWO_PI

MAX_NEW_ROWS = 50_000


class RegressionData(Request):
    x: Matrix = Field(description="One row for each observation. For an intercept, add a column of ones.")
    y: list[Number]
    new_x: Matrix | None = Field(None, max_length=MAX_NEW_ROWS, description="May stand here or beside `data`.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.x) != len(self.y):
            raise ValueError(f"must have one `y` for each of the {len(self.x)} rows of `x`, not {len(self.y)}")
        return self


class RegressionRequest(Request):
    prior: MultiNormalGamma | None = Field(None, description="Flat in the coefficients and ln sigma if left out.")
    data: RegressionData
    new_x: Matrix | None = Field(None, max_length=MAX_NEW_ROWS, description="The rows at which to predict.")
    level: Level = 0.95


class RegressionResult(Update[MultiNormalGamma, list[Summary]]):
    pass


def _triangle(*blocks: Array) -> Array:
    """The square R of the stacked rows [X y], with a positive diagonal."""
    size = blocks[0].shape[1]
    triangle = np.asarray(np.linalg.qr(np.vstack([*blocks, np.zeros((size, size))]), mode="r"))
    return triangle * np.where(np.diag(triangle) < 0, -1, 1)[:, None]


def _least_squares(triangle: Array) -> tuple[Array, float] | None:
    """The coefficients and the sum of squared residuals, if the columns settle them."""
    if dependent_columns(triangle[:-1, :-1]):
        return None
    exact = abs(triangle[-1, -1]) <= 1e-15 * np.linalg.norm(triangle[:, -1])
    return solve_triangular(triangle[:-1, :-1], triangle[:-1, -1]), 0.0 if exact else float(triangle[-1, -1] ** 2)


def _point(coefficients: Array, variance: float) -> dict[str, Real]:
    point: dict[str, Real] = {f"beta[{i}]": value for i, value in enumerate(coefficients.tolist())}
    return point | {"sigma": math.sqrt(variance) if variance else None}


def _new_rows(request: RegressionRequest, size: int) -> Array:
    if request.data.new_x is None:
        return as_rows(request.new_x or [], size, size, "/new_x")
    if request.new_x is not None:
        raise InputError("`new_x` is given both in `data` and beside it. Keep one.", pointer="/new_x")
    return as_rows(request.data.new_x, size, size, "/data/new_x")


@within_range
def update_regression(request: RegressionRequest) -> RegressionResult:
    prior = request.prior
    x = as_rows(request.data.x, len(prior.precision) if prior else None, MAX_PREDICTORS, "/data/x")
    n, size = x.shape
    new_rows = _new_rows(request, size)
    # The mean row and the centred rows have the same products as the rows themselves, without their cancellation.
    mean, residuals = centred(np.column_stack([x, request.data.y]))
    triangle = of_data = _triangle(math.sqrt(n) * mean[None], residuals)
    alpha, beta = -size / 2, 0.0
    if prior:
        alpha, beta, prior_root = prior.alpha, prior.beta, prior.root()
        triangle = _triangle(of_data, np.column_stack([prior_root, prior_root @ np.broadcast_to(prior.mu, size)]))
    root, solution = triangle[:-1, :-1], _least_squares(triangle)
    if alpha + n / 2 <= 0:
        raise improper(f"{n} row(s) cannot settle {size} coefficient(s) and sigma")
    if solution is None:
        raise improper(f"column {dependent_columns(root)[0]} of `x` is zero or a combination of others", "/data/x")
    mu, squares = solution
    if not beta + squares:
        raise improper("the fit is exact, so nothing keeps sigma from zero")
    posterior = MultiNormalGamma(
        type="multi_normal_gamma",
        mu=mu.tolist(),
        precision=(root.T @ root).tolist(),
        precision_root=root.tolist(),
        alpha=alpha + n / 2,
        beta=beta + squares / 2,
    )
    evidence = None
    if prior and prior.proper:
        shrinkage = float(np.log(np.abs(np.diag(prior_root) / np.diag(root))).sum())
        evidence = log_scale_evidence(alpha, beta, posterior.alpha, posterior.beta) + shrinkage - n / 2 * LOG_TWO_PI
    fitted, misfit = _least_squares(of_data) or (np.full(size, np.nan), 0.0)
    power = posterior.alpha + size / 2 - (1 if prior else 0)  # of the precision; one more in ln sigma
    return RegressionResult(
        posterior=posterior,
        parameters=summaries(posterior.marginals(), request.level),
        predictive=[
            distribution.summary(request.level) for distribution in posterior.combinations(new_rows, noise=1.0)
        ],
        log_evidence=evidence,
        ml=_point(fitted, misfit / n if n > size else 0),
        map=_point(mu, posterior.beta / power if power > 0 else 0),
    )
