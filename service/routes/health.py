"""Liveness and readiness probes."""

from enum import StrEnum
from typing import Literal

from fastapi import APIRouter, HTTPException, Request

from bayesd import __version__
from bayesd.core.schema import Result
from jobs.connection import CHANNELS_REFUSED, may_publish
from service.http.errors import problem_responses
from service.routes.dependencies import SharedBackend

router = APIRouter(tags=["health"])
_NO_WORKER = (
    "No worker is ready; jobs are queued until one is. A first start compiles the samplers, which takes about a "
    "minute. With `--workers 0`, run `bayesd-worker` as well, with the same store: its log says if it cannot use it."
)


class Health(Result):
    status: Literal["ok"] = "ok"
    version: str = __version__


class ServiceWarningCode(StrEnum):
    UNKNOWN_JOBS = "unknown_jobs"


class ServiceWarning(Result):
    code: ServiceWarningCode
    message: str


class Readiness(Health):
    warnings: list[ServiceWarning]


@router.get("/healthz", summary="Is the process alive?")
async def healthz() -> Health:
    """Answers whenever the API does, whatever the state of Redis and the workers."""
    return Health()


@router.get("/readyz", summary="Can it run a job?", responses=problem_responses(503))
def readyz(request: Request, backend: SharedBackend) -> Readiness:
    """Answers 200 if Redis answers, the store can be written and a worker is ready; else 503 with the reason."""
    backend.store.probe()
    if not may_publish(backend.redis):
        raise HTTPException(503, CHANNELS_REFUSED)
    warnings = request.app.state.orphans.warnings()
    if not backend.tickets.live_workers():
        raise HTTPException(503, " ".join([_NO_WORKER, *warnings]))
    return Readiness(
        warnings=[ServiceWarning(code=ServiceWarningCode.UNKNOWN_JOBS, message=message) for message in warnings]
    )
