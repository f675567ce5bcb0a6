"""Arrow's dates and timestamps as ISO 8601 text, written exactly as those of a CSV file are."""

import re
from contextlib import suppress
from datetime import datetime, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_ZONE_NAME = re.compile(r"[A-Z][\w+-]*(/[\w+-]+){0,2}", re.ASCII)
_MICROSECONDS = 1_000_000
_SECONDS_A_DAY = 86_400
# Python's range of dates, less two days at each end, in which a time zone's offset could leave it.
_FIRST_SECOND, _LAST_SECOND = np.array(["0001-01-03", "9999-12-29"], "datetime64[s]").astype(np.int64).tolist()


def time_zone(name: str) -> tzinfo | None:
    """The zone with an Arrow timestamp's name or fixed offset, or None if it is unknown."""
    with suppress(ValueError):
        return datetime.strptime(name.replace("UTC", "Z"), "%z").tzinfo
    with suppress(ValueError, LookupError, OSError):
        return ZoneInfo(name) if _ZONE_NAME.fullmatch(name) else None
    return None


def iso_text(array: pa.Array) -> pa.Array:
    """Convert dates, or timestamps in microseconds. One with a time zone has that zone's clock and its UTC offset."""
    if pa.types.is_date(array.type):
        return array.cast(pa.string())
    clocks, zone = array.cast(pa.int64()).fill_null(0).to_numpy(), array.type.tz and time_zone(array.type.tz)
    if array.type.tz:
        if zone is None:
            raise RuntimeError(f"The time zone {array.type.tz!r} is not in this machine's database. Install tzdata.")
        minutes = _offset_minutes(clocks // _MICROSECONDS, zone)
        clocks = clocks + minutes * 60 * _MICROSECONDS
    text = pa.array(clocks, pa.timestamp("us"), mask=array.is_null().to_numpy(zero_copy_only=False)).cast(pa.string())
    text = pc.binary_replace_slice(text, 10, 11, "T")
    text = _shortened(text, clocks % _MICROSECONDS == 0, len("2024-03-31T14:30:00"))
    if not zone:
        return _shortened(text, clocks % (_SECONDS_A_DAY * _MICROSECONDS) == 0, len("2024-03-31"))
    offsets = pa.array(minutes).dictionary_encode()
    suffixes = [
        f"{'-' if offset < 0 else '+'}{abs(offset) // 60:02}:{abs(offset) % 60:02}"
        for offset in offsets.dictionary.to_pylist()
    ]
    return pc.binary_join_element_wise(text, pa.array(suffixes, pa.string()).take(offsets.indices), "")


def _shortened(text: pa.Array, where: np.ndarray, length: int) -> pa.Array:
    return pc.if_else(where, pc.binary_replace_slice(text, length, 100, ""), text) if where.any() else text


def _offset_minutes(seconds: np.ndarray, zone: tzinfo) -> np.ndarray:
    """Look up each day once, and single values only on a day when the clocks change.

    Arrow's own conversion is not used, because it knows of no summer time after 2037.
    """

    def at(moments: np.ndarray) -> np.ndarray:
        distinct = pa.array(moments.clip(_FIRST_SECOND, _LAST_SECOND)).dictionary_encode()
        offsets = [datetime.fromtimestamp(second, zone).utcoffset() for second in distinct.dictionary.to_pylist()]
        minutes = np.array([round(offset.total_seconds() / 60) if offset else 0 for offset in offsets], np.int64)
        return minutes[distinct.indices.to_numpy()]

    midnights = seconds - seconds % _SECONDS_A_DAY
    minutes = at(midnights)
    changes = minutes != at(midnights + _SECONDS_A_DAY)
    minutes[changes] = at(seconds[changes])
    return minutes
