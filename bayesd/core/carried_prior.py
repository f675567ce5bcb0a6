"""`prior_from`: an earlier job's posterior as the prior of a new one."""

from collections.abc import Sized
from typing import Annotated, Self

from pydantic import Field, model_validator

from bayesd.core.schema import Number, Request

MAX_CARRIED, MAX_COMPONENTS = 200, 32
_Numbers = Annotated[list[Number], Field(fail_fast=True, max_length=MAX_CARRIED)]
_Positives = Annotated[list[Annotated[Number, Field(gt=0)]], Field(fail_fast=True, max_length=MAX_CARRIED)]


class CarriedUnknown(Request):
    elements: list[str] = Field(min_length=1, max_length=2 * MAX_CARRIED, description="Their names.")
    size: int = Field(ge=1, le=MAX_CARRIED, description="Its free numbers.")
    lower: Number | None = None
    upper: Number | None = None
    constraint: str | None = Field(None, max_length=200, description="What else it must be, such as a simplex.")


class CarriedDensity(Request):
    """A Gaussian mixture of the unknowns' free numbers, each after a sinh-arcsinh transform."""

    unknowns: dict[str, CarriedUnknown] = Field(min_length=1, max_length=MAX_CARRIED)
    meanings: dict[str, str] = Field(
        default_factory=dict, max_length=1000, description="What the unknowns' meanings rest on, such as a reference."
    )
    centres: _Numbers
    scales: _Positives
    skews: _Numbers
    tail_weights: _Positives
    weights: _Positives = Field(min_length=1, max_length=MAX_COMPONENTS)
    means: list[_Numbers] = Field(max_length=MAX_COMPONENTS)
    factors: list[Annotated[list[_Numbers], Field(max_length=MAX_CARRIED)]] = Field(
        max_length=MAX_COMPONENTS, description="The lower Cholesky factor of each component's covariance."
    )

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        size, rows = sum(it.size for it in self.unknowns.values()), [row for factor in self.factors for row in factor]
        vectors: list[Sized] = [
            self.centres,
            self.scales,
            self.skews,
            self.tail_weights,
            *self.means,
            *self.factors,
            *rows,
        ]
        is_whole = {len(vector) for vector in vectors} == {size} and len(self.weights) == len(self.means) == len(
            self.factors
        )
        is_whole = is_whole and all(it.constraint or len(it.elements) == it.size for it in self.unknowns.values())
        if not is_whole or not all(row[at % size] > 0 and not any(row[at % size + 1 :]) for at, row in enumerate(rows)):
            raise ValueError("is not whole. Leave it out, and it will be fitted to the job's draws")
        return self


class PriorFrom(Request):
    job: str = Field(max_length=100, description="The `id` of a job that has converged.")
    names: list[str] = Field(min_length=1, max_length=MAX_CARRIED, description="The unknowns whose priors it replaces.")
    density: CarriedDensity | None = Field(
        None, description="The new job's own copy, as its `/request` gives it. With it, `job` need no longer exist."
    )
