"""Writes the downloads that evaluate the job's model. Only a compute process runs this."""

import shutil
from contextlib import closing

from bayesd.compiler.model.model import Model
from jobs.finished import FinishedJobs
from jobs.netcdf import Group, StoredDraws
from service.export.formats import select
from service.export.getdist import as_getdist
from service.export.log_likelihood import log_likelihoods
from service.export.observed_data import observed_data
from service.export.request import DrawsFormat, ExportTask
from service.export.source import open_draws


def write_export(task: ExportTask, finished: FinishedJobs) -> bytes:
    """The download goes to the task's file and not into the answer, so that neither process holds it in memory."""
    query, record = task.query, finished.record(task.job_id)
    with task.target.open("r+b") as target:
        task.target.unlink()  # Both processes have it open, and nothing is left behind if they are killed.
        with open_draws(record, finished) as file, closing(StoredDraws(file)) as stored:
            selection, job = select(stored.axes, query.variables), finished.open(record.id)
            if query.format is DrawsFormat.GETDIST:
                model = job.model if job.has_model and job.kind != "reweighted" else Model([], [], [], [])
                parameters = [name for parameter in model.parameters for name in parameter.reported_names]
                draws = stored.series([*selection, *parameters], query.thin)
                target.writelines(as_getdist(draws, selection, model))
            else:
                groups: dict[str, Group] = (
                    {"log_likelihood": log_likelihoods(job, stored, query.thin)} if query.log_likelihood else {}
                )
                groups |= {"observed_data": observed_data(job)} if job.has_model else {}
                with stored.extract(selection, query.thin, **groups) as netcdf:
                    shutil.copyfileobj(netcdf, target)
    return b""
