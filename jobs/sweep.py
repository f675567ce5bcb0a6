"""Housekeeping that any number of processes may do at once."""

import logging
from contextlib import suppress
from datetime import UTC, datetime

from jobs.backend import Backend
from jobs.damage import Damaged
from jobs.datasets import Dataset, NoSuchDataset
from jobs.occasional import Occasional

log = logging.getLogger(__name__)


def sweep(backend: Backend) -> None:
    """Delete some jobs that are past their retention, and some files that belong to no job."""
    records = backend.records
    try:
        for record in records.get_many(records.expired(backend.retention.seconds)):
            backend.delete(record, "as it has expired")
        for job_id in records.with_loose_files():
            if records.get(job_id) is None:
                backend.store.delete_job(job_id)
            records.forget_files(job_id)
    except OSError as error:  # What remains is still listed for the next round.
        log.warning("Files could not be removed: %s", error)
    backend.retention.announce()  # last, as a full Redis refuses it


class DatasetSweep:
    """Deletes expired datasets. They have no index in Redis, so the store is listed, and each dataset is read once."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._known: dict[tuple[str, str], tuple[datetime, float | None]] = {}
        self.run = Occasional(self._delete_expired, None)

    def _delete_expired(self) -> None:
        backend, known = self._backend, {}
        for owner in backend.store.dataset_owners():
            datasets = backend.datasets(owner)
            for dataset_id in backend.store.dataset_ids(owner):
                with suppress(NoSuchDataset, Damaged):
                    terms = self._known.get((owner, dataset_id)) or _terms(datasets.read(dataset_id))
                    known[owner, dataset_id] = terms
                    if (expiry := backend.retention.expiry(*terms)) and expiry <= datetime.now(UTC):
                        datasets.delete(dataset_id, "as it has expired")
        self._known = known


def sweep_models(backend: Backend) -> None:
    for owner in backend.store.model_owners():
        models = backend.published_models(owner)
        for name in models.names():
            with suppress(Damaged):
                models.remove_unlisted_files(name)


def _terms(dataset: Dataset) -> tuple[datetime, float | None]:
    return dataset.created_at, dataset.keep_seconds
