"""Finds the table among a file's rows: its header, and the rows that hold data."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from bayesd.core.schema import WarningCode
from bayesd.datasets.annotations import drop_annotations
from bayesd.datasets.cells import MISSING_AMONG_NUMBERS, filled_positions, is_number
from bayesd.datasets.names import column_names
from bayesd.datasets.schema import Reading, Rows, check_size, refuse, shown

_SAMPLE_ROWS = 200
_YEARS = frozenset(map(str, range(1800, 2101)))
_MAX_YEARS_BETWEEN_HEADINGS = 10


class WrittenColumn(NamedTuple):
    name: str
    heading: str
    cells: list[str]
    rows: Sequence[int]
    numbers: np.ndarray | None = None  # in place of `cells`, if they have been parsed already


def columns_in(all_rows: Rows, reading: Reading) -> list[WrittenColumn]:
    skipped = set(reading.options.skip_rows)
    rows = {number: row for number, row in all_rows.items() if "".join(row).strip() and number not in skipped}
    if not rows:
        refuse("The file is empty. Send a table as the body, with a row of names above the values.")
    start = reading.options.header_row
    reading.assumed.header_row = start = _header_row(rows, reading) if start is None else start
    if start and start not in rows:
        refuse(f"Row {start} is empty. Give as `header_row` the row of names, counted from 1.", "header_row")
    header = rows[start] if start else [""] * max(map(len, rows.values()))
    rows = {number: row for number, row in rows.items() if number > start}
    drop_annotations(rows, header, reading)
    if not rows:
        refuse(f"There are no values below the names in row {start}. Send a table, or give `header_row`.", "header_row")
    if len(header) == 1:
        rows = _with_missing_values(rows, all_rows, reading)
    _pad_short_rows(rows, len(header), reading)
    reading.row_numbers = numbers = list(rows)
    for number, at in reading.uncalculated:
        if number in rows or number == start:
            refuse(
                f"The column {shown(header[at])} has formulas that were never calculated, as in row {number}. Open "
                "the file in a spreadsheet program and save it, then send it again."
            )
    written = [
        (heading, list(map(str.strip, map(itemgetter(at), rows.values()))))
        for at, heading in enumerate(map(str.strip, header))
    ]
    written = [(heading, cells) for heading, cells in written if heading or any(cells)]
    names = column_names([heading for heading, _ in written], reading)
    return [WrittenColumn(name, heading, cells, numbers) for name, (heading, cells) in zip(names, written, strict=True)]


def _header_row(rows: Rows, reading: Reading) -> int:
    sample = {number: [cell.strip() for cell in row] for number, row in islice(rows.items(), _SAMPLE_ROWS)}
    lower = list(sample.values())[len(sample) // 2 :]
    numeric = Counter(at for row in lower for at, cell in enumerate(row) if is_number(cell))
    written = Counter(at for row in lower for at, cell in enumerate(row) if cell not in MISSING_AMONG_NUMBERS)
    numeric_columns = [at for at, count in numeric.items() if 2 * count >= written[at]]
    used = [at for at, count in written.items() if 2 * count >= len(lower)] or [0]

    def has_numbers(row: list[str]) -> bool:
        return any(is_number(row[at]) for at in numeric_columns if at < len(row))

    def names_all(row: list[str]) -> bool:
        """Whether the row names every column but the first, which pandas and R leave without a name."""
        return set(sorted(used)[1:] or used) <= set(filled_positions(row))

    wide = [number for number, row in sample.items() if names_all(row)] or list(sample)
    first = wide[0]
    if _has_years_as_headings(sample[first], [row for number, row in sample.items() if number > first]):
        message = f"The years in row {first} were read as headings. If they are values, give `header_row`."
        reading.warn(WarningCode.GUESSED_READING, message)
        return first
    above = sample.get(first - 1, [])
    if has_numbers(sample[first]) and 2 * len(filled_positions(above)) > len(used):
        return first - 1
    # A block of notes may be as wide as the table, but an empty row then separates it from the names.
    for number in wide[1:10]:
        row = sample[number]
        is_names = numeric_columns and all(_is_word(row, at) for at in numeric_columns)
        if is_names and row != sample[first] and has_numbers(sample.get(number + 1, [])):
            if number - 1 not in rows and number - 1 not in reading.options.skip_rows:
                between = [other for at, other in sample.items() if first < at < number]
                if between and all(map(has_numbers, between)):
                    refuse(
                        f"Rows {first} and {number} both look like names above numbers. Give `header_row={first}` if "
                        f"the table begins there, or `header_row={number}` if the rows above that one are notes.",
                        "header_row",
                    )
                return number
            if number == wide[1] and len(numeric_columns) > 1:
                refuse(
                    f"Rows {first} and {number} both look like names. Give `header_row={number}` if those are the "
                    f"names, or `skip_rows={number}` if that row holds units.",
                    "header_row",
                )
    if (
        numeric_columns
        and not any(_is_word(sample[first], at) for at in numeric_columns)
        and has_numbers(sample[first])
    ):
        refuse(
            f"Row {first} holds numbers where names are expected. Give `header_row=0` if the file has no names, or "
            f"`header_row={first}` if these are the names. If the cells are split wrongly, give `separator`.",
            "header_row",
        )
    return first


def _has_years_as_headings(header: list[str], below: list[list[str]]) -> bool:
    """Whether all the numbers in a row are a run of years, which no row below has in those columns."""
    positions = [at for at, cell in enumerate(header) if is_number(cell)]

    def is_run_of_years(row: list[str]) -> bool:
        if not all(at < len(row) and row[at] in _YEARS for at in positions):
            return False
        steps = [int(row[right]) - int(row[left]) for left, right in pairwise(positions)]
        return any(all(0 < sign * step <= _MAX_YEARS_BETWEEN_HEADINGS for step in steps) for sign in (1, -1))

    if len(positions) < 2 or not below or not is_run_of_years(header) or any(map(is_run_of_years, below)):
        return False
    # Two columns of years, such as a start and an end, are close together in some rows by chance.
    return len(positions) > 2 or not any(at < len(row) and row[at] in _YEARS for row in below for at in positions)


def _is_word(row: list[str], at: int) -> bool:
    return at < len(row) and row[at] not in MISSING_AMONG_NUMBERS and not is_number(row[at])


def _with_missing_values(rows: Rows, all_rows: Rows, reading: Reading) -> Rows:
    """In a table of one column, an empty row may be a missing value.

    Programs write that as a pair of quotes, but people do not.
    """
    start, skipped = reading.assumed.header_row, set(reading.options.skip_rows)
    span = range(start + 1, max(rows))
    missing = {number for number in reading.quoted_empty_rows if number > start}
    missing.update(number for number in reading.options.keep_rows if number in span and number not in all_rows)
    missing -= skipped
    check_size(len(rows) + len(missing), 1)
    if first := next((row for row in span if row not in all_rows and row not in missing and row not in skipped), None):
        reading.warn(
            WarningCode.IGNORED_ROW,
            f"Empty rows were left out, first row {first}. If they are missing values, write NA in them, or "
            f"give `keep_rows={first}`.",
        )
    return dict(sorted((rows | {number: [""] for number in missing}).items())) if missing else rows


def _pad_short_rows(rows: Rows, width: int, reading: Reading) -> None:
    short = []
    for number, row in rows.items():
        if len(row) < width:
            short.append(number)
            row += [""] * (width - len(row))
        elif len(row) > width and "".join(row[width:]).strip():
            refuse(
                f"Row {number} has {len(row)} cells, but row {reading.assumed.header_row} has {width} names. Put "
                "cells that hold the separator in quotes, or give `separator`, `header_row` or `skip_rows`.",
                "separator",
            )
    if short:
        message = f"Rows with too few cells: {len(short):,}, first row {short[0]}. Their last values count as missing."
        reading.warn(WarningCode.GUESSED_READING, message)
