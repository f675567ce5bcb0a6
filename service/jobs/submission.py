"""Checks a job and queues it. That builds the model, so it runs in a compute process."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from fastapi import HTTPException
from pydantic import BaseModel
from pydantic_core import from_json

from bayesd.core.errors import InputError
from jobs.backend import Backend
from jobs.extension import Extension
from jobs.kinds import DEFAULT_KIND, KINDS
from jobs.records import Idempotency, QueueFull, Record
from jobs.refit import Refit
from service.http.bodies import parse
from service.jobs.view import KindName

SUBMISSION_PATH = "/v1/jobs"


class Submission(NamedTuple):
    """What a compute process needs besides the body. It is encoded in the task's path."""

    earlier: str = ""  # the id of the job to extend, or the id of the job to refit followed by "/refit"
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
    try:
        return _record_for(submission, body, owner, backend).model_dump_json(round_trip=True).encode()
    except QueueFull as error:
        raise HTTPException(429, str(error)) from None


def _record_for(submission: Submission, body: bytes, owner: str, backend: Backend) -> Record:
    job_id, _, action = submission.earlier.partition("/")
    queue: Callable[[str, Idempotency | None], Record]
    if action:
        queue = partial(backend.refit, job_id, parse(Refit, body))
    elif job_id:
        queue = partial(backend.extend, job_id, parse(Extension, body))
    else:  # The kind is read first, so that errors mention only that kind's fields.
        queue = partial(backend.submit, parse(KINDS[parse(_KindOnly, body).kind].spec, body))
    idempotency = Idempotency(submission.key, _fingerprint(submission, body)) if submission.key else None
    record = backend.records.admit(owner, idempotency) or queue(owner, idempotency)
    if idempotency and record.fingerprint != idempotency.fingerprint:
        raise InputError(
            f"This Idempotency-Key was used with another request, for the job `{record.id}`. "
            "Send that request again, or give a new key.",
            pointer="/header/Idempotency-Key",
        )
    return record


def _fingerprint(submission: Submission, body: bytes) -> str:
    return sha256(json.dumps([submission.earlier, from_json(body)], sort_keys=True).encode()).hexdigest()
