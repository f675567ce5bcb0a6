"""Reads an uploaded file and stores it as a dataset. That is a calculator's work."""

import gc

from pydantic import Field

from bayesd.datasets.read import read_table
from bayesd.datasets.schema import ReadingOptions
from jobs.datasets import Datasets
from service.http.bodies import serialise
from service.http.query_parameters import QueryParameters

UPLOAD_PATH = "/v1/datasets"


class UploadOptions(QueryParameters, ReadingOptions):
    keep_seconds: float | None = Field(None, gt=0, allow_inf_nan=False, description="In place of the retention period.")


def upload_task(options: UploadOptions, content: bytes) -> bytes:
    """A line of options, then the file."""
    return b"\n".join((options.model_dump_json().encode(), content))


def upload(task: bytes, datasets: Datasets) -> bytes:
    options, _, content = task.partition(b"\n")
    gc.disable()  # or it would search the growing list of rows again and again
    try:
        given = UploadOptions.model_validate_json(options)
        return serialise(datasets.add(read_table(content, given), given.keep_seconds))
    finally:
        gc.enable()
