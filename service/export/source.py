"""Opens the file of a job's draws, or explains why the job has none."""

from typing import BinaryIO

from fastapi import HTTPException

from jobs.finished import FinishedJobs, files_of
from jobs.records import Record, Status


def open_draws(record: Record, finished: FinishedJobs) -> BinaryIO:
    if record.status is not Status.SUCCEEDED:
        fix = "Submit it again." if record.status.ended else "Wait for it with `?wait=` on the job."
        raise HTTPException(409, f"The job has no draws, as its status is `{record.status}`. {fix}")
    with files_of(record.id, finished.records):
        try:
            return finished.store.open_draws(record.latest_attempt)
        except FileNotFoundError:
            if record.kind == "mcmc" and not record.parts:
                raise
    fix = (
        "Download them from its child jobs, which `parts` lists."
        if record.parts and record.kind in ("mcmc", "comparison")
        else "Run an `mcmc` job to get draws."
    )
    raise HTTPException(409, f"This `{record.kind}` job has no draws. {fix}")
