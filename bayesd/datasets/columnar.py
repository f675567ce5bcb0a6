"""Reads a Parquet or Arrow IPC file into the table that is stored. No row becomes a Python object."""

import json
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesd.core.schema import WarningCode
from bayesd.datasets.arrow import BATCH_ROWS, CATEGORICAL, UNREADABLE, as_numpy, categories_of, compact_text
from bayesd.datasets.column_types import Unreadable, converted, is_list, is_text, without_extension
from bayesd.datasets.dictionaries import Coded, Marking, as_categorical, joined_chunks, marking_of
from bayesd.datasets.labels import warn_of_similar_labels
from bayesd.datasets.names import check_text_option, column_names
from bayesd.datasets.numbers import warn_of_sentinels
from bayesd.datasets.pandas_metadata import PandasMetadata
from bayesd.datasets.schema import (
    MAX_LISTED_LEVELS,
    ColumnFacts,
    ColumnType,
    Reading,
    ReadingOptions,
    check_size,
    example_of,
    refuse,
)
from bayesd.datasets.timestamps import iso_text
from bayesd.datasets.unpacking import Unpacked, check_unpacked_bytes, unpack

_OPTIONS_THAT_APPLY = ("format", "text", "missing")
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


def read_columnar(content: bytes, reading: Reading) -> None:
    for option in ReadingOptions.model_fields:
        if option not in _OPTIONS_THAT_APPLY and getattr(reading.options, option) not in (None, []):
            refuse(f"`{option}` is for text files and workbooks. Leave it out for Parquet and Arrow.", option)
    reading.assumed.header_row = 0
    unpacked = unpack(content, reading.assumed.format)
    if not unpacked.rows or not len(unpacked.schema):
        refuse("The table has no rows. Send one with values.")
    # Text that the file holds once counts for each row that has it, as a job's copy of the data repeats it.
    check_unpacked_bytes(sum(_text_bytes(chunk) for column in unpacked.columns.values() for chunk in column.chunks))
    pandas = PandasMetadata.of(unpacked.schema)
    sources = _with_index_first(unpacked, pandas)
    headings = ["" if _UNNAMED_INDEX.fullmatch(field.name) else field.name.strip() for field, _ in sources]
    names = column_names(headings, reading)
    check_text_option(names, reading)
    fields, arrays, unreadable, width = [], [], {}, 0
    for name, heading, (field, column) in zip(names, headings, sources, strict=True):
        try:
            if column is None:
                raise Unreadable.of_type(field.type)
            array, is_categorical = _stored(column, field, marking_of(field, pandas), name, reading)
        except (Unreadable, UnicodeDecodeError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            unreadable[name] = str(error if isinstance(error, Unreadable) else Unreadable.of_type(field.type))
            reading.warn(WarningCode.IGNORED_COLUMN, f"`{name}` was left out, because it {unreadable[name]}.")
            continue
        width += array.type.list_size if is_list(array.type) else 1
        check_size(unpacked.rows * width, 1)
        fields.append(pa.field(name, array.type, metadata={CATEGORICAL: b"true"} if is_categorical else None))
        arrays.append(array)
        reading.facts.append(_facts(array, fields[-1], heading))
    if not arrays:
        refuse(f"No column can be read. `{names[0]}` {unreadable[names[0]]}.")
    reading.table = pa.Table.from_arrays(arrays, schema=pa.schema(fields, {UNREADABLE: json.dumps(unreadable)}))
    reading.row_numbers = range(1, unpacked.rows + 1)


def _with_index_first(unpacked: Unpacked, pandas: PandasMetadata) -> list[tuple[pa.Field, pa.ChunkedArray | None]]:
    """That is where pandas puts its index in a CSV file."""
    sources = [(field, unpacked.columns.get(position)) for position, field in enumerate(unpacked.schema)]
    index_columns = {name for name in pandas.index_columns if isinstance(name, str)}
    sources.sort(key=lambda source: source[0].name not in index_columns)
    if (index := pandas.named_range(unpacked.rows)) and index[0] not in unpacked.schema.names:
        check_size(unpacked.rows, 1)
        heading, numbers = index
        values = np.arange(unpacked.rows) * numbers.step + numbers.start
        sources.insert(0, (pa.field(heading, pa.int64()), pa.chunked_array([values])))
    return sources


def _text_bytes(chunk: pa.Array) -> int:
    is_dictionary = pa.types.is_dictionary(chunk.type)
    values = chunk.dictionary if is_dictionary else chunk
    values = values.storage if isinstance(values.type, pa.BaseExtensionType) else values
    if not is_text(values.type) or not len(values):
        return 0
    if values.type == pa.string_view():  # Each view begins with its length, and many may share their characters.
        views = np.frombuffer(values.buffers()[1], np.int32, 4 * len(values), 16 * values.offset)
        lengths = pa.array(views[::4], mask=values.is_null().to_numpy(zero_copy_only=False))
    else:
        lengths = pc.binary_length(values)
    size = pc.sum(lengths, min_count=0).as_py()
    if is_dictionary:
        check_unpacked_bytes(size)
        size = pc.sum(lengths.take(chunk.indices), min_count=0).as_py()
    return int(size)


def _stored(
    column: pa.ChunkedArray, field: pa.Field, marking: Marking, name: str, reading: Reading
) -> tuple[pa.Array, bool]:
    """The column in its stored form, and whether it is categorical. A dictionary's values are converted only once."""
    values, codes = joined_chunks(column)
    values = converted(without_extension(values, field), name, reading)
    if is_list(values.type):
        return values, False
    if name in reading.options.text:
        values = (iso_text(values) if pa.types.is_temporal(values.type) else values).cast(pa.large_string())
    coded = Coded(_without_markers(values, reading.options.missing or []), codes)
    array = categorical = as_categorical(coded, marking, name, reading)
    if array is None and is_text(values.type):
        array = coded.encoded() if codes is not None and len(values) <= BATCH_ROWS else compact_text(coded.decoded())
    elif array is None:
        array = coded.decoded()
    if is_text(values.type) and pa.types.is_dictionary(array.type):
        warn_of_similar_labels(name, array.dictionary[:BATCH_ROWS].to_pylist(), reading)
    elif pa.types.is_signed_integer(array.type) or pa.types.is_floating(array.type):
        warn_of_sentinels(name, array.to_numpy(zero_copy_only=False), reading)
    return array, categorical is not None


def _without_markers(values: pa.Array, markers: list[str]) -> pa.Array:
    """Empty text is missing, as it is in a CSV file."""
    missing = []
    for marker in ["", *markers] if is_text(values.type) else markers:
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # it is for columns of another type
            missing.append(pa.scalar(marker).cast(values.type))
    for value in missing:
        if pc.any(is_missing := pc.equal(values, value)).as_py():
            values = pc.if_else(is_missing, None, values)
    return values


def _facts(array: pa.Array, field: pa.Field, heading: str) -> ColumnFacts:
    cells = array.flatten() if is_list(array.type) else array
    first = max(pc.index(cells.is_valid(), True).as_py(), 0)
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    categories = categories_of(array, field, MAX_LISTED_LEVELS)
    return ColumnFacts(
        name=field.name,
        heading=heading,
        type=ColumnType.TEXT if is_text(kind) or pa.types.is_temporal(kind) else ColumnType.NUMBER,
        missing=cells.null_count,
        example=example_of(as_numpy(cells[first : first + 1], field)[0]) if cells[first].is_valid else None,
        levels=categories and categories.labels,
    )
