"""Writes a data frame as a file to upload.

That is an Arrow IPC file where pyarrow or Polars can write one. Parquet would lose the order of numeric categories.
"""

import decimal
import io
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bayesd_client.columns import as_columns, is_frame, is_table
from bayesd_client.connection import Connection
from bayesd_client.encoding import as_csv, plain
from bayesd_client.levels import categories_of
from bayesd_client.stored import Dataset, Json


def as_file(table: Any) -> tuple[bytes, Json]:
    """Return the file, and the options with which the service must read it."""
    if is_frame(table) and _is_polars(table):
        return _written_by_polars(table), {}
    columns = as_columns(table)
    if find_spec("pyarrow"):
        return _written_by_pyarrow(columns), {}
    for name, column in columns.items():
        if (categories := categories_of(column)) and not categories.are_alphabetical_text:
            raise ValueError(
                f"Without pyarrow, an upload would lose the categories of {name!r}. Install pyarrow, or pass the frame "
                "itself as `data`."
            )
    content, text = as_csv(columns)
    return content, {"separator": "comma", "decimal": "point", "header_row": 1, "text": text}


def _is_polars(value: Any) -> bool:
    return type(value).__module__.startswith("polars.")


def _written_by_polars(frame: Any) -> bytes:
    polars, file = import_module("polars"), io.BytesIO()
    # Arrow has no integers of 128 bits.
    wide = {name: polars.Decimal(38, 0) for name, kind in frame.schema.items() if str(kind).endswith("Int128")}
    frame.cast(wide).write_ipc(file, compression="zstd")
    return file.getvalue()


def _written_by_pyarrow(columns: Mapping[str, Any]) -> bytes:
    pa, file = import_module("pyarrow"), io.BytesIO()
    table = pa.table({name: _array(pa, column, f"/{name}") for name, column in columns.items()})
    categorical = {name for name, column in columns.items() if categories_of(column)}
    schema = pa.schema(
        field.with_metadata({"bayesd:categorical": "true"}) if field.name in categorical else field
        for field in table.schema
    )
    options = pa.ipc.IpcWriteOptions(compression="zstd", unify_dictionaries=True)
    with pa.ipc.new_file(file, schema, options=options) as writer:
        writer.write_table(table)
    return file.getvalue()


def _array(pa: Any, column: Any, pointer: str) -> Any:
    """What Arrow cannot hold, or holds in a type that only pandas knows, is converted as it is for JSON."""
    if type(getattr(column, "dtype", None)).__name__ == "CategoricalDtype":
        codes = getattr(column, "array", column).codes
        labels = _array(pa, column.dtype.categories, pointer)
        labels = labels.combine_chunks() if isinstance(labels, pa.ChunkedArray) else labels
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), labels, ordered=column.dtype.ordered)
    if _is_polars(column):
        return column.to_arrow() if categories_of(column) else pa.array(column.to_list(), from_pandas=True)
    with suppress(pa.ArrowException, OverflowError, TypeError):
        array = pa.array(column, from_pandas=True)
        # Arrow would give all the datetimes in a list the time zone of the first.
        are_datetimes = pa.types.is_timestamp(array.type) or pa.types.is_date(array.type)
        is_typed = str(getattr(column, "dtype", "object")) != "object"
        if not isinstance(array.type, pa.ExtensionType) and (is_typed or not are_datetimes):
            return array
    cells = plain(column, pointer)
    with suppress(pa.ArrowException, OverflowError):
        return pa.array(cells)
    if all(cell is None or isinstance(cell, int) for cell in cells):  # ids beyond 64 bits
        return pa.array([None if cell is None else decimal.Decimal(cell) for cell in cells])
    return pa.array([None if cell is None else str(cell) for cell in cells])


def upload(connection: Connection, path: Any, options: Json) -> Dataset:
    rows, key = None, options.pop("idempotency_key", None)
    if is_table(path):
        content, reading = as_file(path)
        rows, options = max(map(len, as_columns(path).values()), default=0), reading | options
    else:
        content = Path(path).read_bytes()
    answer = connection.send(
        "POST", "/v1/datasets", content, options, content_type="application/octet-stream", idempotency_key=key
    )
    dataset = Dataset(connection, answer.json())
    if rows not in (None, dataset.rows):
        dataset.delete()
        raise ValueError(
            f"An upload would keep {dataset.rows:,} of the frame's {rows:,} rows, as it drops those that are "
            "empty or look like headings or totals. Install pyarrow, or pass the frame itself as `data`."
        )
    return dataset
