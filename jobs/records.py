"""Jobs' records in Redis: the one truth about a job's state. The transitions themselves are in records.lua."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from importlib.resources import files
from typing import Any, NamedTuple

from pydantic import BaseModel, Json
from redis import Redis
from redis.client import Pipeline

from bayesd.runtime import Phase
from bayesd.schema import Result
from jobs import FORMAT_VERSION
from jobs.queue import Tickets

ENDED_CHANNEL = "bayesd:ended"
LEASE_SECONDS = 10
MAX_CRASHES = 3
_TRANSITIONS = files("jobs").joinpath("records.lua").read_text()


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self not in (Status.QUEUED, Status.RUNNING)


class ErrorCode(StrEnum):
    INVALID_REQUEST = "invalid_request"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    INTERNAL = "internal"
    PART_FAILED = "part_failed"


class JobError(Result):
    """Why a job failed."""

    code: ErrorCode
    message: str


class Attempt(NamedTuple):
    """One run of a job. Once a later one has begun, or the job has ended, it can change nothing."""

    job_id: str
    number: int


class NewJob(NamedTuple):
    id: str
    kind: str
    metadata: dict[str, Any]
    max_seconds: float


class Record(BaseModel):
    format: int
    id: str
    owner: str
    kind: str
    metadata: Json[dict[str, Any]]
    max_seconds: float
    sequence: int
    status: Status
    phase: Phase
    fraction: float
    attempt: int
    error: Json[JobError] | None = None
    parts: Json[dict[str, str]] | None = None  # their ids, by name
    whole: str | None = None  # the job that this is a part of
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None

    @property
    def latest_attempt(self) -> Attempt:
        return Attempt(self.id, self.attempt)


class Records:
    """Methods that take an Attempt and return a bool say whether it still holds the job."""

    def __init__(self, redis: Redis, tickets: Tickets) -> None:
        self._redis = redis
        self._tickets = tickets

    def create(self, job: NewJob, owner: str, parts: Mapping[str, NewJob]) -> Record:
        """All in one transaction. A job with parts gets no ticket yet: each part issues one when it succeeds."""
        ids = {"parts": json.dumps({name: part.id for name, part in parts.items()})} if parts else {}
        with self._redis.pipeline() as transaction:
            for ready in list(parts.values()) or [job]:
                self._tickets.issue(ready.id, transaction)
            for part in parts.values():
                _create(transaction, part, owner=owner, whole=job.id)
            _create(transaction, job, owner=owner, **ids)
            return _from_pairs(transaction.execute()[-1])

    def get(self, job_id: str) -> Record | None:
        fields = self._redis.hgetall(_key(job_id))
        return _from_hash(fields) if fields else None

    def newest(self, owner: str, status: Status | None, *, before: int | None, count: int) -> list[Record]:
        """An owner's latest jobs with a `sequence` below `before`."""
        index = f"bayesd:index:{status or 'all'}:{owner}"
        ids: Any = self._redis.zrevrangebyscore(index, "+inf" if before is None else f"({before}", "-inf", 0, count)
        with self._redis.pipeline() as pipeline:
            for job_id in ids:
                pipeline.hgetall(_key(job_id.decode()))
            return [_from_hash(fields) for fields in pipeline.execute() if fields]

    def claim(self, job_id: str) -> Record | None:
        """Begin the next attempt, unless the job is no longer queued or still waits for a part."""
        pairs = _change(self._redis, "claim", job_id, LEASE_SECONDS)
        return _from_pairs(pairs) if pairs else None

    def renew(self, attempt: Attempt) -> bool:
        return bool(_change(self._redis, "renew", *attempt, LEASE_SECONDS))

    def report(self, attempt: Attempt, phase: Phase, fraction: float) -> bool:
        return bool(_change(self._redis, "report", *attempt, phase.value, float(fraction)))

    def succeed(self, attempt: Attempt) -> bool:
        whole: Any = self._redis.hget(_key(attempt.job_id), "whole")
        with self._redis.pipeline() as transaction:
            if whole:  # Joining takes a moment, and should not wait behind long jobs.
                self._tickets.issue(whole.decode(), transaction, at_front=True)
            _change(transaction, "succeed", *attempt)
            return bool(transaction.execute()[-1])

    def fail(self, attempt: Attempt, error: JobError) -> bool:
        return bool(_change(self._redis, "fail", *attempt, error.model_dump_json()))

    def hand_back(self, attempt: Attempt) -> None:
        """Queue again a job that was interrupted through no fault of its own."""
        self._change_and_enqueue("hand_back", *attempt)

    def crash(self, attempt: Attempt, cause: str) -> None:
        """Queue again a job whose process died, or fail it if that keeps happening."""
        message = (
            f"The job was given up after {MAX_CRASHES} attempts; in the last, {cause}. "
            "If memory ran out, send less data, ask for fewer draws or give the workers more memory."
        )
        error = JobError(code=ErrorCode.CRASHED, message=message)
        self._change_and_enqueue("crash", *attempt, error.model_dump_json(), MAX_CRASHES)

    def cancel(self, job_id: str) -> Record | None:
        """End the job, unless it has ended. The status is the flag at which its worker stops."""
        pairs = _change(self._redis, "cancel", job_id)
        return _from_pairs(pairs) if pairs else None

    def delete(self, job_id: str) -> list[str]:
        """Gives the ids of its parts, which go with it."""
        return [part.decode() for part in _change(self._redis, "delete", job_id)]

    def abandoned(self) -> list[Attempt]:
        """The attempts whose worker has stopped renewing its lease."""
        clock: Any = self._redis.time()
        leases: Any = self._redis.zrangebyscore("bayesd:leases", "-inf", clock[0])
        return [Attempt(job_id, int(number)) for job_id, number in (lease.decode().split(":") for lease in leases)]

    def _change_and_enqueue(self, transition: str, job_id: str, *arguments: Any) -> Any:
        """One transaction, so that no queued job lacks a ticket. A ticket too many does no harm."""
        with self._redis.pipeline() as transaction:
            self._tickets.issue(job_id, transaction)
            _change(transaction, transition, job_id, *arguments)
            return transaction.execute()[-1]


def _create(transaction: Pipeline, job: NewJob, **more: str) -> None:
    fields = {
        "format": FORMAT_VERSION,
        "kind": job.kind,
        "metadata": json.dumps(job.metadata),
        "max_seconds": job.max_seconds,
    }
    _change(transaction, "create", job.id, *itertools.chain(*(fields | more).items()))


def _change(redis: Redis | Pipeline, transition: str, job_id: str, *arguments: Any) -> Any:
    # EVAL, not EVALSHA: it needs no second round trip inside a transaction or after Redis restarts.
    return redis.eval(_TRANSITIONS, 0, transition, job_id, *arguments)


def _key(job_id: str) -> str:
    return f"bayesd:job:{job_id}"


def _from_hash(fields: Any) -> Record:
    return Record.model_validate({name.decode(): value.decode() for name, value in fields.items()})


def _from_pairs(pairs: list[bytes]) -> Record:
    return _from_hash(dict(zip(pairs[::2], pairs[1::2], strict=True)))
