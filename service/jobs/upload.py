"""Reads an uploaded file and stores it as a dataset. This runs in a compute process."""

import gc
import io
from contextlib import suppress

from bayesd.core.errors import InputError
from bayesd.datasets.read import read_table
from bayesd.datasets.schema import ReadingOptions
from jobs.datasets import Datasets
from service.http.bodies import serialise
from service.jobs.file_task import FileOptions, read_file_task

UPLOAD_PATH = "/v1/datasets"


class UploadOptions(FileOptions, ReadingOptions):
    pass


def upload(task: bytes, datasets: Datasets) -> bytes:
    options, idempotency, content = read_file_task(task, UploadOptions)
    if idempotency and (earlier := datasets.find(idempotency)):
        return serialise(earlier)
    gc.disable()  # or it would scan the growing list of rows again and again
    try:
        return serialise(datasets.add(read_table(content, options), options.keep_seconds, idempotency))
    finally:
        gc.enable()


def warm_up_uploads() -> None:
    """Load pyarrow before the compute processes are forked. The API process, which imports this module, never does."""
    from bayesd.datasets.arrow import to_arrow, write_arrow

    write_arrow(to_arrow({"x": [1]}), file := io.BytesIO())
    with suppress(InputError):  # low limits may refuse it
        read_table(file.getvalue(), ReadingOptions())
