"""Job records in Redis, which are the only source of a job's state. The state transitions are in records.lua."""

import json
import secrets
from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import StrEnum
from importlib.resources import files
from typing import Any, NamedTuple

from pydantic import BaseModel, Json
from redis import Redis
from redis.client import Pipeline

from bayesd.core.schema import Result
from bayesd.execution.runtime import Phase
from jobs import FORMAT_VERSION
from jobs.durability import AppendOnlyLog
from jobs.queue import Tickets
from jobs.statistics import Statistics, from_counters

LEASE_SECONDS = 10
TURN_SECONDS = 3
# How long a job waits after it has itself given way. Two long jobs then swap rarely, as each swap costs a restart.
LONG_TURN_SECONDS = 30
# By then the worker of a deleted job has stopped writing, even one that is cut off from Redis.
DELETION_GRACE_SECONDS = 30
_LOOSE_FILES = "bayesd:loose-files"
_SWEPT_AT_ONCE = 100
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
    OUT_OF_MEMORY = "out_of_memory"
    STORAGE_FAILED = "storage_failed"
    INTERNAL = "internal"
    PART_FAILED = "part_failed"
    CANCELLED = "cancelled"  # only for a child job, in its parent's result


class CallbackState(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"


class JobError(Result):
    """Why a job failed."""

    code: ErrorCode
    message: str


class Attempt(NamedTuple):
    """One run of a job. It can change nothing once a later attempt has begun or the job has ended."""

    job_id: str
    number: int


class NewJob(NamedTuple):
    id: str
    kind: str
    metadata: dict[str, Any]
    max_seconds: float
    extends: str | None = None
    each: str | None = None
    keep_seconds: float | None = None
    callback_url: str | None = None
    parent: str | None = None
    publish: str | None = None
    converged: int | None = None  # 0 or 1, for a job that is created as finished


class Idempotency(NamedTuple):
    """Digests of a client's key, and of the request that came with it."""

    key: str
    fingerprint: str


class QueueFull(Exception):
    def __init__(self, limit: int) -> None:
        super().__init__(
            f"You have {limit:,} jobs or more in the queue (the limit max_queued_jobs). "
            "Wait until some have started, or cancel some."
        )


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
    parts: Json[dict[str, str]] | None = None  # the ids of its child jobs, by name
    whole: str | None = None  # the id of its parent job
    extends: str | None = None  # the job whose chains this one continues
    parent: str | None = None  # the job that this one refits
    publish: str | None = None  # the name under which it is to be published
    published_version: int | None = None
    fingerprint: str | None = None  # of its request, if that had an idempotency key
    each: str | None = None  # the column with one child job for each label
    converged: bool | None = None  # None until it has succeeded
    keep_seconds: float | None = None
    callback_url: str | None = None
    callback: CallbackState = CallbackState.PENDING
    callback_tries: int = 0
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None

    @property
    def latest_attempt(self) -> Attempt:
        return Attempt(self.id, self.attempt)


class Records:
    """A method that takes an Attempt and returns a bool reports whether that attempt still holds the job.

    A job's acceptance, outcome and deletion are on disk when their methods return. Other changes can be redone.
    """

    def __init__(self, redis: Redis, tickets: Tickets, redis_log: AppendOnlyLog, max_queued: int) -> None:
        self._redis_log = redis_log
        self._max_queued = max_queued
        self._redis = redis
        self._tickets = tickets

    def admit(self, owner: str, idempotency: Idempotency | None) -> Record | None:
        """Return the job that already has this key, if any, and otherwise raise if the queue is full.

        This is only an early check: `create` repeats it atomically.
        """
        reply = _change(self._redis, "obstacle", "", owner, idempotency.key if idempotency else "", self._max_queued)
        return self._accepted(reply) if reply else None

    def create(
        self, job: NewJob, owner: str, children: Mapping[str, NewJob], idempotency: Idempotency | None = None
    ) -> Record:
        """Create a job and its children in one transaction. Return its record, or that of the job that has the key.

        A parent job gets no ticket yet. Each child issues one for it on succeeding.
        """
        fields = _fields(job, owner)
        if children:
            fields["parts"] = json.dumps({name: child.id for name, child in children.items()})
        if idempotency:
            fields |= {"idempotency_key": idempotency.key, "fingerprint": idempotency.fingerprint}
        child_fields = [_fields(child, owner) | {"whole": job.id} for child in children.values()]
        with self._redis.pipeline() as transaction:
            for _ in range(len(children) or int(job.converged is None)):
                self._tickets.issue(transaction)
            _change(transaction, "create", job.id, json.dumps(fields), json.dumps(child_fields), self._max_queued)
            return self._accepted(transaction.execute()[-1])

    def _accepted(self, reply: Any) -> Record:
        if reply == b"full":
            raise QueueFull(self._max_queued)
        self._redis.ping()  # On a full disk Redis confirms a change that it could not write, but then refuses a ping.
        self._redis_log.sync()
        return _from_pairs(reply)

    def get(self, job_id: str) -> Record | None:
        fields = self._redis.hgetall(_key(job_id))
        return _from_hash(fields) if fields else None

    def newest(self, owner: str, status: Status | None, *, before: int | None, count: int) -> list[Record]:
        """An owner's latest jobs with a `sequence` below `before`."""
        index = f"bayesd:index:{status or 'all'}:{owner}"
        ids: Any = self._redis.zrevrangebyscore(index, "+inf" if before is None else f"({before}", "-inf", 0, count)
        return self.get_many(job_id.decode() for job_id in ids)

    def get_many(self, job_ids: Iterable[str]) -> list[Record]:
        """The records of those jobs that exist."""
        with self._redis.pipeline(transaction=False) as pipeline:
            for job_id in job_ids:
                pipeline.hgetall(_key(job_id))
            return [_from_hash(fields) for fields in pipeline.execute() if fields]

    def statistics(self) -> Statistics:
        with self._redis.pipeline(transaction=False) as pipeline:  # a full Redis refuses even a reading transaction
            pipeline.scard("bayesd:all:queued")
            pipeline.scard("bayesd:all:running")
            pipeline.hgetall("bayesd:counters")
            return from_counters(*pipeline.execute())

    def claim(self) -> Record | None:
        """Begin an attempt at the job whose turn it is. None if no job is waiting."""
        pairs = _change(self._redis, "claim", "", LEASE_SECONDS, secrets.token_hex(8))
        return _from_pairs(pairs) if pairs else None

    def renew(self, attempt: Attempt) -> bool:
        return bool(_change(self._redis, "renew", *attempt, LEASE_SECONDS))

    def must_give_way(self, attempt: Attempt) -> bool:
        """Whether to checkpoint and requeue, because another owner is waiting and has no worker.

        It is true only once.
        """
        return bool(_change(self._redis, "must_give_way", *attempt, TURN_SECONDS, LONG_TURN_SECONDS))

    def report(self, attempt: Attempt, phase: Phase, fraction: float) -> bool:
        return bool(_change(self._redis, "report", *attempt, phase.value, float(fraction)))

    def begin_publishing(self, attempt: Attempt) -> bool:
        """From now on the job cannot be cancelled, so a cancelled job has never published."""
        return bool(_change(self._redis, "begin_publishing", *attempt))

    def succeed(self, attempt: Attempt, converged: bool = True, published_version: int | None = None) -> bool:
        return bool(self._end("succeed", *attempt, int(converged), published_version or ""))

    def _end(self, transition: str, job_id: str, *arguments: Any) -> Any:
        """Run a transition that ends a job. The end of a child job may make its parent ready, which needs a ticket."""
        parent_id: Any = self._redis.hget(_key(job_id), "whole")
        if not parent_id or not (transition == "succeed" or self._redis.hexists(_key(parent_id.decode()), "each")):
            reply = _change(self._redis, transition, job_id, *arguments)
        else:
            with self._redis.pipeline() as transaction:
                self._tickets.issue(transaction)
                _change(transaction, transition, job_id, *arguments)
                reply = transaction.execute()[-1]
        self._redis_log.sync()
        return reply

    def fail(self, attempt: Attempt, error: JobError) -> bool:
        return bool(self._end("fail", *attempt, error.model_dump_json()))

    def hand_back(self, attempt: Attempt) -> None:
        """Requeue a job that was interrupted through no fault of its own."""
        self._change_and_enqueue("hand_back", *attempt)

    def crash(self, attempt: Attempt, cause: str) -> None:
        """Requeue a job whose process died, or fail it if that keeps happening."""
        message = (
            f"The job was given up after {MAX_CRASHES} attempts; in the last, {cause}. "
            "If memory ran out, send less data, ask for fewer draws or give the workers more memory."
        )
        error = JobError(code=ErrorCode.CRASHED, message=message)
        self._change_and_enqueue("crash", *attempt, error.model_dump_json(), MAX_CRASHES)

    def cancel(self, job_id: str) -> Record | None:
        """Cancel the job, unless it has ended. Its worker stops when it sees the new status."""
        pairs = self._end("cancel", job_id)
        return _from_pairs(pairs) if pairs else None

    def set_metadata(self, job_id: str, metadata: dict[str, Any]) -> Record | None:
        pairs = _change(self._redis, "set_metadata", job_id, json.dumps(metadata))
        return self._accepted(pairs) if pairs else None

    def delete(self, job_id: str) -> list[str]:
        """Delete a job and its child jobs, and return the children's ids."""
        return [child_id.decode() for child_id in self._end("delete", job_id, DELETION_GRACE_SECONDS)]

    def expect_files(self, job_id: str, seconds: float) -> None:
        """Call before writing a new job's files. If it has no record after `seconds`, the sweep removes them."""
        _change(self._redis, "expect_files", job_id, seconds)

    def with_loose_files(self) -> list[str]:
        """Some ids of jobs that were deleted or never recorded, and whose files may remain."""
        return self._older(_LOOSE_FILES, 0)

    def unknown(self, job_ids: list[str]) -> list[str]:
        """The ids that have no record, and whose files are neither expected nor due to be removed."""
        batches = (job_ids[at : at + 1000] for at in range(0, len(job_ids), 1000))
        return [job_id.decode() for batch in batches for job_id in _change(self._redis, "unknown", *batch)]

    def forget_files(self, job_id: str) -> None:
        self._redis.zrem(_LOOSE_FILES, job_id)

    def expired(self, retention_seconds: float | None) -> list[str]:
        """The ids of the oldest few expired jobs. Child jobs are not listed, as they are deleted with their parent."""
        ended = self._older("bayesd:ended-at", retention_seconds) if retention_seconds else []
        return ended + self._older("bayesd:expires-at", 0)

    def take_callbacks(self, at_once: int, in_flight: Mapping[str, int], lease_seconds: float) -> list[Record]:
        """Lease some callbacks that are due, and return their jobs' records as they were when the jobs ended.

        A callback that is not settled within the lease is due again. Each owner gets an equal share of `at_once`, minus
        what that owner has `in_flight`, regardless of how many the other owners still hold.
        """
        due = _change(self._redis, "take_callbacks", "", at_once, json.dumps(in_flight), lease_seconds)
        return [_from_pairs(pairs) for pairs in due]

    def settle_callback(self, record: Record, state: CallbackState, pause_seconds: float) -> None:
        tries = record.callback_tries + 1
        _change(self._redis, "settle_callback", record.id, record.owner, state.value, tries, pause_seconds)

    def _older(self, key: str, seconds: float) -> list[str]:
        clock: Any = self._redis.time()
        ids: Any = self._redis.zrangebyscore(key, "-inf", clock[0] + clock[1] / 1e6 - seconds, 0, _SWEPT_AT_ONCE)
        return [job_id.decode() for job_id in ids]

    def abandoned(self) -> list[Attempt]:
        """The attempts whose worker has stopped renewing its lease."""
        clock: Any = self._redis.time()
        leases: Any = self._redis.zrangebyscore("bayesd:leases", "-inf", clock[0])
        return [Attempt(job_id, int(number)) for job_id, number in (lease.decode().split(":") for lease in leases)]

    def _change_and_enqueue(self, transition: str, job_id: str, *arguments: Any) -> Any:
        """Run a transition and issue a ticket atomically, so that no queued job lacks one.

        An extra ticket is harmless.
        """
        with self._redis.pipeline() as transaction:
            self._tickets.issue(transaction)
            _change(transaction, transition, job_id, *arguments)
            return transaction.execute()[-1]


def _fields(job: NewJob, owner: str) -> dict[str, str]:
    fields = job._asdict() | {"format": FORMAT_VERSION, "owner": owner, "metadata": json.dumps(job.metadata)}
    return {name: str(value) for name, value in fields.items() if value is not None}


def _change(redis: Redis | Pipeline, transition: str, job_id: str, *arguments: Any) -> Any:
    # EVAL, not EVALSHA: it needs no second round trip inside a transaction or after Redis restarts.
    return redis.eval(_TRANSITIONS, 0, transition, job_id, *arguments)


def _key(job_id: str) -> str:
    return f"bayesd:job:{job_id}"


def _from_hash(fields: Any) -> Record:
    return Record.model_validate({name.decode(): value.decode() for name, value in fields.items()})


def _from_pairs(pairs: list[bytes]) -> Record:
    return _from_hash(dict(zip(pairs[::2], pairs[1::2], strict=True)))
