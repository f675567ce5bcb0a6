"""A job as clients see it."""

from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from bayesd.core.long_run import RunResult
from bayesd.core.schema import Result
from bayesd.execution.runtime import Phase
from jobs.backend import Backend
from jobs.each import EachResult
from jobs.finished import files_of
from jobs.kinds import KINDS
from jobs.records import CallbackState, JobError, Record, Status
from service.http.bodies import serialise
from service.jobs.any_result import merged

if TYPE_CHECKING:
    KindName = str
    AnyResult = RunResult
else:
    KindName = Literal[tuple(KINDS)]
    AnyResult = merged(
        "JobResult",
        [*(kind.result for kind in KINDS.values()), EachResult],
        "Each kind of job has some of these fields.",
    )


class Progress(Result):
    phase: Phase
    fraction: float = Field(description="An estimate of how much of the whole job is done, from 0 to 1.")


class Links(Result):
    self: str
    request: str
    cancel: str
    draws: str
    events: str


class Publication(Result):
    name: str
    version: int


class JobOverview(Result):
    """A job without its result."""

    id: str
    kind: KindName
    status: Status
    converged: bool | None = Field(description="Null until it has a result. If false, do not rely on that result.")
    progress: Progress
    error: JobError | None = Field(description="Null unless the job has failed.")
    metadata: dict[str, Any]
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    expires_at: datetime | None = Field(description="When it will be deleted. Null until it ends, and for a child job.")
    callback: CallbackState | None = Field(description="Null without a `callback_url`.")
    attempts: int = Field(description="How often a worker has started it.")
    parts: dict[str, str] = Field(description="The id of the child job for each model, fold or label, by its name.")
    part_of: str | None = Field(description="The id of the job that has this one among its `parts`.")
    extends: str | None = Field(description="The id of the job whose chains this one continues.")
    parent: str | None = Field(description="For a refit: the id of the job that it came from.")
    published: Publication | None = Field(description="With `publish`: the version that it became, if it converged.")
    links: Links


class Job(JobOverview):
    """A long computation, and its result once there is one."""

    result: AnyResult | None = Field(description="Null unless the job has succeeded.")


class JobPage(Result):
    jobs: list[JobOverview] = Field(description="Newest first.")
    next_cursor: str | None = Field(description="The `cursor` of the next page; null on the last.")


def job_path(record: Record, backend: Backend) -> str:
    return f"{backend.settings.root_path}/v1/jobs/{record.id}"


def overview(record: Record, backend: Backend) -> JobOverview:
    path = job_path(record, backend)
    return JobOverview(
        id=record.id,
        kind=record.kind,
        status=record.status,
        converged=record.converged,
        progress=Progress(phase=record.phase, fraction=record.fraction),
        error=record.error,
        metadata=record.metadata,
        created_at=record.created_at,
        started_at=record.started_at,
        finished_at=record.finished_at,
        expires_at=None if record.whole else backend.retention.expiry(record.finished_at, record.keep_seconds),
        callback=record.callback if record.callback_url else None,
        attempts=record.attempt,
        parts=record.parts or {},
        part_of=record.whole,
        extends=record.extends,
        parent=record.parent,
        published=Publication(name=record.publish or "", version=record.published_version)
        if record.published_version
        else None,
        links=Links(self=path, **{name: f"{path}/{name}" for name in ("request", "cancel", "draws", "events")}),
    )


def job_json(record: Record, backend: Backend) -> bytes:
    """A Job as JSON. The stored result is inserted unparsed, so an old result needs no schema from its release."""
    with files_of(record.id, backend.records):
        result = backend.store.read_result(record.latest_attempt) if record.status is Status.SUCCEEDED else b"null"
    return b'%s,"result":%s}' % (serialise(overview(record, backend))[:-1], result)
