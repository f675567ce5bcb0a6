"""The policy of `auto`: which methods suit a posterior, and in what order."""

import math

import numpy as np

from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS
from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.inference.evidence.estimate import EvidenceEstimate
from bayesd.inference.evidence.population import joined
from bayesd.inference.evidence.run import GOOD_OVERLAP, POSTERIOR_DRAWS, EvidenceRun
from bayesd.inference.modes.mode import Mode

_MAX_MISFIT = 0.3  # of the log density from Laplace's approximation, on average
_CLOSE_OVERLAP = 0.95


def auto(run: EvidenceRun) -> EvidenceEstimate:
    if run.model.dimension > LIMITS.max_population_parameters:
        return run.from_nuts()
    if run.effects and (estimate := run.from_nuts(0.5)).is_finished and not estimate.faults:
        return estimate
    if run.is_nested_cheap():
        try:
            return _nested_and_bridged(run)
        except InputError:  # the prior cannot be drawn from, or all but misses the likelihood
            return run.from_nuts()
    estimate = run.checked_for_missed_modes(lambda: run.from_nuts(0.5))
    if not estimate.faults or not estimate.is_finished:
        return estimate
    if len(run.modes.important) > 1:
        return _with_modes(run, estimate, run.modes.important)
    second = run.thermodynamic()
    if not second.is_finished:
        return estimate
    second.compare(estimate)
    return second


def _with_modes(run: EvidenceRun, first: EvidenceEstimate, modes: list[Mode]) -> EvidenceEstimate:
    """Points are planted in these modes, and jumps between modes then give each its due share."""
    count = max(POSTERIOR_DRAWS // len(modes), 30 * run.model.dimension)
    planted = run.do(lambda: joined(first.population, *(run.around(mode, count)[0] for mode in modes)))
    estimate = run.bridge_from(planted.at(planted.log_likelihoods > -np.inf), mixing_moves=4)
    if not estimate.is_finished:
        first.warn("Time ran out before every mode was weighed. Raise `max_seconds`.", WarningCode.MULTIMODAL)
        return first
    if not estimate.compare(first):
        message = (
            f"The method `{first.method}` gave {first.log_evidence:.2f}, but it missed a mode that optimisation found. "
            "The result includes that mode. If there may be more like it, narrow the priors."
        )
        run.notes.append(ResultWarning(code=WarningCode.METHODS_DISAGREE, message=message))
    return estimate


def _is_nearly_gaussian(run: EvidenceRun, mode: Mode) -> bool:
    near, squares = run.do(lambda: run.around(mode, 200))
    return bool(np.abs(near.logs.sum(axis=1) - mode.log_density + squares / 2).mean() < _MAX_MISFIT)


def _bridged(run: EvidenceRun, explored: EvidenceEstimate, least_overlap: float) -> EvidenceEstimate | None:
    """Give a bridge from the draws of a nested run, if those are one simple lump and the two agree."""
    if not explored.is_finished or run.do(lambda: run.missed_modes(explored)):
        return None
    bridge = run.bridge_from(explored.population)
    if not bridge.compare(explored) or bridge.faults or not (bridge.diagnostics.overlap or 0) > least_overlap:
        return None
    bridge.diagnostics.information = explored.diagnostics.information
    return bridge


def _nested_and_bridged(run: EvidenceRun) -> EvidenceEstimate:
    """Nested sampling explores. If it finds one simple lump, a bridge then measures that far more precisely."""
    if len(modes := run.modes.important) == 1:
        # A pilot leaves the tails of a curved ridge too thin, which would bias the bridge.
        if _is_nearly_gaussian(run, modes[0]) and (bridge := _bridged(run, run.pilot(), _CLOSE_OVERLAP)):
            return bridge
        estimate = run.with_equal_weights(run.nested_to(math.inf))
        if bridge := _bridged(run, estimate, GOOD_OVERLAP):
            run.evaluations += estimate.diagnostics.likelihood_evaluations
            return bridge
    if len(modes) != 1 or (estimate.is_finished and estimate.error > run.request.target_error):
        estimate = run.with_equal_weights(run.nested_to(run.request.target_error))
    if not estimate.is_finished:
        return estimate
    if missed := run.do(lambda: run.missed_modes(estimate)):
        return _with_modes(run, estimate, missed)
    return run.checked_by_bridge(estimate)
