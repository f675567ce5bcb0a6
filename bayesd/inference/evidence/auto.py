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
    estimate = run.doubted_if_modes_are_missed(lambda: run.from_nuts(0.5))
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
        first.doubt("Time ran out before every mode was weighed. Raise `max_seconds`.", WarningCode.MULTIMODAL)
        return first
    if not estimate.compare(first):
        message = (
            f"The method `{first.method}` gave {first.log_evidence:.2f}, but it missed a mode that climbing found. "
            "The result includes that mode. If there may be more like it, narrow the priors."
        )
        run.notes.append(ResultWarning(code=WarningCode.METHODS_DISAGREE, message=message))
    return estimate


def _nested_and_bridged(run: EvidenceRun) -> EvidenceEstimate:
    """Nested sampling explores. If it finds one simple lump, a bridge then measures that far more precisely."""
    modes = len(run.modes.important)
    estimate = run.with_equal_weights(run.nested_to(math.inf))
    if not estimate.is_finished:
        return estimate
    if modes == 1 and not run.do(lambda: run.missed_modes(estimate)):
        bridge = run.bridge_from(estimate.population)
        if bridge.compare(estimate) and not bridge.faults and (bridge.diagnostics.overlap or 0) > GOOD_OVERLAP:
            bridge.diagnostics.information = estimate.diagnostics.information
            run.evaluations += estimate.diagnostics.likelihood_evaluations
            return bridge
    if estimate.error > run.request.target_error:
        estimate = run.with_equal_weights(run.nested_to(run.request.target_error))
    if missed := run.do(lambda: run.missed_modes(estimate)):
        return _with_modes(run, estimate, missed)
    return run.checked_by_bridge(estimate)
