"""The rows of an xlsx file, as text, so that they take the same way as those of a CSV file."""

import io
import re
import zipfile
import zlib
from datetime import datetime
from functools import reduce
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from bayesd.compiler.language.data import LONG_INTEGER
from bayesd.core.errors import listed
from bayesd.core.limits import LIMITS
from bayesd.core.schema import WarningCode
from bayesd.datasets.schema import DecimalMark, Reading, check_size, refuse

# The corner that a sheet claims, and the place of each cell that has content.
_PLACE = re.compile(
    rb"""[<:](?:dimension\s+ref=["'](?:\w{1,12}:)?|c\s(?=[^<>]{0,200}+(?<!/)>)[^<>]*?\br\s*=\s*["'])"""
    rb"([A-Za-z]{1,9})(\d{1,18})"
)
_CHUNK_BYTES = 2**22
_DAMAGED = (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError)


def rows_of_workbook(content: bytes, reading: Reading) -> list[list[str]]:
    try:
        _check_unpacked(content)
        cells = _chosen_sheet(CalamineWorkbook.from_filelike(io.BytesIO(content)), reading)
    except _DAMAGED:
        refuse("The file is not an xlsx workbook, or it is damaged. Save it again as xlsx or as CSV.")
    mark = "," if reading.options.decimal is DecimalMark.COMMA else "."
    return [[_written(cell, mark) for cell in row] for row in cells]


def _check_unpacked(content: bytes) -> None:
    """The reader makes room for the whole rectangle around a sheet's cells, however few they are."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > LIMITS.max_unpacked_bytes:
            refuse(
                f"The workbook unpacks to {size:,} bytes; the limit max_unpacked_bytes is "
                f"{LIMITS.max_unpacked_bytes:,}. Save the one sheet as CSV."
            )
        archive.getinfo("xl/workbook.xml")
        for member in archive.infolist():
            # Reading to the end also finds a member that is larger than it says, by its checksum.
            with archive.open(member) as file:
                rows, columns, chunk = 0, 0, b""
                while more := file.read(_CHUNK_BYTES):
                    chunk = chunk[-256:] + more
                    if places := _PLACE.findall(chunk):
                        letters, numbers = zip(*places, strict=True)
                        rows = max(rows, *map(int, set(numbers)))
                        columns = max(columns, *map(_column_number, set(letters)))
                        check_size(rows, columns)


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("@"), letters.upper(), 0)


def _chosen_sheet(book: CalamineWorkbook, reading: Reading) -> list[list[Any]]:
    if (wanted := reading.options.sheet) is not None:
        if wanted not in book.sheet_names:
            refuse(f"The workbook has no sheet `{wanted}`. Give as `sheet` one of {listed(book.sheet_names)}.", "sheet")
        reading.assumed.sheet = wanted
        return book.get_sheet_by_name(wanted).to_python(skip_empty_area=False)
    sizes: dict[str, int] = {}
    for each in book.sheets_metadata:
        if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible:
            sheet = book.get_sheet_by_name(each.name)
            if size := sheet.height * sheet.width:
                if size > max(sizes.values(), default=0):
                    largest = sheet
                sizes[each.name] = size
    if not sizes:
        return []
    reading.assumed.sheet = largest.name
    if others := [name for name in sizes if name != largest.name]:
        message = f"The largest sheet, `{largest.name}`, was read, and not {listed(others)}. `sheet` chooses another."
        reading.warn(WarningCode.GUESSED_READING, message)
    return largest.to_python(skip_empty_area=False)


def _written(cell: Any, mark: str) -> str:
    if isinstance(cell, float):
        # A long integer has been rounded in such a cell, and must not pass for an exact one.
        text = repr(cell).removesuffix(".0") if abs(cell) < LONG_INTEGER else f"{cell:.16e}"
        # A fourth decimal keeps 1.234 from looking like a thousand.
        return (text + "0" if text[-4:-3] == "." and "e" not in text else text).replace(".", mark)
    return cell.isoformat() if isinstance(cell, datetime) else str(cell)
