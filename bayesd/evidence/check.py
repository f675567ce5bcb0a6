"""What is found out about an evidence request before it is queued."""

from __future__ import annotations

from bayesd.errors import InputError
from bayesd.evidence.direct import refuse_improper
from bayesd.evidence.schema import EvidenceRequest
from bayesd.language.lowering import build_model
from bayesd.limits import LIMITS
from bayesd.model.model import Model
from bayesd.model.starts import check_startable


def proper_model(request: EvidenceRequest) -> Model:
    model = build_model(request)
    refuse_improper(model.improper_priors)
    if request.method in ("nested", "thermodynamic") and model.dimension > LIMITS.max_population_parameters:
        raise InputError(
            f"The model has {model.dimension:,} parameters, and `{request.method}` takes at most "
            f'{LIMITS.max_population_parameters:,} (the limit max_population_parameters). Use "method": "auto".',
            pointer="/method",
        )
    if request.live_points is not None and request.live_points < 3 * model.dimension:
        message = f"`live_points` must be at least three times the parameters: {3 * model.dimension}. Or leave it out."
        raise InputError(message, pointer="/live_points")
    return model


def check_evidence(request: EvidenceRequest) -> None:
    check_startable(proper_model(request), request.start)
