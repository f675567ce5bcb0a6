"""Gaussians as requests and results give them."""

from typing import Annotated

from pydantic import Field

from bayesd.core.problem import Matrix, Names, Problem, Values, Vector
from bayesd.core.schema import Integer, Level, Number, Real, Request, Result, ResultWarning


class GaussianResult(Result):
    """Can be sent as it is to `/v1/gaussian`."""

    names: list[str]
    mean: list[Real]
    covariance: list[list[Real]]


class SingularGaussian(Result):
    """Unconstrained in some direction, so it has no covariance. Can be sent as it is to `/v1/gaussian/product`."""

    names: list[str]
    mean: list[Real]
    precision: list[list[Real]]


class Gaussian(Request):
    names: Names = Field(min_length=1)
    mean: Vector
    covariance: Matrix | None = None
    precision: Matrix | None = Field(None, description="The inverse of `covariance`, in its place.")
    weight: Number | None = Field(None, description="Ignored, so that a fit's `modes` can be sent as they are.")
    log_likelihood: Number | None = Field(None, description="Ignored, as `weight` is.")


class ProductRequest(Request):
    gaussians: Annotated[list[Gaussian], Field(fail_fast=True)] = Field(min_length=1, description="Matched by name.")


class ProductResult(Result):
    gaussian: GaussianResult | SingularGaussian
    log_normalisation: Real = Field(description="Log of the product's integral; null if a precision is singular.")
    warnings: list[ResultWarning]


class MarginalRequest(Request):
    gaussian: Gaussian
    keep: Names = Field(min_length=1, description="The names that remain, in the order wanted.")


class ConditionalRequest(Request):
    gaussian: Gaussian
    given: dict[str, Number] = Field(description="The values that become known.")


class ReducedResult(Result):
    gaussian: GaussianResult


class RegionRequest(Request):
    level: Level = 0.95
    dof: Integer | None = Field(None, ge=1, lt=2**53, description="The number of parameters considered jointly.")
    gaussian: Gaussian | None = None


class Ellipse(Result):
    centre: tuple[Real, Real]
    semi_axes: tuple[Real, Real] = Field(description="The major one first.")
    angle: Real = Field(description="Of the major axis, in radians from the first name's axis.")


class RegionResult(Result):
    delta_chi_squared: Real
    dof: int
    ellipse: Ellipse | None = Field(description="For a Gaussian of two names.")


class FisherRequest(Problem):
    fiducial: Values = Field(description="The assumed value of every parameter, by its name or by element.")


class ForecastError(Result):
    fiducial: Real
    error: Real = Field(description="With the other parameters marginalised.")
    conditional_error: Real = Field(description="With the others in `names` held still.")


class FisherResult(Result):
    warnings: list[ResultWarning]
    parameters: dict[str, ForecastError]
    names: list[str] = Field(description="The rows of `fisher` and `covariance`.")
    fisher: list[list[Real]]
    covariance: list[list[Real]] | None
    gaussian: GaussianResult | SingularGaussian | None = Field(description="Null if a curvature is negative.")
    observed: list[str]
    dropped_rows: int
