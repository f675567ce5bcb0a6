"""The Bayes factor of a model with some parameters held still, over the model in which they are free."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from bayesd.errors import InputError, listed, pointer_to
from bayesd.evidence.direct import EvidenceMethod, integrated, refuse_improper
from bayesd.finished import JobId
from bayesd.language.lowering import build_model
from bayesd.model.given import given_values
from bayesd.model.model import Model, Parameter
from bayesd.pace import at_once
from bayesd.probability.joint_priors import Block, MeansWithScale
from bayesd.probability.reading import variable_from
from bayesd.probability.schema import DistributionSpec
from bayesd.probability.variable import names_of
from bayesd.problem import ModelText, Problem, Values
from bayesd.schema import Real, Result, ResultWarning


class SavageDickeyRequest(Problem):
    """A Problem, or `prior` and `posterior`, or a `job` whose draws reach the point."""

    model: ModelText | None = Field(None, description="The general model.")  # type: ignore[assignment]
    prior: DistributionSpec | None = None
    posterior: DistributionSpec | None = None
    job: JobId | None = None
    at: Values = Field(min_length=1, description="The values that the nested model holds still, by name.")

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        has_model = self.model is not None
        has_pair = self.prior is not None
        if has_pair != (self.posterior is not None) or has_model + has_pair + (self.job is not None) != 1:
            raise ValueError("must have exactly one of `model`, `job`, and both `prior` and `posterior`")
        for name, declared in Problem.model_fields.items():
            if not has_model and getattr(self, name) not in (None, declared.get_default(call_default_factory=True)):
                raise ValueError(f"cannot have `{name}` without `model`")
        return self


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


@contextmanager
def _about_nested(at: Values) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if error.pointer in {pointer_to("fixed", name) for name in at}:
            error.pointer = "/at" + error.pointer.removeprefix("/fixed")
            error.message = error.message.replace("`fixed`", "`at`")
        elif error.pointer:
            error.message = f"With the values of `at`: {error.message}"
        raise


def tested_values(general: Model, at: Values) -> dict[Parameter, np.ndarray]:
    """NaN for the elements that are not tested."""
    tested = given_values(general.parameters, at, "at")
    for parameter, values in tested.items():
        if not parameter.is_free[~np.isnan(values)].all():
            raise InputError(f"`at` and `fixed` hold the same part of `{parameter.name}`. Choose one.", pointer="/at")
    names = {parameter.name for parameter in tested}
    refuse_improper([term for term in general.improper_priors if term.distribution is None or term.name in names])
    return tested


def _from_model(request: SavageDickeyRequest) -> SavageDickeyResult:
    """A ratio of evidences. It equals the corrected ratio of densities, and needs no density in a far tail."""
    pace, general = at_once("comparison"), build_model(request)
    tested_values(general, request.at)
    problem = request.model_copy(update={"fixed": request.fixed | request.at})
    with _about_nested(request.at):
        nested = build_model(problem)
    left = {name for parameter in nested.parameters for name in (parameter.name, *parameter.element_names)}
    problem.start = {name: value for name, value in request.start.items() if name in left}
    if nested.dimension:
        pace.seconds /= 2**0.75
    below = integrated(general, request, pace)
    with _about_nested(request.at):
        above = integrated(nested, problem, pace)
    method = max(above.method, below.method, key=list(EvidenceMethod).index)
    log_factor, error = above.log_evidence - below.log_evidence, math.hypot(above.error, below.error)
    return nested_result(log_factor, error, method, general.observed, below.warnings + above.warnings)


def _elements(at: Values) -> dict[str, float]:
    elements: dict[str, float] = {}
    for name, value in sorted(at.items()):
        try:
            values = np.array(value, dtype=float)
        except ValueError:
            values = np.empty(0)
        if not values.size:
            raise InputError(f"`{name}` must be a number, a list or a full matrix.", pointer=pointer_to("at", name))
        elements.update(zip(names_of(name, values.shape), values.ravel().tolist(), strict=True))
    return elements


def _corrected(before: Block, after: Block) -> float:
    """Verdinelli and Wasserman's factor: the posterior mean, over the scale, of the means' conditional ratio."""
    ratios = np.linalg.eigvals(np.linalg.solve(after.scale, after.scatter - before.scatter)).real
    if not (ratios > -1).all():
        raise InputError("No data could have turned this `prior` into this `posterior`.", pointer="/posterior")
    return float(after.log_height - before.log_height - after.nu / 2 * np.log1p(ratios).sum())


@np.errstate(all="ignore")
def _from_distributions(request: SavageDickeyRequest) -> float:
    prior, posterior = variable_from(request.prior, "/prior"), variable_from(request.posterior, "/posterior")
    at: Mapping[str, float] = _elements(request.at)
    if type(prior) is type(posterior) and prior.size != posterior.size:
        raise InputError("`prior` and `posterior` differ in size. They must be of one quantity.", pointer="/posterior")
    if (
        isinstance(prior, MeansWithScale)
        and isinstance(posterior, MeansWithScale)
        and at.keys() <= prior.means.keys() & posterior.means.keys()
        and prior.shapes == posterior.shapes
    ):
        return _corrected(prior.block(at), posterior.block(at))
    before, after = prior.log_marginal(at), posterior.log_marginal(at)
    if not (math.isfinite(before) and after < math.inf):
        raise InputError(
            f"At this value of {listed(list(at))} the prior's density is zero, or a density is infinite, so there is "
            "no ratio. Choose a value inside the prior's range, or send the model itself.",
            pointer="/at",
        )
    return after - before


def savage_dickey(request: SavageDickeyRequest) -> SavageDickeyResult:
    if request.model is not None:
        return _from_model(request)
    return nested_result(_from_distributions(request), 0, NestedMethod.EXACT, None, [])
