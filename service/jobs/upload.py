"""Reads an uploaded file and stores it as a dataset. This runs in a compute process."""

import gc
import io
from contextlib import suppress
from hashlib import sha256

from pydantic import BaseModel, Field

from bayesd.core.errors import InputError
from bayesd.datasets.read import read_table
from bayesd.datasets.schema import ReadingOptions
from jobs.datasets import Datasets
from jobs.records import Idempotency
from service.http.bodies import serialise
from service.http.query_parameters import QueryParameters

UPLOAD_PATH = "/v1/datasets"


class UploadOptions(QueryParameters, ReadingOptions):
    keep_seconds: float | None = Field(None, gt=0, allow_inf_nan=False, description="In place of the retention period.")


class _UploadHead(BaseModel):
    options: UploadOptions
    idempotency_key: str | None


def upload_task(options: UploadOptions, idempotency_key: str | None, content: bytes) -> bytes:
    """The task for a compute process: one line of JSON, and then the file."""
    head = _UploadHead(options=options, idempotency_key=idempotency_key)
    return b"\n".join((head.model_dump_json().encode(), content))


def upload(task: bytes, datasets: Datasets) -> bytes:
    line, _, content = task.partition(b"\n")
    head = _UploadHead.model_validate_json(line)
    idempotency = _idempotency(head.idempotency_key, head.options, content) if head.idempotency_key else None
    if idempotency and (earlier := datasets.find(idempotency)):
        return serialise(earlier)
    gc.disable()  # or it would scan the growing list of rows again and again
    try:
        return serialise(datasets.add(read_table(content, head.options), head.options.keep_seconds, idempotency))
    finally:
        gc.enable()


def warm_up_uploads() -> None:
    """Load pyarrow before the compute processes are forked. The API process, which imports this module, never does."""
    from bayesd.datasets.arrow import to_arrow, write_arrow

    write_arrow(to_arrow({"x": [1]}), file := io.BytesIO())
    with suppress(InputError):  # low limits may refuse it
        read_table(file.getvalue(), ReadingOptions())


def _idempotency(key: str, options: UploadOptions, content: bytes) -> Idempotency:
    # Defaults are left out, so that a release that adds an option does not change the fingerprint.
    fingerprint = sha256(options.model_dump_json(exclude_defaults=True).encode())
    fingerprint.update(content)
    return Idempotency(sha256(key.encode()).hexdigest(), fingerprint.hexdigest())
