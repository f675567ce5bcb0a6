"""The Distribution objects that are priors and posteriors, and the marginals of the joint ones.

A parameter may sit on the edge of its range (a rate of 0, say), which makes the distribution improper.
`marginals` is for proper ones only.
"""

from math import sqrt
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator
from scipy.linalg import solve_triangular

from bayesd.core.matrices import is_definite, is_symmetric, with_unit_diagonal
from bayesd.core.schema import Number, Request
from bayesd.exact.conjugate.contrasts import Ratio
from bayesd.exact.conjugate.tables import Array, tabulate
from bayesd.exact.univariate.closed_forms import (
    ClosedForm,
    ExactBeta,
    ExactGamma,
    ExactInverseGamma,
    ExactNormal,
    ExactStudentT,
    LogSigma,
    Sigma,
)

MAX_DIMENSIONS = 40
MAX_PREDICTORS = 500
MAX_CATEGORIES = 10_000

Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Shape = Annotated[Number, Field(ge=0, le=1e18)]
Matrix = list[list[Number]]


def square(rows: Matrix, name: str) -> Array:
    """A symmetric matrix with no negative eigenvalue, or a ValueError that says what is wrong."""
    if any(len(row) != len(rows) for row in rows):
        raise ValueError(f"must have a square `{name}`")
    matrix = np.array(rows)
    if not is_symmetric(matrix):
        raise ValueError(f"must have a symmetric `{name}`")
    if np.linalg.eigvalsh(with_unit_diagonal(matrix))[0] < -1e-10:
        raise ValueError(f"must have a positive definite `{name}`, but it has a negative eigenvalue")
    return matrix / 2 + matrix.T / 2


def _check_length(mu: float | list[float], size: int, matrix: str) -> None:
    if isinstance(mu, list) and len(mu) != size:
        raise ValueError(f"must have one `mu` for each of the {size} rows of `{matrix}`, not {len(mu)}")


class Prior(Request):
    model_config = ConfigDict(serialize_by_alias=True)


class FlatPrior(Prior):
    type: Literal["flat"]


class FlatRatePrior(FlatPrior):
    lower: Annotated[Number, Field(ge=0, le=0)] = 0


class LogFlatPrior(Prior):
    type: Literal["log_flat"]


class BetaPrior(Prior):
    type: Literal["beta"]
    a: Shape
    b: Shape


class GammaPrior(Prior):
    type: Literal["gamma"]
    shape: Shape
    rate: NonNegative | None = Field(None, exclude_if=lambda value: value is None)
    scale: Positive | None = Field(None, exclude_if=lambda value: value is None)

    @model_validator(mode="after")
    def _one_alternative(self) -> Self:
        if (self.rate is None) == (self.scale is None):
            raise ValueError("must have either `rate` or `scale`, and not both")
        return self


class NormalPrior(Prior):
    type: Literal["normal"]
    mu: Number
    sigma: Positive

    def marginals(self) -> dict[str, ClosedForm]:
        return {"mu": ExactNormal(self.mu, self.sigma)}


class DirichletPrior(Prior):
    type: Literal["dirichlet"]
    alpha: Shape | list[Shape] | dict[str, Shape] = Field(description="One number for all, a list, or by name.")


def dirichlet_marginals(alpha: dict[str, float]) -> dict[str, ExactBeta]:
    weights = np.array(list(alpha.values()))
    # Sums from both ends: the total less one weight would cancel where that weight is nearly all.
    before, after = np.cumsum([0, *weights[:-1]]), np.cumsum([0, *weights[:0:-1]])[::-1]
    return {f"p[{name}]": ExactBeta(alpha[name], rest) for name, rest in zip(alpha, before + after, strict=True)}


class NormalGamma(Prior):
    """precision ~ gamma(alpha, beta), and mu ~ normal(mu, 1 / sqrt(lambda * precision))."""

    type: Literal["normal_gamma"]
    mu: Number
    weight: NonNegative = Field(alias="lambda")
    alpha: Annotated[Number, Field(ge=-1, le=1e18)]
    beta: NonNegative

    @property
    def proper(self) -> bool:
        return min(self.weight, self.alpha, self.beta) > 0

    def location(self) -> ExactStudentT:
        return ExactStudentT(2 * self.alpha, self.mu, sqrt(self.beta / self.alpha / self.weight))

    def marginals(self) -> dict[str, ClosedForm]:
        return {
            "mu": self.location(),
            "sigma": Sigma(self.alpha, self.beta),
            "log_sigma": LogSigma(self.alpha, self.beta),
            "precision": ExactGamma(self.alpha, self.beta),
        }


class _Covariance(Prior):
    nu: Annotated[Number, Field(ge=-1, le=1e18)]
    scale: Matrix = Field(min_length=1, max_length=MAX_DIMENSIONS)

    @model_validator(mode="after")
    def _symmetric(self) -> Self:
        self.scale = square(self.scale, "scale").tolist()
        return self

    @property
    def freedom(self) -> float:
        """The degrees of freedom that are left for one dimension."""
        return self.nu - len(self.scale) + 1

    @property
    def proper(self) -> bool:
        return self.freedom > 0 and is_definite(np.array(self.scale))

    def marginals(self) -> dict[str, ClosedForm]:
        distributions: dict[str, ClosedForm] = {}
        for i, row in enumerate(self.scale):
            for j in range(len(row)):
                if j < i:
                    distributions[f"cov[{i},{j}]"] = distributions[f"cov[{j},{i}]"]
                else:
                    distributions[f"cov[{i},{j}]"] = (
                        self._covariance(i, j) if j > i else ExactInverseGamma(self.freedom / 2, row[i] / 2)
                    )
        return distributions

    def _covariance(self, i: int, j: int) -> ClosedForm:
        """cov[i,j] is the slope of j on i, a Student-t, over 1 / cov[i,i], an independent gamma."""
        first, shared, nu = self.scale[i][i], self.scale[i][j], self.freedom + 1
        residual = self.scale[j][j] - shared / first * shared
        slope = ExactStudentT(nu, shared / first, sqrt(residual / first / nu))
        precision = ExactGamma(self.freedom / 2, first / 2)
        return Ratio(slope, precision, tabulate(slope), tabulate(precision))


class InverseWishart(_Covariance):
    type: Literal["inv_wishart"]


class NormalInverseWishart(_Covariance):
    """cov ~ inv_wishart(nu, scale), and mu ~ multi_normal(mu, cov / lambda)."""

    type: Literal["normal_inv_wishart"]
    mu: Number | list[Number]
    weight: NonNegative = Field(alias="lambda")

    @model_validator(mode="after")
    def _matching(self) -> Self:
        _check_length(self.mu, len(self.scale), "scale")
        return self

    @property
    def proper(self) -> bool:
        return self.weight > 0 and super().proper

    def marginals(self) -> dict[str, ClosedForm]:
        means: dict[str, ClosedForm] = {
            f"mu[{i}]": ExactStudentT(self.freedom, mu, sqrt(self.scale[i][i] / self.weight / self.freedom))
            for i, mu in enumerate(np.broadcast_to(self.mu, len(self.scale)).tolist())
        }
        return means | super().marginals()


class MultiNormalGamma(Prior):
    """1 / sigma^2 ~ gamma(alpha, beta), and the coefficients ~ multi_normal(mu, precision=precision / sigma^2)."""

    type: Literal["multi_normal_gamma"]
    mu: Number | list[Number]
    precision: Matrix = Field(min_length=1, max_length=MAX_PREDICTORS)
    alpha: Annotated[Number, Field(ge=-MAX_PREDICTORS, le=1e18)]
    beta: NonNegative
    precision_root: Matrix | None = Field(
        None,
        description="The upper triangular R with R'R = `precision`. A posterior carries it because it keeps the "
        "digits that `precision` loses when a predictor is far from zero.",
    )

    @model_validator(mode="after")
    def _matching(self) -> Self:
        precision = square(self.precision, "precision")
        size = len(precision)
        _check_length(self.mu, size, "precision")
        if self.precision_root is not None:
            if [len(row) for row in self.precision_root] != [size] * size:
                raise ValueError("must have a `precision_root` of the same shape as `precision`, or none")
            root, scales = np.triu(self.precision_root), np.sqrt(np.abs(np.diag(precision)))
            with np.errstate(all="ignore"):
                if not (np.abs(root.T @ root - precision) <= 1e-9 * np.outer(scales, scales)).all():
                    raise ValueError("has a `precision_root` that is not the root of `precision`. Leave it out")
        return self

    def root(self) -> Array:
        """An upper triangular R with R'R = precision."""
        if self.precision_root is not None:
            return np.triu(self.precision_root)
        precision = np.array(self.precision)
        if is_definite(precision):
            return np.linalg.cholesky(precision).T
        scales = np.sqrt(np.abs(np.diag(precision)))
        divisors = np.where(scales > 0, scales, 1)
        values, vectors = np.linalg.eigh(precision / divisors / divisors[:, None])
        values[values <= 1e-15 * len(values)] = 0
        return np.linalg.qr(np.sqrt(values)[:, None] * vectors.T * scales).R

    @property
    def proper(self) -> bool:
        return min(self.alpha, self.beta) > 0 and not dependent_columns(self.root())

    def combinations(self, rows: Array, noise: float = 0.0) -> list[ExactStudentT]:
        """The distribution of each row times the coefficients; with `noise` 1, of a new observation there."""
        spreads = noise + np.square(solve_triangular(self.root(), rows.T, trans="T")).sum(axis=0)
        centres = rows @ np.broadcast_to(self.mu, len(self.precision))
        return [
            ExactStudentT(2 * self.alpha, centre, sqrt(spread * self.beta / self.alpha))
            for centre, spread in zip(centres.tolist(), spreads.tolist(), strict=True)
        ]

    def marginals(self) -> dict[str, ClosedForm]:
        coefficients = self.combinations(np.eye(len(self.precision)))
        distributions: dict[str, ClosedForm] = {
            f"beta[{i}]": distribution for i, distribution in enumerate(coefficients)
        }
        return distributions | {"sigma": Sigma(self.alpha, self.beta)}


def dependent_columns(root: Array) -> list[int]:
    """The columns of a triangular factor that, to rounding, are combinations of those before them."""
    return np.flatnonzero(np.abs(np.diag(root)) <= 1e-14 * np.linalg.norm(root, axis=0)).tolist()
