"""Probes for whatever runs the service."""

from typing import Literal

from fastapi import APIRouter, HTTPException

from bayesd import __version__
from bayesd.core.schema import Result
from service.http.errors import problem_responses
from service.routes.dependencies import SharedBackend

router = APIRouter(tags=["health"])


class Health(Result):
    status: Literal["ok"] = "ok"
    version: str = __version__


@router.get("/healthz", summary="Is the process alive?")
async def healthz() -> Health:
    """Answers whenever the API does, whatever the state of Redis and the workers."""
    return Health()


@router.get("/readyz", summary="Can it run a job?", responses=problem_responses(503))
def readyz(backend: SharedBackend) -> Health:
    """Answers 200 if Redis answers, the store can be written and a worker is ready; else 503 with the reason."""
    backend.store.probe()
    if not backend.tickets.has_workers():
        raise HTTPException(
            503,
            "No worker is ready; jobs are queued until one is. A first start compiles the samplers, which takes "
            "about a minute. With `--workers 0`, run `bayesd-worker` as well.",
        )
    return Health()
