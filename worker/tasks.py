"""What a worker does for each kind of job in `jobs.kinds`."""

from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, BinaryIO

from bayesd.core.draws import Draws
from bayesd.core.long_run import RunResult, StopReason
from bayesd.entry_points.backtest import joined_origins, run_origin
from bayesd.entry_points.comparison import Finding, joined
from bayesd.entry_points.cross_validation import CrossValidationResult, joined_folds, run_fold
from bayesd.entry_points.evidence import run_evidence
from bayesd.entry_points.fit import run_fit
from bayesd.entry_points.mcmc import run_mcmc
from bayesd.entry_points.reweight import run_reweighting
from bayesd.execution.runtime import Runtime
from jobs.backend import Backend
from jobs.cross_validation import CrossValidationSpec, ProblemInputs
from jobs.each import PartResult, joined_parts
from jobs.evidence import BridgeInputs, ComparisonInputs, ComparisonSpec, EvidenceSpec
from jobs.finished import NoSuchJob
from jobs.kinds import McmcSpec
from jobs.migrations import migrated
from jobs.netcdf import StoredDraws
from jobs.records import ErrorCode, JobError, Record, Status
from jobs.reweighting import ReweightedInputs, ReweightedSpec
from worker.prediction import run_prediction

Outcome = tuple[RunResult, Draws | BinaryIO | None]  # with its draws, or a temporary file that holds its table
# Takes the kind's spec, and the job's id by which to find whatever else was kept for it.
Task = Callable[[Any, Runtime, Backend, str], Outcome]


def _of_request_alone(run: Callable[[Any, Runtime], Outcome]) -> Task:
    return lambda spec, runtime, _backend, _job_id: run(spec, runtime)


def _own_chains(backend: Backend, job_id: str) -> Draws:
    with backend.store.open_chains(job_id) as file, closing(StoredDraws(file)) as stored:
        return stored.read()


def _record(backend: Backend, job_id: str) -> Record:
    record = backend.records.get(job_id)
    if record is None:
        raise NoSuchJob(job_id)
    return record


def _mcmc(spec: McmcSpec, runtime: Runtime, backend: Backend, job_id: str) -> Outcome:
    return run_mcmc(spec, runtime, _own_chains(backend, job_id) if _record(backend, job_id).extends else None)


def _evidence(spec: EvidenceSpec, runtime: Runtime, backend: Backend, job_id: str) -> Outcome:
    if spec.job is None:
        return run_evidence(spec, runtime)
    inputs = BridgeInputs.model_validate_json(backend.store.read_inputs(job_id))
    chains = _own_chains(backend, job_id) if inputs.has_chains else None
    result, draws = run_evidence(
        spec.model_copy(update=dict(migrated(inputs.problem, _record(backend, job_id).format))), runtime, chains
    )
    if inputs.doubts:
        result.warnings[:0] = inputs.doubts
        result.converged = False
        if result.stop_reason is StopReason.CONVERGED:
            result.stop_reason = StopReason.DRAWS
    return result, draws


def _comparison(spec: ComparisonSpec, _runtime: Runtime, backend: Backend, job_id: str) -> Outcome:
    """Only join the results: the job is claimed when all its parts have succeeded."""
    record = _record(backend, job_id)
    finished = backend.finished_jobs(record.owner)
    inputs = ComparisonInputs.model_validate_json(backend.store.read_inputs(job_id))
    found = {name: Finding.of(finished.open(part)) for name, part in (record.parts or {}).items()}
    result = joined(spec, inputs.known | found)
    result.warnings += inputs.doubts
    return result, None


def _cross_validation(spec: CrossValidationSpec, runtime: Runtime, backend: Backend, job_id: str) -> Outcome:
    record = _record(backend, job_id)
    problem = ProblemInputs.model_validate_json(backend.store.read_inputs(record.whole or job_id)).problem
    problem = migrated(problem, record.format)
    run, join = (run_origin, joined_origins) if spec.horizon else (run_fold, joined_folds)
    if record.whole:
        return run(spec, problem, spec.metadata["fold"], runtime), None
    parts = [
        _record(backend, part).latest_attempt
        for _, part in sorted((record.parts or {}).items(), key=lambda pair: int(pair[0]))
    ]
    return join(
        spec, problem, [CrossValidationResult.model_validate_json(backend.store.read_result(part)) for part in parts]
    ), None


def _reweighted(spec: ReweightedSpec, runtime: Runtime, backend: Backend, job_id: str) -> Outcome:
    inputs = ReweightedInputs.model_validate_json(backend.store.read_inputs(job_id))
    return run_reweighting(inputs.source(spec, _own_chains(backend, job_id)), spec, runtime)


def _outcome_of_part(backend: Backend, job_id: str) -> PartResult | JobError:
    record = backend.records.get(job_id)
    if record and record.status is Status.SUCCEEDED:
        with suppress(FileNotFoundError):  # it is being deleted
            return PartResult.model_validate_json(backend.store.read_result(record.latest_attempt))
    return (record and record.error) or JobError(code=ErrorCode.CANCELLED, message="It was cancelled or deleted.")


def _or_joining(task: Task) -> Task:
    """A job with `each` is claimed when all its parts have ended, and only joins their results."""

    def run(spec: Any, runtime: Runtime, backend: Backend, job_id: str) -> Outcome:
        if spec.each is None:
            return task(spec, runtime, backend, job_id)
        ids = _record(backend, job_id).parts or {}
        return joined_parts(spec, ids, {label: _outcome_of_part(backend, own) for label, own in ids.items()}), None

    return run


TASKS: dict[str, Task] = {
    "mcmc": _or_joining(_mcmc),
    "fit": _or_joining(_of_request_alone(run_fit)),
    "evidence": _evidence,
    "comparison": _comparison,
    "cross_validation": _cross_validation,
    "reweighted": _reweighted,
    "prediction": lambda spec, runtime, backend, job_id: run_prediction(
        spec, runtime, backend, _record(backend, job_id)
    ),
}
