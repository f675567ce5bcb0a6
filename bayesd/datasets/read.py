"""Reads a file's bytes into columns."""

import numpy as np

from bayesd.compiler.language.data import LONG_INTEGER, is_null, is_text
from bayesd.core.errors import suggestion
from bayesd.core.schema import WarningCode
from bayesd.datasets.cells import MISSING_AMONG_NUMBERS
from bayesd.datasets.delimited import rows_of_text
from bayesd.datasets.labels import as_written, interpreted
from bayesd.datasets.layout import WrittenColumn, columns_in
from bayesd.datasets.numbers import Numerals, decimal_mark
from bayesd.datasets.schema import Assumed, ColumnFacts, ColumnType, FileFormat, Reading, ReadingOptions, refuse
from bayesd.datasets.workbook import rows_of_workbook

_ZIP = b"PK\x03\x04"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_EXAMPLE_CHARACTERS = 200


def read_table(content: bytes, options: ReadingOptions) -> Reading:
    if content.startswith(_OLD_OFFICE):
        refuse("The file is an old xls workbook, or has a password. Save it as xlsx without one, or as CSV.")
    file_format = options.format or (FileFormat.XLSX if content.startswith(_ZIP) else FileFormat.CSV)
    reading = Reading(options, Assumed(format=file_format))
    rows_of = rows_of_workbook if file_format is FileFormat.XLSX else rows_of_text
    columns = columns_in(rows_of(content, reading), reading)
    names = [column.name for column in columns]
    for name in set(options.text).difference(names):
        refuse(f"`text` names `{name[:100]}`, which is not a column.{suggestion(name, names)}", "text")
    missing_markers = MISSING_AMONG_NUMBERS if options.missing is None else frozenset(("", *options.missing))
    numerals = {
        column.name: Numerals.of(column, missing_markers, reading)
        for column in columns
        if column.name not in options.text
    }
    reading.assumed.decimal = mark = decimal_mark([parsed for parsed in numerals.values() if parsed], reading)
    for column in columns:
        if column.name not in numerals:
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
    return reading


def _facts(column: WrittenColumn, values: np.ndarray) -> ColumnFacts:
    nulls = is_null(values)
    example = None if nulls.all() else values[nulls.argmin()]
    if isinstance(example, int):
        example = str(example) if abs(example) >= LONG_INTEGER else float(example)
    return ColumnFacts(
        name=column.name,
        heading=column.heading,
        type=ColumnType.TEXT if is_text(values) else ColumnType.NUMBER,
        missing=int(nulls.sum()),
        example=example[:_EXAMPLE_CHARACTERS] if isinstance(example, str) else example,
    )
