"""The secret with which a receiver checks callbacks."""

from fastapi import APIRouter, Response
from pydantic import Field

from bayesd.core.schema import Result
from jobs.callbacks import secret_of
from service.http.errors import problem_responses
from service.routes.dependencies import Owner, SharedBackend

SECRET_PATH = "/v1/callback-secret"

router = APIRouter(tags=["jobs"], responses=problem_responses(503))


class CallbackSecret(Result):
    secret: str | None = Field(description="Null if the operator has set one for all owners: ask them for it.")


@router.get(SECRET_PATH, summary="Read your callbacks' secret")
def read_callback_secret(response: Response, backend: SharedBackend, owner: Owner) -> CallbackSecret:
    """Give it to a Standard Webhooks library, which checks that a callback came from this service."""
    response.headers["Cache-Control"] = "no-store"
    secret = None if backend.settings.callback_secret else secret_of(owner, backend.redis, backend.settings)
    backend.redis_log.sync()  # the secret may be new, and the receiver will keep it
    return CallbackSecret(secret=secret)
