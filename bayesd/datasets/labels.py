"""Columns that are not numbers: truth values, dates and labels."""

import unicodedata
from collections import Counter
from collections.abc import Mapping

import numpy as np

from bayesd.core.schema import WarningCode
from bayesd.datasets.cells import MISSING, MISSING_AMONG_NUMBERS, SHORT_TRUTHS, TRUTHS, is_number
from bayesd.datasets.dates import iso_dates
from bayesd.datasets.layout import WrittenColumn
from bayesd.datasets.schema import Reading, shown


def as_written(column: WrittenColumn, reading: Reading) -> np.ndarray:
    missing = {"", *(reading.options.missing or ())}
    return _mapped(column, {cell: cell for cell in column.cells if cell not in missing})


def interpreted(column: WrittenColumn, gaps: frozenset[str], reading: Reading) -> np.ndarray:
    counts = Counter(column.cells)
    values = [cell for cell in counts if cell not in gaps]
    folded = {cell.casefold() for cell in values}
    for pair in TRUTHS + SHORT_TRUTHS:
        if folded == set(pair) or (pair in TRUTHS and folded < set(pair)):
            return _mapped(column, {cell: cell.casefold() == pair[0] for cell in values})
    if dates := iso_dates(column.name, values, reading):
        return _mapped(column, dict(zip(values, dates, strict=True)))
    missing = MISSING if reading.options.missing is None else gaps
    labels = {cell: " ".join(unicodedata.normalize("NFC", cell).split()) for cell in counts if cell not in missing}
    if reading.options.missing is None:
        _warn_of_gaps(column.name, counts, reading)
    _warn_of_strays(column, values, counts, reading)
    _warn_of_twins(column.name, list(labels.values()), reading)
    return _mapped(column, labels)


def _mapped(column: WrittenColumn, meanings: Mapping[str, object]) -> np.ndarray:
    return np.array(list(map(meanings.get, column.cells)), dtype=object)


def _warn_of_gaps(name: str, counts: Counter[str], reading: Reading) -> None:
    for cell in sorted(MISSING_AMONG_NUMBERS.intersection(counts) - {""}):
        if cell in MISSING:
            message = f"In `{name}`, {shown(cell)} was read as missing. If it is a label, give `text={name}`."
        else:
            message = f"In `{name}`, {shown(cell)} was read as a label. If it marks a gap, give `missing={cell}`."
        reading.warn(WarningCode.GUESSED_READING, message)


def _warn_of_strays(column: WrittenColumn, values: list[str], counts: Counter[str], reading: Reading) -> None:
    words = [cell for cell in values if not is_number(cell)]
    if 2 * sum(counts[cell] for cell in words) > sum(counts[cell] for cell in values):
        return
    if words:
        row = column.rows[column.cells.index(words[0])]
        cause = f"row {row} holds {shown(words[0])}. Correct it, or name it in `missing`, or the row in `skip_rows`"
    else:
        cause = "its numbers differ in their decimal mark or unit, or go against `decimal`. Write them all one way"
    reading.warn(WarningCode.MIXED_COLUMN, f"`{column.name}` looks like numbers but was read as text: {cause}.")


def _warn_of_twins(name: str, labels: list[str], reading: Reading) -> None:
    seen: dict[str, str] = {}
    for label in labels:
        if (twin := seen.setdefault(label.casefold(), label)) != label:
            return reading.warn(
                WarningCode.SIMILAR_LABELS,
                f"In `{name}`, {shown(twin)} and {shown(label)} differ only in letter case, and count as two labels. "
                "If they are one, spell them alike.",
            )
