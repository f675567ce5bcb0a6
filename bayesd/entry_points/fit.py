"""A fit, answered at once or run as a job."""

from bayesd.compiler.model.model import Model
from bayesd.compiler.model.starts import check_startable
from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS
from bayesd.core.long_run import StopReason, random_seed
from bayesd.entry_points.black_box import calls_in, check_black_box, fit_black_box
from bayesd.entry_points.problem import model_of, with_text
from bayesd.execution.context import RunContext
from bayesd.execution.deadline import at_once_or_as_job
from bayesd.execution.runtime import Phase, Runtime
from bayesd.inference.fitting.fit import Fit
from bayesd.inference.fitting.schema import FitJobRequest, FitJobResult, FitRequest, FitResult


def fit(request: FitRequest) -> FitResult:
    model = _model_to_fit(request if request.model is None else with_text(request))
    return Fit(request, model, at_once_or_as_job("fit")).result().model_copy(update=dict(model.coding))


def check_fit(request: FitRequest) -> None:
    if calls_in(model := _model_to_fit(request)):
        check_black_box(model, request)
    else:
        check_startable(model, request.start)


def run_fit(request: FitJobRequest, runtime: Runtime) -> tuple[FitJobResult, None]:
    with RunContext(runtime, request.max_seconds) as context:
        context.kept = context.journal.recall("fit") or {}
        context.journal.keep("fit", lambda: context.kept)
        with context.phase(Phase.COMPILE):
            model = _model_to_fit(request)
        if calls_in(model):
            return fit_black_box(request, context, model).model_copy(update=dict(model.coding)), None
        with context.phase(Phase.COMPILE):
            fitting = Fit(request, model, context)
        with context.phase(Phase.SAMPLING):
            result = fitting.result()
    reason = StopReason.CONVERGED if result.valid else StopReason.NO_PROGRESS
    if context.time_used >= 1:
        reason = StopReason.MAX_SECONDS
        result.warnings.append(context.out_of_time)
    seed = random_seed() if request.seed is None else request.seed
    of_run = {"converged": reason is StopReason.CONVERGED, "stop_reason": reason, "timings": context.timings}
    return FitJobResult.model_validate(dict(result) | dict(fitting.model.coding) | of_run | {"seed": seed}), None


def _model_to_fit(request: FitRequest) -> Model:
    model = model_of(request)
    if model.unknowns and not model.dimension:
        message = "All unknowns are summed out, so none is left to fit. An `mcmc` job gives their exact probabilities."
        raise InputError(message, pointer="/model")
    if not model.dimension:
        raise InputError("The model has no free parameter to fit. Declare one, as in `a ~ flat()`.", pointer="/model")
    if model.dimension > LIMITS.max_fit_parameters:
        raise InputError(
            f"The model has {model.dimension:,} parameters; the limit max_fit_parameters is "
            f"{LIMITS.max_fit_parameters:,}. Sample it with an `mcmc` job.",
            pointer="/model",
        )
    return model
