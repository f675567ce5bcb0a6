"""Scans a workbook's XML before loading it, for the memory that a sheet needs and for formulas without a value."""

import posixpath
from collections import defaultdict
from functools import cache, reduce
from typing import IO, NoReturn
from xml.parsers import expat
from zipfile import ZipFile


class _Scan:
    """Subclasses see each element's start, without its prefix, and the text that follows it."""

    def __init__(self, file: IO[bytes]) -> None:
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = lambda tag, attributes: self.start(tag.rpartition(":")[2], attributes)
        parser.CharacterDataHandler = self.text
        parser.StartDoctypeDeclHandler = self._refuse_entities
        with file:
            parser.ParseFile(file)

    def _refuse_entities(self, *_: object) -> NoReturn:
        raise ValueError("a workbook has no document type")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        raise NotImplementedError

    def text(self, text: str) -> None:
        pass


class _Attributes(_Scan):
    def __init__(self, file: IO[bytes]) -> None:
        self.by_tag: defaultdict[str, list[dict[str, str]]] = defaultdict(list)
        super().__init__(file)

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag in ("sheet", "calcPr", "Relationship"):
            self.by_tag[tag].append({name.rpartition(":")[2]: value for name, value in attributes.items()})


class _SharedStrings(_Scan):
    def __init__(self, file: IO[bytes]) -> None:
        self.lengths: list[int] = []
        super().__init__(file)

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "si":
            self.lengths.append(0)

    def text(self, text: str) -> None:
        if self.lengths:
            self.lengths[-1] += len(text)


@cache
def _column_number(letters: str) -> int:
    if len(letters) > 3:
        raise ValueError("no sheet has such a column")
    return reduce(lambda number, letter: 26 * number + ord(letter) - ord("@"), letters.upper(), 0)


class SheetSurvey(_Scan):
    """Rows and columns are counted from 1. A cell that has only formatting is ignored."""

    def __init__(self, file: IO[bytes], string_lengths: list[int], awaits_calculation: bool) -> None:
        self.filled = self.shared_characters = 0
        self.rows: set[int] = set()
        self.columns: set[int] = set()
        self._string_lengths, self._awaits_calculation = string_lengths, awaits_calculation
        self._row = self._column = 0
        self._kind, self._value, self._tag, self._has_formula = "", "", "", False
        self._empty: defaultdict[int, list[int]] = defaultdict(list)
        self._zero: defaultdict[int, list[int]] = defaultdict(list)
        self._with_values: set[int] = set()
        super().__init__(file)
        self._end_cell()

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._tag = tag
        if tag == "c":
            self._end_cell()
            self._kind, self._column = attributes.get("t", ""), self._column + 1
            if place := attributes.get("r"):
                letters = place.rstrip("0123456789")
                self._row, self._column = int(place[len(letters) :]), _column_number(letters)
        elif tag == "f":
            self._has_formula = True
        elif tag == "row":
            self._end_cell()
            self._row, self._column = int(attributes.get("r", self._row + 1)), 0

    def text(self, text: str) -> None:
        if self._tag in ("v", "t") and len(self._value) < 100:
            self._value += text.strip() or " " * (self._tag == "t")

    def _end_cell(self) -> None:
        if self._value or self._has_formula or self._kind in ("str", "inlineStr"):
            self.filled += 1
            self.rows.add(self._row)
            self.columns.add(self._column)
        if self._kind == "s" and self._value:
            self.shared_characters += self._string_lengths[int(self._value)]
        if self._has_formula:
            if not self._value and (self._kind != "str" or self._awaits_calculation):
                self._empty[self._column].append(self._row)
            elif self._value == "0" and self._awaits_calculation:
                self._zero[self._column].append(self._row)
            else:
                self._with_values.add(self._column)
        self._kind, self._value, self._has_formula = "", "", False

    @property
    def uncalculated(self) -> list[tuple[int, int]]:
        """The cells of uncalculated formulas.

        A program that cannot calculate writes no value, or 0 for every formula.
        """
        zeros = [(column, rows) for column, rows in self._zero.items() if column not in self._with_values]
        return [(row, column) for column, rows in [*self._empty.items(), *zeros] for row in rows]


class WorkbookSurvey:
    def __init__(self, archive: ZipFile) -> None:
        self._archive, self._members = archive, {name.lower(): name for name in archive.namelist()}
        if len(self._members) < len(archive.namelist()) or archive.testzip():
            raise ValueError("a member is there twice, or is not what its checksum says")
        book = _Attributes(self._open("xl/workbook.xml")).by_tag
        links = _Attributes(self._open("xl/_rels/workbook.xml.rels")).by_tag["Relationship"]
        paths = {link["Id"]: link["Target"].lstrip("/").removeprefix("xl/") for link in links}
        self._sheets = {sheet["name"]: posixpath.normpath(f"xl/{paths[sheet['id']]}") for sheet in book["sheet"]}
        self._awaits_calculation = any(
            properties.get("fullCalcOnLoad") in ("1", "true") for properties in book["calcPr"]
        )
        strings = next((name for name in self._members if name.endswith("sharedstrings.xml")), None)
        self._string_lengths = _SharedStrings(self._open(strings)).lengths if strings else []

    def _open(self, path: str) -> IO[bytes]:
        return self._archive.open(self._members[path.lower()])

    def sheet(self, name: str) -> SheetSurvey:
        return SheetSurvey(self._open(self._sheets[name]), self._string_lengths, self._awaits_calculation)
