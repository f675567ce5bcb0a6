"""The Bayes factor for a model that is another with some parameters held at given values."""

import math
from enum import StrEnum

import numpy as np
from pydantic import Field

from bayesd.compiler.model.given import given_values
from bayesd.compiler.model.model import Model, Parameter
from bayesd.core.errors import InputError
from bayesd.core.problem import Values
from bayesd.core.schema import Real, Result, ResultWarning
from bayesd.inference.evidence.direct import check_has_evidence


class NestedMethod(StrEnum):
    EXACT = "exact"
    QUADRATURE = "quadrature"
    IMPORTANCE = "importance"
    CONDITIONAL_DENSITY = "conditional_density"


class SavageDickeyResult(Result):
    log_bayes_factor: Real = Field(description="Of the nested model over the general one.")
    bayes_factor: Real
    error: Real = Field(description="Of `log_bayes_factor`.")
    method: NestedMethod
    observed: list[str] | None
    warnings: list[ResultWarning]


def nested_result(
    log_factor: float, error: float, method: str, observed: list[str] | None, warnings: list[ResultWarning]
) -> SavageDickeyResult:
    return SavageDickeyResult(
        log_bayes_factor=log_factor,
        bayes_factor=math.exp(log_factor) if log_factor < 709 else None,
        error=error,
        method=NestedMethod(method),
        observed=observed,
        warnings=list({warning.message: warning for warning in warnings}.values()),
    )


def tested_values(general: Model, at: Values) -> dict[Parameter, np.ndarray]:
    """NaN for the elements that are not tested."""
    tested = given_values(general.parameters, at, "at")
    for parameter, values in tested.items():
        if not parameter.is_free[~np.isnan(values)].all():
            raise InputError(f"`at` and `fixed` hold the same part of `{parameter.name}`. Choose one.", pointer="/at")
    names = {parameter.name for parameter in tested}
    for name in names - {term.name for term in general.priors if term.value}:
        message = f"The prior of `{name}` holds discrete unknowns. Read their `probabilities`, or compare two models."
        raise InputError(message, pointer="/at")
    check_has_evidence(
        general, [term for term in general.improper_priors if term.distribution is None or term.name in names]
    )
    return tested
