"""Reads an uploaded file and stores it as a dataset. That is a calculator's work."""

import gc

from bayesd.datasets.read import read_table
from bayesd.datasets.schema import ReadingOptions
from jobs.datasets import Datasets
from service.http.bodies import serialise

UPLOAD_PATH = "/v1/datasets"


def upload_task(options: ReadingOptions, content: bytes) -> bytes:
    """A line of options, then the file."""
    return b"\n".join((options.model_dump_json().encode(), content))


def upload(task: bytes, datasets: Datasets) -> bytes:
    options, _, content = task.partition(b"\n")
    gc.disable()  # or it would search the growing list of rows again and again
    try:
        return serialise(datasets.add(read_table(content, ReadingOptions.model_validate_json(options))))
    finally:
        gc.enable()
