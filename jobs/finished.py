"""Opens an owner's finished jobs, for every request that takes a `job`."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from zipfile import ZipFile

import numpy as np
from pydantic_core import from_json

from bayesd.analysis.finished import FinishedJob
from bayesd.core.draws import Draws
from bayesd.core.errors import InputError
from bayesd.core.problem import Problem
from bayesd.fitted.fits import Fit, Fits
from bayesd.fitted.model import FittedModel
from bayesd.fitted.storage import load
from jobs.damage import Damaged, decoding
from jobs.migrations import migrated
from jobs.netcdf import StoredDraws
from jobs.records import Record, Records, Status
from jobs.requests import request_fields
from jobs.store import Store

_KINDS_WITH_DRAWS = ("mcmc", "evidence", "imported", "reweighted")


class NoSuchJob(Exception):
    """Or it is another owner's, which a client must not be able to tell."""

    def __init__(self, job_id: str) -> None:
        super().__init__(f"There is no job `{job_id}`: it may have been deleted. GET /v1/jobs lists the jobs.")


class NotSucceeded(Exception):
    def __init__(self, record: Record) -> None:
        fix = "Submit it again." if record.status.ended else "Wait for it with `?wait=` on the job."
        super().__init__(f"The job `{record.id}` has no result, as its status is `{record.status}`. {fix}")


@dataclass
class FinishedJobs:
    records: Records
    store: Store
    owner: str

    def open(self, job_id: str, *, or_scores: bool = False) -> FinishedJob:
        """An `OpenJob`. The model is built, and the draws are read, only when asked for."""
        record = self._succeeded(job_id)
        if record.each is not None and record.kind in _KINDS_WITH_DRAWS:
            message = "A job with `each` has no draws of its own. Ask the job of one label, which `parts` names."
            raise InputError(message, pointer="/job")
        if record.kind not in _KINDS_WITH_DRAWS and not (
            or_scores and record.kind == "cross_validation" and record.parts
        ):
            message = f"A `{record.kind}` job has no draws. Give an `mcmc` or `evidence` job."
            raise InputError(message, pointer="/job")
        with files_of(job_id, self.records):
            result = from_json(self.store.read_result(record.latest_attempt))
        readers = (
            partial(self._request, record),
            partial(self._draws, record, result),
            partial(self._fitted_model, record),
        )
        return FinishedJob(job_id, record.kind, result, *readers, record.metadata, self.open)

    def _request(self, record: Record) -> tuple[Problem | None, float]:
        with files_of(record.id, self.records):
            request = request_fields(self.store, record)
            level = request.get("level", 0.95)
            if request.get("job") is not None:
                request = from_json(self.store.read_inputs(record.id))["problem"]
        if request is None or record.kind == "imported":
            return None, level
        problem = Problem.model_validate({name: request[name] for name in Problem.model_fields if name in request})
        return migrated(problem, record.format), level

    def _fitted_model(self, record: Record) -> FittedModel | None:
        def read_variables(names: Iterable[str]) -> dict[str, np.ndarray]:
            with self._stored_draws(record) as stored, decoding("job"):
                return {name: series.whole() for name, series in stored.series(names, 1).items()}

        try:
            with self.store.open_model(record.latest_attempt) as file, decoding("job"):
                return load(ZipFile(file), read_variables=read_variables)
        except (FileNotFoundError, Damaged):  # it can be made again from the request and the draws
            return None

    def copy_draws(self, job_id: str, *, to: str) -> None:
        attempt = self._succeeded(job_id).latest_attempt
        with files_of(job_id, self.records):
            self.store.copy_chains(attempt, to)
            with self.store.open_chains(to) as file:
                StoredDraws(file).close()  # so that damage is told now, and not by a worker

    def fits(self, job_id: str) -> Fits:
        record = self._succeeded(job_id)
        if record.each is not None and record.kind in _KINDS_WITH_DRAWS:
            return self.fits_of_parts(record)
        return self.open(job_id).fits

    def fits_of_parts(self, record: Record) -> Fits:
        def fit(job_id: str) -> Fit:
            return self.open(job_id).fits.first()

        ids = record.parts or {}
        done = {child.id for child in self.records.get_many(ids.values()) if child.status is Status.SUCCEEDED}
        if not done:
            raise InputError("No part of this job has a result. See the errors in its `parts`.", pointer="/job")
        return Fits(record.each, {label: partial(fit, it) if it in done else None for label, it in ids.items()})

    def record(self, job_id: str) -> Record:
        record = self.records.get(job_id)
        if record is None or record.owner != self.owner:
            raise NoSuchJob(job_id)
        return record

    def _succeeded(self, job_id: str) -> Record:
        record = self.record(job_id)
        if record.status is not Status.SUCCEEDED:
            raise NotSucceeded(record)
        return record

    def _draws(self, record: Record, result: dict[str, Any]) -> Draws:
        if not result["parameters"]:
            raise InputError("The model has no unknowns, so the job has no draws. Its result has the evidence.")
        with self._stored_draws(record) as stored:
            return stored.read()

    @contextmanager
    def _stored_draws(self, record: Record) -> Iterator[StoredDraws]:
        with (
            files_of(record.id, self.records),
            self.store.open_draws(record.latest_attempt) as file,
            closing(StoredDraws(file)) as stored,
        ):
            yield stored


@contextmanager
def files_of(job_id: str, records: Records) -> Iterator[None]:
    """A job may be deleted between the reading of its record and that of its files."""
    try:
        yield
    except FileNotFoundError:
        raise (Damaged("job") if records.get(job_id) else NoSuchJob(job_id)) from None
