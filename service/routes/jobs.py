"""Submit, extend, refit, read, follow, list, cancel and delete jobs."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import Field

from bayesd.core.errors import InputError
from bayesd.core.schema import Request as RequestBody
from jobs.backend import Backend
from jobs.extension import Extension
from jobs.finished import files_of
from jobs.kinds import KINDS
from jobs.records import Record, Status
from jobs.refit import Refit
from jobs.requests import request_without_rows, whole_request
from jobs.reweighting import Reweighting
from jobs.spec import Metadata
from service.compute import deadlines
from service.http.bodies import json_response, parse, read_body, serialise
from service.http.errors import problem_responses, response_from
from service.http.idempotency import IdempotencyKey
from service.http.openapi import request_body, schema_of_kinds
from service.http.query_parameters import QueryParameters
from service.jobs import events
from service.jobs.chain_import import IMPORT_PATH, ImportOptions
from service.jobs.file_task import file_task
from service.jobs.listing import METADATA_PREFIX, Listing, page_of_jobs
from service.jobs.submission import Submission
from service.jobs.view import Job, JobPage, job_json, job_path
from service.routes.dependencies import OwnedJob, Owner, SharedBackend, compute, existing

_SUBMITTED: dict[str, Any] = {
    "status_code": 202,
    "response_model": Job,
    "response_description": "The new job is queued or running. `Location` is its address.",
    "responses": {200: {"model": Job, "description": "It ended within `wait`."}, **problem_responses(404, 409, 413)},
}
router = APIRouter(prefix="/v1/jobs", tags=["jobs"], responses=problem_responses(422, 503))
_SPECS = {name: kind.spec for name, kind in KINDS.items()}
_REQUEST = schema_of_kinds(
    "JobRequest", {name: kind.spec for name, kind in KINDS.items() if kind.example}, has_nulls=False
)
_ACCEPTED = schema_of_kinds("AcceptedJobRequest", _SPECS, has_nulls=True)
_EXTENSION_BODY = request_body([Extension], {"more": {"draws": 500}, "until": {"target_ess": 2000}})["requestBody"]

_CHAINS = {
    "text/csv": {"schema": {"type": "string"}, "examples": {"example": {"value": "a\n3\n1\n4\n1\n5\n9\n2\n6\n"}}},
    "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
}


class JobChange(RequestBody):
    metadata: Metadata


class Waiting(QueryParameters):
    wait: float = Field(0, ge=0, le=3600, allow_inf_nan=False, description="Seconds to wait at most.", examples=[30])


@router.post(
    "",
    summary="Submit a job",
    openapi_extra=request_body(_REQUEST, {name: kind.example for name, kind in KINDS.items() if kind.example}),
    **_SUBMITTED,
)
async def submit_job(
    request: Request, query: Annotated[Waiting, Query()], backend: SharedBackend, key: IdempotencyKey = None
) -> Response:
    """Checks the whole request and queues it. With `wait`, answers as soon as the job ends."""
    return await _submit(request, Submission.of(key), await read_body(request), query, backend)


@router.post(
    "/{id}/extend",
    summary="Continue a job's chains",
    openapi_extra={"requestBody": _EXTENSION_BODY | {"required": False}},
    **_SUBMITTED,
)
async def extend_job(
    request: Request,
    record: OwnedJob,
    query: Annotated[Waiting, Query()],
    backend: SharedBackend,
    key: IdempotencyKey = None,
) -> Response:
    """A new `mcmc` job, whose draws are this one's followed by more. This job stays as it is."""
    if record.kind != "mcmc":
        raise InputError(f"Only an `mcmc` job has chains to continue, not a `{record.kind}` job. Submit a new job.")
    return await _submit(request, Submission.of(key, record.id), await read_body(request) or b"{}", query, backend)


@router.post(
    "/{id}/refit",
    summary="Fit a job's model to new rows",
    openapi_extra=request_body([Refit], {"more": {"data": {"arm": ["treated"], "y": [2.2]}, "append": True}}),
    **_SUBMITTED,
)
async def refit_job(
    request: Request,
    record: OwnedJob,
    query: Annotated[Waiting, Query()],
    backend: SharedBackend,
    key: IdempotencyKey = None,
) -> Response:
    """A new job with this one's model and options, on new rows or on the old and the new. This job stays as it is."""
    return await _submit(request, Submission.of(key, f"{record.id}/refit"), await read_body(request), query, backend)


@router.post(
    "/{id}/reweight",
    summary="Reweight a job's draws",
    openapi_extra=request_body([Reweighting], {"prior": {"add": "sigma ~ lognormal(0, 1)"}}),
    **_SUBMITTED,
)
async def reweight_job(
    request: Request,
    record: OwnedJob,
    query: Annotated[Waiting, Query()],
    backend: SharedBackend,
    key: IdempotencyKey = None,
) -> Response:
    """A new job whose draws are this one's, weighted by further observations or terms. This job stays as it is."""
    return await _submit(request, Submission.of(key, f"{record.id}/reweight"), await read_body(request), query, backend)


@router.post(
    "/import",
    summary="Import another sampler's chains",
    status_code=201,
    response_model=Job,
    response_description="The chains are stored as a job that has succeeded. `Location` is its address.",
    responses=problem_responses(413),
    openapi_extra={"requestBody": {"required": True, "content": _CHAINS}},
)
async def import_job(
    request: Request, options: Annotated[ImportOptions, Query()], backend: SharedBackend, key: IdempotencyKey = None
) -> Response:
    """The body is one file or a zip of them, under any content type."""
    backend.retention.check(options.keep_seconds, "/query/keep_seconds")
    task = file_task(options, key, await read_body(request))
    answer = await compute(request, IMPORT_PATH, task, deadlines.for_upload(backend.settings))
    if answer.status != 200:
        return response_from(answer)
    record = Record.model_validate_json(answer.body)
    return json_response(
        await run_in_threadpool(job_json, record, backend), 201, {"Location": job_path(record, backend)}
    )


async def _submit(request: Request, submission: Submission, body: bytes, query: Waiting, backend: Backend) -> Response:
    answer = await compute(request, submission.path, body, deadlines.for_submission(backend.settings, len(body)))
    if answer.status != 200:
        return response_from(answer)
    record = await _wait(request, Record.model_validate_json(answer.body), query.wait)
    content = await run_in_threadpool(job_json, record, backend)
    return json_response(content, 200 if record.status.ended else 202, {"Location": job_path(record, backend)})


@router.get("", summary="List jobs", response_model=JobPage)
def list_jobs(request: Request, query: Annotated[Listing, Query()], backend: SharedBackend, owner: Owner) -> Response:
    """Jobs without their results, newest first. `metadata.KEY=value` filters too, and a repeated filter means any."""
    given = request.query_params
    metadata = {
        name.removeprefix(METADATA_PREFIX): given.getlist(name) for name in given if name.startswith(METADATA_PREFIX)
    }
    return json_response(serialise(page_of_jobs(backend, owner, query, metadata)))


@router.get("/{id}", summary="Read a job", response_model=Job, responses=problem_responses(404))
async def read_job(
    request: Request, record: OwnedJob, query: Annotated[Waiting, Query()], backend: SharedBackend
) -> Response:
    """The job's status, progress and result. With `wait`, answers as soon as the job ends."""
    record = await _wait(request, record, query.wait)
    return json_response(await run_in_threadpool(job_json, record, backend))


@router.get(
    "/{id}/request",
    summary="Read a job's request",
    response_class=Response,
    responses={200: {"content": {"application/json": {"schema": _ACCEPTED}}}, **problem_responses(404)},
)
def read_request(
    record: OwnedJob,
    backend: SharedBackend,
    rows: Annotated[bool, Query(description="If false, `data` has its names, each with an empty list.")] = True,
) -> Response:
    """The request as it was accepted, with `kind` and `seed` filled in. Submitting it again repeats the job."""
    with files_of(record.id, backend.records):
        return json_response((whole_request if rows else request_without_rows)(backend.store, record))


@router.get(
    "/{id}/events",
    summary="Follow a job's progress",
    response_class=StreamingResponse,
    responses={200: {"content": {events.MEDIA_TYPE: {"schema": events.SCHEMA}}}, **problem_responses(404)},
)
async def follow_job(request: Request, record: OwnedJob, backend: SharedBackend) -> Response:
    """Server-sent events: `progress`, with the job but not its result; then `end`, with the whole job, or `deleted`."""
    if record.status is Status.SUCCEEDED:  # a damaged result cannot be reported once the stream has begun
        await run_in_threadpool(job_json, record, backend)
    stream = events.events(record, request.app.state.watcher, backend)
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}  # or a proxy may hold the events back
    return StreamingResponse(stream, headers=headers, media_type=events.MEDIA_TYPE)


@router.post("/{id}/cancel", summary="Cancel a job", response_model=Job, responses=problem_responses(404))
def cancel_job(record: OwnedJob, backend: SharedBackend) -> Response:
    """Stops a queued or running job. One that has already ended stays as it is."""
    return json_response(job_json(existing(backend.records.cancel(record.id)), backend))


@router.patch(
    "/{id}",
    summary="Replace a job's metadata",
    response_model=Job,
    responses=problem_responses(404, 413),
    openapi_extra=request_body([JobChange], {"name": {"metadata": {"name": "Spring trial"}}}),
)
async def change_job(request: Request, record: OwnedJob, backend: SharedBackend) -> Response:
    """The job's request stays as it was accepted."""
    change = await run_in_threadpool(parse, JobChange, await read_body(request))
    changed = existing(await run_in_threadpool(backend.records.set_metadata, record.id, change.metadata))
    return json_response(await run_in_threadpool(job_json, changed, backend))


@router.delete("/{id}", summary="Delete a job", status_code=204, responses=problem_responses(404))
def delete_job(record: OwnedJob, backend: SharedBackend) -> None:
    """Stops the job if it has not ended, and removes it with its request, result, draws and child jobs."""
    backend.delete(record)


async def _wait(request: Request, record: Record, seconds: float) -> Record:
    if record.status.ended or not seconds:
        return record
    return existing(await request.app.state.watcher.wait(record.id, seconds))
