"""The verdict on an evidence run, and its result."""

import math

import numpy as np

from bayesd.core.draws import Draws
from bayesd.core.long_run import StopReason
from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.execution.runtime import Phase
from bayesd.inference.evidence.estimate import EvidenceEstimate
from bayesd.inference.evidence.run import EvidenceRun
from bayesd.inference.evidence.schema import EvidenceResult
from bayesd.inference.evidence.sensitivity import prior_sensitivity
from bayesd.inference.sampling.stopping import most_draws
from bayesd.posterior.posterior import Posterior, seconds_to_summarise

_INDEPENDENT_DRAWS = 1000  # a chain, where every unknown is summed out
_MIN_SUMMARISED = 100  # draws a chain, however late it is


def result_of(run: EvidenceRun, estimate: EvidenceEstimate) -> tuple[EvidenceResult, Draws | None]:
    model, request, population = run.model, run.request, estimate.population
    if model.dimension and run.tempered.rounded_share > 0.01 and np.abs(population.points).max() > 30:
        estimate.warn(
            f"{run.tempered.rounded_share:.0%} of the prior lies too near a bound for floating point, and so "
            "does part of the posterior. Use a less extreme prior."
        )
    if "modes" in vars(run) and run.modes.unresolved_axes and run.modes.found:
        estimate.warn(
            "The posterior has too many narrow peaks to try them all, so the evidence may be too low. Narrow the "
            "priors or raise `max_seconds`.",
            WarningCode.MULTIMODAL,
        )
    warnings = estimate.faults + run.notes
    reason = StopReason.NO_PROGRESS if estimate.faults else StopReason.CONVERGED
    is_disputed = any(fault.code is WarningCode.METHODS_DISAGREE for fault in estimate.faults)
    if not (estimate.error <= request.target_error or is_disputed):
        is_late = not estimate.is_finished or run.context.time_used > 0.3
        reason = StopReason.MAX_SECONDS if is_late else StopReason.DRAWS
        message = "The error is above `target_error`, and the draws allow no less. Raise it, or run longer chains."
        warnings.append(
            run.context.out_of_time if is_late else ResultWarning(code=WarningCode.LOW_ESS, message=message)
        )
    estimate.diagnostics.likelihood_evaluations += run.evaluations
    estimate.diagnostics.modes = len(run.modes.important) if "modes" in vars(run) else None
    parameters, sensitivity, draws = {}, {}, None
    if model.dimension:
        # Independent draws are dealt into chains, since other tools judge draws only if there are several.
        chains = estimate.chains if estimate.chains > 1 or population.count < 100 else 4
        affordable = max(int(run.context.seconds_left / seconds_to_summarise(model) / chains), _MIN_SUMMARISED)
        rows = np.arange(population.count // chains * chains).reshape(chains, -1)
        rows = rows[:, : min(most_draws(model, chains), affordable)]
        points = population.points[rows]
        posterior = run.do(lambda: Posterior(model, points, seed=run.seed), Phase.SUMMARY, math.inf)
        parameters = run.do(lambda: posterior.summaries(request.level), Phase.SUMMARY, math.inf)
        sensitivity = run.do(lambda: prior_sensitivity(model, points), Phase.SUMMARY, math.inf)
        draws = posterior.draws({"lp": population.logs.sum(axis=1)[rows]})
    elif model.unknowns:
        points = np.empty((4, min(most_draws(model, 4), _INDEPENDENT_DRAWS), 0))
        posterior = run.do(lambda: Posterior(model, points, seed=run.seed), Phase.SUMMARY, math.inf)
        parameters = posterior.summaries(request.level)
        draws = posterior.draws({"lp": np.full(points.shape[:2], estimate.log_evidence)})
    result = EvidenceResult(
        log_evidence=estimate.log_evidence,
        error=estimate.error,
        method=estimate.method,
        cross_checks=estimate.cross_checks,
        prior_sensitivity=sensitivity,
        converged=reason is StopReason.CONVERGED,
        warnings=model.warnings_at(population.points) + warnings,
        stop_reason=reason,
        seed=run.seed,
        timings=run.context.timings,
        parameters=parameters,
        diagnostics=estimate.diagnostics,
        observed=model.observed,
        dropped_rows=model.dropped_rows,
    )
    return result, draws
