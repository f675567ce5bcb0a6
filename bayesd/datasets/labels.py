"""Columns that are not numbers: booleans, dates and labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from bayesd.compiler.language.data import YES_AND_NO
from bayesd.core.schema import WarningCode
from bayesd.datasets.cells import MISSING, MISSING_AMONG_NUMBERS, TRUTHS, is_number
from bayesd.datasets.dates import iso_dates
from bayesd.datasets.layout import WrittenColumn
from bayesd.datasets.schema import Reading, shown

_FULL_STOP = re.compile(r"(?<!\d)[.。]|[.。](?!\d)")
# Each normalisation includes the ones before it.
_SLIGHT_DIFFERENCES: dict[str, Callable[[str], str]] = {
    "letter case": str.casefold,
    "the width or form of characters": lambda label: unicodedata.normalize("NFKC", label).casefold(),
    "a full stop": lambda label: _FULL_STOP.sub("", unicodedata.normalize("NFKC", label).casefold()),
}


def as_written(column: WrittenColumn, reading: Reading) -> np.ndarray:
    missing = {"", *(reading.options.missing or ())}
    return _mapped(column, {cell: cell for cell in column.cells if cell not in missing})


def interpreted(column: WrittenColumn, missing_markers: frozenset[str], reading: Reading) -> np.ndarray:
    counts = Counter(column.cells)
    values = [cell for cell in counts if cell not in missing_markers]
    folded = {cell.casefold() for cell in values}
    if any(folded == set(pair) or (len(pair[0]) > 1 and folded < set(pair)) for pair in YES_AND_NO):
        spellings = {cell.casefold(): cell for cell in reversed(values)}
        return _mapped(column, {cell: spellings[cell.casefold()] for cell in values})
    for pair in TRUTHS:
        if folded == set(pair) or (len(pair[0]) > 1 and folded < set(pair)):
            return _mapped(column, {cell: cell.casefold() == pair[0] for cell in values})
    if dates := iso_dates(column.name, values, reading):
        return _mapped(column, dict(zip(values, dates, strict=True)))
    missing = MISSING if reading.options.missing is None else missing_markers
    labels = {cell: " ".join(unicodedata.normalize("NFC", cell).split()) for cell in counts if cell not in missing}
    if reading.options.missing is None:
        _warn_of_missing_markers(column.name, counts, reading)
    _warn_of_words_among_numbers(column, values, counts, reading)
    warn_of_similar_labels(column.name, list(labels.values()), reading)
    return _mapped(column, labels)


def _mapped(column: WrittenColumn, meanings: Mapping[str, object]) -> np.ndarray:
    return np.array(list(map(meanings.get, column.cells)), dtype=object)


def _warn_of_missing_markers(name: str, counts: Counter[str], reading: Reading) -> None:
    for cell in sorted(MISSING_AMONG_NUMBERS.intersection(counts) - {""}):
        if cell in MISSING:
            message = f"In `{name}`, {shown(cell)} was read as missing. If it is a label, give `text={name}`."
        else:
            message = f"In `{name}`, {shown(cell)} was read as a label. If it means missing, give `missing={cell}`."
        reading.warn(WarningCode.GUESSED_READING, message)


def _warn_of_words_among_numbers(
    column: WrittenColumn, values: list[str], counts: Counter[str], reading: Reading
) -> None:
    words = [cell for cell in values if not is_number(cell)]
    is_signed = bool(words) and all(cell[-1] in "-−" and is_number(cell[:-1]) for cell in words)
    if not is_signed and 2 * sum(counts[cell] for cell in words) > sum(counts[cell] for cell in values):
        return
    if words:
        row = column.rows[column.cells.index(words[0])]
        cause = f"row {row} holds {shown(words[0])}. Correct it, list it in `missing`, or list the row in `skip_rows`"
        if is_signed:
            cause = f"{shown(words[0])} in row {row} has a trailing minus. Put each minus sign before its number"
        elif row == column.rows[0] and len(words) == counts[words[0]] == 1:
            cause = f"row {row} holds {shown(words[0])}. If that is a row of units, give `skip_rows={row}`"
    else:
        cause = "its numbers differ in their decimal mark or unit, or contradict `decimal`. Write them all one way"
    reading.warn(WarningCode.MIXED_COLUMN, f"`{column.name}` looks like numbers but was read as text: {cause}.")


def warn_of_similar_labels(name: str, labels: list[str], reading: Reading) -> None:
    for difference, normalise in _SLIGHT_DIFFERENCES.items():
        labels_by_key: dict[str, str] = {}
        for label in labels:
            if (similar := labels_by_key.setdefault(normalise(label), label)) != label:
                return reading.warn(
                    WarningCode.SIMILAR_LABELS,
                    f"In `{name}`, {shown(similar)} and {shown(label)} differ only in {difference}, and count as two "
                    "labels. If they are the same, spell them identically.",
                )
