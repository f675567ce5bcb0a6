"""Files as people save them read as the clean file does, or are refused with the option that settles the doubt."""

import io
import zipfile
from datetime import date

import numpy as np
import openpyxl
import pytest

from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS
from bayesd.datasets.read import read_table
from bayesd.datasets.schema import ReadingOptions

CLEAN = "site,dose,cost\nZürich,0.5,1200.5\nGenève,-1.125,\nBern,4,34000\n"
COLUMNS = {"site": ["Zürich", "Genève", "Bern"], "dose": [0.5, -1.125, 4], "cost": [1200.5, np.nan, 34000]}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(content, **options):
    return read_table(content.encode() if isinstance(content, str) else content, ReadingOptions(**options))


def assert_columns(reading, expected):
    np.testing.assert_equal({name: values.tolist() for name, values in reading.columns.items()}, expected)


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


FORMS = {
    "clean": CLEAN,
    "european": EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "hint": "sep=;\n" + EUROPEAN,
    "thousands": EUROPEAN.replace("1200", "1.200").replace("34000", "34.000"),
    "currency": CLEAN.replace("1200.5", '"$1,200.50"').replace("34000", '"$34,000"'),
    "title": "Trial 3, spring\n\n" + CLEAN,
    "wide notes": "by,lab,north\n\n" + CLEAN,
    "empty rows and columns": "".join(f",{line},\n,,,,\n" for line in CLEAN.splitlines()),
    "padding": CLEAN.replace(",", " , ").replace("Bern", '"Bern"'),
    "total": CLEAN + "Total,3.375,35200.5\n\nSource: the lab\n",
    "twice the header": CLEAN.replace("Bern", "site,dose,cost\nBern"),
    **{gap: CLEAN.replace(",\n", f",{gap}\n") for gap in ("NA", "n/a", "NULL", "-", "#DIV/0!", "None")},
    **{name: CLEAN.replace("\n", "\r\n").encode(name) for name in ("utf-8-sig", "utf-16", "utf-32", "cp1252")},
    "xlsx": workbook(notes=[["Hello"]], trial=[["Title"], [], list(COLUMNS), *zip(*COLUMNS.values(), strict=True)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_reads_as_the_clean_file(form):
    assert_columns(read(FORMS[form]), COLUMNS)


@pytest.mark.parametrize(
    ("content", "expected", "code"),
    [
        ("y\n1,5\n2\n2,25\n", {"y": [1.5, 2, 2.25]}, None),
        ("x y\n1  2\n3 4\n", {"x": [1, 3], "y": [2, 4]}, None),
        ("g\nNew York\nSan Jose\n", {"g": ["New York", "San Jose"]}, None),
        (",y\n0,1.5\n1,2.5\n", {"column_1": [0, 1], "y": [1.5, 2.5]}, None),
        ("a,b\nTRUE,no\nfalse,Yes\n", {"a": [1, 0], "b": [0, 1]}, None),
        ("d,y\n13/02/2024,1\n1/3/2024,2\n", {"d": ["2024-02-13", "2024-03-01"], "y": [1, 2]}, None),
        (workbook(s=[["d", "y"], [date(2024, 2, 1), 1.234]]), {"d": ["2024-02-01"], "y": [1.234]}, None),
        ("d,y\n01/02/2024,1\n", {"d": ["01/02/2024"], "y": [1]}, "guessed_reading"),
        ("id\n007\n7\n", {"id": ["007", "7"]}, "guessed_reading"),
        ("g;y\nМосква;1\nКазань;2\n".encode("cp1251"), {"g": ["Москва", "Казань"], "y": [1, 2]}, "guessed_reading"),
        ("g,y\nété,1\nSão João,2\n".encode("cp1252"), {"g": ["été", "São João"], "y": [1, 2]}, "guessed_reading"),
        ("Dose (mg)\n1\n", {"Dose_mg": [1]}, "renamed_column"),
        ("p\n50%\n25%\n", {"p": [0.5, 0.25]}, "rescaled"),
        ("x,y\n1,1\n2,oops\n3,3\n", {"x": [1, 2, 3], "y": ["1", "oops", "3"]}, "mixed_column"),
        ("y\n1\noops\n3\n", {"y": ["1", "oops", "3"]}, "mixed_column"),
        ("g,y\na,1\nA ,2\n", {"g": ["a", "A"], "y": [1, 2]}, "similar_labels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_in_doubt_draws_a_warning(content, expected, code):
    reading = read(content)
    assert_columns(reading, expected)
    assert [warning.code for warning in reading.warnings] == ([code] if code else [])


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x;y\n1,234;1\n", {"decimal": "comma"}, {"x": [1.234], "y": [1]}),
        ("x;y\n1.234;1\n", {"decimal": "comma"}, {"x": [1234], "y": [1]}),
        ("1,2\n3,4\n", {"header_row": 0}, {"column_1": [1, 3], "column_2": [2, 4]}),
        ("x,y\nm,kg\n1,2\n3,4\n", {"skip_rows": [2]}, {"x": [1, 3], "y": [2, 4]}),
        ("x,y\n1,2\n3,4,5\n6,7\n", {"skip_rows": [3]}, {"x": [1, 6], "y": [2, 7]}),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_option_that_settles_it(content, options, expected):
    with pytest.raises(InputError, match=next(iter(options))):
        read(content)
    assert_columns(read(content, **options), expected)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("x,y\n", "no values"),
        ("x,x\n1,2\n", "Two columns"),
        ('x,y\n1,2\n3,4\n"5,6\n7,8\n', "quotation mark"),
        ("x\n1e999\n", "too large"),
        (b"PK\x03\x04 and no more", "damaged"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\r", "not text"),
    ],
)
def test_a_broken_file_is_refused_with_the_cause(content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_a_workbook_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(LIMITS, "max_unpacked_bytes", 1000)
    with pytest.raises(InputError, match="max_unpacked_bytes"):
        read(FORMS["xlsx"])


@pytest.mark.parametrize(("small", "vast"), [(b'"A1:B2"', b'"A1:ZZ1048576"'), (b'r="B2"', b'r="ZZ1048576"')])
def test_a_vast_sheet_is_refused(small, vast):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook(s=[["x", "y"], [1, 2]]))) as source, zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(small, vast))
    with pytest.raises(InputError, match="max_dataset_cells"):
        read(file.getvalue())


def test_too_many_columns_are_refused():
    names = [f"x{at}" for at in range(LIMITS.max_dataset_columns + 1)]
    with pytest.raises(InputError, match="max_dataset_columns"):
        read(",".join(names) + "\n" + ",".join("1" for _ in names))
