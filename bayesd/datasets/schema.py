"""The options for reading a file, and the result of reading it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from pydantic import Field

from bayesd.compiler.language.data import LONG_INTEGER
from bayesd.core.errors import InputError, pointer_to
from bayesd.core.limits import LIMITS
from bayesd.core.schema import Request, Result, ResultWarning, WarningCode

if TYPE_CHECKING:
    import pyarrow as pa

READABLE_FORMATS = (
    "The formats that can be read are CSV, TSV, xlsx, Parquet and Arrow IPC. Save the table as one of them."
)
MAX_LISTED_LEVELS = 100
_MAX_WARNINGS = 50
_EXAMPLE_CHARACTERS = 200
Rows = dict[int, list[str]]  # by number, counted from 1 as a spreadsheet does


class FileFormat(StrEnum):
    CSV = "csv"
    TSV = "tsv"
    XLSX = "xlsx"
    PARQUET = "parquet"
    ARROW = "arrow"


class Separator(StrEnum):
    COMMA = "comma"
    SEMICOLON = "semicolon"
    TAB = "tab"
    PIPE = "pipe"
    SPACE = "space"
    NONE = "none"


class DecimalMark(StrEnum):
    POINT = "point"
    COMMA = "comma"


class DateOrder(StrEnum):
    DAY_FIRST = "day_first"
    MONTH_FIRST = "month_first"


class ColumnType(StrEnum):
    NUMBER = "number"
    TEXT = "text"


class ReadingOptions(Request):
    """Each option is detected from the file unless it is given."""

    format: FileFormat | None = None
    encoding: str | None = Field(None, max_length=40, description="Such as `utf-8`, `utf-16` or `cp1252`.")
    separator: Separator | None = Field(None, description="`none` for a file of one column.")
    decimal: DecimalMark | None = None
    header_row: int | None = Field(None, ge=0, description="The row of names, counted from 1; 0 if there is none.")
    sheet: str | None = Field(None, max_length=100, description="A sheet's name.")
    date_order: DateOrder | None = Field(None, description="For dates such as 01/02/2024.")
    skip_rows: list[int] = Field([], description="Rows to leave out, counted from 1, such as a row of units.")
    keep_rows: list[int] = Field([], description="Rows that are data, though they look like totals or notes.")
    text: list[str] = Field([], description="Columns to keep as they are written.")
    missing: list[str] | None = Field(None, description="What marks a missing value, in place of the usual spellings.")


class Assumed(Result):
    """How the file was read. The query option of the same name overrides each."""

    format: FileFormat
    encoding: str | None = None
    separator: Separator | None = None
    decimal: DecimalMark = DecimalMark.POINT
    header_row: int = 1
    sheet: str | None = None


class ColumnFacts(Result):
    name: str = Field(description="What a model calls the column.")
    heading: str = Field(description="What the file calls it.")
    type: ColumnType
    missing: int = Field(description="How many values are missing.")
    example: float | str | None = Field(description="The first value that is not missing; a long integer as text.")
    levels: list[str | bool | int | float] | None = Field(
        None,
        exclude_if=lambda levels: levels is None,
        description=f"Of a categorical column: its labels in their order, up to {MAX_LISTED_LEVELS}.",
    )


def example_of(value: Any) -> float | str | None:
    if isinstance(value, int):
        value = str(value) if abs(value) >= LONG_INTEGER else float(value)
    return value[:_EXAMPLE_CHARACTERS] if isinstance(value, str) else value


@dataclass
class Reading:
    """The state of reading one file."""

    options: ReadingOptions
    assumed: Assumed
    warnings: list[ResultWarning] = field(default_factory=list)
    facts: list[ColumnFacts] = field(default_factory=list)
    columns: dict[str, np.ndarray] = field(default_factory=dict)  # as the language's `Table` takes them
    table: "pa.Table | None" = None  # in place of `columns`, for Parquet and Arrow: as it will be stored
    row_numbers: Sequence[int] = ()  # of the table's rows, in the file
    quoted_empty_rows: set[int] = field(default_factory=set)  # the rows that hold only "", which is a missing value
    uncalculated: list[tuple[int, int]] = field(default_factory=list)  # the row and position of formulas without values

    def warn(self, code: WarningCode, message: str) -> None:
        if len(self.warnings) < _MAX_WARNINGS:
            self.warnings.append(ResultWarning(code=code, message=message))


def refuse(message: str, option: str = "") -> NoReturn:
    raise InputError(message, pointer=pointer_to("query", option) if option else "")


def check_size(rows: int, columns: int) -> None:
    for count, what in ((columns, "columns"), (rows * columns, "cells")):
        if count > (limit := getattr(LIMITS, f"max_dataset_{what}")):
            refuse(
                f"The table spans at least {count:,} {what}; the limit max_dataset_{what} is {limit:,}. "
                "Copy the rows and columns that you need into a new file."
            )


def shown(cell: str) -> str:
    return repr(cell[:40])
