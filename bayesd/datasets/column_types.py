"""Converts each Arrow type that has a meaning in a model to one of the types that are stored."""

import json
import uuid
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesd.core.schema import WarningCode
from bayesd.datasets.arrow import BATCH_ROWS
from bayesd.datasets.schema import Reading, check_size
from bayesd.datasets.timestamps import time_zone

_TICKS_A_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_FIRST_DAY, _LAST_DAY = np.array(["0001-01-01", "9999-12-31"], "datetime64[D]").astype(np.int64).tolist()
_PARQUET_INTERVAL = pa.binary(12)  # DuckDB's durations: three counts, of months, days and milliseconds
_INTERVAL_LAYOUTS = {
    _PARQUET_INTERVAL: ("<u4,<u4,<u4", "ms"),
    pa.month_day_nano_interval(): ("<i4,<i4,<i8", "ns"),
}
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_PERIOD_UNITS = {"Y-DEC": "Y", "A-DEC": "Y", "M": "M", "D": "D"}  # by the frequency of a pandas Period


class Unreadable(Exception):
    """A column has no meaning in a model. The message says why, and follows the column's name."""

    @classmethod
    def of_type(cls, kind: object) -> "Unreadable":
        return cls(f"has the type {str(kind)[:100]}. Convert it to numbers, text or dates")


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS)


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def may_be_readable(kind: pa.DataType) -> bool:
    """Columns of other types are not even unpacked."""
    if pa.types.is_dictionary(kind):
        return may_be_readable(kind.value_type) and not kind.value_type.num_fields
    if isinstance(kind, pa.BaseExtensionType):
        return kind == pa.uuid() or may_be_readable(kind.storage_type)
    if is_list(kind):
        return _is_number(kind.value_type)
    simple = (pa.null(), pa.bool_(), _PARQUET_INTERVAL)
    return _is_number(kind) or is_text(kind) or pa.types.is_temporal(kind) or kind in simple


def without_extension(values: pa.Array, field: pa.Field) -> pa.Array:
    """An extension type gives its storage another meaning, so one that is not known here is unreadable."""
    metadata = field.metadata or {}
    name = metadata.get(b"ARROW:extension:name", b"").decode(errors="replace")
    parameters = metadata.get(b"ARROW:extension:metadata", b"")
    if isinstance(values.type, pa.BaseExtensionType):  # pyarrow or pandas has registered it in this process
        name, parameters = values.type.extension_name, getattr(values.type, "__arrow_ext_serialize__", bytes)()
        values = values.storage
    if name == "arrow.uuid" and values.type == pa.binary(16):
        return pa.array([cell and str(uuid.UUID(bytes=cell)) for cell in values.to_pylist()], pa.large_string())
    if name == "pandas.period" and values.type == pa.int64():
        with suppress(ValueError, LookupError, TypeError):
            return _periods(values, _PERIOD_UNITS[json.loads(parameters)["freq"]])
    if name and name != "arrow.fixed_shape_tensor":
        raise Unreadable.of_type(name)
    return values


def _periods(counts: pa.Array, unit: str) -> pa.Array:
    """Years, months and days are counted from 1970. They become what pandas writes into a CSV file."""
    if unit == "Y":
        return pc.add(counts, 1970)
    periods = counts.dictionary_encode()
    labels = periods.dictionary.to_numpy().astype(f"datetime64[{unit}]").astype(str)
    return pa.array(labels, pa.large_string()).take(periods.indices)


def converted(values: pa.Array, name: str, reading: Reading) -> pa.Array:
    kind = values.type
    if is_list(kind):
        return _matrix(values, name, reading)
    if is_text(kind):
        return values.cast(pa.large_string())
    if pa.types.is_null(kind):
        return values.cast(pa.float64())
    if pa.types.is_floating(kind):
        return _floats(values)
    if pa.types.is_decimal(kind):
        return _decimals(values)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return _dates(values)
    if pa.types.is_time(kind):
        text = values.cast(pa.time64("us"), safe=False).cast(pa.large_string())
        return pc.replace_substring(text, ".000000", "")
    if pa.types.is_duration(kind) or kind in _INTERVAL_LAYOUTS:
        days = _days(values)
        reading.warn(WarningCode.RESCALED, f"`{name}` holds durations, which were converted to days.")
        return days
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return values
    raise Unreadable.of_type(kind)


def _floats(values: pa.Array) -> pa.Array:
    if values.type == pa.float32() and len(values[: 2 * BATCH_ROWS].unique()) <= BATCH_ROWS:
        # Widening would turn a dose of 0.1 into 0.10000000149, which is another label than in a CSV file or a request.
        # A column with more distinct values holds measurements, for which this slow way would gain nothing.
        distinct = values.dictionary_encode()
        values = distinct.dictionary.cast(pa.string()).cast(pa.float64()).take(distinct.indices)
    values = values.cast(pa.float64())
    if pc.all(pc.is_finite(values), min_count=0).as_py():
        return values
    if pc.any(pc.is_inf(values)).as_py():
        raise Unreadable("holds an infinity. Replace it with a number or a missing value")
    return pc.if_else(pc.is_nan(values), None, values)


def _decimals(values: pa.Array) -> pa.Array:
    """Warehouses write every integer as a decimal, ids included."""
    if values.type.bit_width < 128:
        values = values.cast(pa.decimal128(38, values.type.scale))
    for integers in (pa.int64(), pa.decimal256(76, 0)):
        with suppress(pa.ArrowInvalid):
            return values.cast(integers)
    return _floats(values.cast(pa.string()).cast(pa.float64()))  # a direct cast is often wrong in the last bit


def _dates(values: pa.Array) -> pa.Array:
    kind, is_date = values.type, pa.types.is_date(values.type)
    ticks_a_day = 1 if kind == pa.date32() else _TICKS_A_DAY["ms" if is_date else kind.unit]
    ends = pc.min_max(values.view(pa.int32() if kind == pa.date32() else pa.int64())).as_py().values()
    if not all(_FIRST_DAY <= (end or 0) // ticks_a_day <= _LAST_DAY for end in ends):
        raise Unreadable("holds a date outside the years 1 to 9999. Replace it with a missing value")
    if is_date:
        return values.cast(pa.date32())
    if kind.tz and time_zone(kind.tz) is None:
        raise Unreadable(f"has the unknown time zone {kind.tz[:100]!r}. Convert it to UTC")
    return values.cast(pa.timestamp("us", kind.tz), safe=False)


def _days(durations: pa.Array) -> pa.Array:
    """In the language, the difference of two dates is in days too."""
    if pa.types.is_duration(durations.type):
        ticks = durations.view(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(ticks, float(_TICKS_A_DAY[durations.type.unit]))
    (layout, unit), is_null = _INTERVAL_LAYOUTS[durations.type], durations.is_null().to_numpy(zero_copy_only=False)
    counts = np.frombuffer(durations.buffers()[1], layout, durations.offset + len(durations))[durations.offset :]
    months, days, ticks = (counts[f"f{at}"] for at in range(3))
    if months[~is_null].any():
        raise Unreadable("holds intervals of months, which have no fixed length. Convert it to a number of days")
    return pa.array(days + ticks / _TICKS_A_DAY[unit], mask=is_null)


def _matrix(lists: pa.Array, name: str, reading: Reading) -> pa.Array:
    """A missing list becomes a row of missing values."""
    width, longest = pc.min_max(pc.list_value_length(lists)).as_py().values()
    if not width or width != longest:
        raise Unreadable("holds lists that are empty or differ in length. Give each row the same number of values")
    check_size(len(lists) * width, 1)
    cells = converted(lists.flatten(), name, reading)
    if lists.null_count:
        is_null = lists.is_null().to_numpy(zero_copy_only=False).repeat(width)
        cells = cells.take(pa.array(np.cumsum(~is_null) - 1, mask=is_null))
    return pa.FixedSizeListArray.from_arrays(cells, width)
