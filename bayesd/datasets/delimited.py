"""The rows of a text file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise, product
from operator import itemgetter
from typing import NoReturn

import chardet

from bayesd.core.limits import LIMITS
from bayesd.core.schema import WarningCode
from bayesd.datasets.cells import is_number
from bayesd.datasets.schema import READABLE_FORMATS, FileFormat, Reading, Rows, Separator, check_size, refuse

# An earlier separator wins a tie, because commas and spaces also occur inside cells.
_CHARACTERS = {
    Separator.TAB: "\t",
    Separator.SEMICOLON: ";",
    Separator.PIPE: "|",
    Separator.COMMA: ",",
    Separator.SPACE: " ",
    Separator.NONE: "\0",
}
_CODE_PAGES = ("cp1252", "cp1251")
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32", *_CODE_PAGES)
_SAMPLE_CHARACTERS = 2**18
_SAMPLE_ROWS = 200
_CONTROL_BYTE = re.compile(rb"[\0-\x08]")
_UTF_16_START = re.compile(rb"\xff\xfe|\xfe\xff|\0?(?:[\t-~]\0){3}")
_EXCEL_HINT = re.compile(r"sep=([\t;|,])[\t;|,]*(?=[\r\n])")
_LEADING_COMMENTS = re.compile(r"(?:[\r\n]*+(?:#|% )[^\r\n]*+(?:\r\n?|\n))*+")
_COMMENT, _SAMPLE_LINE, _LETTER = re.compile(r"[#%][^\r\n]*"), re.compile(r"[^\r\n]+"), re.compile(r"[^\W\d]")


def rows_of_text(content: bytes, reading: Reading) -> Rows:
    text = _decoded(content, reading).lstrip("\ufeff").rstrip("\x1a")
    if "\0" in text:
        _refuse_as_not_text(content, "The file is not text. Name its `encoding`, such as utf-16-le.")
    separator = reading.options.separator or (Separator.TAB if reading.options.format is FileFormat.TSV else None)
    if hint := _EXCEL_HINT.match(text):
        text = text[hint.end() :]
        separator = separator or next(name for name, character in _CHARACTERS.items() if character == hint[1])
    comments = _LEADING_COMMENTS.match(text)
    assert comments
    head, text = (comments[0], text[comments.end() :]) if comments.end() < len(text) else ("", text)
    sample = _SAMPLE_LINE.findall(text.lstrip("\r\n")[:_SAMPLE_CHARACTERS])[:_SAMPLE_ROWS]
    reading.assumed.separator = separator = separator or _separator_of(sample)
    reading.assumed.format = FileFormat.TSV if separator is Separator.TAB else FileFormat.CSV
    rows: Rows = {}
    records = filter(itemgetter(1), enumerate(_records(text.rstrip("\r\n"), separator), _line_count(head) + 1))
    width, has_empty_quotes = 1, '""' in text
    try:
        for number, row in records:
            if "".join(row).strip():
                rows[number], width = row, max(width, len(row))
                if len(rows) % 1000 == 0 or len(row) > LIMITS.max_dataset_columns:
                    check_size(len(rows), width)
            elif row == [""] and has_empty_quotes:
                reading.quoted_empty_rows.add(number)
                check_size(len(reading.quoted_empty_rows), 1)
    except csv.Error as error:
        refuse(
            f"The file cannot be split into cells at `separator={separator}`: {error}, after row {max(rows, default=0)}"
            ". Close each quotation mark, and double those inside a quoted cell (in R, `qmethod='double'`), or name "
            "the right `separator`.",
            "separator",
        )
    check_size(len(rows), width)
    if rows:
        rows = _commented_header(head, rows, separator, reading) | rows
        _name_row_names(rows, separator, is_quoted=sample[-1].startswith('"'), reading=reading)
    return rows


def _line_count(text: str) -> int:
    return text.count("\n") + text.count("\r") - text.count("\r\n")


def _commented_header(head: str, rows: Rows, separator: Separator, reading: Reading) -> Rows:
    """Find the names among the comments above a table, where NumPy and gnuplot put them."""
    first, *below = islice(rows.values(), _SAMPLE_ROWS)
    has_numbers = any(map(is_number, first))
    if reading.options.header_row is None and not has_numbers and any(is_number(cell) for row in below for cell in row):
        return {}
    width = Counter(map(len, [first, *below])).most_common(1)[0][0]
    is_plain = all(map(is_number, first))  # as from NumPy, where the header may have a different separator
    separators = [separator, *[Separator.COMMA, Separator.TAB, Separator.SPACE] * is_plain]
    found: Rows = {}
    for comment in list(islice(_COMMENT.finditer(head), 10_000))[-_SAMPLE_ROWS:]:
        line, number = comment[0], _line_count(head[: comment.start()]) + 1
        if reading.options.header_row == number or (reading.options.header_row is None and _LETTER.search(line)):
            # The comment character may also be the name of a column.
            for names, by in product((line.lstrip("#% \t"), line), separators):
                with suppress(csv.Error):
                    if len(cells := next(_records(names, by), [])) == width:
                        found.setdefault(number, cells)
    if found and reading.options.header_row is None and (len(found) > 1 or not is_plain):
        message = (
            f"The names were read from the comment in row {max(found)}. If they are in another, give `header_row`."
        )
        reading.warn(WarningCode.GUESSED_READING, message)
    return dict([found.popitem()]) if found else {}


def _name_row_names(rows: Rows, separator: Separator, *, is_quoted: bool, reading: Reading) -> None:
    """Add an empty heading for R's column of row names, which R leaves out of the header."""
    (number, header), *below = islice(rows.items(), _SAMPLE_ROWS)
    values = [row for _, row in below]
    if not values or number + 1 not in rows or reading.options.header_row not in (None, number):
        return
    is_one_short = all(len(row) == len(header) + 1 for row in values) and any(row[-1].strip() for row in values)
    if not is_one_short or len({row[0] for row in values}) < len(values) or any(map(is_number, header)):
        return
    # Without quotes, the extra cell could come from a decimal comma, and a line of words above words could be a title.
    may_be_decimal = separator is Separator.COMMA and any(is_number(",".join(pair)) for pair in pairwise(values[0]))
    if any(map(is_number, values[0])) and (is_quoted or not may_be_decimal):
        header.insert(0, "")
        if not is_quoted:
            message = f"Row {number} has one name too few, so the first column was read as row names, as R writes them."
            reading.warn(WarningCode.GUESSED_READING, message)


def _decoded(content: bytes, reading: Reading) -> str:
    encoding = (
        reading.options.encoding
        or chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS, compat_names=False)[
            "encoding"
        ]
        or "utf-8"
    )
    reading.assumed.encoding = encoding
    try:
        text = content.decode(encoding)
        text.encode()  # some codecs produce lone surrogates, which JSON cannot hold
    except (LookupError, ValueError):
        _refuse_as_not_text(content, f"The file is not text in {encoding!r}. Give an `encoding` such as cp1252.")
    if encoding in _CODE_PAGES and not reading.options.encoding:
        message = f"The file was read as {encoding}. If letters look wrong, name its `encoding`."
        reading.warn(WarningCode.GUESSED_READING, message)
    return text


def _refuse_as_not_text(content: bytes, about_encoding: str) -> NoReturn:
    """No encoding helps with a binary file. UTF-16 has control bytes too, so it is told by how it begins."""
    if _CONTROL_BYTE.search(content) and not _UTF_16_START.match(content):
        refuse(f"The file is not text: it holds control bytes, such as NUL. {READABLE_FORMATS}")
    refuse(about_encoding, "encoding")


def _records(text: str, separator: Separator) -> Iterator[list[str]]:
    character = _CHARACTERS[separator]
    if '" ' in text and separator is not Separator.SPACE:  # padding after a quoted cell, which a strict reader refuses
        text = re.sub(rf'" +(?=[{character}\r\n]|\Z)', '"', text)
    lines = io.StringIO(text, newline="")
    return csv.reader(
        map(str.strip, lines) if separator is Separator.SPACE else lines,
        delimiter=character,
        skipinitialspace=True,
        strict=True,
    )


def _separator_of(lines: list[str]) -> Separator:
    """The separator that splits the most rows into the same number of cells."""
    lines = [line for line in lines if line.strip() and not line.startswith("# ")]
    sample = "\n".join(lines)
    commas_in_numbers = lines and "," not in lines[0] and all(is_number(line) for line in lines if "," in line)
    if commas_in_numbers and is_number(lines[-1]) and not re.search(r"[\t;|]", sample):
        return Separator.NONE
    scores: dict[Separator, tuple[int, int]] = {}
    for separator in list(_CHARACTERS)[:-1]:
        rows: list[list[str]] = []
        with suppress(csv.Error):  # quotes that belong to another separator, or the truncated end of the sample
            rows.extend(islice(_records(sample, separator), _SAMPLE_ROWS))
        if separator is Separator.SPACE and (any(scores.values()) or not any(map(is_number, (rows or [[]])[-1]))):
            break
        widths = Counter(len(row) for row in rows if row)
        split = sum(count for width, count in widths.items() if width > 1)
        if split > widths[1] or (split > 1 and len([row for row in rows if row][-1]) > 1):
            scores[separator] = (split, max(count for width, count in widths.items() if width > 1))
    return max(scores, key=lambda separator: sum(scores[separator]), default=Separator.NONE)
