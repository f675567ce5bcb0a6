"""The routes' dependencies: the backend, the caller, and the job in the path."""

import json
import logging
from typing import Annotated

from fastapi import Depends, HTTPException, Path, Request

from jobs.backend import Backend
from jobs.records import Record
from service.compute.deadlines import HardLimit
from service.compute.pool import ComputePool
from service.http.errors import Answer
from service.jobs.submission import SUBMISSION_PATH

log = logging.getLogger(__name__)


# These two are `async` only so that FastAPI does not send them to a thread.
async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


async def _owner(request: Request) -> str:
    owner: str = request.scope["owner"]  # set by `service.http.access.Gate`
    return owner


SharedBackend = Annotated[Backend, Depends(_backend)]
Owner = Annotated[str, Depends(_owner)]


async def compute(request: Request, path: str, body: bytes, deadline: HardLimit) -> Answer:
    """Run a task in a compute process, on behalf of the request's owner."""
    pool: ComputePool = request.app.state.compute_pool
    owner = await _owner(request)
    answer = await pool.answer(path, owner, body, deadline)
    if answer.status == 200 and path.startswith(SUBMISSION_PATH):
        log.info("Accepted a submission of %s", owner, extra={"job_id": json.loads(answer.body)["id"], "owner": owner})
    return answer


def existing(record: Record | None) -> Record:
    if record is None:
        raise HTTPException(404, "There is no such job: it may have been deleted. GET /v1/jobs lists the jobs.")
    return record


def _owned_job(id: Annotated[str, Path(description="The job's `id`.")], backend: SharedBackend, owner: Owner) -> Record:
    record = backend.records.get(id)
    return existing(record if record and record.owner == owner else None)


# Routes reach a job only through this, so that none can show another owner's.
OwnedJob = Annotated[Record, Depends(_owned_job)]
