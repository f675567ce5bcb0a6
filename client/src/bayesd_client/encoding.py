"""Turns arrays and data frames into JSON. They are known by their methods, so neither library is imported."""

import datetime
import decimal
import json
import math
from collections.abc import Mapping
from typing import Any

from bayesd_client.stored import Stored


def encode(body: Any) -> bytes:
    return json.dumps(_plain(body, ""), separators=(",", ":")).encode()


def _plain(value: Any, pointer: str) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        if math.isinf(value):
            raise ValueError(f"{pointer} holds an infinity, which JSON cannot carry. Use a finite number, or NaN.")
        return None if math.isnan(value) else value
    if isinstance(value, list | tuple | range):
        return [_plain(each, pointer) for each in value]
    if isinstance(value, Mapping):
        return {str(name): _plain(each, f"{pointer}/{name}") for name, each in value.items()}
    return _plain(_unwrapped(value, pointer), pointer)


def _unwrapped(value: Any, pointer: str) -> Any:
    if isinstance(value, Stored):
        return value.id
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)  # it may be a long id
    dtype = getattr(type(value), "dtype", None) and value.dtype  # a frame may have a column named dtype
    if names := getattr(dtype, "names", None):
        return {name: value[name] for name in names}
    if hasattr(type(value), "columns"):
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
    names = list(frame.columns)
    if len({str(name) for name in names}) < len(names):
        raise ValueError(f"{pointer} has two columns with the same name. Rename one.")
    if pointer.endswith("/data"):
        return {name: frame[name] for name in names}
    return list(zip(*(_plain(frame[name], pointer) for name in names), strict=True))
