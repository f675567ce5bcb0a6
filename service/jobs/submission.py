"""Checks a job and queues it. That builds the model, so it runs in a compute process."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

from fastapi import HTTPException
from pydantic import BaseModel
from pydantic_core import from_json, to_json

from bayesd.core.errors import InputError
from jobs.backend import Backend
from jobs.extension import Extension
from jobs.kinds import DEFAULT_KIND, KINDS
from jobs.records import Idempotency, QueueFull, Record
from jobs.refit import Refit
from jobs.reweighting import ReweightedSpec, Reweighting
from service.http.bodies import parse
from service.jobs.view import KindName

SUBMISSION_PATH = "/v1/jobs"


class Submission(NamedTuple):
    """What a compute process needs besides the body. It is encoded in the task's path."""

    earlier: str = ""  # the id of the job to extend, or of a job followed by "/refit" or "/reweight"
    key: str = ""  # the digest of the Idempotency-Key

    @classmethod
    def of(cls, idempotency_key: str | None, earlier: str = "") -> Submission:
        return cls(earlier, sha256(idempotency_key.encode()).hexdigest() if idempotency_key else "")

    @classmethod
    def from_path(cls, path: str) -> Submission:
        return cls(*path.split(" ")[1:])

    @property
    def path(self) -> str:
        return " ".join((SUBMISSION_PATH, *self))


class _KindOnly(BaseModel):
    kind: KindName = DEFAULT_KIND


def submit(submission: Submission, body: bytes, owner: str, backend: Backend) -> bytes:
    """Return the job's Record as JSON."""
    job_id, _, action = submission.earlier.partition("/")
    queue: Callable[[str, Idempotency | None], Record]
    if action == "reweight":
        added = parse(Reweighting, body)
        given = {name: getattr(added, name) for name in added.model_fields_set}
        queue = partial(backend.submit, ReweightedSpec.model_construct(kind="reweighted", job=job_id, **given))
    elif action:
        queue = partial(backend.refit, job_id, parse(Refit, body))
    elif job_id:
        queue = partial(backend.extend, job_id, parse(Extension, body))
    else:  # The kind is read first, so that errors mention only that kind's fields.
        queue = partial(backend.submit, parse(KINDS[parse(_KindOnly, body).kind].spec, body))
    return accepted(
        queue, owner, Idempotency(submission.key, _fingerprint(submission, body)) if submission.key else None, backend
    )


def accepted(
    create: Callable[[str, Idempotency | None], Record], owner: str, idempotency: Idempotency | None, backend: Backend
) -> bytes:
    """Create a job, unless one has this key already, and return its Record as JSON."""
    try:
        record = backend.records.admit(owner, idempotency) or create(owner, idempotency)
    except QueueFull as error:
        raise HTTPException(429, str(error)) from None
    if idempotency and record.fingerprint != idempotency.fingerprint:
        raise InputError(
            f"This Idempotency-Key was used with another request, for the job `{record.id}`. "
            "Send that request again, or give a new key.",
            pointer="/header/Idempotency-Key",
        )
    return record.model_dump_json(round_trip=True).encode()


def _fingerprint(submission: Submission, body: bytes) -> str:
    return sha256(to_json([submission.earlier, _in_order(from_json(body))])).hexdigest()


def _in_order(value: Any) -> Any:
    """Sort the keys of objects. `json.dumps` could, but takes ten times as long over a column of numbers."""
    if isinstance(value, dict):
        return {key: _in_order(value[key]) for key in sorted(value)}
    is_nested = isinstance(value, list) and not {dict, list}.isdisjoint(map(type, value))
    return list(map(_in_order, value)) if is_nested else value
