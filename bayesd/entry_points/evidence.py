"""An `evidence` job: its check before it is queued, and its run."""

from bayesd.compiler.model.model import Model
from bayesd.compiler.model.starts import check_startable
from bayesd.core.draws import Draws
from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS
from bayesd.entry_points.black_box import black_box_evidence, calls_in, check_black_box
from bayesd.entry_points.problem import lowered_to_fit, model_of
from bayesd.execution.context import RunContext
from bayesd.execution.runtime import Phase, Runtime
from bayesd.fitted.building import FittedDraws
from bayesd.inference.evidence.auto import auto
from bayesd.inference.evidence.direct import check_has_evidence
from bayesd.inference.evidence.result import result_of
from bayesd.inference.evidence.run import EvidenceRun
from bayesd.inference.evidence.schema import EvidenceRequest, EvidenceResult

_METHODS = {
    "auto": auto,
    "nested": EvidenceRun.nested,
    "thermodynamic": EvidenceRun.thermodynamic,
    "bridge": EvidenceRun.bridge,
}


def _checked(request: EvidenceRequest, model: Model) -> Model:
    check_has_evidence(model)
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
    if calls_in(model := _checked(request, model_of(request))):
        check_black_box(model, request)
    else:
        check_startable(model, request.start)


def run_evidence(
    request: EvidenceRequest, runtime: Runtime, chains: Draws | None = None
) -> tuple[EvidenceResult, Draws | None]:
    """With the `chains` of an earlier run on the same problem, it bridges from those."""
    with RunContext(runtime, request.max_seconds) as context:
        with context.phase(Phase.COMPILE):
            lowered = lowered_to_fit(request)
            model = _checked(request, lowered.lowering.model)
            run = None if calls_in(model) else EvidenceRun(request, context, model)
        draws: Draws | None
        if run is None:
            result, draws = black_box_evidence(request, context, model)
        elif not model.dimension:
            result, draws = result_of(run, run.exact())
        else:
            result, draws = result_of(run, _METHODS[request.method](run) if chains is None else run.from_stored(chains))
    return result.model_copy(update=dict(model.coding)), draws and FittedDraws.of(draws, lowered)
