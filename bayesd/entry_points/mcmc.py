"""An `mcmc` job: its check before it is queued, and its run."""

from dataclasses import replace

from bayesd.compiler.model.model import Model
from bayesd.compiler.model.starts import check_startable
from bayesd.core.draws import Draws
from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS
from bayesd.entry_points.black_box import (
    call_counts,
    calls_in,
    check_black_box,
    failed_calls,
    sample_black_box,
    suits_nuts,
)
from bayesd.entry_points.problem import lowered_to_fit, model_of
from bayesd.entry_points.ratios import ratio_summaries
from bayesd.execution.context import RunContext
from bayesd.execution.plugins import calling
from bayesd.execution.runtime import Phase, Runtime
from bayesd.fitted.building import FittedDraws
from bayesd.inference.effects.baseline_hazard import with_straight_hazards
from bayesd.inference.sampling.independent import independent_draws
from bayesd.inference.sampling.proposal import check_proposal
from bayesd.inference.sampling.run import McmcRun
from bayesd.inference.sampling.schema import McmcRequest, McmcResult
from bayesd.inference.sampling.stopping import FIRST_DRAWS, most_draws


def model_to_sample(request: McmcRequest) -> Model:
    return _checked(request, model_of(request))


def _checked(request: McmcRequest, model: Model) -> Model:
    if not model.unknowns:
        raise InputError(
            "The model has no free parameter, so there is nothing to sample. Declare one with a prior, "
            "as in `mu ~ normal(0, 1)`.",
            pointer="/model",
        )
    check_proposal(request, model)
    most = most_draws(model, request.chains)
    if (request.draws or FIRST_DRAWS) > most:
        raise InputError(
            f"The draws would hold more than {LIMITS.max_stored_values:,} values (the limit max_stored_values). "
            f"Ask for at most {most:,} `draws`, with `thin` if need be, or for fewer `chains` or less in `keep`.",
            pointer="/draws",
        )
    return model


def check_mcmc(request: McmcRequest) -> None:
    if calls_in(model := model_to_sample(request)):
        check_black_box(model, request)
    else:
        check_startable(model, request.start)


def run_mcmc(request: McmcRequest, runtime: Runtime, earlier: Draws | None = None) -> tuple[McmcResult, Draws]:
    """The chains of `earlier` draws are continued; those count among the request's `draws`."""
    with RunContext(runtime, request.max_seconds) as context:
        with context.phase(Phase.COMPILE):
            lowered = lowered_to_fit(request)
            model = _checked(request, lowered.lowering.model)
        result, draws = sample(request, context, model, earlier)
    ratios = ratio_summaries(lowered.translation.ratios if lowered.translation else [], draws, request.level)
    return result.model_copy(update=dict(model.coding) | ratios), FittedDraws.of(draws, lowered)


def sample(
    request: McmcRequest, context: RunContext, model: Model, earlier: Draws | None = None
) -> tuple[McmcResult, Draws]:
    if not model.dimension:
        return independent_draws(request, context, model, earlier)
    if not calls_in(model):
        # A proposal's covariance is meant for the model as written.
        run = McmcRun(request, context, model if request.proposal else with_straight_hazards(model), earlier)
        return run.result(*run.sample())
    if not suits_nuts(model):
        return sample_black_box(request, context, model)
    context.runtime = replace(context.runtime, engine="numpy")
    with calling(0) as caller:
        run = McmcRun(request, context, model, earlier)
        result, draws = run.result(*run.sample())
    result.diagnostics = result.diagnostics.model_copy(update=call_counts(caller))
    result.warnings += failed_calls(caller)
    return result, draws
