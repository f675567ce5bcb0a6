"""A row is left out only if it cannot be data."""

import numpy as np
import pytest

from bayesd.core.errors import InputError
from bayesd.datasets.read import read_table
from bayesd.datasets.schema import ReadingOptions

ABC = "g,y/a,10/b,20/c,61/"


def read(lines, **options):
    return read_table(lines.replace("/", "\n").encode(), ReadingOptions(**options))


def rows_left_out(lines, **options):
    reading = read(lines, **options)
    rows = enumerate(lines.split("/"), 1)
    return [row for number, row in rows if row and number > 1 and number not in reading.row_numbers]


@pytest.mark.parametrize(
    "lines",
    [
        ABC + "Average,40",
        ABC + "Average,30",  # the mean is 30.3
        ABC + "Average,91",  # the sum
        ABC + "Total,260",
        ABC + "Total,",
        ABC + "d",
        ABC + "SD,27",
        ABC + "New York",
        ABC + "/d,",
        ABC + "NA",
        ABC + ",30",
        "rating,year,y/Poor,2020,10/Good,2020,25/Average,2020,40",
        "rating,y/Average,10/Good,30/Average,20",
        "rating/Poor/Good/Average",
        "mood,name/Kind,Ann/Mean,Bob",
        "Yes/Yes/No/Yes",
        "A,B/A,B/B,A",
        "x,y/1,2/3,4/NA",
        "x,y/1,2/3,4/#NUM!",
        "day,y/2024-01-01,1/2024-01-02,2//2024-01-03",
        "y/1/2/6//3",
        "x,y/1,10/2,20/6,60//3,30",
        "x,y/,1/2,2/3,6/,9",
        "y/0/0/5//5",
        "first,second/-,-/+,-",
        "first,second/-,-/+,+",
        "sign,y/-,/+,2/-,3",
        "flat/12a/# 3/14b",
        "colour,y/#f00,1/#0f0/#00f,3",
    ],
)
def test_a_row_that_could_be_data_stays(lines):
    assert rows_left_out(lines) == []


def test_values_stay_that_equal_their_numeric_headings():
    assert read("0,1/0,1/1,1", header_row=1).columns["column_0"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("lines", "left_out"),
    [
        (ABC + "Total,91", ["Total,91"]),
        (ABC + "Mean,30.33", ["Mean,30.33"]),
        (ABC + "Total,91/Average,30.3/Source: the lab", ["Total,91", "Average,30.3", "Source: the lab"]),
        (ABC + "Average,40/Total,131", ["Total,131"]),
        (ABC + "Mean,30.33/SD,27.02/n,3", ["Mean,30.33", "SD,27.02", "n,3"]),
        (ABC + ",91", [",91"]),
        (ABC + ",30.333", [",30.333"]),
        (ABC + "=====", ["====="]),
        (ABC + "/Confidential", ["Confidential"]),
        (ABC + "/Source: the lab,/Page 1,", ["Source: the lab,", "Page 1,"]),
        (ABC + "Exported from the lab's system", ["Exported from the lab's system"]),
        (ABC + "# second run/d,4", ["# second run"]),
        ("g;y/a;1.000,5/b;2,25/Summe;1.002,75", ["Summe;1.002,75"]),
        ("g,y/a,0.33/b,0.33/c,0.33/Total,1.00", ["Total,1.00"]),
        ("g,n,y/a,1,10/b,2,20/Total,3,15", ["Total,3,15"]),
        ("g,y/a,0/b,5/Total,5", ["Total,5"]),
        ("g,y/a,5/Total,5", ["Total,5"]),
        ("year,y/2020,1/2021,2/Total,260", ["Total,260"]),
        ("y/1/y/2", ["y"]),
        ("x,g/1,a/x,g/2,b/Total,", ["x,g", "Total,"]),
        ("day,g/2024-01-01,a/day,g/2024-01-02,b", ["day,g"]),
        ("a,b/--,--/u,v", ["--,--"]),
    ],
)
def test_a_row_that_cannot_be_data_is_left_out_unless_it_is_to_be_kept(lines, left_out):
    assert rows_left_out(lines) == left_out
    assert rows_left_out(lines, keep_rows=list(range(20))) == []


@pytest.mark.parametrize("lines", [ABC + "Total,260", "A,B/u,v/u,w/v,w/A,B", "x,y/1,1/2,2/6,6//3,3"])
def test_a_doubtful_row_that_stays_is_named(lines):
    (warning,) = read(lines).warnings
    assert f"skip_rows={lines.count('/') + 1}" in warning.message


@pytest.mark.parametrize("lines", ["g,n,rate/a,10,0.1/b,30,0.5/Total,40,0.4", "g,y/a,1/b,2//Total,260"])
def test_conflicting_signs_are_refused_with_both_options(lines):
    last = lines.count("/") + 1
    with pytest.raises(InputError, match=f"skip_rows={last}.*keep_rows={last}"):
        read(lines)
    assert [read(lines, **{option: [last]}).row_numbers for option in ("skip_rows", "keep_rows")] == [
        [2, 3],
        [2, 3, last],
    ]


def test_an_empty_row_in_a_single_column_may_be_a_missing_value():
    for reading in (read('y/1/""/3'), read("y/1//3", keep_rows=[3])):
        np.testing.assert_equal((reading.columns["y"], reading.warnings), ([1, np.nan, 3], []))
    assert "keep_rows=3" in read("y/1//3").warnings[0].message


def test_rows_above_a_word_among_numbers_are_not_taken_for_notes():
    lines = "g,y/a,1/b,2//c,pending/d,4/e,5/f,6/h,7"
    with pytest.raises(InputError, match="header_row=1"):
        read(lines)
    assert rows_left_out(lines, header_row=1) == []


def test_of_random_tables_only_true_totals_are_left_out():
    rng = np.random.default_rng(0)
    for _ in range(300):
        values = rng.integers(1, 1000, size=(rng.integers(2, 9), rng.integers(1, 4)))
        label, summary = [("Total", values.sum(axis=0)), ("Average", values.mean(axis=0).round(2))][rng.integers(2)]
        head = "/".join(
            ",".join(map(str, row)) for row in [["g", *"xyz"[: values.shape[1]]], *(["a", *row] for row in values)]
        )
        for shift in (0, 1):
            last = ",".join(map(str, [label, *(summary + shift).round(2)]))
            assert rows_left_out(f"{head}/{last}") == ([] if shift else [last])
