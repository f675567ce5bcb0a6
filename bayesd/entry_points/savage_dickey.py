"""The Bayes factor of a model with some parameters held still, over the model in which they are free."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from bayesd.analysis.finished import JobId
from bayesd.core.errors import InputError, listed, pointer_to
from bayesd.core.problem import Problem, Values
from bayesd.entry_points.problem import default_priors, model_of, with_text
from bayesd.exact.probability.joint_priors import MeansWithScale, PriorBlock
from bayesd.exact.probability.reading import variable_from
from bayesd.exact.probability.schema import DistributionSpec
from bayesd.exact.probability.variable import names_of
from bayesd.execution.deadline import at_once_or_as_job
from bayesd.inference.evidence.direct import EvidenceMethod, integrated
from bayesd.inference.evidence.nesting import NestedMethod, SavageDickeyResult, nested_result, tested_values


class SavageDickeyRequest(Problem):
    """A Problem, or `prior` and `posterior`, or a `job` whose draws reach the point."""

    prior: DistributionSpec | None = None
    posterior: DistributionSpec | None = None
    job: JobId | None = None
    at: Values = Field(min_length=1, description="The values that the nested model holds still, by name.")

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        has_model = self.has_model
        has_pair = self.prior is not None
        if has_pair != (self.posterior is not None) or has_model + has_pair + (self.job is not None) != 1:
            raise ValueError("must have exactly one of `model`, `job`, and both `prior` and `posterior`")
        for name, declared in Problem.model_fields.items():
            if not has_model and getattr(self, name) not in (None, declared.get_default(call_default_factory=True)):
                raise ValueError(f"cannot have `{name}` without `model`")
        return self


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


def _from_model(request: SavageDickeyRequest) -> SavageDickeyResult:
    """A ratio of evidences. It equals the corrected ratio of densities, and needs no density in a far tail."""
    request = with_text(request)
    deadline, general = at_once_or_as_job("comparison"), model_of(request)
    tested_values(general, request.at)
    problem = request.model_copy(update={"fixed": request.fixed | request.at})
    with _about_nested(request.at):
        nested = model_of(problem)
    left = {name for parameter in nested.parameters for name in (parameter.name, *parameter.element_names)}
    problem.start = {name: value for name, value in request.start.items() if name in left}
    if nested.dimension:
        deadline.max_seconds /= 2**0.75
    below = integrated(general, request, deadline)
    with _about_nested(request.at):
        above = integrated(nested, problem, deadline)
    method = max(above.method, below.method, key=list(EvidenceMethod).index)
    log_factor, error = above.log_evidence - below.log_evidence, math.hypot(above.error, below.error)
    return nested_result(
        log_factor,
        error,
        method,
        general.observed,
        below.warnings + above.warnings + default_priors({"": request}, {"": general}, request.at),
    )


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


def _corrected(before: PriorBlock, after: PriorBlock) -> float:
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
    if request.has_model:
        return _from_model(request)
    return nested_result(_from_distributions(request), 0, NestedMethod.EXACT, None, [])
