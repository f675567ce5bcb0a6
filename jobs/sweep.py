"""Housekeeping that any number of supervisors may do at once."""

import logging

from jobs.backend import Backend

log = logging.getLogger(__name__)


def sweep(backend: Backend) -> None:
    """Delete some jobs that are past their retention, and some files that belong to no job."""
    records, retention = backend.records, backend.settings.retention_seconds
    try:
        for job_id in records.ended_before(retention) if retention else ():
            backend.delete(job_id)
        for job_id in records.with_loose_files():
            if records.get(job_id) is None:
                backend.store.delete_job(job_id)
            records.forget_files(job_id)
    except OSError as error:  # What is left stays listed for the next round.
        log.warning("Files could not be removed: %s", error)
