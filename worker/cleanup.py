"""Removes the files that an ended job no longer needs, even if it ended while no worker held it."""

import logging
from typing import Any

from jobs.backend import Backend
from jobs.records import Attempt, Status

_STARTED_JOBS = "bayesd:to-tidy"
log = logging.getLogger(__name__)


def expect_leftovers(backend: Backend, job_id: str) -> None:
    backend.redis.sadd(_STARTED_JOBS, job_id)


def tidy_all(backend: Backend) -> None:
    job_ids: Any = backend.redis.smembers(_STARTED_JOBS)
    for job_id in job_ids:
        tidy(backend, job_id.decode())


def tidy(backend: Backend, job_id: str) -> None:
    """Remove a job's unused files, unless it is queued or running. After a failure, `tidy_all` tries again."""
    record = backend.records.get(job_id)
    try:
        if record is None:
            backend.store.delete_job(job_id)
        elif record.status.ended:
            backend.store.delete_checkpoints(job_id)
            last_unused = record.attempt - (record.status is Status.SUCCEEDED)
            for number in range(1, last_unused + 1):
                backend.store.delete_attempt(Attempt(job_id, number))
            if record.kind == "prediction":
                backend.store.delete_working_files(job_id)
                for child in backend.records.get_many((record.parts or {}).values()):
                    backend.store.delete_table(child.latest_attempt)
        else:
            return
    except OSError as error:
        log.warning("Unused files could not be removed yet: %s", error, extra={"job_id": job_id})
        expect_leftovers(backend, job_id)
    else:
        backend.redis.srem(_STARTED_JOBS, job_id)
