"""Publishes a job, or an imported zip. That works on the model, so it runs in a compute process."""

import io
from hashlib import sha256
from typing import NamedTuple

from pydantic import BaseModel

from bayesd.analysis.imported_model import check_imported
from bayesd.core.errors import InputError
from bayesd.fitted.archive import UnreadableArchive, read_archive
from bayesd.fitted.fits import Fits
from jobs.backend import Backend
from jobs.published import Conflict, Index, Version
from jobs.records import Idempotency

PUBLISH_PATH = "publish"  # a compute task's path: followed by the fields of a `Publication`


class Publication(NamedTuple):
    """The task's body is the id of the job, or the zip to import."""

    name: str
    source: str  # "job" or "zip"
    key: str  # the digest of the Idempotency-Key, or nothing

    @classmethod
    def of(cls, name: str, source: str, idempotency_key: str | None) -> "Publication":
        return cls(name, source, sha256(idempotency_key.encode()).hexdigest() if idempotency_key else "")

    @property
    def path(self) -> str:
        return " ".join((PUBLISH_PATH, *self))


class Published(BaseModel):
    index: Index
    version: Version


def publish(publication: Publication, body: bytes, owner: str, backend: Backend) -> bytes:
    """Return what was `Published` as JSON."""
    models, name = backend.published_models(owner), publication.name
    idempotency = Idempotency(publication.key, sha256(body).hexdigest()) if publication.key else None
    if not (found := models.repeated(name, idempotency)):
        models.check_quota(name)
        job_id = body.decode() if publication.source == "job" else None
        fits = imported(body) if job_id is None else _converged(job_id, owner, backend)
        found = models.add(name, fits, job_id, idempotency)
    return Published(index=found[0], version=found[1]).model_dump_json().encode()


def _converged(job_id: str, owner: str, backend: Backend) -> Fits:
    finished = backend.finished_jobs(owner)
    fits = finished.fits(job_id)
    if not finished.record(job_id).converged:
        raise Conflict(
            f"The job `{job_id}` did not converge, so its predictions could not be trusted. Follow its warnings, and "
            "run it again."
        )
    return fits


def imported(content: bytes) -> Fits:
    """What is stored is written again from what was read, so the client's own bytes are never kept."""
    try:
        fits = read_archive(io.BytesIO(content))
        for read in fits.fitted.values():
            check_imported(read().model)
    except InputError as error:
        raise InputError(f"This model cannot be imported. {error}") from None
    except Exception as error:  # parts that do not fit together may fail anywhere in the library
        cause = error if isinstance(error, UnreadableArchive) else "its parts do not fit together"
        raise InputError(
            f"The body is not an exported model, or is damaged: {cause}. Send the zip from GET "
            "/v1/models/{name}/export as the body, unchanged."
        ) from None
    return fits
