"""The rows of an xlsx file as text, so that they are processed like the rows of a CSV file."""

import io
import zipfile
import zlib
from datetime import datetime
from typing import Any
from xml.parsers.expat import ExpatError

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from bayesd.compiler.language.data import LONG_INTEGER
from bayesd.core.errors import listed
from bayesd.core.limits import LIMITS
from bayesd.core.schema import WarningCode
from bayesd.datasets.schema import READABLE_FORMATS, DecimalMark, Reading, Rows, check_size, refuse
from bayesd.datasets.sheet_survey import SheetSurvey, WorkbookSurvey

_DAMAGED = (CalamineError, ExpatError, zipfile.BadZipFile, zlib.error, EOFError, LookupError, RuntimeError, ValueError)
# The reader allocates the whole rectangle around a sheet's filled cells, however few they are.
_SMALL_RECTANGLE = 1_000_000
_MAX_CELLS_PER_FILLED_CELL = 50


def rows_of_workbook(content: bytes, reading: Reading) -> Rows:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _check_unpacked(archive)
            survey, book = WorkbookSurvey(archive), CalamineWorkbook.from_filelike(io.BytesIO(content))
            name, found = _chosen_sheet(book, survey, reading)
        if found is None or not found.filled:
            return {}
        _check_extent(found)
        sheet = book.get_sheet_by_name(name)
        cells, (top, first) = sheet.to_python(), sheet.start or (0, 0)
    except _DAMAGED:
        refuse(f"The file is a damaged xlsx workbook, or something else, such as a zip archive. {READABLE_FORMATS}")
    reading.assumed.sheet, mark = name, "," if reading.options.decimal is DecimalMark.COMMA else "."
    left, right = min(found.columns), max(found.columns)
    rows = {number: [""] * (right - left + 1) for number in sorted(found.rows)}
    for number, row in enumerate(cells, top + 1):
        if number in rows:
            written = [_written(cell, mark) for cell in row[max(left - 1 - first, 0) : right - first]]
            start = max(first + 1 - left, 0)
            rows[number][start : start + len(written)] = written
    for number, column in found.uncalculated:
        rows[number][column - left] = "0"
        reading.uncalculated.append((number, column - left))
    return rows


def _check_unpacked(archive: zipfile.ZipFile) -> None:
    size = sum(member.file_size for member in archive.infolist())
    if size > LIMITS.max_unpacked_bytes:
        refuse(
            f"The workbook unpacks to {size:,} bytes; the limit max_unpacked_bytes is "
            f"{LIMITS.max_unpacked_bytes:,}. Save the one sheet as CSV."
        )


def _check_extent(sheet: SheetSurvey) -> None:
    height, width = (max(places) - min(places) + 1 for places in (sheet.rows, sheet.columns))
    if height * width > max(_SMALL_RECTANGLE, _MAX_CELLS_PER_FILLED_CELL * sheet.filled):
        refuse(
            f"The sheet has {sheet.filled:,} filled cells, but they reach row {max(sheet.rows):,} and column "
            f"{max(sheet.columns):,}. Delete what lies far from the table, or save the table alone as CSV."
        )
    check_size(height, width)
    if sheet.shared_characters > LIMITS.max_dataset_characters:
        refuse(
            f"The sheet's cells hold {sheet.shared_characters:,} characters; the limit max_dataset_characters is "
            f"{LIMITS.max_dataset_characters:,}. Remove the columns of long text."
        )


def _chosen_sheet(book: CalamineWorkbook, survey: WorkbookSurvey, reading: Reading) -> tuple[str, SheetSurvey | None]:
    if (wanted := reading.options.sheet) is not None:
        if wanted not in book.sheet_names:
            refuse(f"The workbook has no sheet `{wanted}`. Give as `sheet` one of {listed(book.sheet_names)}.", "sheet")
        return wanted, survey.sheet(wanted)
    sheets = {
        sheet.name: found
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        if (found := survey.sheet(sheet.name)).filled
    }
    largest = max(sheets, key=lambda name: sheets[name].filled, default="")
    if others := [name for name in sheets if name != largest]:
        message = f"The largest sheet, `{largest}`, was read, and not {listed(others)}. `sheet` chooses another."
        reading.warn(WarningCode.GUESSED_READING, message)
    return largest, sheets.get(largest)


def _written(cell: Any, mark: str) -> str:
    if isinstance(cell, float):
        # A long integer in such a cell has been rounded, and must not be mistaken for an exact one.
        text = repr(cell).removesuffix(".0") if abs(cell) < LONG_INTEGER else f"{cell:.16e}"
        # A fourth decimal keeps 1.234 from looking like a thousand.
        return (text + "0" if text[-4:-3] == "." and "e" not in text else text).replace(".", mark)
    return cell.isoformat() if isinstance(cell, datetime) else str(cell)
