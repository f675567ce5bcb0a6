"""Stores a large request with its numeric columns as arrays.

As parsed JSON they would take several times the memory.
"""

from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
from pydantic_core import from_json, to_json

from bayesd.compiler.language.data import Table
from bayesd.core.errors import InputError
from bayesd.core.problem import Problem
from bayesd.datasets.rows import by_column
from jobs import FORMAT_VERSION, READABLE_FORMATS

MIN_BYTES_TO_PACK = 2**20


def pack(problem: Problem, file: BinaryIO) -> None:
    request, data = problem.model_dump(mode="json", exclude_unset=True, exclude={"data"}), _by_column(problem.data)
    arrays: dict[str, np.ndarray] = {}
    if isinstance(data, dict):
        table = Table(data)
        for name in data:
            with suppress(InputError):  # the request has been checked, so the model does not use this column
                column = table.with_nulls(name)
                is_plain = column.dtype != object and not (table.is_boolean(name) or table.has_long_integers(name))
                if is_plain and column.ndim:
                    arrays[name] = column
        data = {name: None if name in arrays else column for name, column in data.items()}
    head = {"format": FORMAT_VERSION, "request": request | {"data": data}, "arrays": list(arrays)}
    np.savez(file, *arrays.values(), head=np.frombuffer(to_json(head, fallback=np.ndarray.tolist), np.uint8))


def unpack(file: BinaryIO) -> dict[str, Any]:
    """The request's fields, not yet validated."""
    with np.load(file, allow_pickle=False) as stored:
        head = from_json(stored["head"].tobytes())
        if head["format"] not in READABLE_FORMATS:
            raise ValueError(f"the request is not in a storage format up to {FORMAT_VERSION}")
        request: dict[str, Any] = head["request"]
        for at, name in enumerate(head["arrays"]):
            request["data"][name] = stored[f"arr_{at}"]
    return request


def _by_column(data: dict[str, Any] | list[dict[str, Any]]) -> dict[str, Any] | list[dict[str, Any]]:
    """Convert rows to columns, unless most cells are absent, in which case the columns would be larger."""
    if isinstance(data, dict) or len(Table(data).names) * len(data) > 2 * sum(map(len, data)):
        return data
    return by_column(data)
