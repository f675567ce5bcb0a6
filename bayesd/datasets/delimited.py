"""The rows of a text file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from charset_normalizer import from_bytes

from bayesd.core.schema import WarningCode
from bayesd.datasets.cells import is_number
from bayesd.datasets.schema import FileFormat, Reading, Separator, check_size, refuse

# The earlier wins a tie: commas and spaces are also found inside cells.
_CHARACTERS = {
    Separator.TAB: "\t",
    Separator.SEMICOLON: ";",
    Separator.PIPE: "|",
    Separator.COMMA: ",",
    Separator.SPACE: " ",
    Separator.NONE: "\0",
}
_ENCODINGS = (["utf_8"], ["utf_16", "utf_32"], ["cp1252", "cp1251"])
_SAMPLE_CHARACTERS = 2**18
_SAMPLE_ROWS = 200
_EXCEL_HINT = re.compile(r"sep=([\t;|,])[\t;|,]*(?=[\r\n])")


def rows_of_text(content: bytes, reading: Reading) -> list[list[str]]:
    text = _decoded(content, reading).lstrip("\ufeff").rstrip("\x1a")
    if "\0" in text:
        refuse("The file is not text. Send CSV, TSV or xlsx as the body itself, or name its `encoding`.", "encoding")
    if text.startswith("--") and "content-disposition: form-data" in text[:300].lower():
        refuse("The body is a form. Send the file as the body itself, as `curl --data-binary @FILE` does.")
    separator = reading.options.separator or (Separator.TAB if reading.options.format is FileFormat.TSV else None)
    if hint := _EXCEL_HINT.match(text):
        text = text[hint.end() :]
        separator = separator or next(name for name, character in _CHARACTERS.items() if character == hint[1])
    reading.assumed.separator = separator = separator or _separator_of(text[:_SAMPLE_CHARACTERS])
    reading.assumed.format = FileFormat.TSV if separator is Separator.TAB else FileFormat.CSV
    rows: list[list[str]] = []
    records, width = _records(text, separator), 1
    try:
        while more := list(islice(records, 1000)):
            rows += more
            check_size(len(rows), width := max(width, *map(len, more)))
    except csv.Error as error:
        refuse(
            f"The file cannot be split into cells at `separator={separator}`: {error}, after row {len(rows)}. Close "
            "each quotation mark, and double those inside a quoted cell, or name the right `separator`.",
            "separator",
        )
    return rows


def _encoding_of(content: bytes, reading: Reading) -> str:
    # Valid UTF-8 is never an accident, but in a short table another encoding may score better.
    for candidates in _ENCODINGS:
        if match := from_bytes(content, cp_isolation=candidates, threshold=10.0, preemptive_behaviour=False).best():
            break
    else:
        refuse("The file is not text in a usual encoding. Send CSV, TSV or xlsx, or name its `encoding`.", "encoding")
    if not match.encoding.startswith("utf"):
        message = f"The file was read as {match.encoding}. If letters look wrong, name its `encoding`."
        reading.warn(WarningCode.GUESSED_READING, message)
    return match.encoding.replace("_", "-")


def _decoded(content: bytes, reading: Reading) -> str:
    encoding = reading.options.encoding or _encoding_of(content, reading)
    reading.assumed.encoding = encoding
    try:
        text = content.decode(encoding)
        text.encode()  # some codecs give halves of characters, which JSON cannot hold
    except (LookupError, ValueError):
        refuse(f"The file cannot be read as {encoding!r}. Give an `encoding` such as utf-8 or cp1252.", "encoding")
    return text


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


def _separator_of(sample: str) -> Separator:
    """That which splits the most rows into the same number of cells."""
    lines = [line for line in sample.splitlines()[:_SAMPLE_ROWS] if line.strip()]
    commas_in_numbers = lines and "," not in lines[0] and all(is_number(line) for line in lines if "," in line)
    if commas_in_numbers and is_number(lines[-1]) and not re.search(r"[\t;|]", sample):
        return Separator.NONE
    scores: dict[Separator, tuple[int, int]] = {}
    for separator in list(_CHARACTERS)[:-1]:
        rows: list[list[str]] = []
        with suppress(csv.Error):  # another separator's quotes, or the sample's cut end
            rows.extend(islice(_records(sample, separator), _SAMPLE_ROWS))
        if separator is Separator.SPACE and (any(scores.values()) or not any(map(is_number, (rows or [[]])[-1]))):
            break
        widths = Counter(len(row) for row in rows if row)
        split = sum(count for width, count in widths.items() if width > 1)
        if split > widths[1] or (split > 1 and len([row for row in rows if row][-1]) > 1):
            scores[separator] = (split, max(count for width, count in widths.items() if width > 1))
    return max(scores, key=lambda separator: sum(scores[separator]), default=Separator.NONE)
