"""How files write numbers, booleans and missing values."""

import re

from bayesd.datasets.schema import DecimalMark

_MISSING = (
    *("na", "n/a", "n.a.", "n.a", "nan", "NaN", "null", "<na>", "#n/a", "#na", "\\N", "(blank)", "(null)", "NaT"),
    *("", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!", "#nv"),
)
# In a column of labels, these may be real labels.
_MISSING_AMONG_NUMBERS = ("none", "nil", "missing", "unknown", "n.d.", "nd", "-", "--", "---", "–", "—", "?", ".", "..")


def _in_any_case(words: tuple[str, ...]) -> frozenset[str]:
    return frozenset(spelling for word in words for spelling in (word, word.upper(), word.title()))


MISSING = _in_any_case(_MISSING)
MISSING_AMONG_NUMBERS = MISSING | _in_any_case(_MISSING_AMONG_NUMBERS)
TRUTHS = (("true", "false"), ("t", "f"), ("wahr", "falsch"), ("vrai", "faux"), ("verdadero", "falso"))
SPACERS = " '’\u00a0\u202f\u2009"
FULL_WIDTH = str.maketrans("０１２３４５６７８９．，＋－％", "0123456789.,+-%")
UNIT = re.compile(r"[$€£¥%]")


def _number(mark: str, grouper: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:{grouper}\d\d(?={grouper}))*(?:[{grouper}{SPACERS}]\d{{3}})+"
    return rf"[-+−]?(?:(?:\d+|{grouped})(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+−]?\d+)?"


_NUMBERS = {DecimalMark.POINT: _number(r"\.", ","), DecimalMark.COMMA: _number(",", r"\.")}
# Matches a whole column at once, one cell to a line. That is several times faster than matching each cell.
NUMBER_LINES = {mark: re.compile(rf"(?:{number}\n)*+", re.ASCII) for mark, number in _NUMBERS.items()}
PLAIN_DIGITS = {  # turns those lines into what `float` reads
    DecimalMark.POINT: str.maketrans("−", "-", "," + SPACERS),
    DecimalMark.COMMA: str.maketrans("−,", "-.", "." + SPACERS),
}
_ANY_NUMBER = re.compile("|".join(_NUMBERS.values()), re.ASCII)


def bare(cell: str) -> str:
    """Strip a currency or percent sign, and turn an accountant's brackets into a minus sign."""
    cell = UNIT.sub("", cell.translate(FULL_WIDTH)).strip()
    return "-" + cell[1:-1].strip() if cell[:1] == "(" and cell[-1:] == ")" else cell


def is_number(cell: str) -> bool:
    return _ANY_NUMBER.fullmatch(bare(cell)) is not None


def filled_positions(row: list[str]) -> list[int]:
    return [position for position, cell in enumerate(row) if cell.strip()]
