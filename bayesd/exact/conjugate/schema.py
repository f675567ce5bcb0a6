"""What every update shares: its result, and the checks on its data."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Generic, TypeVar

import numpy as np
from pydantic import Field

from bayesd.core.errors import InputError
from bayesd.core.schema import Real, Request, Result, Summary
from bayesd.exact.univariate.closed_forms import ClosedForm

Posterior = TypeVar("Posterior")
Predictive = TypeVar("Predictive")
Given = TypeVar("Given")
Answer = TypeVar("Answer")

_OUT_OF_RANGE = "The numbers are too large or too small to compute with. Change their units, or use a milder prior."


class Update(Result, Generic[Posterior, Predictive]):
    posterior: Posterior = Field(description="Can be sent back as the next `prior`.")
    parameters: dict[str, Summary]
    predictive: Predictive = Field(description="The next observation.")
    log_evidence: Real = Field(description="Of the data as given; null under an improper prior.")
    ml: dict[str, Real] = Field(description="The joint maximum of the likelihood; null where there is none.")
    map: dict[str, Real] = Field(description="The joint maximum of the posterior, in the prior's coordinates.")


def summaries(distributions: Mapping[str, ClosedForm], level: float) -> dict[str, Summary]:
    distinct = {distribution: distribution.summary(level) for distribution in set(distributions.values())}
    return {name: distinct[distribution] for name, distribution in distributions.items()}


def check_one_form(data: Request, *statistics: str) -> None:
    """Check that the data are raw `values`, or else all of these statistics."""
    given = [getattr(data, name) is not None for name in statistics]
    if all(given) and getattr(data, "values", None) is None:
        return
    if any(given) or getattr(data, "values", None) is None:
        raise ValueError(f"must have either `values`, or {' and '.join(f'`{name}`' for name in statistics)}")


class Improper(InputError):
    """The data and the prior together give no posterior."""


def improper(cause: str, pointer: str = "/data") -> Improper:
    return Improper(f"The posterior is improper: {cause}. Give more data, or a proper `prior`.", pointer=pointer)


def within_range(function: Callable[[Given], Answer]) -> Callable[[Given], Answer]:
    """Numbers near the ends of floating point overflow or vanish in a square. That is the request's fault."""

    @wraps(function)
    def guarded(request: Given) -> Answer:
        try:
            with np.errstate(over="raise", invalid="raise", divide="raise"):
                return function(request)
        except (ArithmeticError, ValueError) as error:
            raise InputError(_OUT_OF_RANGE) from error

    return guarded
