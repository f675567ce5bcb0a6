"""A `prediction` job's table, which is stored as Parquet, as CSV."""

import io
import re
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from service.export.formats import FORMULA_STARTS, csv_line

_ROWS_IN_PIECE = 16_384
_FORMULA = f"^([{re.escape(''.join(FORMULA_STARTS))}])"


def _as_text(column: pa.Array) -> pa.Array:
    """The apostrophe keeps a spreadsheet from running a cell as a formula."""
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    return pc.replace_substring_regex(column, _FORMULA, r"'\1") if is_text else column


def table_as_csv(file: BinaryIO) -> Iterator[bytes]:
    table = pq.ParquetFile(file, pre_buffer=False)
    yield csv_line(table.schema_arrow.names)
    options = csv.WriteOptions(include_header=False, eol="\r\n")
    for batch in table.iter_batches(_ROWS_IN_PIECE, use_threads=False):
        csv.write_csv(
            pa.record_batch(list(map(_as_text, batch.columns)), batch.schema.names), piece := io.BytesIO(), options
        )
        yield piece.getvalue()
