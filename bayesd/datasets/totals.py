"""Whether a cell holds the sum or the mean of the cells above it."""

import math
from enum import Flag, auto

import numpy as np

from bayesd.datasets.cells import NUMBER_LINES, PLAIN_DIGITS, bare


class Match(Flag):
    NONE = 0
    SUM = auto()
    MEAN = auto()
    FINER = auto()  # it has more decimals than any number above it
    REPEAT = auto()  # it is also one of the numbers above it


def match(cell: str, above: list[str]) -> Match:
    """Compare under both decimal marks, because the file's mark is decided only once its rows are known."""
    found, lines = Match.NONE, "\n".join([*map(bare, above), bare(cell), ""])
    for mark, pattern in NUMBER_LINES.items():
        if above and pattern.fullmatch(lines):
            *numbers, last = lines.translate(PLAIN_DIGITS[mark]).split()
            found |= _match_of_plain_numbers(last, numbers)
    return found


@np.errstate(all="ignore")
def _match_of_plain_numbers(last: str, above: list[str]) -> Match:
    values, value, decimals = np.array(above, dtype=float), float(last), _decimals(last)
    if len(values) > 1 and (values == value).all():  # a constant column says nothing either way
        return Match.REPEAT
    # A spreadsheet saves numbers as it shows them, rounded. A whole number must be exact, or too many would match.
    rounding_error = max(0.5001 * 10.0**-decimals if decimals else 0, 1e-12 * abs(value))
    found = Match.NONE
    if abs(value - values.sum()) <= rounding_error * math.sqrt(len(values) + 1):
        found |= Match.SUM
    if abs(value - values.mean()) <= rounding_error:
        found |= Match.MEAN
    if found and decimals > max(map(_decimals, above)):
        found |= Match.FINER
    if found and value in values:
        found |= Match.REPEAT
    return found


def _decimals(number: str) -> int:
    mantissa, _, exponent = number.lower().partition("e")
    return max(len(mantissa.partition(".")[2]) - int(exponent[:6] or 0), 0)
