"""Columns of numbers, under either decimal mark."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from bayesd.compiler.language.data import LONG_INTEGER
from bayesd.core.schema import WarningCode
from bayesd.datasets.cells import FULL_WIDTH, NUMBER_LINES, PLAIN_DIGITS, UNIT, bare
from bayesd.datasets.layout import WrittenColumn
from bayesd.datasets.schema import DecimalMark, Reading, Separator, refuse, shown

_SENTINELS = (-99, -999, -9999)
_NAMES_A_DATE = re.compile(r"(?<![a-z])(date|day|datum|fecha)(?![a-z])", re.IGNORECASE)
_SERIAL_DATES = 20_000, 60_000  # as spreadsheets count days: from 1954 to 2064


@dataclass
class Numerals:
    """A column whose every value is a number under each of `marks`."""

    column: WrittenColumn
    present: np.ndarray
    lines: str
    marks: list[DecimalMark]
    is_percent: bool

    @classmethod
    def of(cls, column: WrittenColumn, missing: frozenset[str], reading: Reading) -> Numerals | None:
        cells = [cell for cell in column.cells if cell not in missing]
        lines = "\n".join([*cells, ""])
        lines = lines if lines.isascii() else lines.translate(FULL_WIDTH)
        units = set(UNIT.findall(lines))
        is_percent = "%" in units
        if len(units) > 1 or (is_percent and lines.count("%") != len(cells)) or lines.count("\n") != len(cells):
            return None
        if units or "(" in lines:
            lines = "\n".join([*map(bare, cells), ""])
        allowed = [reading.options.decimal] if reading.options.decimal else list(DecimalMark)
        marks = [mark for mark in allowed if NUMBER_LINES[mark].fullmatch(lines)]
        if not marks:
            return None
        return cls(column, np.array([cell not in missing for cell in column.cells]), lines, marks, is_percent)

    @property
    def are_codes(self) -> bool:
        """Whether these are codes, such as postcodes, that would lose a leading zero as numbers."""
        is_whole = self.lines.replace("\n", "").isdigit()
        return is_whole and re.search(r"^0\d", self.lines, re.MULTILINE) is not None

    def values(self, mark: DecimalMark, reading: Reading) -> np.ndarray:
        name, values = self.column.name, np.full(len(self.present), np.nan)
        plain = self.lines.translate(PLAIN_DIGITS[self.marks[0] if len(self.marks) == 1 else mark])
        values[self.present] = np.array(plain.split(), dtype=float)
        for at in np.flatnonzero(np.isinf(values)).tolist():
            refuse(f"Row {self.column.rows[at]} of `{name}` is too large a number. Rescale it, or give `text={name}`.")
        if self.is_percent:
            reading.warn(WarningCode.RESCALED, f"`{name}` holds percentages, which were divided by 100.")
            return values / 100
        if (abs(values) >= LONG_INTEGER).any() and re.fullmatch(r"(?:[-+]?\d{1,300}\n)*+", plain):
            integers = np.full(len(values), None)
            integers[self.present] = np.array(list(map(int, plain.split())), dtype=object)
            return integers
        warn_of_codes(name, values, reading)
        return values


def warn_of_codes(name: str, values: np.ndarray, reading: Reading) -> None:
    """Warn of numbers that may stand for something else: missing values, or dates."""
    warn_of_sentinels(name, values, reading)
    if _NAMES_A_DATE.search(name):
        given, (first, last) = values[~np.isnan(values)], _SERIAL_DATES
        if given.size and first < given.min() and given.max() < last:
            message = f"`{name}` was read as numbers. If they are a spreadsheet's dates, format them as dates there."
            reading.warn(WarningCode.GUESSED_READING, message)


def warn_of_sentinels(name: str, values: np.ndarray, reading: Reading) -> None:
    """Warn if the only negative values are codes that often stand for a missing value."""
    negative = values[values < 0]
    if negative.size and negative[0] in _SENTINELS and np.isin(negative, _SENTINELS).all():
        sentinel = f"{negative[0]:g}"
        message = f"`{name}` holds {sentinel}, read as a number. If it means missing, give `missing={sentinel}`."
        reading.warn(WarningCode.GUESSED_READING, message)


def decimal_mark(columns: list[Numerals], reading: Reading) -> DecimalMark:
    """The file's decimal mark, which decides columns such as 1,234 that could be read either way."""
    if reading.options.decimal:
        return reading.options.decimal
    proven = {numerals.marks[0] for numerals in columns if len(numerals.marks) == 1}
    if len(proven) == 1:
        return proven.pop()
    for numerals in columns:
        if len(numerals.marks) == 1 or not ("," in numerals.lines or "." in numerals.lines):
            continue
        row, cell = next(
            pair for pair in zip(numerals.column.rows, numerals.column.cells, strict=True) if _has_mark(pair[1])
        )
        ambiguity = (
            f"In row {row} of `{numerals.column.name}`, {shown(cell)} may have a decimal mark or a thousands separator."
        )
        if proven or "," in numerals.lines or reading.assumed.separator in (Separator.SEMICOLON, None):
            refuse(f"{ambiguity} Give `decimal=point` or `decimal=comma`.", "decimal")
        if reading.assumed.separator is not Separator.COMMA:
            reading.warn(
                WarningCode.GUESSED_READING, f"{ambiguity} It was read as a decimal; if not, give `decimal=comma`."
            )
    return DecimalMark.POINT


def _has_mark(cell: str) -> bool:
    return re.search(r"\d[.,]", cell) is not None
