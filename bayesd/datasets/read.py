"""Reads a file's bytes into columns."""

from contextlib import suppress

import numpy as np

from bayesd.compiler.language.data import is_null, is_text
from bayesd.core.errors import InputError
from bayesd.core.schema import WarningCode
from bayesd.datasets.cells import MISSING_AMONG_NUMBERS
from bayesd.datasets.delimited import rows_of_text
from bayesd.datasets.formats import format_of
from bayesd.datasets.labels import as_written, interpreted
from bayesd.datasets.layout import WrittenColumn, columns_in
from bayesd.datasets.names import check_text_option
from bayesd.datasets.numbers import Numerals, decimal_mark, warn_of_codes
from bayesd.datasets.schema import (
    Assumed,
    ColumnFacts,
    ColumnType,
    DecimalMark,
    FileFormat,
    Reading,
    ReadingOptions,
    example_of,
)
from bayesd.datasets.workbook import rows_of_workbook

_LARGE_FILE_BYTES = 2**20


def read_table(content: bytes, options: ReadingOptions) -> Reading:
    """The readers that use pyarrow are imported late, because the API process imports this module."""
    file_format = format_of(content, options.format)
    reading = Reading(options, Assumed(format=file_format))
    if file_format in (FileFormat.PARQUET, FileFormat.ARROW):
        from bayesd.datasets.columnar import read_columnar

        read_columnar(content, reading)
        return reading
    is_large_csv = file_format is FileFormat.CSV and len(content) > _LARGE_FILE_BYTES
    if is_large_csv and (plain := _read_plain_csv(content, options)):
        return plain
    rows_of = rows_of_workbook if file_format is FileFormat.XLSX else rows_of_text
    _interpret(columns_in(rows_of(content, reading), reading), reading)
    return reading


def _read_plain_csv(content: bytes, options: ReadingOptions) -> Reading | None:
    from bayesd.datasets.plain_csv import plain_columns

    if options.missing is not None or options.encoding or options.skip_rows or options.text:
        return None
    reading = Reading(options, Assumed(format=FileFormat.CSV))
    with suppress(InputError):  # the general reader decides, as it sees the whole file
        if columns := plain_columns(content, reading):
            _interpret(columns, reading)
            return reading if reading.assumed.decimal is DecimalMark.POINT else None
    return None


def _interpret(columns: list[WrittenColumn], reading: Reading) -> None:
    options = reading.options
    check_text_option([column.name for column in columns], reading)
    missing_markers = MISSING_AMONG_NUMBERS if options.missing is None else frozenset(("", *options.missing))
    numerals = {
        column.name: Numerals.of(column, missing_markers, reading)
        for column in columns
        if column.name not in options.text and column.numbers is None
    }
    reading.assumed.decimal = mark = decimal_mark([parsed for parsed in numerals.values() if parsed], reading)
    for column in columns:
        if column.numbers is not None:
            warn_of_codes(column.name, values := column.numbers, reading)
        elif column.name not in numerals:
            values = as_written(column, reading)
        elif (numbers := numerals[column.name]) is None:
            values = interpreted(column, missing_markers, reading)
        elif numbers.are_codes:
            message = f"`{column.name}` was read as text, because as numbers its codes would lose leading zeros."
            reading.warn(WarningCode.GUESSED_READING, message)
            values = np.where(numbers.present, as_written(column, reading), None)  # type: ignore[call-overload]
        else:
            values = numbers.values(mark, reading)
        reading.columns[column.name] = values
    reading.facts = [_facts(column, reading.columns[column.name]) for column in columns]


def _facts(column: WrittenColumn, values: np.ndarray) -> ColumnFacts:
    nulls = is_null(values)
    return ColumnFacts(
        name=column.name,
        heading=column.heading,
        type=ColumnType.TEXT if is_text(values) else ColumnType.NUMBER,
        missing=int(nulls.sum()),
        example=None if nulls.all() else example_of(values[nulls.argmin()]),
    )
