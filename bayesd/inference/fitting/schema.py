"""The request and the result of a fit."""

from typing import Literal

from pydantic import Field

from bayesd.core.long_run import RunOptions, RunResult
from bayesd.core.problem import LabelCoding, Problem
from bayesd.core.schema import Flag, Integer, Level, Probabilities, Real, Result, ResultWarning
from bayesd.inference.gaussian.schema import GaussianResult

FitMethod = Literal["map", "ml"]


class FitRequest(Problem):
    method: FitMethod = Field("map", description="Maximise the posterior, or the likelihood within the priors' bounds.")
    level: Level = 0.95
    profile: Flag = Field(False, description="Also give profile intervals.")
    modes: Integer | None = Field(None, ge=1, le=100, description="Search for up to this many separate maxima.")


class Estimate(Result):
    estimate: Real
    error: Real = Field(description="With the other parameters marginalised.")
    conditional_error: Real = Field(description="With the other parameters held at their estimates.")
    interval: tuple[Real, Real] | None = Field(description="Of the Gaussian approximation.")
    at_bound: bool
    profile_interval: tuple[Real, Real] | None = Field(
        description="With `profile`, or where the estimate lies on a bound. An end that does not exist is null."
    )
    probabilities: Probabilities = None


class ChiSquared(Result):
    value: Real
    dof: int
    p_value: Real


class FittedMode(GaussianResult):
    weight: Real = Field(description="Its share of the mass of the modes given.")
    log_likelihood: Real


class FitResult(LabelCoding):
    method: FitMethod
    valid: bool = Field(description="If false there are no errors, and `warnings` say why.")
    warnings: list[ResultWarning]
    parameters: dict[str, Estimate]
    names: list[str] = Field(description="The rows of `covariance` and `correlation`.")
    covariance: list[list[Real]] | None
    correlation: list[list[Real]] | None
    gaussian: GaussianResult | None
    log_likelihood: Real
    log_evidence: Real = Field(description="Laplace's approximation; null under an improper prior.")
    chi_squared: ChiSquared | None = Field(description="Where the likelihood is Gaussian with known errors.")
    modes: list[FittedMode] | None
    observed: list[str]
    dropped_rows: int


class FitJobRequest(RunOptions, FitRequest):
    pass


class FitJobResult(RunResult, FitResult):
    pass
