"""Checks a job and queues it. That builds the model, so it is a calculator's work."""

from pydantic import BaseModel

from jobs.backend import Backend
from jobs.kinds import DEFAULT_KIND, KINDS
from service.bodies import parse
from service.job_view import KindName

SUBMISSION_PATH = "/v1/jobs"


class _KindOnly(BaseModel):
    kind: KindName = DEFAULT_KIND


def submit(body: bytes, owner: str, backend: Backend) -> bytes:
    """Gives the new job's Record."""
    # The kind is read first, so that errors speak only of that kind's fields.
    kind = KINDS[parse(_KindOnly, body).kind]
    return backend.submit(parse(kind.spec, body), owner).model_dump_json(round_trip=True).encode()
