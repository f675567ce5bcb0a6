"""What a finished job says of evidence: its own figure, a bridge from its chains, or a Savage-Dickey ratio."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from bayesd.analysis.finished import FinishedJob, OpenJob
from bayesd.compiler.graph.program import Program
from bayesd.compiler.language.lowering import build_model
from bayesd.compiler.model.model import Model
from bayesd.core.draws import Draws, Variable
from bayesd.core.errors import InputError
from bayesd.core.problem import Problem
from bayesd.core.schema import ResultWarning
from bayesd.entry_points.problem import default_priors
from bayesd.entry_points.savage_dickey import SavageDickeyRequest, savage_dickey
from bayesd.execution.context import RunContext
from bayesd.execution.deadline import Deadline, estimated_seconds
from bayesd.execution.runtime import Runtime
from bayesd.inference.evidence.bridge import MIN_DRAWS
from bayesd.inference.evidence.direct import Evidence, EvidenceMethod, check_has_evidence, integrated
from bayesd.inference.evidence.from_chains import savage_dickey_from_chains
from bayesd.inference.evidence.nesting import SavageDickeyResult
from bayesd.inference.evidence.run import EvidenceRun
from bayesd.inference.evidence.schema import EvidenceRequest
from bayesd.posterior.intervals import means_and_intervals
from bayesd.posterior.summary import summaries_by_element


@contextmanager
def about_job() -> Iterator[None]:
    """The model's text is not in this request, so errors in it point to the job."""
    try:
        yield
    except InputError as error:
        if error.pointer == "/model":
            error.pointer = "/job"
        raise


def check_source(job: FinishedJob) -> None:
    with about_job():
        job.check_is_posterior_of_model()
        check_has_evidence(job.model)
    if job.kind == "mcmc" and job.result["diagnostics"]["draws"] < MIN_DRAWS:
        message = f"Bridge sampling needs chains of at least {MIN_DRAWS} draws. Run the job with more `draws`."
        raise InputError(message, pointer="/job")


def stored_evidence(job: FinishedJob) -> Evidence:
    """Read the evidence that an `evidence` job found."""
    log_evidence, error = np.array([job.result["log_evidence"], job.result["error"]], float).tolist()
    warnings = [ResultWarning.model_validate(warning) for warning in job.result["warnings"]]
    return Evidence(log_evidence, error, EvidenceMethod(job.result["method"]), job.convergence_warnings + warnings)


def bridged_at_once(job: FinishedJob, deadline: Deadline) -> Evidence:
    """Estimate the evidence of an `mcmc` job from its chains."""
    model, size = job.model, job.result["diagnostics"]
    if not model.dimension:
        return integrated(model, job.problem, deadline)
    density = Program([model.unconstrained], [model.log_density])
    deadline.expect(2 * size["chains"] * size["draws"] * estimated_seconds(len(density), density.operations))
    evidence = _bridged(job.problem, job.model, job.draws, deadline)
    evidence.warnings[:0] = job.convergence_warnings
    return evidence


def _bridged(problem: Problem, model: Model, chains: Draws, deadline: Deadline) -> Evidence:
    # A fixed seed, as every answer given at once repeats exactly.
    request = EvidenceRequest.model_construct(**dict(problem), seed=0)
    with RunContext(Runtime("numpy", report=lambda *_: _keep(deadline)), math.inf) as context:
        run = EvidenceRun(request, context, model)
        estimate = run.from_stored(chains)
    warnings = run.model.warnings_at(estimate.population.points) + estimate.faults
    return Evidence(estimate.log_evidence, estimate.error, estimate.method, warnings)


def _keep(deadline: Deadline) -> None:
    deadline.is_over()  # raises, which stops the threads


def savage_dickey_of_any(request: SavageDickeyRequest, open_job: OpenJob) -> SavageDickeyResult:
    if request.job is None:
        return savage_dickey(request)
    (job := open_job(request.job)).check_is_posterior_of_model()
    if not job.model.dimension:
        raise InputError("The job's model has no parameter to test. Give the general model's job.", pointer="/job")
    with about_job():
        result = savage_dickey_from_chains(job.model, job.points, request.at)
    result.warnings[:0] = job.convergence_warnings + default_priors({"": job.problem}, {"": job.model}, request.at)
    return result


def load_loops() -> None:
    """Load the compiled loops, so that no request waits for them."""
    chains = Draws({"x": Variable((), np.random.default_rng(0).standard_normal((2, 60)))})
    summaries_by_element(chains.variables, 0.95)
    means_and_intervals(np.zeros((2, 1000)), 0.95)
    problem = Problem(model="x ~ normal(0, 1)")
    _bridged(problem, build_model(problem), chains, Deadline(math.inf))
