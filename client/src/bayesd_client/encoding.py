"""Converts arrays and data frames to JSON.

They are recognised by their methods, so neither NumPy nor pandas is imported.
"""

import csv
import datetime
import decimal
import io
import json
import math
import uuid
from collections.abc import Mapping
from typing import Any

from bayesd_client.columns import as_columns, is_frame
from bayesd_client.stored import Stored


def as_csv(columns: Mapping[str, Any]) -> tuple[bytes, list[str]]:
    """Return a table as a CSV file, and the names of the columns that hold text."""
    cells, file = plain(columns, ""), io.StringIO()
    csv.writer(file).writerows([cells, *zip(*cells.values(), strict=True)])
    return file.getvalue().encode(), [name for name, values in cells.items() if any(isinstance(x, str) for x in values)]


def encode(body: Any) -> bytes:
    return json.dumps(plain(body, ""), separators=(",", ":")).encode()


def plain(value: Any, pointer: str) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        if math.isinf(value):
            raise ValueError(f"{pointer} holds an infinity, which JSON cannot carry. Use a finite number, or NaN.")
        return None if math.isnan(value) else value
    if isinstance(value, list | tuple | range):
        return [plain(item, pointer) for item in value]
    if isinstance(value, Mapping):
        return {str(name): plain(item, f"{pointer}/{name}") for name, item in value.items()}
    return plain(_unwrapped(value, pointer), pointer)


def _unwrapped(value: Any, pointer: str) -> Any:
    if isinstance(value, Stored):
        return value.id
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime.date):
        return value.isoformat().removesuffix("T00:00:00")  # the label that the same day has in an uploaded file
    if isinstance(value, uuid.UUID) or type(value).__name__ in ("Interval", "Period"):  # labels that pandas makes
        return str(value)
    if isinstance(value, decimal.Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)  # it may be a long id
    dtype = getattr(type(value), "dtype", None) and value.dtype  # a frame may have a column named dtype
    if getattr(dtype, "names", None):
        return as_columns(value)
    if is_frame(value):
        return _from_frame(value, pointer)
    if hasattr(value, "to_list"):
        return value.to_list()
    if hasattr(value, "tolist"):
        # For these two, tolist() gives bare counts of nanoseconds, and NumPy's own scalars again.
        plainer = {"M": "datetime64[us]", "f": "float64"}.get(getattr(dtype, "kind", ""))
        return (value.astype(plainer) if plainer else value).tolist()
    raise TypeError(f"{pointer} holds a {type(value).__name__}. Send numbers, text, lists, arrays or data frames.")


def _from_frame(frame: Any, pointer: str) -> Any:
    """As `data`, a frame is its columns by name. Under any other name it is a matrix."""
    if pointer.endswith("/data"):
        return as_columns(frame)
    return list(zip(*(plain(column, pointer) for column in as_columns(frame).values()), strict=True))
