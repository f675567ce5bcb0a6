"""Copies a stored table's columns into a request's `data`, so that later code need not know about datasets."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel

from bayesd.core.errors import InputError, pointer_to
from bayesd.datasets.rows import by_column

AnyRequest = TypeVar("AnyRequest", bound=BaseModel)
# Takes the id of one of the caller's datasets.
OpenDataset = Callable[[str], dict[str, np.ndarray]]


def no_datasets(dataset_id: str) -> dict[str, np.ndarray]:
    """The `OpenDataset` of a caller who has no store."""
    raise InputError("No datasets are kept here. Send the values in `data`.", pointer="/dataset")


def with_datasets(request: AnyRequest, open_dataset: OpenDataset, pointer: str = "") -> AnyRequest:
    changes: dict[str, Any] = {}
    if entries := getattr(request, "models", None):
        changes["models"] = {
            name: with_datasets(entry, open_dataset, pointer_to("models", name)) for name, entry in entries.items()
        }
    if (dataset_id := getattr(request, "dataset", None)) is not None:
        columns, data = open_dataset(dataset_id), getattr(request, "data", None) or {}
        if isinstance(data, list):
            data = by_column(data)
        for name in data.keys() & columns.keys():
            message = f"`{name}` is both in `data` and a column of the dataset. Rename or remove the one in `data`."
            raise InputError(message, pointer=pointer + pointer_to("data", name))
        changes |= {"data": columns | data, "dataset": None}
    return request.model_copy(update=changes) if changes else request
