"""The estimate or the action with the least expected loss."""

import math
from enum import StrEnum
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from bayesd.analysis.finished import JobId, OpenJob, no_jobs
from bayesd.analysis.query import numbers_over_draws
from bayesd.core.errors import listed, pointer_to
from bayesd.core.schema import Number, Real, Request, Result, ResultWarning, WarningCode
from bayesd.exact.probability.losses import loss_from
from bayesd.exact.probability.reading import variable_from
from bayesd.exact.probability.schema import DistributionSpec
from bayesd.exact.univariate.sampled import Sampled
from bayesd.exact.univariate.scalar import Expectation, Integrand, Scalar
from bayesd.execution.deadline import at_once

MAX_ACTIONS = 100
_ACCURACY = 1e-6


class NamedLoss(StrEnum):
    SQUARED = "squared"
    ABSOLUTE = "absolute"
    ZERO_ONE = "zero_one"


class Costs(Request):
    """Either `under` and `over`, or `actions`."""

    under: Annotated[Number, Field(gt=0)] | None = Field(None, description="The cost of each unit too low.")
    over: Annotated[Number, Field(gt=0)] | None = Field(None, description="The cost of each unit too high.")
    actions: dict[str, str | Number] | None = Field(
        None, min_length=1, max_length=MAX_ACTIONS, description="Each action's loss, as an expression in `theta`."
    )

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        if not (self.under is None) == (self.over is None) == (self.actions is not None):
            raise ValueError("must have either both `under` and `over`, or `actions`")
        return self


Loss = Costs | NamedLoss


class JobQuantity(Request):
    job: JobId
    quantity: str = Field(description="A parameter, or an expression in the model's names.")


class DecideRequest(Request):
    posterior: DistributionSpec | JobQuantity
    quantity: str | None = Field(None, description="Which number, if the posterior has several: `mu`, `p[0]`.")
    loss: Loss


class Decision(Result):
    estimate: Real = Field(None, description="Null under `actions`.")
    expected_loss: Real
    action: str | None = None
    actions: dict[str, Real] | None = Field(None, description="Each action's expected loss.")
    warnings: list[ResultWarning]


def _warnings(expectations: dict[str, Expectation]) -> list[ResultWarning]:
    warnings = []
    if missing := [name for name, found in expectations.items() if not math.isfinite(found.value)]:
        message = (
            f"The expected loss of {listed(missing)} does not exist: the loss is infinite or undefined where the "
            "posterior has mass, or grows too fast for its tails. Use a loss that is bounded, or grows more slowly."
        )
        warnings.append(ResultWarning(code=WarningCode.UNDEFINED_QUANTITY, message=message))
    if rough := {name: found.error for name, found in expectations.items() if found.error > _ACCURACY}:
        message = (
            f"The expected loss of {listed(list(rough))} may be off by {max(rough.values()):.0e} of its size. "
            "Use a smoother loss, or one that grows more slowly."
        )
        warnings.append(ResultWarning(code=WarningCode.INEXACT_INTEGRAL, message=message))
    return warnings


def _choose(posterior: Scalar, actions: dict[str, str | float]) -> Decision:
    deadline = at_once("Send fewer actions at a time, or simpler losses.")
    losses = {key: loss_from(str(text), pointer_to("loss", "actions", key), deadline) for key, text in actions.items()}
    found = {name: loss if isinstance(loss, Expectation) else posterior.expect(loss) for name, loss in losses.items()}
    values = {name: expectation.value for name, expectation in found.items()}
    best = min(sorted(name for name in values if math.isfinite(values[name])), key=values.__getitem__, default=None)
    least = None if best is None else values[best]
    return Decision(action=best, expected_loss=least, actions={**values}, warnings=_warnings(found))


def _linear(posterior: Scalar, under: float, over: float) -> tuple[float, Expectation]:
    tail = 1 / (1 + max(under, over) / min(under, over))
    best = posterior.upper_quantile(tail) if under > over else posterior.quantile(tail)
    loss = Integrand(lambda x: np.maximum(under * (x - best), over * (best - x)), lambda grid: np.array([best]))
    return best, posterior.expect(loss)


def _most_probable(posterior: Scalar) -> Decision:
    mode, warnings = posterior.mode, []
    if math.isnan(mode):
        message = "The posterior has no single highest point, so `zero_one` prefers no estimate. Use another loss."
        warnings.append(ResultWarning(code=WarningCode.UNDEFINED_QUANTITY, message=message))
    # A continuous quantity is never hit exactly; the mode is the limit of ever smaller tolerances.
    missed = posterior.expect(Integrand(lambda x: 1.0 * (x != mode))).value if posterior.is_discrete else 1
    return Decision(estimate=mode, expected_loss=missed, warnings=warnings)


@np.errstate(all="ignore")
def best_under(posterior: Scalar, loss: Loss) -> Decision:
    if isinstance(loss, Costs) and loss.actions:
        return _choose(posterior, loss.actions)
    if loss is NamedLoss.ZERO_ONE:
        return _most_probable(posterior)
    if loss is NamedLoss.SQUARED:
        estimate, sd = posterior.moments()
        found = Expectation(sd * sd)
    else:
        costs = (loss.under or 1, loss.over or 1) if isinstance(loss, Costs) else (1, 1)
        estimate, found = _linear(posterior, *costs)
    name = loss.value if isinstance(loss, NamedLoss) else "under, over"
    return Decision(estimate=estimate, expected_loss=found.value, warnings=_warnings({name: found}))


@np.errstate(all="ignore")
def decide(request: DecideRequest, open_job: OpenJob = no_jobs) -> Decision:
    if isinstance(request.posterior, JobQuantity):
        job = open_job(request.posterior.job)
        (chains,), warnings = numbers_over_draws(job, {"/posterior/quantity": request.posterior.quantity})
        decision = best_under(Sampled(chains), request.loss)
        decision.warnings[:0] = job.convergence_warnings + warnings
        return decision
    return best_under(variable_from(request.posterior, "/posterior").number(request.quantity), request.loss)
