"""Rows below the header that cannot be data: repeated headers, comments, totals and remarks.

A row that could be data is kept. If the evidence conflicts, the file is refused with the options that resolve it.
"""

import re
from collections.abc import Iterator
from itertools import islice, takewhile

from bayesd.core.schema import WarningCode
from bayesd.datasets.cells import MISSING_AMONG_NUMBERS, filled_positions, is_number
from bayesd.datasets.schema import Reading, Rows, Separator, refuse, shown
from bayesd.datasets.totals import Match, match

_SAMPLE_ROWS = 200
_MAX_FOOTER_ROWS = 10
_MIN_ROWS_ABOVE_UNLABELLED_TOTAL = 3
_MIN_WORDS_IN_SENTENCE = 4
_DASHES = re.compile(r"[-–—\s]+")
_DATE = re.compile(r"\d+[-/.]\d+[-/.]\d+")
SUMMARY_LABEL = re.compile(
    r"(?:(?P<sum>(?:grand )?totals?|sum|summe|gesamt)|(?P<mean>average|mean)|median|sd|stdev|sem?|min|max|count|n):?",
    re.IGNORECASE,
)


def drop_annotations(rows: Rows, header: list[str], reading: Reading) -> None:
    table = _Table(rows, header, reading)
    table.drop_repeated_headers()
    table.drop_dashes_below_header()
    table.drop_comments()
    table.drop_footer()


class _Table:
    def __init__(self, rows: Rows, header: list[str], reading: Reading) -> None:
        self._rows, self._header, self._reading = rows, header, reading
        self._is_wide = len(filled_positions(header)) > 1
        self._kept = set(reading.options.keep_rows)

    def drop_repeated_headers(self) -> None:
        """A heading can also be a value in a column of labels, so only a column of numbers or dates is evidence."""
        repeats = [number for number, row in self._rows.items() if row == self._header and number not in self._kept]
        if not repeats:
            return
        excluded = {*repeats, *(number for number, row in self._rows.items() if row[0].startswith("#"))}
        excluded.update(
            number for number in islice(reversed(self._rows), _MAX_FOOTER_ROWS) if self._may_be_footer(number)
        )
        if any(self._cannot_hold(position, self._header, excluded) for position in filled_positions(self._header)):
            for number in repeats:
                del self._rows[number]
        elif self._is_wide:
            self._keep_with_warning(repeats[0], "a repeat of the header")

    def drop_dashes_below_header(self) -> None:
        number = self._reading.assumed.header_row + 1
        row = self._rows.get(number, [])
        if len(self._header) < 2 or number in self._kept or not _DASHES.fullmatch("".join(row)):
            return
        positions = filled_positions(row)
        # A dash that recurs in its column is a label, or that file's mark for a missing value.
        if any(_cell(row, at) == _cell(other, at) for other in self._others({number}) for at in positions):
            return
        if any(len(_cell(row, at)) > 1 or self._holds_numbers(at, {number}) for at in positions):
            self._drop(number, "a rule or a row of units")

    def drop_comments(self) -> None:
        marked = {number: row for number, row in self._rows.items() if row[0].startswith("#")}
        comments = {number for number, row in marked.items() if self._has_form_of_comment(row)} - self._kept
        has_marked_labels = any(len(filled_positions(marked[number])) > 1 for number in marked.keys() - comments)
        if comments and (self._holds_numbers(0, comments) or (self._is_wide and not has_marked_labels)):
            for number in sorted(comments):
                self._drop(number, "a comment")

    def _has_form_of_comment(self, row: list[str]) -> bool:
        if row[0].strip() in MISSING_AMONG_NUMBERS:  # such as #N/A
            return False
        if row[0].partition(" ")[0] != "#":
            return self._is_wide and len(row) == 1
        is_split_at_spaces = self._reading.assumed.separator is Separator.SPACE
        return len(filled_positions(row)) == 1 or len(row) != len(self._header) or is_split_at_spaces

    def drop_footer(self) -> None:
        """Classify the last rows from the top down, because a row that is data counts towards a total below it."""
        footer: list[int] = []
        for number in islice(reversed(self._rows), min(_MAX_FOOTER_ROWS, max(len(self._rows) - 1, 0))):
            if number in self._kept:
                break
            if not self._may_be_footer(number):
                if is_number(_first_cell(self._rows[number])):  # perhaps a total without a label
                    footer.append(number)
                break
            footer.append(number)
        has_ended = False
        while footer:
            number = footer.pop()
            row, excluded = self._rows[number], {number, *footer}
            if self._is_lone_text(row):
                what = "a remark" if has_ended or self._is_remark(number, excluded) else None
            elif is_number(_first_cell(row)):
                what = "a total" if self._is_unlabelled_total(number, excluded) else None
            else:
                what = "a total" if self._is_labelled_total(number, excluded, has_ended) else None
            has_ended = what is not None
            if what:
                self._drop(number, what)

    def _may_be_footer(self, number: int) -> bool:
        row = self._rows[number]
        return bool(SUMMARY_LABEL.fullmatch(_first_cell(row))) or self._is_lone_text(row)

    def _is_lone_text(self, row: list[str]) -> bool:
        text = _first_cell(row)
        is_lone = self._is_wide and len(filled_positions(row)) == 1
        return is_lone and text not in MISSING_AMONG_NUMBERS and not is_number(text) and not _DATE.match(text)

    def _is_remark(self, number: int, excluded: set[int]) -> bool:
        """Whether a lone text cell is a remark, as opposed to a label whose other values are missing."""
        row = self._rows[number]
        (position,), text = filled_positions(row), _first_cell(row)
        is_short = len(row) == 1 and all(len(other) > 1 for other in self._others(excluded))
        layout_signs = is_short + self._is_set_apart(number)
        label = SUMMARY_LABEL.fullmatch(text)
        if label and label.lastgroup and self._cannot_hold(position, row, excluded):
            return True
        if not layout_signs or text in (labels := set(self._values(position, excluded))):
            return False
        is_sentence = len(text.split()) >= max([_MIN_WORDS_IN_SENTENCE, *(len(other.split()) + 1 for other in labels)])
        is_caption = ":" in text and not any(":" in other for other in labels)
        is_rule = len(text) > 2 and not any(map(str.isalnum, text))
        if layout_signs == 2 or is_sentence or is_caption or is_rule or self._cannot_hold(position, row, excluded):
            return True
        self._keep_with_warning(number, "a remark")
        return False

    def _is_labelled_total(self, number: int, excluded: set[int], has_ended: bool) -> bool:
        row = self._rows[number]
        position, label = filled_positions(row)[0], SUMMARY_LABEL.fullmatch(_first_cell(row))
        assert label
        if label[0] in self._values(position, excluded):
            if label["sum"]:
                self._keep_with_warning(number, "a subtotal")
            return False
        if not (label["sum"] or label["mean"]):  # such as an sd, which follows a mean
            return has_ended
        is_formula = any(number == formula_row for formula_row, _ in self._reading.uncalculated)
        if is_formula or self._cannot_hold(position, row, excluded):
            return True
        matches = list(self._matches(row, excluded))
        is_confirmed = any((Match.MEAN if label["mean"] else Match.SUM) in found for found in matches)
        if is_confirmed and all(matches):
            return True
        if is_confirmed or (matches and self._is_set_apart(number)):
            refuse(
                f"Row {number}, {_shown(row)}, looks like a total, but not all its numbers are the sum or the mean of "
                f"those above. Give `skip_rows={number}` to leave it out, or `keep_rows={number}` if it is data.",
                "skip_rows",
            )
        if matches:
            self._keep_with_warning(number, "a total or an average of other rows than these")
        return False

    def _is_unlabelled_total(self, number: int, excluded: set[int]) -> bool:
        row = self._rows[number]
        positions = filled_positions(row)
        if (
            len(self._rows) - len(excluded) < _MIN_ROWS_ABOVE_UNLABELLED_TOTAL
            or not all(is_number(row[position]) for position in positions)
            or not (self._is_set_apart(number) or self._lacks_what_all_others_have(number, excluded))
        ):
            return False
        matches = list(takewhile(bool, self._matches(row, excluded)))
        if len(matches) < len(positions):
            return False
        if any(found & (Match.SUM | Match.FINER) and Match.REPEAT not in found for found in matches):
            return True
        # a real measurement in the middle of the range can equal the mean
        if any(Match.MEAN in found for found in matches):
            self._keep_with_warning(number, "the mean of the rows above it")
        return False

    def _lacks_what_all_others_have(self, number: int, excluded: set[int]) -> bool:
        empty = set(filled_positions(self._header)).difference(filled_positions(self._rows[number]))
        return any(all(_cell(row, position) for row in self._others(excluded)) for position in empty)

    def _is_set_apart(self, number: int) -> bool:
        """Whether an empty row lies above this row, in a table that is not double-spaced."""
        first = next(iter(self._rows))
        is_double_spaced = first + 1 not in self._rows and number > first + 2
        return (
            number - 1 not in self._rows and number - 1 not in self._reading.options.skip_rows and not is_double_spaced
        )

    def _matches(self, row: list[str], excluded: set[int]) -> Iterator[Match]:
        for position in filled_positions(row):
            if is_number(row[position]):
                yield match(row[position], list(self._values(position, excluded)))

    def _cannot_hold(self, position: int, row: list[str], excluded: set[int]) -> bool:
        """Whether the row has a word in a column of numbers or of dates."""
        text, sample = _cell(row, position), list(islice(self._values(position, excluded), _SAMPLE_ROWS))
        if text in MISSING_AMONG_NUMBERS or is_number(text) or not any(map(str.isalpha, text)):
            return False
        return bool(sample) and all(is_number(cell) or _DATE.match(cell) for cell in sample)

    def _holds_numbers(self, position: int, excluded: set[int]) -> bool:
        sample = list(islice(self._values(position, excluded), _SAMPLE_ROWS))
        return all(map(is_number, sample)) and bool(sample)

    def _others(self, excluded: set[int]) -> Iterator[list[str]]:
        return (row for number, row in self._rows.items() if number not in excluded)

    def _values(self, position: int, excluded: set[int]) -> Iterator[str]:
        missing = MISSING_AMONG_NUMBERS.union(self._reading.options.missing or ())
        return (cell for row in self._others(excluded) if (cell := _cell(row, position)) not in missing)

    def _drop(self, number: int, what: str) -> None:
        self._reading.warn(
            WarningCode.IGNORED_ROW,
            f"Row {number}, {_shown(self._rows.pop(number))}, was left out as {what}. If it is data, give "
            f"`keep_rows={number}`.",
        )

    def _keep_with_warning(self, number: int, what: str) -> None:
        self._reading.warn(
            WarningCode.GUESSED_READING,
            f"Row {number}, {_shown(self._rows[number])}, was read as data. If it is {what}, give "
            f"`skip_rows={number}`.",
        )


def _cell(row: list[str], position: int) -> str:
    return row[position].strip() if position < len(row) else ""


def _first_cell(row: list[str]) -> str:
    return next(filter(None, map(str.strip, row)))


def _shown(row: list[str]) -> str:
    return shown(" ".join(row).strip())
