"""A table as it is stored: an Arrow IPC file, whose record batches can be read one at a time.

A stored column holds integers, 64-bit floats, booleans, text, dates or timestamps, or lists of one length, which are
the rows of a matrix. A missing value is a null, never NaN.
"""

import json
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesd.compiler.language.data import LONG_INTEGER, Table, with_integers
from bayesd.core.errors import InputError, pointer_to
from bayesd.datasets.categories import Categories, DatasetColumns
from bayesd.datasets.timestamps import iso_text

BATCH_ROWS = 65_536
# Keys of a field's metadata.
CATEGORICAL = b"bayesd:categorical"  # its dictionary lists the categories, in their order
EXACT_NUMBERS = b"bayesd:exact_numbers"  # its text is numbers that neither a 64-bit integer nor a float can hold
# A key of the schema's metadata: a JSON object that gives the reason for each column that was left out.
UNREADABLE = b"bayesd:unreadable"


def to_arrow(columns: Mapping[str, list[Any] | np.ndarray]) -> pa.Table:
    """Convert a request's columns, or an opened dataset's. Whole numbers become integers, so that ids stay ids."""
    table, fields, arrays = Table(columns), list[pa.Field](), list[pa.Array]()
    for name in columns:
        values, pointer = table.with_nulls(name), pointer_to("data", name)
        if not values.ndim or (arrays and len(values) != len(arrays[0])):
            found = f"has {len(values):,} values" if values.ndim else "is a single value"
            wanted = f"{len(arrays[0]):,} values, as `{fields[0].name}` has" if arrays else "a value for each row"
            raise InputError(f"`{name}` {found}, but a column of this table needs {wanted}.", pointer=pointer)
        metadata = None
        try:
            if table.has_long_integers(name):
                array = _long_integers(with_integers(np.array(columns[name], dtype=object)).ravel())
                metadata = None if pa.types.is_integer(array.type) else {EXACT_NUMBERS: b"true"}
            elif values.dtype == object:
                array = compact_text(pa.array(values.ravel(), pa.large_string()))
            else:
                array = _numbers(values.ravel(), is_boolean=table.is_boolean(name))
        except (ValueError, TypeError) as error:
            raise InputError(f"`{name}` cannot be stored as a column: {str(error)[:200]}.", pointer=pointer) from None
        arrays.append(pa.FixedSizeListArray.from_arrays(array, values.shape[1]) if values.ndim > 1 else array)
        fields.append(pa.field(name, arrays[-1].type, metadata=metadata))
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _long_integers(numbers: np.ndarray) -> pa.Array:
    if all(number is None or (isinstance(number, int) and -(2**63) <= number < 2**63) for number in numbers):
        return pa.array(numbers, pa.int64())
    return pa.array([None if number is None else repr(number) for number in numbers], pa.large_string())


def _numbers(values: np.ndarray, *, is_boolean: bool) -> pa.Array:
    is_missing = np.isnan(values)
    if np.isinf(values).any():
        raise ValueError("it holds an infinity")
    array = pa.array(values, mask=is_missing)
    if is_boolean:
        return array.cast(pa.bool_())
    are_whole = (is_missing | ((values == np.trunc(values)) & (abs(values) < LONG_INTEGER))).all()
    return array.cast(pa.int64()) if are_whole else array


def repeats_values(array: pa.Array) -> bool:
    """Whether working on the distinct values would save time. The first rows decide, as hashing them all is slow."""
    sample = array[:BATCH_ROWS]
    return bool(2 * len(sample.unique()) <= len(sample))


def compact_text(text: pa.Array) -> pa.Array:
    """Use a dictionary if it is no longer than a batch. A reader must hold all of it, whichever rows it reads."""
    if repeats_values(text) and len((encoded := text.dictionary_encode()).dictionary) <= BATCH_ROWS:
        return encoded
    return text


def write_arrow(table: pa.Table, file: BinaryIO) -> None:
    """Write an IPC file in which each record batch but the last has `BATCH_ROWS` rows. `file` stays open."""
    with pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table.combine_chunks(), max_chunksize=BATCH_ROWS)


def from_arrow(table: pa.Table | pa.RecordBatch) -> dict[str, np.ndarray]:
    """Convert stored rows to the arrays that the language's `Table` takes.

    Numbers are floats with NaN. Text, dates as ISO 8601 text, booleans and long integers are objects with None.
    """
    return {field.name: as_numpy(column, field) for field, column in zip(table.schema, table.columns, strict=True)}


def as_numpy(array: pa.Array | pa.ChunkedArray, field: pa.Field) -> np.ndarray:
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    kind = array.type
    if pa.types.is_fixed_size_list(kind):
        return as_numpy(array.flatten(), field).reshape(len(array), kind.list_size)
    if pa.types.is_dictionary(kind):
        if len(array.dictionary) > len(array):
            return as_numpy(array.dictionary_decode(), field)
        return _taken(as_numpy(array.dictionary, field), array.indices)
    if pa.types.is_temporal(kind):
        if repeats_values(array):
            return as_numpy(array.dictionary_encode(), field)
        return iso_text(array).to_numpy(zero_copy_only=False)
    if pa.types.is_boolean(kind):
        return _taken(np.array([False, True], dtype=object), array.cast(pa.int8()))
    if pa.types.is_decimal(kind) or EXACT_NUMBERS in (field.metadata or {}):
        return np.array(json.loads(f"[{','.join(array.cast(pa.string()).fill_null('null').to_pylist())}]"), object)
    if pa.types.is_integer(kind) and any(abs(end or 0) >= LONG_INTEGER for end in pc.min_max(array).as_py().values()):
        return np.array(array.to_pylist(), dtype=object)
    values = array.to_numpy(zero_copy_only=False)
    return values if values.dtype == object else values.astype(float)  # a copy, as Arrow's memory is read-only


def _taken(values: np.ndarray, indices: pa.Array) -> np.ndarray:
    """Rows with the same label share one Python object."""
    with_null = np.append(values, np.array([None], dtype=values.dtype))
    return with_null[indices.cast(pa.int32()).fill_null(len(values)).to_numpy()]


def categories_of(array: pa.Array, field: pa.Field, limit: int | None = None) -> Categories | None:
    if CATEGORICAL not in (field.metadata or {}):
        return None
    labels = as_numpy(array.dictionary[:limit], field)
    return Categories((labels if labels.dtype == object else with_integers(labels)).tolist(), field.type.ordered)


def dataset_columns(table: pa.Table) -> DatasetColumns:
    """Convert a whole stored table, with what its arrays cannot say."""
    columns = DatasetColumns(from_arrow(table))
    columns.unreadable = json.loads((table.schema.metadata or {}).get(UNREADABLE, "{}"))
    for field, column in zip(table.schema, table.columns, strict=True):
        if categories := categories_of(column.chunk(0), field):
            columns.categories[field.name] = categories
    return columns
