"""Files as people save them read as the clean file does, or are refused with the option that settles the doubt."""

import io
import re
import zipfile
from datetime import date
from pathlib import Path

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
    "comments": '# Trial 3, spring, north\n#\n# a 5" pot; by the lab\n\n' + CLEAN,
    "empty lines": "\n" * 300_000 + CLEAN,
    "full-width digits": CLEAN.replace("0.5,1200", "０．５,1200"),
    "no units": CLEAN.replace("cost\n", "cost\n,-,-\n"),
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
        ("a,b\nTRUE,no\nfalse,Yes\nTrue,YES\n", {"a": [1, 0, 1], "b": ["no", "Yes", "Yes"]}, None),
        ("# z mu\n0.1 38.2\n0.2 39.9\n", {"z": [0.1, 0.2], "mu": [38.2, 39.9]}, None),
        ("# run 4 of 5\n# z mu\n# ----- -----\n0.1,38.2\n", {"z": [0.1], "mu": [38.2]}, None),
        ("% z mu\n0.1 38.2\n", {"z": [0.1], "mu": [38.2]}, None),
        ("# z,mu\n0.1 38.2\n", {"z": [0.1], "mu": [38.2]}, None),
        ("# z mu\n1 2\n# run 2\n3 4\n5 6\n", {"z": [1, 3, 5], "mu": [2, 4, 6]}, "ignored_row"),
        ("# z mu\n1 2\n3 4\n# done\n", {"z": [1, 3], "mu": [2, 4]}, "ignored_row"),
        ("# z mu\n# s m\n1 2\n", {"s": [1], "m": [2]}, "guessed_reading"),
        ("g,y\na,1\nb,2\nc,6\n,9\n", {"g": ["a", "b", "c"], "y": [1, 2, 6]}, "ignored_row"),
        ("y\n1\n2\n6\n9\n", {"y": [1, 2, 6, 9]}, None),
        ("#z,mu\n0.1,38.2\n", {"z": [0.1], "mu": [38.2]}, None),
        ("# y\n1.5\n2.5\n", {"y": [1.5, 2.5]}, None),
        ("# y\n1 5\n2 7\n", {"column_1": [1, 2], "y": [5, 7]}, "renamed_column"),
        ("#,y\n1,5\n2,7\n", {"column_1": [1, 2], "y": [5, 7]}, None),
        ("#id,g\nx,a\ny,b\n", {"id": ["x", "y"], "g": ["a", "b"]}, "guessed_reading"),
        ('"x" "y"\n"1" 5 3\n"2" 7 4\n', {"column_1": [1, 2], "x": [5, 7], "y": [3, 4]}, None),
        ('"x","y"\n"1",5,3\n"2",7,4\n', {"column_1": [1, 2], "x": [5, 7], "y": [3, 4]}, None),
        ("y\ng1\t5\ng2\t7\n", {"column_1": ["g1", "g2"], "y": [5, 7]}, "guessed_reading"),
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
        ("Ada,1815,1822\nBob,1900,1970\nCy,1840,1901\n", "where names are expected"),
        ("a,2001,2002,2003\nb,1990,1991,1992\n", "where names are expected"),
        ("x\n1e999\n", "too large"),
        ("x,y\n1,2,5\n2,3,5\n", "has 3 cells"),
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


def edited(content, *changes):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            text = source.read(name).decode()
            for pattern, replacement in changes:
                text = re.sub(pattern, replacement, text)
            target.writestr(name, text)
    return file.getvalue()


SMALL = workbook(s=[["x", "y"], [1, 2], [3, 4]])


@pytest.mark.parametrize("far", ['<c r="X1000000"><v>1</v></c>', "<c/>" * 23 + "<c><v>1</v></c>"])
def test_a_value_far_from_the_table_is_refused(far):
    with pytest.raises(InputError, match="reach row 1,000,000 and column 24"):
        read(edited(SMALL, ("</sheetData>", f'<row r="1000000">{far}</row></sheetData>')))


def test_a_formatted_cell_far_from_the_table_counts_for_nothing():
    far = '<row r="1048576"><c r="XFD1048576" s="0"/></row></sheetData>'
    assert_columns(read(edited(SMALL, ("</sheetData>", far), ("A1:B3", "A1:XFD1048576"))), {"x": [1, 3], "y": [2, 4]})


def test_a_table_far_from_the_corner_keeps_its_row_numbers():
    reading = read(edited(SMALL, (r'r="([AB])(\d)"', r'r="X\g<1>100000\2"')))
    assert_columns(reading, {"x": [1, 3], "y": [2, 4]})
    assert reading.row_numbers == [1000002, 1000003]


def test_a_long_text_in_very_many_cells_is_refused():
    file = io.BytesIO(edited(workbook(s=[["x"], *[[0]] * 2000]), ('t="n"', 't="s"')))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'a' * 32_000}</t></si></sst>")
    with pytest.raises(InputError, match="max_dataset_characters"):
        read(file.getvalue())


FORMULAS = workbook(s=[["x", "twice"], [0, "=2*A2"], [3, "=2*A3"]])
NO_VALUE = r"</f><v\s*(/>|></v>)"


@pytest.mark.parametrize("written", ["</f><v/>", "</f>", "</f><v>0</v>"])
def test_formulas_that_were_never_calculated_are_refused(written):
    with pytest.raises(InputError, match=r"'twice' has formulas .* Open the file .* save it"):
        read(edited(FORMULAS, (NO_VALUE, written)))


def test_calculated_formulas_are_read_and_an_uncalculated_total_is_left_out():
    given = edited(FORMULAS, ("A3" + NO_VALUE, "A3</f><v>6</v>"), (NO_VALUE, "</f><v>0</v>"))
    assert_columns(read(given), {"x": [0, 3], "twice": [0, 6]})
    saved = edited(FORMULAS, (NO_VALUE, "</f><v>0</v>"), ('fullCalcOnLoad="1"', ""))
    assert_columns(read(saved), {"x": [0, 3], "twice": [0, 0]})
    totalled = workbook(s=[["g", "y"], ["a", 1], ["b", 2], ["Total", "=SUM(B2:B3)"]])
    assert_columns(read(totalled), {"g": ["a", "b"], "y": [1, 2]})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("g,y\n,kg\na,1\nb,2\n", "row of units"),
        ("g,x,y\n-,-,m/s\na,1,2\nb,2,3\n", "row of units"),
        ("y\n[mg]\n1\n2\n", "row of units"),
        ("y\n1.5-\n2.5-\n3\n", "trailing minus"),
        ("start_date,y\n45335,1\n45352,2\n", "spreadsheet's dates"),
        ("g,y\nSt. Gallen,1\nSt Gallen,2\n", "a full stop"),
        ("g,y\nＡ1,1\nA1,2\n", "width"),
    ],
)
def test_a_warning_names_the_cause(content, cause):
    assert any(cause in warning.message for warning in read(content).warnings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("heading", ["g", "MZ"])  # the second begins as a program's file does
@pytest.mark.parametrize("label", ["µg", "東京", "Łódź", "€"])
def test_unicode_is_never_taken_for_a_code_page(label, heading, encoding):
    for rows in (1, 40_000):
        reading = read((f"{heading},y\n" + "north,1\n" * rows + f"{label},2\n").encode(encoding))
        assert (reading.columns[heading][-1], reading.warnings) == (label, [])


def test_too_many_columns_are_refused():
    names = [f"x{at}" for at in range(LIMITS.max_dataset_columns + 1)]
    with pytest.raises(InputError, match="max_dataset_columns"):
        read(",".join(names) + "\n" + ",".join("1" for _ in names))


@pytest.mark.parametrize("form", ["clean", "xlsx"])
def test_too_many_cells_are_refused(form, monkeypatch):
    monkeypatch.setattr(LIMITS, "max_dataset_cells", 11)
    with pytest.raises(InputError, match="max_dataset_cells"):
        read(FORMS[form])


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2024-03-31 14:30:00+00:00", "2024-03-31T14:30:00+00:00"),
        ("2024-03-31T00:00Z", "2024-03-31T00:00:00+00:00"),
        ("2024-03-31 14:30:00-03", "2024-03-31T14:30:00-03:00"),
        ("2024-03-31T14:30:00.250000000+0530", "2024-03-31T14:30:00.250000+05:30"),
        ("2024-03-31 14:30:00 +0100", "2024-03-31T14:30:00+01:00"),
        ("2024-03-31 14:30:00 UTC", "2024-03-31T14:30:00+00:00"),
    ],
)
def test_a_timestamp_keeps_its_clock_and_its_offset(cell, expected):
    reading = read(f"t,y\n{cell},1\n2024-10-27T02:30:00+02:00,2\n")
    assert_columns(reading, {"t": [expected, "2024-10-27T02:30:00+02:00"], "y": [1, 2]})
    assert reading.warnings == []


YEARS = range(1960, 2024)
WORLD_BANK = [
    ["Data Source", "World Development Indicators"],
    [],
    ["Last Updated Date", "2024-06-28"],
    [],
    ["Country Name", "Country Code", *map(str, YEARS)],
    ["Aruba", "ABW", *[""] * 30, *["1.234"] * 34],
    ["Korea, Rep.", "KOR", "", *["2000"] * 63],
    ["Not classified", "INX", *[""] * 64],
]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + "".join("".join(f'"{cell}",' for cell in row) + "\r\n" for row in WORLD_BANK),
        workbook(
            Data=[
                [float(cell) if cell[:1].isdigit() and "-" not in cell else cell or None for cell in row]
                for row in WORLD_BANK
            ]
        ),
    ],
    ids=["csv", "xlsx"],
)
def test_years_are_headings_as_in_the_world_banks_files(content):
    reading = read(content)
    assert list(reading.columns) == ["Country_Name", "Country_Code", *(f"column_{year}" for year in YEARS)]
    np.testing.assert_equal(reading.columns["column_2023"], [1.234, 2000, np.nan])
    assert (reading.assumed.header_row, len(reading.warnings)) == (5, 4)


@pytest.mark.parametrize("title", ["", "# GDP by country\n", "GDP,in euros\n"])
def test_two_years_are_headings_too(title):
    expected = {"country": ["FR", "DE"], "column_2021": [1, 3], "column_2020": [2, 4]}
    assert_columns(read(title + "country,2021,2020\nFR,1,2\nDE,3,4\n"), expected)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"$FL2@(#) IBM SPSS STATISTICS \x02\0\0\0", "SPSS"),
        (b"<stata_dta><header><release>118</release>\x02\0", "Stata"),
        (b"\x72\x02\x01\0\x02\0", "Stata"),
        (bytes(12) + b"\xc2\xea\x81\x60\xb3\x14", "SAS"),
        (b"HEADER RECORD*******LIBRARY HEADER RECORD!!!!!!!", "SAS"),
        ((Path(__file__).parent.parent / "fixtures/writers/r.rds").read_bytes(), "rds"),
        (b"X\n\0\0\0\x03", "R data"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "xls"),
        (b"PK\x03\x04 and no more", "zip archive"),
        (b"SQLite format 3\0\x10\0\x01\x01", "not text"),
        (np.random.default_rng(1).bytes(300), "not text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_format_is_refused_with_the_list_of_formats(content, cause):
    with pytest.raises(InputError, match=f"{cause}.* CSV, TSV, xlsx, Parquet and Arrow") as refusal:
        read(content)
    assert "encoding" not in refusal.value.message + refusal.value.pointer


def test_text_is_not_mistaken_for_another_format():
    for heading in ("PAR1", "ARROW1", "FEA1", "PARE", "X", "A"):
        assert_columns(read(f"{heading}\n3\n4\n"), {heading: [3, 4]})
    with pytest.raises(InputError, match="encoding"):
        read(CLEAN.encode("utf-16-le"))
