"""A shortcut for a large CSV file as programs write it: Arrow splits it, and parses its columns of plain numbers.

It gives what the general reader would, and leaves every file to that reader in which a row might not be data.
"""

import re
from contextlib import suppress
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bayesd.compiler.language.data import LONG_INTEGER
from bayesd.core.schema import WarningCode
from bayesd.datasets.annotations import SUMMARY_LABEL
from bayesd.datasets.cells import MISSING_AMONG_NUMBERS, is_number
from bayesd.datasets.delimited import rows_of_text
from bayesd.datasets.layout import WrittenColumn, columns_in
from bayesd.datasets.schema import Reading, Separator, check_size

_SAMPLE_BYTES = 2**18
# Cells that the general reader would strip, unquote or refuse.
_IRREGULAR = re.compile(r'\A\s|\s\Z|["\r\n\0\x1a]')


def plain_columns(content: bytes, reading: Reading) -> list[WrittenColumn] | None:
    """The general reader finds the header in the first rows. None if the file is not plain."""
    sample = columns_in(rows_of_text(content[: content.rfind(b"\n", 0, _SAMPLE_BYTES) + 1], reading), reading)
    assumed = reading.assumed
    if (assumed.separator, assumed.header_row) != (Separator.COMMA, 1):
        return None
    if any(warning.code is not WarningCode.RENAMED_COLUMN for warning in reading.warnings):
        return None
    if assumed.encoding not in ("ascii", "utf-8", "utf-8-sig") or b"\n#" in content or b'\n"#' in content:
        return None
    check_size(max(content.count(b"\n"), content.count(b"\r")) - 1, len(sample))
    if (table := _split(content, [column.name for column in sample])) is None or _has_doubtful_row(table):
        return None
    check_size(len(table) + 1, len(sample))
    if assumed.encoding == "ascii" and not content.isascii():
        assumed.encoding = "utf-8"
    reading.row_numbers = rows = range(2, len(table) + 2)
    columns = []
    for column, cells in zip(sample, table.columns, strict=True):
        if (numbers := _plain_numbers(cells)) is not None:
            columns.append(WrittenColumn(column.name, column.heading, [], rows, numbers))
            continue
        encoded = cells.combine_chunks().dictionary_encode()
        distinct = encoded.dictionary.to_numpy(zero_copy_only=False)
        if any(map(_IRREGULAR.search, distinct)):
            return None
        columns.append(WrittenColumn(column.name, column.heading, distinct[encoded.indices.to_numpy()].tolist(), rows))
    # Numbers below a word prove that the header is not repeated.
    headings = {column.heading for column in columns if column.numbers is not None} - MISSING_AMONG_NUMBERS
    return None if all(map(is_number, headings)) else columns


def _split(content: bytes, names: list[str]) -> pa.Table | None:
    with suppress(pa.ArrowInvalid):
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(use_threads=False, skip_rows=1, column_names=names),
            pyarrow.csv.ParseOptions(ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    return None


def _has_doubtful_row(table: pa.Table) -> bool:
    """Whether a row is empty, or the last one could be a total or a remark."""
    last = [column[-1].as_py() for column in table.columns]
    is_empty = reduce(pc.and_, (pc.equal(column, "") for column in table.columns))
    return bool(not all(last) or SUMMARY_LABEL.fullmatch(last[0]) or pc.any(is_empty).as_py())


def _plain_numbers(cells: pa.ChunkedArray) -> np.ndarray | None:
    """None for text, and for codes with a leading zero, long integers and infinities, which need the general rules."""
    markers = pa.array(sorted(MISSING_AMONG_NUMBERS), pa.large_string())
    try:
        numbers = pa.chunked_array(_cast(chunk, markers) for chunk in cells.chunks)
    except pa.ArrowInvalid:
        return None
    values = numbers.to_numpy()
    if np.count_nonzero(abs(values) < LONG_INTEGER) + numbers.null_count < len(values):
        return None
    starts = pc.binary_slice(cells.filter(pc.starts_with(cells, "0")).cast(pa.large_binary()), 1, 2).unique()
    return None if any(start.isdigit() for start in starts.to_pylist()) else values


def _cast(cells: pa.Array, markers: pa.Array) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        if not pc.any(pc.is_nan(numbers := cells.cast(pa.float64()))).as_py():
            return numbers
    return pc.if_else(pc.is_in(cells, markers), None, cells).cast(pa.float64())
